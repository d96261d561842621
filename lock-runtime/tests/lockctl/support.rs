use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use lock_runtime::{LockGuard, LockService, LockType, MutexElement};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_lockctl");

/// `words` are split at spaces.
pub fn lockctl(url: &str, words: &str) -> Command {
    // A shell starts a background job, which these tests may be, with INT ignored.
    let mut command = Command::new("env");
    command.args(["--default-signal", BINARY]).env("REDIS_URL", url).args(words.split_whitespace());
    command
}

/// Runs a shell script under the lock `JOB:a`.
pub fn run_script(url: &str, options: &str, script: &str) -> Command {
    let mut command = lockctl(url, &format!("run JOB a {options} -- sh -c"));
    command.arg(script);
    command
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Printed {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub trait Exits {
    fn exits(&mut self, status: i32) -> Printed;
}

impl Exits for Command {
    #[track_caller]
    fn exits(&mut self, expected: i32) -> Printed {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(expected), "{self:?}\n{out}\n{err}");
        Printed { out, err }
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn job(key: impl std::fmt::Display) -> MutexElement {
    MutexElement::new(LockType::new("JOB"), key).desc("nightly report")
}

pub fn service(url: &str) -> LockService {
    LockService::builder(url).io_timeout(Duration::from_secs(10)).build().unwrap()
}

#[track_caller]
pub fn hold(service: &LockService, mutex: &MutexElement) -> LockGuard {
    service.lock_blocking(mutex, Duration::ZERO).unwrap()
}

#[track_caller]
pub fn listed_keys(url: &str, options: &str) -> Vec<String> {
    all_keys(url, &format!("JOB {options}"))
}

/// What `list` gives when no type is named.
#[track_caller]
pub fn all_keys(url: &str, options: &str) -> Vec<String> {
    keys_of(&lockctl(url, &format!("list --json {options}")).exits(0).json())
}

pub fn keys_of(locks: &Value) -> Vec<String> {
    locks.as_array().unwrap().iter().map(|lock| lock["key"].as_str().unwrap().into()).collect()
}

/// What `show` says of `JOB:a`.
#[track_caller]
pub fn shown(url: &str) -> Value {
    lockctl(url, "show JOB a --json").exits(0).json()
}

/// Writes a holder as docs/redis-format.md has it, since no test can wait that long.
pub fn hold_for_years(server: &lock_harness::Server, key: &str) {
    let line = "bl1 1000000000000000 0 x 00000000000000aa.1000000000000000001 7 web-1 stuck job";
    server.run(&["SET", key, line, "PX", "600000"]);
}

/// Runs a command on a terminal, and types `answer` once it has asked and `meanwhile` has run.
pub fn answered(
    server: &lock_harness::Server,
    words: &str,
    answer: &str,
    meanwhile: impl FnOnce(),
) -> (Option<i32>, String) {
    let pty = nix::pty::openpty(None, None).unwrap();
    let mut command = lockctl(&server.url(), words);
    command.stdin(pty.slave).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut stderr, mut said) = (BufReader::new(child.stderr.take().unwrap()), Vec::new());
    stderr.read_until(b'?', &mut said).unwrap();
    meanwhile();
    let mut keyboard = File::from(pty.master);
    keyboard.write_all(answer.as_bytes()).unwrap();
    stderr.read_to_end(&mut said).unwrap();
    (child.wait().unwrap().code(), String::from_utf8(said).unwrap())
}
