use std::fs::File;
use std::net::TcpListener;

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
        let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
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
