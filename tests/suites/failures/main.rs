//! The ways in which Redis locks are known to fail, each provoked on a real server.

mod abandoned;
mod background_release;
mod cancellation;
mod defaults;
mod fail_open;
mod fail_open_limits;
mod floods;
mod foreign;
mod forgetting;
mod fork;
mod garbled;
mod large_groups;
mod late_polls;
mod late_requests;
mod leaders;
mod load;
mod log_floods;
mod lone_caller;
mod network;
mod order;
mod outage;
mod processes;
mod puppet;
mod reservations;
mod rolling_move;
mod stalls;
mod stored_format;
mod storing_values;
#[cfg(target_os = "linux")]
mod suspension;
mod traffic;
mod user_code;
mod values;
mod waiting;

use std::time::Duration;

use lock_harness::{PATIENCE, Proxy, Server};
use lock_runtime::{LockError, LockService, Reservation};
use lock_tests::{NOW, key};

/// Far longer than anything should take, and well short of the default lease.
const PROMPTLY: Duration = Duration::from_secs(12);

/// A server, a service behind a proxy, and a rival with a sound connection.
struct Rig {
    locks: LockService,
    rival: LockService,
    proxy: Proxy,
    server: Server,
}

impl Rig {
    async fn start() -> Self {
        let server = Server::start();
        let proxy = Proxy::to(server.port());
        Self {
            locks: connect(&proxy.url()).await,
            rival: connect(&server.url()).await,
            proxy,
            server,
        }
    }

    fn has_lock(&self) -> bool {
        self.server.call(&["EXISTS", "T:a"])
    }

    fn lease_left(&self) -> Duration {
        Duration::from_millis(self.server.call(&["PTTL", "T:a"]))
    }
}

async fn connect(url: &str) -> LockService {
    LockService::connect(url).await.unwrap()
}

const HOUR: Duration = Duration::from_secs(3600);

async fn give(locks: &LockService, value: u32) -> Result<u32, LockError> {
    locks.once(&key("a"), PATIENCE, HOUR, |_| async move { Ok(value) }).await
}

async fn reserve(locks: &LockService) -> Reservation {
    locks.lock(&key("a").desc("basket"), NOW).await.unwrap().detach(HOUR).await.unwrap()
}
