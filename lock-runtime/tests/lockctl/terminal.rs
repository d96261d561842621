//! `run` on a controlling terminal, which util-linux's `setsid` gives it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command};
use std::sync::mpsc;

use lock_harness::{PATIENCE, Server};

use crate::support::*;

/// A shell script on a terminal of its own. `$RUN` in it runs a script under the lock.
struct Session {
    shell: Child,
    keyboard: File,
    screen: mpsc::Receiver<String>,
}

impl Session {
    fn start(server: &Server, script: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let shell = Command::new("setsid")
            .args([
                "--ctty",
                "sh",
                "-c",
                &script.replace("$RUN", "\"$0\" run JOB a -- sh -c"),
                BINARY,
            ])
            .env("REDIS_URL", server.url())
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
    let server = Server::start();
    for command in ["$RUN 'read x; echo inner $x'", "true | $RUN 'read x </dev/tty; echo inner $x'"]
    {
        let mut session = Session::start(&server, &format!("{command}; read y; echo outer $y"));
        session.press("one\n");
        session.expect("inner one");
        session.press("two\n");
        session.expect("outer two");
    }
}

#[test]
fn ctrl_z_does_not_suspend_the_command_and_ctrl_c_ends_it() {
    let server = Server::start();
    let mut session = Session::start(&server, "$RUN 'exec sed s/^/got-/'; echo status $?");
    session.press("one\n");
    session.expect("got-one");
    session.press("\u{1a}two\n");
    session.expect("got-two");
    session.press("\u{3}");
    session.expect("status 130");
    assert!(server.lock_keys().is_empty());
}

#[test]
fn a_loss_stops_an_interactive_command() {
    let server = Server::start();
    let session = Session::start(&server, "$RUN 'echo started; read x'; echo status $?");
    session.expect("started");
    lockctl(&server.url(), "release JOB a --yes").exits(0);
    session.expect("status 76");
}
