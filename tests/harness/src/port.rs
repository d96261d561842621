use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use nix::fcntl::{Flock, FlockArg};
use socket2::{Domain, Socket, Type};

/// Where a Cluster node's bus listens, above its own port.
const BUS_OFFSET: u16 = 10_000;

/// A free port that no other test takes while this lives, even when nothing listens on it.
pub struct Port {
    pub number: u16,
    _reservation: Flock<File>,
}

impl Port {
    pub fn reserve() -> Self {
        let directory = std::env::temp_dir().join("business-lock-test-ports");
        std::fs::create_dir_all(&directory).unwrap();
        loop {
            let number = next_number();
            let file = File::create(directory.join(number.to_string())).unwrap();
            if let Ok(reservation) = Flock::lock(file, FlockArg::LockExclusiveNonblock)
                && is_free(number)
                && is_free(number + BUS_OFFSET)
            {
                return Self { number, _reservation: reservation };
            }
        }
    }
}

/// Goes round all the ports before it repeats one. A finished test's service may still be retrying
/// its releases, and must not find another test's server on its port.
fn next_number() -> u16 {
    static TURN: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..1000).into());
    // Below the range from which outgoing connections get their ports.
    12_000 + TURN.fetch_add(1, Ordering::Relaxed) % 1000
}

/// Binds without listening. A child that another thread is starting keeps a copy of the socket
/// until its `exec`, and a copy that listened would take connections and keep the server out.
fn is_free(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok()
}
