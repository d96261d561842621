//! The `lockctl` binary, run as a user would run it, on real servers.
#![cfg(unix)]

mod arguments;
mod doctor;
mod list;
mod release;
mod run;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
mod top;
mod topologies;
