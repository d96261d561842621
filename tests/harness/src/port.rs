use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// Where a Cluster node's bus listens, above its own port.
const BUS_OFFSET: u16 = 10_000;

/// A free port that no other test takes while this lives, even when nothing listens on it.
pub struct Port {
    pub number: u16,
    _reservation: File,
}

impl Port {
    pub fn reserve() -> Self {
        let directory = std::env::temp_dir().join("business-lock-test-ports");
        std::fs::create_dir_all(&directory).unwrap();
        loop {
            // Below the range from which outgoing connections get their ports.
            let number = fastrand::u16(12_000..13_000);
            let reservation = File::create(directory.join(number.to_string())).unwrap();
            if reservation.try_lock().is_ok() && is_free(number) && is_free(number + BUS_OFFSET) {
                return Self { number, _reservation: reservation };
            }
        }
    }
}

/// Binds without listening. A child that another thread is starting keeps a copy of the socket
/// until its `exec`, and a copy that listened would take connections and keep the server out.
fn is_free(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok()
}
