use lock_runtime::{LockError, business_lock};

type Outcome = Result<(), LockError>;

#[business_lock(type = "USER CODE", key = id)]
async fn bad_type_name(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, timeout = "soon")]
async fn unreadable_duration(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, timeout = 250ms)]
async fn unquoted_duration(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, timeout = 1.5)]
async fn fractional_duration(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, timeout = 99999999999999999999)]
async fn endless_duration(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, timeout = -1)]
async fn negative_timeout(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, ttl = "99ms")]
async fn short_ttl(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, max_hold = 0)]
async fn zero_max_hold(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = "")]
async fn empty_key() -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = (id, ""))]
async fn empty_part(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = [from, to])]
async fn list_as_key(from: u32, to: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", keys = (from, to))]
async fn tuple_as_keys(from: u32, to: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, permits = 0)]
async fn no_permits(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, on_lost = "ignore")]
async fn unknown_on_lost(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, guard = "lease")]
async fn quoted_guard(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, crate = "lock_runtime")]
async fn quoted_crate(id: u32) -> Outcome { Ok(()) }

fn main() {}
