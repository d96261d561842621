//! Commands out and replies in, on one socket. It has no task of its own: its owner polls it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{Cmd, PushKind, RedisResult, Value};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf, ReadHalf, WriteHalf};

use super::address::Address;
use super::fault;
use super::silence::Activity;
use crate::store::Fault;

/// A burst's buffer is given back down to this, which is about the largest remembered value.
const KEPT_CAPACITY: usize = 256 * 1024;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) enum Incoming {
    Reply(Value),
    /// What was published on a channel.
    Message(Vec<u8>),
}

pub(crate) struct Wire {
    /// What was dialled, and where that led.
    pub address: Address,
    pub peer: Option<SocketAddr>,
    pub activity: Arc<Activity>,
    /// How long the last [`ask`](Self::ask) took.
    pub round_trip: Duration,
    values: BoxStream<'static, RedisResult<Value>>,
    writer: WriteHalf<Box<dyn Socket>>,
    output: VecDeque<u8>,
}

impl Wire {
    pub(super) fn new(
        socket: Box<dyn Socket>,
        address: Address,
        peer: Option<SocketAddr>,
        activity: Arc<Activity>,
    ) -> Self {
        let (half, writer) = tokio::io::split(socket);
        // The parser alone would ask the socket for a few dozen bytes at a time.
        let reader = BufReader::new(Reader { half, activity: activity.clone() });
        let start = (Default::default(), reader);
        let values = stream::unfold(start, |(mut decoder, mut reader)| async {
            let value = redis::parse_redis_value_async(&mut decoder, &mut reader).await;
            Some((value, (decoder, reader)))
        });
        let (values, round_trip, output) = (values.boxed(), Duration::ZERO, VecDeque::new());
        Self { address, peer, activity, round_trip, values, writer, output }
    }

    /// The command goes out at the next poll.
    pub fn queue(&mut self, command: &Cmd) {
        self.output.extend(&command.get_packed_command());
    }

    /// After an error the wire is of no more use.
    pub fn poll_next(&mut self, cx: &mut Context) -> Poll<Result<Incoming, Fault>> {
        let written = self.poll_write(cx);
        // Read even if writing failed, since the server may have said why it hung up.
        while let Poll::Ready(Some(value)) = self.values.poll_next_unpin(cx) {
            let value = value.map_err(|error| fault::of_read(&error, &self.address))?;
            if let Some(incoming) = Incoming::of(value) {
                return Poll::Ready(Ok(incoming));
            }
        }
        match written {
            Poll::Ready(Err(error)) => Poll::Ready(Err(fault::of_io(&error, &self.address))),
            _ => Poll::Pending,
        }
    }

    /// The next reply, which may be an error reply. Messages are passed over.
    pub async fn reply(&mut self) -> Result<Value, Fault> {
        loop {
            if let Incoming::Reply(value) = poll_fn(|cx| self.poll_next(cx)).await? {
                return Ok(value);
            }
        }
    }

    /// For a wire that owes nothing.
    pub async fn ask(&mut self, command: &Cmd) -> Result<Value, Fault> {
        let began = Instant::now();
        self.queue(command);
        let reply = self.reply().await;
        self.round_trip = began.elapsed();
        reply
    }

    pub fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.writer).poll_write(cx, self.output.as_slices().0))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => drop(self.output.drain(..count)),
            }
        }
        // This also moves its start back, so that the next commands are in one piece.
        self.output.clear();
        self.output.shrink_to(KEPT_CAPACITY);
        Pin::new(&mut self.writer).poll_flush(cx)
    }
}

impl Incoming {
    /// A message is known by its shape, because some servers send it as a plain array even in
    /// RESP3. Taken for a reply, it would give each later call the answer of the one before.
    fn of(value: Value) -> Option<Self> {
        match value {
            Value::Push { kind: PushKind::Subscribe, .. } => Some(Self::Reply(Value::Okay)),
            Value::Push { kind: PushKind::Message, data } => Self::message(data),
            Value::Push { .. } => None,
            Value::Array(parts) if matches!(&parts[..], [Value::BulkString(kind), _, _] if kind == b"message") => {
                Self::message(parts)
            }
            Value::Attribute { data, .. } => Self::of(*data),
            value => Some(Self::Reply(value)),
        }
    }

    fn message(mut parts: Vec<Value>) -> Option<Self> {
        let Value::BulkString(payload) = parts.pop()? else { return None };
        Some(Self::Message(payload))
    }
}

/// Notes that bytes have come, even if they make no whole reply yet.
struct Reader {
    half: ReadHalf<Box<dyn Socket>>,
    activity: Arc<Activity>,
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.half).poll_read(cx, buffer))?;
        if buffer.filled().len() > before {
            self.activity.note_read();
        }
        Poll::Ready(Ok(()))
    }
}
