use lock_runtime::{LockError, business_lock};

type Outcome = Result<(), LockError>;

#[business_lock(type = "ORDER", key = id, timout = 5)]
async fn unknown(id: u32) -> Outcome { Ok(()) }

#[business_lock("ORDER", key = id)]
async fn nameless(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, ttl = 5, ttl = 6)]
async fn repeated(id: u32) -> Outcome { Ok(()) }

#[business_lock(key = id)]
async fn no_type(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER")]
async fn no_key(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, timeout)]
async fn no_value(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER" key = id)]
async fn no_comma(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, keys = [id])]
async fn key_and_keys(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, map_err = |error| error, or_else = Err)]
async fn map_err_and_or_else(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, shared, permits = 3)]
async fn shared_and_permits(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, shared = false)]
async fn shared_with_a_value(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id)]
#[business_lock(type = "STOCK")]
async fn stacked(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, guard = lease, wait = 5)]
async fn uses_its_guard(id: u32) -> Outcome { lease.verify().await }

// The functions still exist, so their callers get no error.
fn main() {
    let _ = (unknown(1), no_type(1), stacked(1), uses_its_guard(1));
}
