//! A connection for one question at a time, to a sentinel, a Cluster node or, for `list` and
//! `lockctl`, a primary. It connects when it has to, and stays connected.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use redis::{Cmd, FromRedisValue, Value};

use super::address::Node;
use super::connector::Connector;
use super::fault;
use super::login::{ConnectFor, Dialect};
use super::lookup::WATCH_INTERVAL;
use super::opening::{Opening, Progress};
use super::silence::{Silence, Tick};
use super::wire::{Incoming, Wire};
use crate::store::Fault;

pub(crate) struct SideConnection {
    pub node: Node,
    connector: Arc<Connector>,
    connect_for: ConnectFor,
    state: SocketState,
    /// A message came while a reply was awaited.
    has_message: bool,
}

#[derive(Default)]
enum SocketState {
    #[default]
    Closed,
    Opening(Box<Opening<(Wire, Dialect)>>),
    Open(Box<Wire>, Dialect),
}

impl SideConnection {
    pub fn new(connector: Arc<Connector>, node: Node, connect_for: ConnectFor) -> Self {
        Self { node, connector, connect_for, state: SocketState::Closed, has_message: false }
    }

    /// A server that is silent gives a fault, but the attempt is kept: the next call goes on with it.
    pub async fn connect(&mut self) -> Result<Dialect, Fault> {
        loop {
            let opening = match &mut self.state {
                SocketState::Open(_, dialect) => return Ok(*dialect),
                SocketState::Opening(opening) => opening,
                SocketState::Closed => {
                    self.state = SocketState::Opening(Box::new(self.opening()));
                    continue;
                }
            };
            match poll_fn(|cx| opening.poll(cx)).await {
                Progress::Done(Ok((wire, dialect))) => {
                    self.state = SocketState::Open(Box::new(wire), dialect)
                }
                Progress::Done(Err(fault)) => {
                    self.close();
                    return Err(fault);
                }
                Progress::Tick(Tick::Overdue) => return Err(fault::silence(&self.node).unsent()),
                Progress::Tick(_) | Progress::Heard => {}
            }
        }
    }

    fn opening(&self) -> Opening<(Wire, Dialect)> {
        let (connector, node, connect_for) =
            (self.connector.clone(), self.node.clone(), self.connect_for);
        Opening::new(self.node.clone(), connector.timeouts, false, move |activity| {
            let (connector, node) = (connector.clone(), node.clone());
            async move { connector.open(&node, connect_for, &activity).await }
        })
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, SocketState::Open(..))
    }

    pub fn close(&mut self) {
        self.state = SocketState::Closed;
    }

    /// A reply for each command, error replies included. If it is cancelled, the connection closes.
    pub async fn exchange(&mut self, commands: &[Cmd]) -> Result<Vec<Value>, Fault> {
        let dialect = self.connect().await?;
        let SocketState::Open(mut wire, _) = std::mem::take(&mut self.state) else {
            return Err(fault::silence(&self.node));
        };
        commands.iter().for_each(|command| wire.queue(command));
        let mut silence = Silence::new(self.connector.timeouts.silence);
        let mut replies = Vec::new();
        poll_fn(|cx| {
            while replies.len() < commands.len() {
                match wire.poll_next(cx)? {
                    Poll::Ready(Incoming::Reply(value)) => replies.push(value),
                    Poll::Ready(Incoming::Message(_)) => self.has_message = true,
                    Poll::Pending => {
                        match silence.poll_tick(cx, || wire.activity.take_progress()) {
                            Poll::Ready(Tick::Overdue) => {
                                return Poll::Ready(Err(fault::silence(&self.node)));
                            }
                            Poll::Ready(_) => {}
                            Poll::Pending => return Poll::Pending,
                        }
                    }
                }
            }
            Poll::Ready(Ok(()))
        })
        .await
        .map_err(|fault| {
            let fault = dialect.explain(fault, &wire, "this command", "it is a proxy");
            fault::while_connecting(fault)
        })?;
        self.state = SocketState::Open(wire, dialect);
        Ok(replies)
    }

    pub async fn ask<T: FromRedisValue>(&mut self, words: &[&str]) -> Result<T, Fault> {
        let reply = self.exchange(&[Cmd::new().arg(words).take()]).await?.remove(0);
        self.read(reply)
    }

    pub fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T, Fault> {
        match reply {
            Value::ServerError(error) => Err(fault::of_reply(&error, &self.node)),
            value => redis::from_redis_value(value).map_err(|_| fault::unreadable(&self.node)),
        }
    }

    /// Waits until something is published, or the connection ends.
    pub async fn message(&mut self) {
        if let (false, SocketState::Open(wire, _)) =
            (std::mem::take(&mut self.has_message), &mut self.state)
            && !matches!(poll_fn(|cx| wire.poll_next(cx)).await, Ok(Incoming::Message(_)))
        {
            self.close();
        }
    }

    /// Ends when the server's name leads elsewhere than the connection that is open now.
    pub fn until_moved(&self) -> impl Future<Output = ()> + use<> {
        let connector = self.connector.clone();
        let (address, peer) = match &self.state {
            SocketState::Open(wire, _) => (wire.address.clone(), wire.peer),
            _ => (self.node.address().clone(), None),
        };
        async move {
            tokio::time::sleep(WATCH_INTERVAL).await;
            while !connector.has_moved(&address, peer).await {
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        }
    }
}
