use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Accepts connections on loopback until it is dropped.
pub(crate) struct Listener {
    pub port: u16,
    stopped: Arc<AtomicBool>,
}

impl Listener {
    pub fn start(on_client: impl FnMut(TcpStream) + Send + 'static) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let listener = Self { port: socket.local_addr().unwrap().port(), stopped: Arc::default() };
        let stopped = listener.stopped.clone();
        std::thread::spawn(move || {
            let clients = socket.incoming().flatten();
            clients.take_while(|_| !stopped.load(Ordering::SeqCst)).for_each(on_client);
        });
        listener
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
