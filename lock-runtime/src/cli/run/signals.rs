//! The signals that `lockctl` catches, as one stream.

use std::io;
use std::task::Poll;

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

#[derive(Default)]
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch(&mut self, signals: &[Signal]) -> io::Result<()> {
        for &signal in signals {
            self.0.push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|cx| {
            let arrived = self.0.iter_mut().find_map(|(signal, listener)| {
                listener.poll_recv(cx).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
