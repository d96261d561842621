//! `run` beside util-linux's `flock`: each test holds for both.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use lock_harness::{Process, Server, eventually};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::*;

pub struct Locker {
    /// `lockctl` locks in it, and `flock` in its directory.
    server: Server,
    is_flock: bool,
}

impl Locker {
    pub fn lockctl() -> Self {
        Self { server: Server::start(), is_flock: false }
    }

    pub fn both() -> [Self; 2] {
        [Self { is_flock: true, ..Self::lockctl() }, Self::lockctl()]
    }

    pub fn url(&self) -> Option<String> {
        (!self.is_flock).then(|| self.server.url())
    }

    /// What goes before a command in a shell. It exits with 75 if the lock is held.
    pub fn words(&self) -> String {
        match self.url() {
            Some(url) => format!("'{BINARY}' --url {url} run JOB a --ttl 6 --"),
            None => format!("flock -n -E 75 '{}'", self.server.path("flock").display()),
        }
    }

    /// `caller` is a program that starts the locker in its own place.
    fn command(&self, caller: &str, command: &[&str]) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"exec {caller} {} "$@""#, self.words()), "sh"]).args(command);
        shell
    }

    /// In a process group of its own and with no signal ignored, as an interactive shell starts a job.
    #[track_caller]
    fn started(&self, script: &str) -> Process {
        let mut command = self.command("env --default-signal", &["sh", "-c", script]);
        let process = Process::spawn(command.process_group(0));
        assert_eq!(process.line(), "started");
        process
    }

    pub fn is_held(&self) -> bool {
        let status = self.command("", &["true"]).output().unwrap().status;
        assert!(matches!(status.code(), Some(0 | 75)), "{status}");
        !status.success()
    }

    pub fn await_renewal(&self) {
        let left = || self.server.call::<i64>(&["PTTL", "JOB:a"]);
        let mut last = left();
        eventually("it is renewed", || {
            self.is_flock || std::mem::replace(&mut last, left()) < last
        });
    }
}

#[test]
fn the_command_inherits_the_same_mask_dispositions_and_process_group() {
    let lockers = Locker::both();
    for caller in [
        "",
        "nohup",
        "env --default-signal",
        "env --ignore-signal=INT,QUIT,TERM,USR1,TSTP,TTOU,CHLD,RTMIN",
        "env --block-signal=INT,TERM,USR2,ALRM,CHLD,RTMIN",
    ] {
        let [by_flock, by_lockctl] = lockers.each_ref().map(|locker| {
            let facts = ["grep", "-E", "^(Sig(Blk|Ign)|NSpgid|NSsid)", "/proc/self/status"];
            locker.command(caller, &facts).exits(0).out
        });
        assert_has(&by_flock, "SigIgn");
        assert_eq!(by_lockctl, by_flock, "under {caller:?}");
    }
}

#[test]
fn the_caller_gets_the_same_status() {
    for locker in Locker::both() {
        for (script, status) in [("exit 42", 42), ("kill -INT $$", 130), ("kill -40 $$", 168)] {
            for caller in ["env --default-signal", "env --default-signal --ignore-signal=CHLD"] {
                locker.command(caller, &["sh", "-c", script]).exits(status);
            }
        }
        let script = locker.server.path("no-first-line").display().to_string();
        // A file that this process wrote could still be open in a child that it is starting.
        Command::new("sh").args(["-c", r#"echo 'exit $1' >"$0"; chmod +x "$0""#, &script]).exits(0);
        locker.command("", &[&script, "9"]).exits(9);
    }
}

#[test]
fn the_lock_outlasts_any_signal_while_a_process_in_another_group_runs() {
    // `timeout` makes a process group.
    let script = r#"timeout 120 sh -c 'trap "" TERM HUP; echo started; read line'; :"#;
    for locker in Locker::both() {
        for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGALRM, Signal::SIGKILL] {
            let mut process = locker.started(script);
            nix::sys::signal::kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
            if signal == Signal::SIGKILL {
                locker.await_renewal();
            }
            std::thread::sleep(std::time::Duration::from_millis(300));
            assert!(locker.is_held(), "after {signal}");
            process.say("");
            assert_eq!(process.wait().signal(), Some(signal as i32));
            eventually("the lock is free", || !locker.is_held());
        }
    }
}

#[test]
fn an_orphan_that_dies_of_a_real_time_signal_has_no_effect() {
    let orphans = "for n in $(seq 200); do (sh -c 'sleep 0.1; kill -40 $$' &); done | cat";
    for locker in Locker::both() {
        let mut process = locker.started(&format!("{orphans}; echo started; read line; exit 3"));
        assert!(locker.is_held());
        process.say("");
        assert_eq!(process.wait().code(), Some(3));
    }
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_command_once() {
    let script = "trap 'echo term' TERM; echo started; until read line; do :; done; echo $line";
    for locker in Locker::both() {
        let mut process = locker.started(script);
        killpg(Pid::from_raw(process.id().cast_signed()), Signal::SIGTERM).unwrap();
        assert_eq!(process.line(), "term");
        std::thread::sleep(std::time::Duration::from_millis(500));
        process.say("end");
        assert_eq!(process.line(), "end");
    }
}

#[test]
fn a_signal_to_the_whole_group_spares_the_clean_up_that_it_starts() {
    let script = "trap 'timeout 120 sleep 0.5; echo $?; exit' TERM; echo started; read line";
    for locker in Locker::both() {
        let process = locker.started(script);
        killpg(Pid::from_raw(process.id().cast_signed()), Signal::SIGTERM).unwrap();
        assert_eq!(process.line(), "0");
    }
}

#[test]
fn a_signal_that_the_caller_ignores_has_no_effect() {
    // `timeout` has a handler of its own.
    let script = "timeout 120 sh -c 'echo started; sleep 1'";
    for locker in Locker::both() {
        for send in [nix::sys::signal::kill, killpg] {
            let mut command = locker.command("env --ignore-signal=HUP", &["sh", "-c", script]);
            let mut process = Process::spawn(command.process_group(0));
            assert_eq!(process.line(), "started");
            send(Pid::from_raw(process.id().cast_signed()), Signal::SIGHUP).unwrap();
            assert_eq!(process.wait().code(), Some(0));
        }
    }
}
