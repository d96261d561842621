// These are warnings. They are denied here so that the test can record them.
#![deny(warnings)]
#![allow(dead_code)]

use lock_runtime::{LockError, business_lock};

struct User {
    id: u64,
}

#[business_lock(type = "USER", key = "#user.id")]
async fn expression(user: &User) -> Result<u64, LockError> {
    Ok(user.id)
}

#[business_lock(type = "ORDER", keys = [("shop", "order:{user}")])]
fn template(user: u64) -> Result<u64, LockError> {
    Ok(user)
}

#[business_lock(type = "ORDER", key = id, timeout = 3000, ttl = 30000)]
async fn milliseconds(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[business_lock(type = "JOB", key = "{shop}:#general", timeout = 300, min_hold = 86400, ttl = "30000s")]
async fn ordinary(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[allow(deprecated)]
#[business_lock(type = "JOB", key = "#id", ttl = 30000)]
async fn meant(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {}
