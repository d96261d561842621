//! Stands in for `tls.rs` when no TLS feature is on.

use std::io;

use super::address::{Address, Node};
use super::url::TlsOptions;
use super::wire::Socket;
use crate::model::LockError;

pub(super) enum Tls {}

impl Tls {
    pub fn new(_: &TlsOptions, _: &[Address]) -> Result<Self, LockError> {
        Err(LockError::config("a rediss URL needs the `tls` feature of lock-runtime"))
    }

    pub async fn secure(
        &self,
        _: tokio::net::TcpStream,
        _: &str,
        _: &Node,
    ) -> io::Result<Box<dyn Socket>> {
        match *self {}
    }
}
