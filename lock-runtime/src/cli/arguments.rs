//! The command line.

#[cfg(unix)]
use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use super::exit::Exit;
use super::output::{self, Format};
use crate::LockType;

const EXIT_STATUSES: &str = "\
Exit status:
    0  done
    1  release or forget was not carried out, or doctor found a fault
   75  run: the lock is busy
   76  run: the lease was lost, and the command was stopped
  125  lockctl failed: bad arguments, or Redis cannot be used
  126  run: the command cannot be started
  127  run: the command was not found
Otherwise run exits as its command did, or with 128+N if signal N ended it.";

/// Looks at business locks in Redis, breaks them, and runs commands under them
#[derive(Parser)]
#[command(name = "lockctl", version, after_help = EXIT_STATUSES)]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// Required: redis://host:port, unix:///path, redis+cluster://host:port,.. or redis+sentinel://host:port,../name
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// The service's namespace, which goes before every key
    #[arg(long, global = true)]
    pub namespace: Option<String>,
    /// The lock type's key prefix, if it is not "TYPE:"
    #[arg(long, global = true)]
    pub prefix: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Log waiting, connection trouble and losses to standard error
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the held locks
    List(List),
    /// Watch the most wanted keys and the longest holds
    Top(Top),
    /// Show who holds a lock, and who waits for it
    Show(Lock),
    /// Take a lock from its holders, after showing them and asking
    Release(Removal),
    /// Delete the value that is remembered or cached for a key, so that its work runs again. On a terminal it asks
    Forget(Removal),
    /// Run a command under a lock, with the fencing token in $LOCK_FENCE
    #[cfg(unix)]
    #[command(after_help = EXIT_STATUSES)]
    Run(RunArguments),
    /// Check that Redis is fit for locks, and say how to fix what is not
    Doctor,
    /// Print the SQL that a fence in PostgreSQL needs, for a migration file
    PostgresSchema,
}

#[derive(Args)]
pub struct List {
    /// The lock type's name [default: every type]
    #[arg(value_name = "TYPE")]
    pub lock_type: Option<LockType>,
    /// Only holds that have lasted this long: 90 (seconds), 10m or "1h 30m"
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub held_for: Option<Duration>,
}

#[derive(Args)]
pub struct Top {
    /// The lock type's name [default: every type]
    #[arg(value_name = "TYPE")]
    pub lock_type: Option<LockType>,
    /// The pause between scans
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "2s")]
    pub interval: Duration,
    /// Print one table and end, as with --json or into a pipe
    #[arg(long)]
    pub once: bool,
}

#[derive(Args, Clone)]
pub struct Lock {
    /// The lock type's name
    #[arg(value_name = "TYPE", value_parser = type_before_key)]
    pub lock_type: LockType,
    /// The key, without the namespace and the prefix
    #[arg(allow_negative_numbers = true)]
    pub key: String,
}

#[cfg(unix)]
fn permits(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|permits| *permits > 0)
        .ok_or("it must be a whole number of at least 1")
}

/// A listing shows `TYPE:key`, and people paste that.
fn type_before_key(name: &str) -> Result<LockType, String> {
    name.parse().map_err(|error| match name.contains(':') {
        true => "give the type and the key apart, as in `ORDER 7` for ORDER:7".to_owned(),
        false => format!("{error}"),
    })
}

#[derive(Args)]
pub struct Removal {
    #[command(flatten)]
    pub lock: Lock,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[cfg(unix)]
#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub lock: Lock,
    /// How long to wait for the lock: 5 (seconds), 250ms, "1m 30s" or forever; 0 tries once
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0")]
    pub timeout: Duration,
    /// The lease: how long a dead lockctl blocks others
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    pub ttl: Duration,
    /// Keep the key taken until this long after it was acquired
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub min_hold: Option<Duration>,
    /// Stop the command after this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub max_hold: Option<Duration>,
    /// How long a command that is stopped has between TERM and KILL
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5s")]
    pub kill_after: Duration,
    /// Run beside other shared holders only
    #[arg(long, conflicts_with = "permits")]
    pub shared: bool,
    /// Run as one of at most N holders
    #[arg(long, value_name = "N", value_parser = permits)]
    pub permits: Option<usize>,
    /// What others are told about this holder [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    pub desc: Option<String>,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn duration(text: &str) -> Result<Duration, String> {
    match text.parse::<f64>() {
        _ if text == "forever" => Ok(Duration::MAX),
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }
}

impl Arguments {
    /// Prints the help or the mistake if there is nothing to do.
    pub fn read() -> Result<Self, Exit> {
        Self::try_parse().map_err(|error| {
            if error.use_stderr() {
                output::to_stderr(&without_urls(error.to_string()));
                return Exit::Failed;
            }
            output::print(&error.to_string()).map_or(Exit::Failed, |()| Exit::Done)
        })
    }
}

/// clap quotes a misplaced argument, and a URL may hold a password.
fn without_urls(message: String) -> String {
    std::env::args_os().fold(message, |message, argument| {
        match argument.to_string_lossy().split_once("://") {
            Some((_, rest)) => message.replace(&format!("://{rest}"), "://..."),
            None => message,
        }
    })
}

impl Options {
    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Text }
    }
}
