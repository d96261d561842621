//! The `lockctl` binary, run as a user would run it, on real servers.
#![cfg(unix)]

mod arguments;
mod doctor;
#[cfg(target_os = "linux")]
mod like_flock;
mod list;
mod namespaces;
mod release;
mod remembered;
mod run;
mod spans;
mod support;
#[cfg(target_os = "linux")]
mod terminal;
mod top;
mod topologies;
