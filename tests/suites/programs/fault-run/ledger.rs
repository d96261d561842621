//! The counters that the locks guard, on a Redis of their own that meets no fault. Each step is
//! one script, so a frozen worker blocks nobody here.

use lock_harness::Server;
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;

use crate::history::Key;

/// Reads, or with a second argument writes. A read raises the fence too: otherwise a stale holder
/// could write between its successor's read and write.
const ACCESS: &str = "
    local fence, value = unpack(redis.call('HMGET', KEYS[1], 'fence', 'value'))
    if tonumber(ARGV[1]) < (tonumber(fence) or 0) then return false end
    redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'value', ARGV[2] or value or 0)
    if ARGV[2] then redis.call('HINCRBY', KEYS[1], 'writes', 1) end
    return ARGV[2] or value or 0";

#[derive(Clone)]
pub struct Ledger {
    connection: MultiplexedConnection,
    script: String,
}

impl Ledger {
    pub async fn connect(url: &str) -> Self {
        // A worker that was frozen must not take that for a timeout.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = redis::Client::open(url).unwrap();
        let mut connection =
            client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
        let script =
            redis::cmd("SCRIPT").arg("LOAD").arg(ACCESS).query_async(&mut connection).await;
        Self { connection, script: script.unwrap() }
    }

    /// `None` if the ledger has seen a later fence.
    pub async fn read(&self, key: Key, fence: i64) -> Option<u64> {
        self.access(key, fence, None).await
    }

    /// `None` if the ledger has seen a later fence.
    pub async fn write(&self, key: Key, fence: i64, value: u64) -> Option<u64> {
        self.access(key, fence, Some(value)).await
    }

    async fn access(&self, key: Key, fence: i64, value: Option<u64>) -> Option<u64> {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.script).arg(1).arg(key.0).arg(fence).arg(value);
        command.query_async(&mut self.connection.clone()).await.unwrap()
    }
}

/// A counter at the end of a run. Each write adds one to what its author read.
#[derive(Clone, Copy, Debug)]
pub struct Balance {
    pub key: Key,
    pub value: u64,
    pub writes: u64,
}

pub fn balances(ledger: &Server) -> Vec<Balance> {
    let balance = |key: Key| {
        let (value, writes): (Option<u64>, Option<u64>) =
            ledger.call(&["HMGET", &key.to_string(), "value", "writes"]);
        Balance { key, value: value.unwrap_or(0), writes: writes.unwrap_or(0) }
    };
    Key::with_counters().map(balance).collect()
}
