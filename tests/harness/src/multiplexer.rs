use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::Server;
use crate::listener::Listener;
use crate::relay::{read_frame, words_of};

/// How a [`Multiplexer`] chooses the server for a command.
#[derive(Clone, Copy)]
pub enum Balance {
    /// Each in turn, as Envoy does by default.
    RoundRobin,
    Random,
    ByFirstKey,
    /// Each client has one server, as behind a balancer of TCP connections.
    ByConnection,
}

/// A proxy whose clients share one connection to each server, as Envoy's do. It has no pub/sub,
/// sends `SELECT` to every server, and `SCAN` to the first.
pub struct Multiplexer {
    listener: Listener,
    pool: Arc<Pool>,
}

struct Pool {
    upstreams: Vec<Upstream>,
    balance: Balance,
    greeting: &'static str,
    commands: AtomicUsize,
}

struct Upstream {
    port: u16,
    connection: Mutex<Option<BufReader<TcpStream>>>,
}

impl Multiplexer {
    pub fn over(servers: &[Server], balance: Balance) -> Self {
        Self::start(servers, balance, "-NOPROTO unsupported protocol version\r\n")
    }

    /// It greets as Envoy does with `protocol_version: RESP3`.
    pub fn with_resp3(servers: &[Server], balance: Balance) -> Self {
        Self::start(servers, balance, "%2\r\n$5\r\nproto\r\n:3\r\n$2\r\nid\r\n:0\r\n")
    }

    fn start(servers: &[Server], balance: Balance, greeting: &'static str) -> Self {
        let upstream = |server: &Server| Upstream { port: server.port(), connection: None.into() };
        let upstreams = servers.iter().map(upstream).collect();
        let pool = Arc::new(Pool { upstreams, balance, greeting, commands: 0.into() });
        let (shared, mut clients) = (pool.clone(), 0);
        let listener = Listener::start(move |client| {
            let pool = shared.clone();
            clients += 1;
            std::thread::spawn(move || pool.serve(&client, clients));
        });
        Self { listener, pool }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.listener.port)
    }

    /// Drops its connections to the servers, and tells no client.
    pub fn reconnect(&self) {
        for upstream in &self.pool.upstreams {
            upstream.connection.lock().unwrap().take();
        }
    }
}

impl Pool {
    fn serve(&self, mut client: &TcpStream, number: usize) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut commands = BufReader::new(client);
        loop {
            let mut command = Vec::new();
            read_frame(&mut commands, &mut command)?;
            let Some(words) = words_of(&command) else { return client.shutdown(Shutdown::Both) };
            client.write_all(&self.answer(&command, &words, number))?;
        }
    }

    fn answer(&self, command: &[u8], words: &[String], client: usize) -> Vec<u8> {
        let key = match &*words[0] {
            "HELLO" => return self.greeting.into(),
            "PING" => return "+PONG\r\n".into(),
            "SCAN" => return self.upstreams[0].ask(command),
            "SELECT" => return self.upstreams.iter().fold(Vec::new(), |_, it| it.ask(command)),
            "EVAL" | "EVALSHA" => &words[3],
            "GETRANGE" | "ZSCORE" => &words[1],
            name => return format!("-ERR unknown command '{name}'\r\n").into(),
        };
        let choice = match self.balance {
            Balance::RoundRobin => self.commands.fetch_add(1, Ordering::Relaxed),
            Balance::Random => fastrand::usize(..),
            Balance::ByFirstKey => crc16::State::<crc16::XMODEM>::calculate(key.as_bytes()).into(),
            Balance::ByConnection => client,
        };
        self.upstreams[choice % self.upstreams.len()].ask(command)
    }
}

impl Upstream {
    fn ask(&self, command: &[u8]) -> Vec<u8> {
        let mut kept = self.connection.lock().unwrap();
        let mut exchange = || {
            let connect = || TcpStream::connect(("127.0.0.1", self.port)).map(BufReader::new);
            let (mut connection, mut reply) = (kept.take().map_or_else(connect, Ok)?, Vec::new());
            connection.get_mut().write_all(command)?;
            read_frame(&mut connection, &mut reply)?;
            *kept = Some(connection);
            io::Result::Ok(reply)
        };
        exchange().unwrap_or_else(|_| "-upstream failure\r\n".into())
    }
}
