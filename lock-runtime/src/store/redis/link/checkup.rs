//! The regular check of a connection, of its epoch, and of where its server's name leads.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::connection::Connection;
use crate::store::redis::net::{Connector, WATCH_INTERVAL};

/// A connection is pinged once in this many ticks, which keeps a balancer from closing it as idle.
const TICKS_PER_PING: u32 = 5;

pub(super) struct Checkup {
    interval: Interval,
    ticks: u32,
    /// Gives true if the name leads elsewhere than the connection does.
    lookup: Option<BoxFuture<'static, bool>>,
}

impl Checkup {
    pub fn new() -> Self {
        let mut interval =
            tokio::time::interval_at(Instant::now() + WATCH_INTERVAL, WATCH_INTERVAL);
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { interval, ticks: 0, lookup: None }
    }

    /// Checks `connection` whenever that is due. Ready when its server's name has moved.
    pub fn poll_checks(
        &mut self,
        cx: &mut Context,
        connection: &mut Connection,
        connector: &Arc<Connector>,
    ) -> Poll<()> {
        while self.interval.poll_tick(cx).is_ready() {
            self.ticks = (self.ticks + 1) % TICKS_PER_PING;
            connection.watch_epoch();
            if self.ticks == 0 {
                connection.check();
            }
            let (address, peer) = (connection.wire.address.clone(), connection.wire.peer);
            let connector = connector.clone();
            let has_moved = async move { connector.has_moved(&address, peer).await };
            self.lookup.get_or_insert(has_moved.boxed());
        }
        let Some(Poll::Ready(has_moved)) = self.lookup.as_mut().map(|it| it.poll_unpin(cx)) else {
            return Poll::Pending;
        };
        self.lookup = None;
        if has_moved { Poll::Ready(()) } else { Poll::Pending }
    }
}
