//! When a caller may read its own reply. Beside a near server, waking the service's thread to
//! read it, and then the caller's, takes as long as the round trip itself.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use tokio::task::unconstrained;
use tokio::time::Sleep;

use crate::store::redis::net::Lendable;

/// The longest that a caller's thread sleeps for a reply. A server is near while it answers sooner.
const NEAR: Duration = Duration::from_micros(300);

/// How long after the last loan the service's thread takes the socket back.
const RECALL: Duration = Duration::from_millis(2);

/// Longer than a heartbeat, so that nothing is lent for as long as anyone is queued.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Lending {
    /// `None` if this connection is never lent.
    socket: Option<Lendable>,
    is_lent: bool,
    is_near: bool,
    /// When the connection came to owe a reply, until it has been read.
    asked: Option<Instant>,
    paused_until: Instant,
    recall: Pin<Box<Sleep>>,
}

impl Lending {
    pub fn new(socket: Option<Lendable>) -> Self {
        Self {
            socket,
            is_lent: false,
            is_near: false,
            asked: None,
            paused_until: Instant::now(),
            recall: Box::pin(tokio::time::sleep(RECALL)),
        }
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    pub fn on_asked(&mut self) {
        self.asked = Some(Instant::now());
    }

    pub fn on_heard(&mut self) {
        self.asked.take().into_iter().for_each(|asked| self.is_near = asked.elapsed() < NEAR);
    }

    /// A push is expected, which must not lie unread, or callers do not come for their replies.
    pub fn pause(&mut self) {
        self.paused_until = Instant::now() + PAUSE;
    }

    pub fn is_paused(&self) -> bool {
        Instant::now() < self.paused_until
    }

    /// False if the socket may not be lent now. Otherwise `task` is woken to take it back.
    pub fn lend(&mut self, task: &Waker) -> bool {
        let Some(socket) = self.socket.as_ref().filter(|_| self.is_near && !self.is_paused())
        else {
            return false;
        };
        // Not tokio's `now`, which the caller's runtime may have paused.
        self.recall.as_mut().reset((Instant::now() + RECALL).into());
        let recall = pin!(unconstrained(self.recall.as_mut()));
        if recall.poll(&mut Context::from_waker(task)).is_ready() {
            return false;
        }
        socket.lend();
        self.is_lent = true;
        true
    }

    /// Sleeps until the reply has come, or should have.
    pub fn wait(&self) {
        if let Some((socket, asked)) = self.socket.as_ref().zip(self.asked) {
            socket.wait(NEAR.saturating_sub(asked.elapsed()));
        }
    }

    pub fn take_back(&mut self) {
        if std::mem::take(&mut self.is_lent) {
            self.socket.iter().for_each(Lendable::take_back);
            if self.asked.is_some() && self.recall.is_elapsed() {
                self.pause();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io::Write;
    use std::task::Poll;

    use lock_harness::PATIENCE;
    use tokio::io::AsyncReadExt;

    use super::*;

    async fn near() -> (Lending, Lendable, std::net::TcpStream) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let socket = Lendable::new(stream);
        let lending = Lending { is_near: true, ..Lending::new(Some(socket.clone())) };
        (lending, socket, listener.accept().unwrap().0)
    }

    #[tokio::test]
    async fn a_reply_that_nobody_fetches_reaches_the_task_and_pauses_lending() {
        let (mut lending, mut socket, mut server) = near().await;
        // Only the recall wakes this task, since its time limit is another's.
        let task = tokio::spawn(async move {
            let lend = |cx: &mut Context| match lending.is_lent() {
                true => Poll::Ready(()),
                false => {
                    assert!(lending.lend(cx.waker()));
                    Poll::Pending
                }
            };
            poll_fn(lend).await;
            lending.on_asked();
            let taken_back = Instant::now();
            lending.take_back();
            assert!(lending.paused_until >= taken_back + PAUSE);
            // The reply comes once the read waits, so only a watched socket can end that.
            let reply = async { server.write_all(b"+").unwrap() };
            futures_util::future::join(socket.read_u8(), reply).await.0.unwrap()
        });
        assert_eq!(tokio::time::timeout(PATIENCE, task).await.unwrap().unwrap(), b'+');
    }

    #[tokio::test]
    async fn nothing_is_lent_once_a_reply_was_slow() {
        let (mut lending, _socket, _server) = near().await;
        assert!(lending.lend(Waker::noop()));
        lending.on_asked();
        lending.wait();
        std::thread::sleep(NEAR);
        lending.take_back();
        lending.on_heard();
        assert!(!lending.lend(Waker::noop()));
    }
}
