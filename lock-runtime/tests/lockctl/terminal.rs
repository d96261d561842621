//! `run` and `flock` on a controlling terminal, which util-linux's `setsid` gives it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;

use lock_harness::{PATIENCE, eventually};

use crate::like_flock::Locker;
use crate::support::*;

/// A shell script on a terminal of its own. `$RUN` in it runs a script under the lock.
struct Session {
    shell: Child,
    keyboard: File,
    screen: mpsc::Receiver<String>,
}

impl Session {
    fn start(locker: &Locker, script: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let shell = Command::new("env")
            .args([
                "--default-signal",
                "setsid",
                "--ctty",
                "bash",
                "-c",
                &script.replace("$RUN", &format!("{} sh -c", locker.words())),
            ])
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave)
            .spawn()
            .unwrap();
        let keyboard = File::from(pty.master);
        let (lines, (sender, screen)) =
            (BufReader::new(keyboard.try_clone().unwrap()).lines(), mpsc::channel());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { shell, keyboard, screen }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn end(&mut self) -> ExitStatus {
        eventually("the shell ends", || self.shell.try_wait().unwrap().is_some());
        self.shell.wait().unwrap()
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        while !self.screen.recv_timeout(PATIENCE).expect(text).contains(text) {}
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn the_command_reads_the_terminal_and_the_caller_gets_it_back() {
    for locker in Locker::both() {
        for command in
            ["$RUN 'read x; echo inner $x'", "true | $RUN 'read x </dev/tty; echo inner $x'"]
        {
            let mut session = Session::start(&locker, &format!("{command}; read y; echo outer $y"));
            session.press("one\n");
            session.expect("inner one");
            session.press("two\n");
            session.expect("outer two");
        }
    }
}

#[test]
fn ctrl_c_stops_the_callers_script_even_if_the_command_catches_it() {
    for locker in Locker::both() {
        for migrate in ["echo started; read x", "trap exit INT; echo started; read x"] {
            let mut session = Session::start(&locker, &format!("$RUN '{migrate}'; exit 7"));
            session.expect("started");
            session.press("\u{3}");
            assert_eq!(session.end().signal(), Some(2), "{}", locker.words());
            eventually("the lock is free", || !locker.is_held());
        }
    }
}

#[test]
fn ctrl_z_suspends_the_job_and_the_lock_is_kept_until_it_has_ended() {
    for locker in Locker::both() {
        let script = "set -m; $RUN 'echo started; read x; echo got-$x'; echo status $?; read y; fg";
        let mut session = Session::start(&locker, script);
        session.expect("started");
        session.press("\u{1a}");
        session.expect("status 148");
        locker.await_renewal();
        assert!(locker.is_held());
        session.press("\none\n");
        session.expect("got-one");
        assert!(session.end().success() && !locker.is_held());
    }
}

#[test]
fn a_waiter_that_is_suspended_gives_up_its_turn() {
    let locker = Locker::lockctl();
    let url = locker.url().unwrap();
    let guard = hold(&service(&url), &job("a"));
    let waiting = locker.words().replace(" --ttl", " --timeout 600 --ttl");
    let script = format!("set -m; {waiting} echo ran$((1+1)); echo status $?; read y; fg");
    let mut session = Session::start(&locker, &script);
    eventually("it waits", || shown(&url)["waiters"] == 1);
    session.press("\u{1a}");
    session.expect("status 148");
    eventually("its place lapses", || shown(&url)["waiters"] == 0);
    drop(guard);
    assert!(!locker.is_held());
    session.press("\n");
    session.expect("ran2");
}

#[test]
fn a_loss_stops_an_interactive_command() {
    let locker = Locker::lockctl();
    let session = Session::start(&locker, "$RUN 'echo started; read x'; echo status $?");
    session.expect("started");
    lockctl(&locker.url().unwrap(), "release JOB a --yes").exits(0);
    session.expect("status 76");
}
