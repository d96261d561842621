//! A crate in which `lock_runtime` goes by another name, and its own name means something else.

#![deny(warnings, clippy::pedantic)]

extern crate core as lock_runtime;
extern crate lock_runtime as my_locks;

use my_locks::{LockError, LockService, business_lock};

#[business_lock(crate = my_locks, type = "T", key = (id, 2), service = locks, guard = lease)]
async fn later(locks: &LockService, id: u32) -> Result<bool, LockError> {
    Ok(lease.is_held())
}

#[business_lock(crate = ::my_locks, type = "T", key = 1, guard = lease, or_else = |_| false)]
fn now() -> bool {
    lease.is_held()
}

#[test]
fn the_expansion_uses_the_new_name() {
    let _: ::lock_runtime::time::Duration;
    let locks = LockService::in_memory();
    assert!(pollster::block_on(later(&locks, 1)).unwrap());
    assert!(locks.scope_blocking(now));
}
