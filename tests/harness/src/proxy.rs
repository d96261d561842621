use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

/// What a [`Proxy`] does with traffic. Bytes that are held back go on, in order, afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Each reply arrives this much later.
    Delayed(Duration),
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
}

struct State {
    flow: Flow,
    stopped: bool,
    sockets: Vec<std::sync::Weak<TcpStream>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Requests,
    Replies,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Mutex::new(State { flow: Flow::Open, stopped: false, sockets: Vec::new() });
        let shared = Arc::new(Shared { state, changed: Condvar::new() });
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: shared.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.state.lock().unwrap();
                if state.stopped {
                    return;
                }
                if state.flow != Flow::Cut
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", target))
                {
                    let [client, server] = [client, server].map(Arc::new);
                    state.sockets.retain(|socket| socket.strong_count() > 0);
                    state.sockets.extend([&client, &server].map(Arc::downgrade));
                    relay(shared.clone(), client.clone(), server.clone(), Direction::Requests);
                    relay(shared.clone(), server, client, Direction::Replies);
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

    pub fn set(&self, flow: Flow) {
        let mut state = self.shared.state.lock().unwrap();
        state.flow = flow;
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
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// One thread reads and another writes, so that a delay does not add up over a pipeline.
fn relay(shared: Arc<Shared>, from: Arc<TcpStream>, to: Arc<TcpStream>, direction: Direction) {
    let _ = to.set_nodelay(true);
    let (sender, chunks) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = (&*from).read(&mut buffer)
            && sender.send((Instant::now(), buffer[..length].to_vec())).is_ok()
        {}
    });
    std::thread::spawn(move || {
        for (read_at, chunk) in chunks {
            let is_held = |state: &mut State| {
                state.flow == Flow::BlackHole
                    || (state.flow, direction) == (Flow::HoldReplies, Direction::Replies)
            };
            let flow =
                shared.changed.wait_while(shared.state.lock().unwrap(), is_held).unwrap().flow;
            if let (Flow::Delayed(delay), Direction::Replies) = (flow, direction) {
                std::thread::sleep(delay.saturating_sub(read_at.elapsed()));
            }
            if (&*to).write_all(&chunk).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
