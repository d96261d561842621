use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use lock_harness::{Flow, Process, Proxy, Server, eventually};
use nix::sys::signal::Signal;

use crate::support::*;

/// Ends with its input, so that it cannot outlive a test that fails.
const UNTIL_TOLD: &str = "echo started; read line";

#[track_caller]
fn started(mut command: Command) -> Process {
    let process = Process::spawn(&mut command);
    assert_eq!(process.line(), "started");
    process
}

fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

#[test]
fn the_exit_status_is_passed_on_and_the_lock_is_released() {
    let server = Server::start();
    let url = server.url();
    run_script(&url, "", "exit 0").exits(0);
    run_script(&url, "", "exit 42").exits(42);
    run_script(&url, "", "kill -KILL $$").exits(128 + 9);
    assert_has(&lockctl(&url, "run JOB a -- ./no-such-program").exits(127).err, "no-such-program");
    lockctl(&url, "run JOB a -- /").exits(126);
    assert!(server.lock_keys().is_empty());
}

#[test]
fn the_command_gets_its_arguments_and_a_rising_token() {
    let server = Server::start();
    assert_eq!(
        lockctl(&server.url(), "run JOB a -- echo $HOME --json").exits(0).out,
        "$HOME --json\n"
    );
    let token =
        || run_script(&server.url(), "", "printf $LOCK_FENCE").exits(0).out.parse::<i64>().unwrap();
    let first = token();
    assert!(0 < first && first < token());
}

#[test]
fn a_rival_is_refused_or_waits() {
    let server = Server::start();
    let url = server.url();
    let mut holder = started(run_script(&url, "--desc backup", UNTIL_TOLD));
    for options in ["", "--timeout 250ms", "--timeout 0.1"] {
        let Printed { out, err } = run_script(&url, options, "echo ran").exits(75);
        assert_has(&err, "backup");
        assert_eq!(out, "");
    }
    let mut waiter = Process::spawn(&mut run_script(&url, "--timeout forever", "echo ran"));
    eventually("it waits", || shown(&url)["waiters"] == 1);
    assert!(waiter.lines_so_far().is_empty());
    holder.say("");
    assert_eq!(waiter.line(), "ran");
    assert!(holder.wait().success() && waiter.wait().success());
}

#[test]
fn readers_and_permit_holders_run_side_by_side() {
    for (mode, refused) in [("--shared", ""), ("--permits 2", "--permits 2")] {
        let server = Server::start();
        let _both = [(); 2].map(|()| started(run_script(&server.url(), mode, UNTIL_TOLD)));
        run_script(&server.url(), refused, "true").exits(75);
    }
}

#[test]
fn min_hold_outlasts_the_command() {
    let server = Server::start();
    run_script(&server.url(), "--min-hold 1h", "true").exits(0);
    run_script(&server.url(), "", "true").exits(75);
    assert_eq!(shown(&server.url())["holders"][0]["kept_by_min_hold"], true);
    lockctl(&server.url(), "release JOB a --yes").exits(0);
    run_script(&server.url(), "", "true").exits(0);
}

#[test]
fn signals_are_passed_on_and_the_lock_is_held_until_the_command_ends() {
    let server = Server::start();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGUSR1] {
        let trap = format!("trap 'echo cleaning; read line; exit 3' {}", signal as i32);
        let script = format!("{trap}; sh -c 'echo started; exec cat'");
        let mut process = started(run_script(&server.url(), "", &script));
        process.signal(signal);
        assert_eq!(process.line(), "cleaning");
        run_script(&server.url(), "", "true").exits(75);
        process.say("");
        assert_eq!(process.wait().code(), Some(3));
        assert!(server.lock_keys().is_empty());
    }
}

#[test]
fn the_lock_is_held_until_the_commands_children_have_ended_too() {
    let server = Server::start();
    // The outer shell dies of TERM at once, and its worker takes until it is told.
    let trap = "trap 'echo stopping; read line; exit' TERM";
    // The last child speaks, since a signal that comes while it is being forked would miss it.
    let worker = format!("{trap}; sh -c 'echo started; exec sleep 120' & wait");
    let mut command = run_script(&server.url(), "", r#"sh -c "$0"; true"#);
    command.arg(worker);
    let mut process = started(command);
    process.signal(Signal::SIGTERM);
    assert_eq!(process.line(), "stopping");
    run_script(&server.url(), "--timeout 500ms", "true").exits(75);
    process.say("");
    assert_eq!(process.wait().signal(), Some(15));
    assert!(server.lock_keys().is_empty());
}

#[test]
fn what_the_command_leaves_in_the_background_keeps_the_lock_and_stops_at_a_loss() {
    let server = Server::start();
    let script = "sleep 120 & echo $!; exit 3";
    for (loses, status) in [(false, 3), (true, 76)] {
        let mut process = Process::spawn(&mut run_script(&server.url(), "", script));
        let child = process.line();
        run_script(&server.url(), "--timeout 300ms", "true").exits(75);
        match loses {
            true => drop(lockctl(&server.url(), "release JOB a --yes").exits(0)),
            false => process.signal(Signal::SIGTERM),
        }
        assert_eq!(process.wait().code(), Some(status));
        assert!(!is_alive(&child));
    }
}

#[test]
fn a_signal_ends_the_wait() {
    let server = Server::start();
    let _guard = hold(&service(&server.url()), &job("a"));
    let mut waiter = Process::spawn(&mut run_script(&server.url(), "--timeout 600", "echo ran"));
    eventually("it waits", || shown(&server.url())["waiters"] == 1);
    waiter.signal(Signal::SIGTERM);
    assert_eq!(waiter.wait().signal(), Some(15));
    assert!(waiter.lines_so_far().is_empty());
}

#[test]
fn a_waiter_that_is_killed_never_runs_its_command() {
    let server = Server::start();
    let guard = hold(&service(&server.url()), &job("a"));
    let mut waiter = Process::spawn(&mut run_script(&server.url(), "--timeout 600", "echo ran"));
    eventually("it waits", || shown(&server.url())["waiters"] == 1);
    waiter.kill();
    eventually("it has left", || shown(&server.url())["waiters"] == 0);
    drop(guard);
    run_script(&server.url(), "", "true").exits(0);
    assert!(waiter.lines_so_far().is_empty());
}

#[test]
fn the_pid_that_show_gives_takes_signals_for_the_command() {
    let server = Server::start();
    let mut process = started(run_script(&server.url(), "", UNTIL_TOLD));
    let pid = shown(&server.url())["holders"][0]["pid"].as_i64().unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGTERM).unwrap();
    assert_eq!(process.wait().signal(), Some(15));
    assert!(server.lock_keys().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_neither_keeps_the_lock_nor_is_signalled() {
    let server = Server::start();
    // It leaves after the command has ended, and no signal tells of that.
    let script = "exec 3<&0; (sleep 0.3; exec setsid sh -c 'echo $$; read line; echo $line' <&3) &";
    let mut command = run_script(&server.url(), "", script);
    let (input, mut keyboard) = std::io::pipe().unwrap();
    let mut child = command.stdin(input).stdout(std::process::Stdio::piped()).spawn().unwrap();
    eventually("lockctl ends", || child.try_wait().unwrap().is_some());
    assert!(server.lock_keys().is_empty());
    std::io::Write::write_all(&mut keyboard, b"alive\n").unwrap();
    assert_has(&String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(), "alive");
}

#[cfg(target_os = "linux")]
#[test]
fn a_loss_stops_what_has_a_process_group_of_its_own() {
    let server = Server::start();
    let script = r#"timeout 120 sh -c 'trap "" TERM; echo $$; exec sleep 120'; :"#;
    let mut process = Process::spawn(&mut run_script(&server.url(), "--kill-after 0.2", script));
    let stubborn = process.line();
    lockctl(&server.url(), "release JOB a --yes").exits(0);
    assert_eq!(process.wait().code(), Some(76));
    assert!(!is_alive(&stubborn));
}

#[test]
fn under_nohup_the_command_ignores_hup() {
    let server = Server::start();
    let mut command = Command::new("nohup");
    command.args([BINARY, "--url", &server.url(), "run", "JOB", "a", "--"]);
    assert_has(&command.args(["sh", "-c", "kill -HUP $$; echo alive"]).exits(0).out, "alive");
}

#[test]
fn a_loss_stops_the_command_and_its_children_with_term_and_then_kill() {
    let server = Server::start();
    let script =
        "trap 'echo term; exit' TERM; sh -c 'trap \"\" TERM; echo $$; exec sleep 120' & wait";
    let mut process = Process::spawn(&mut run_script(&server.url(), "--kill-after 2", script));
    let stubborn = process.line();
    assert!(is_alive(&stubborn));
    lockctl(&server.url(), "release JOB a --yes").exits(0);
    assert_eq!(process.line(), "term");
    assert_eq!(process.wait().code(), Some(76));
    eventually("the child is killed", || !is_alive(&stubborn));
}

#[test]
fn a_run_that_gives_up_has_left_the_queue() {
    let server = Server::start();
    let _guard = hold(&service(&server.url()), &job("a"));
    for _ in 0..10 {
        run_script(&server.url(), "--timeout 50ms", "true").exits(75);
        assert_eq!(shown(&server.url())["waiters"], 0);
    }
}

#[test]
fn max_hold_stops_the_command() {
    let server = Server::start();
    let printed = lockctl(&server.url(), "run JOB a --max-hold 250ms -- sleep 120").exits(76);
    assert_has(&printed.err, "--max-hold");
}

#[test]
fn a_command_keeps_the_lock_while_max_hold_stops_it() {
    let server = Server::start();
    let script = "trap 'echo term' TERM; echo started; until read line; do :; done";
    let options = "--max-hold 1 --kill-after 120";
    let mut process = started(run_script(&server.url(), options, script));
    assert_eq!(process.line(), "term");
    run_script(&server.url(), "--timeout 2", "true").exits(75);
    process.say("");
    assert_eq!(process.wait().code(), Some(76));
    assert!(server.lock_keys().is_empty());
}

#[test]
fn losing_redis_stops_the_command_and_then_none_starts() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let mut process = started(run_script(&proxy.url(), "--ttl 2", UNTIL_TOLD));
    proxy.set(Flow::Cut);
    assert_eq!(process.wait().code(), Some(76));
    assert_eq!(run_script(&proxy.url(), "", "echo ran").exits(125).out, "");
}
