//! What a link logs: each change once, and not each attempt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::handshake::Capabilities;
use crate::store::redis::net::Node;
use crate::store::{Fault, Outlet};

pub(super) struct LinkLog {
    outlet: Outlet,
    /// From a failure until the next connection. The [`Link`](super::Link) reads it too.
    failing: Arc<AtomicBool>,
    has_warned_of_polling: bool,
}

impl LinkLog {
    pub fn new(outlet: Outlet, failing: Arc<AtomicBool>) -> Self {
        Self { outlet, failing, has_warned_of_polling: false }
    }

    pub fn is_failing(&self) -> bool {
        self.failing.load(Ordering::Relaxed)
    }

    pub fn on_failure(&self, fault: &Fault) {
        if !self.failing.swap(true, Ordering::Relaxed) {
            let error = fault.to_error();
            self.outlet.log(move || tracing::warn!(%error, "cannot use Redis"));
        }
    }

    pub fn on_connected(&mut self, node: &Node, capabilities: &Capabilities) {
        if let Some(cause) = capabilities.why_polling().filter(|_| !self.has_warned_of_polling) {
            let (server, cause) = (node.to_string(), cause.reason);
            self.outlet.log(
                move || tracing::warn!(%server, ?cause, "cannot subscribe, so waiters will poll"),
            );
            self.has_warned_of_polling = true;
        }
        if self.failing.swap(false, Ordering::Relaxed) {
            let server = node.to_string();
            self.outlet.log(move || tracing::info!(%server, "connected to Redis again"));
        }
    }
}
