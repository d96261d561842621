//! A socket that the service's runtime can stop watching for a while, so that a reply wakes only
//! the caller's thread that waits for it.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Its clones are the same socket, so one can lie under TLS while another is lent.
#[derive(Clone)]
pub(crate) struct Lendable(Arc<Mutex<State>>);

enum State {
    Watched(TcpStream),
    /// A read or a write that cannot go on now wakes nobody.
    Lent(std::net::TcpStream),
    /// Changing between the two failed, which closes it.
    Failed(io::ErrorKind),
}

impl Lendable {
    pub fn new(stream: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(State::Watched(stream))))
    }

    pub fn lend(&self) {
        self.change(|state| match state {
            State::Watched(stream) => stream.into_std().map(State::Lent),
            state => Ok(state),
        });
    }

    /// For the service's thread, which must then poll the socket again.
    pub fn take_back(&self) {
        self.change(|state| match state {
            State::Lent(stream) => TcpStream::from_std(stream).map(State::Watched),
            state => Ok(state),
        });
    }

    /// Sleeps until a lent socket has something to read, or for `limit`.
    pub fn wait(&self, limit: Duration) {
        if let (State::Lent(stream), Ok(limit)) = (&*self.0.lock(), limit.try_into()) {
            // After a signal or an error, the read that follows finds out how things stand.
            let _ = rustix::event::poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&limit));
        }
    }

    fn change(&self, change: impl FnOnce(State) -> io::Result<State>) {
        let mut state = self.0.lock();
        let changed = change(std::mem::replace(&mut state, State::Failed(io::ErrorKind::Other)));
        *state = changed.unwrap_or_else(|error| State::Failed(error.kind()));
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

impl AsyncRead for Lendable {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        match &mut *self.0.lock() {
            State::Watched(stream) => Pin::new(stream).poll_read(cx, buffer),
            State::Lent(stream) => unless_blocked(stream.read(buffer.initialize_unfilled()))
                .map_ok(|count| buffer.advance(count)),
            State::Failed(kind) => Poll::Ready(Err((*kind).into())),
        }
    }
}

impl AsyncWrite for Lendable {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match &mut *self.0.lock() {
            State::Watched(stream) => Pin::new(stream).poll_write(cx, bytes),
            State::Lent(stream) => unless_blocked(stream.write(bytes)),
            State::Failed(kind) => Poll::Ready(Err((*kind).into())),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut *self.0.lock() {
            State::Watched(stream) => Pin::new(stream).poll_shutdown(cx),
            State::Lent(stream) => Poll::Ready(stream.shutdown(Shutdown::Write)),
            State::Failed(kind) => Poll::Ready(Err((*kind).into())),
        }
    }
}
