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

trait Stream {}

impl Stream for () {}

#[business_lock(type = "EXPORT", key = id, permits = 2)]
async fn streamed(id: u64) -> Result<impl Stream, LockError> {
    Ok(())
}

#[business_lock(type = "EXPORT", key = id, permits = 2, guard = _lease)]
async fn streamed_with_a_guard(id: u64) -> Result<Box<dyn Stream>, LockError> {
    Ok(Box::new(()))
}

#[business_lock(type = "PORT", key = port, map_err = std::io::Error::other)]
fn no_such_stream(port: u16) -> std::io::Result<std::net::TcpStream> {
    std::net::TcpStream::connect(("127.0.0.1", port))
}

fn main() {}
