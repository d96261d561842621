use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

const HOST: &str = "127.0.0.1";

/// What a [`Proxy`] does with traffic. Bytes that are held back go on, in order, afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Each reply arrives this much later.
    Delayed(Duration),
    /// Each reply is delayed by a random number of milliseconds between these, and none overtakes.
    Varying(u64, u64),
    /// Each way carries this many bytes a second.
    Narrow(u32),
    HoldReplies,
    /// Nothing passes either way, and nobody is told.
    BlackHole,
    /// Connections are closed, and so are new ones.
    Cut,
}

/// A TCP proxy in front of a port on loopback.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    aliases: Vec<Alias>,
}

/// A server's address as a reply spells it, and its proxy's.
#[derive(Clone)]
struct Alias {
    server: String,
    proxy: String,
}

impl Alias {
    /// As in a redirection, in `CLUSTER SLOTS`, and in a sentinel's answer.
    fn all(server: u16, proxy: u16) -> [Self; 3] {
        assert_eq!(server.ilog10(), proxy.ilog10(), "a reply must keep its length");
        [":", "\r\n:", "\r\n$5\r\n"].map(|between| Self {
            server: format!("{HOST}{between}{server}"),
            proxy: format!("{HOST}{between}{proxy}"),
        })
    }
}

/// Replies that name servers are short text, and so arrive in one chunk.
fn translate(chunk: &[u8], aliases: &[Alias]) -> Vec<u8> {
    match str::from_utf8(chunk) {
        Ok(text) if text.contains(HOST) => {
            let rename = |text: String, alias: &Alias| text.replace(&alias.server, &alias.proxy);
            aliases.iter().fold(text.to_owned(), rename).into_bytes()
        }
        _ => chunk.to_vec(),
    }
}

fn listen() -> TcpListener {
    TcpListener::bind((HOST, 0)).unwrap()
}

fn port_of(listener: &TcpListener) -> u16 {
    listener.local_addr().unwrap().port()
}

struct State {
    flow: Flow,
    stopped: bool,
    sockets: Vec<std::sync::Weak<TcpStream>>,
    accepted: usize,
    /// `flow` applies to the connections numbered up to this.
    last_affected: usize,
}

impl State {
    fn flow_of(&self, connection: usize) -> Flow {
        if connection <= self.last_affected { self.flow } else { Flow::Open }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Requests,
    Replies,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        Self::serve(listen(), target, Vec::new())
    }

    /// A proxy for each of the ports of one deployment. Where a reply names one of those servers,
    /// it names the proxy instead, so a Sentinel or Cluster client never gets round them.
    pub fn to_all(targets: &[u16]) -> Vec<Self> {
        let listeners: Vec<_> = targets.iter().map(|&target| (listen(), target)).collect();
        let aliases: Vec<_> = listeners
            .iter()
            .flat_map(|(listener, target)| Alias::all(*target, port_of(listener)))
            .collect();
        let serve = |(listener, target)| Self::serve(listener, target, aliases.clone());
        listeners.into_iter().map(serve).collect()
    }

    fn serve(listener: TcpListener, target: u16, aliases: Vec<Alias>) -> Self {
        let state = Mutex::new(State {
            flow: Flow::Open,
            stopped: false,
            sockets: Vec::new(),
            accepted: 0,
            last_affected: usize::MAX,
        });
        let shared = Arc::new(Shared { state, changed: Condvar::new(), aliases });
        let proxy = Self { port: port_of(&listener), shared: shared.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.state.lock().unwrap();
                if state.stopped {
                    return;
                }
                if state.flow != Flow::Cut
                    && let Ok(server) = TcpStream::connect((HOST, target))
                {
                    let [client, server] = [client, server].map(Arc::new);
                    state.sockets.retain(|socket| socket.strong_count() > 0);
                    state.sockets.extend([&client, &server].map(Arc::downgrade));
                    state.accepted += 1;
                    relay(
                        shared.clone(),
                        state.accepted,
                        client.clone(),
                        server.clone(),
                        Direction::Requests,
                    );
                    relay(shared.clone(), state.accepted, server, client, Direction::Replies);
                }
            }
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// How many connections it has passed on.
    pub fn connections(&self) -> usize {
        self.shared.state.lock().unwrap().accepted
    }

    /// Lets later connections through, so that they overtake what is held back on earlier ones.
    pub fn open_new_connections(&self) {
        let mut state = self.shared.state.lock().unwrap();
        state.last_affected = state.accepted;
    }

    pub fn set(&self, flow: Flow) {
        let mut state = self.shared.state.lock().unwrap();
        (state.flow, state.last_affected) = (flow, usize::MAX);
        if flow == Flow::Cut {
            for socket in state.sockets.drain(..).filter_map(|socket| socket.upgrade()) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Flow::Cut);
        self.shared.state.lock().unwrap().stopped = true;
        let _ = TcpStream::connect((HOST, self.port));
    }
}

/// One thread reads and another writes, so that a delay does not add up over a pipeline. While
/// nothing is held back the reader writes too, which saves a thread switch for each chunk.
fn relay(
    shared: Arc<Shared>,
    number: usize,
    from: Arc<TcpStream>,
    to: Arc<TcpStream>,
    direction: Direction,
) {
    let _ = to.set_nodelay(true);
    let (sender, chunks) = mpsc::channel();
    let backlog = Arc::new(AtomicUsize::new(0));
    std::thread::spawn({
        let (shared, to, backlog) = (shared.clone(), to.clone(), backlog.clone());
        move || {
            let mut buffer = [0; 16 * 1024];
            while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
                let chunk = match direction {
                    Direction::Replies => translate(&buffer[..length], &shared.aliases),
                    Direction::Requests => buffer[..length].to_vec(),
                };
                let is_open = shared.state.lock().unwrap().flow_of(number) == Flow::Open;
                let passed = if is_open && backlog.load(Ordering::SeqCst) == 0 {
                    (&*to).write_all(&chunk).is_ok()
                } else {
                    backlog.fetch_add(1, Ordering::SeqCst);
                    sender.send((Instant::now(), chunk)).is_ok()
                };
                if !passed {
                    break;
                }
            }
        }
    });
    std::thread::spawn(move || {
        let mut free_at = Instant::now();
        for (read_at, chunk) in chunks {
            let is_held = |state: &mut State| {
                let flow = state.flow_of(number);
                flow == Flow::BlackHole
                    || (flow, direction) == (Flow::HoldReplies, Direction::Replies)
            };
            let flow = shared
                .changed
                .wait_while(shared.state.lock().unwrap(), is_held)
                .unwrap()
                .flow_of(number);
            if let (Flow::Delayed(delay), Direction::Replies) = (flow, direction) {
                std::thread::sleep(delay.saturating_sub(read_at.elapsed()));
            } else if let (Flow::Varying(least, most), Direction::Replies) = (flow, direction) {
                let delay = Duration::from_millis(fastrand::u64(least..=most));
                std::thread::sleep(delay.saturating_sub(read_at.elapsed()));
            } else if let Flow::Narrow(bytes) = flow {
                free_at = free_at.max(read_at) + Duration::from_secs(chunk.len() as u64) / bytes;
                std::thread::sleep(free_at.saturating_duration_since(Instant::now()));
            }
            if (&*to).write_all(&chunk).is_err() {
                break;
            }
            backlog.fetch_sub(1, Ordering::SeqCst);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
