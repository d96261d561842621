//! What programs may assume of the public types. It has a process of its own, since it installs.

use lock_runtime::{
    Lease, LockError, LockGuard, LockService, LockType, MutexElement, business_lock,
};
use lock_tests::*;

fn crosses_threads<T: Send + Sync + 'static>() {}

fn clones<T: Clone + Send + Sync + 'static>() {}

const _: [fn(); 6] = [
    crosses_threads::<LockGuard>,
    clones::<Lease>,
    clones::<LockService>,
    clones::<LockError>,
    clones::<LockType>,
    clones::<MutexElement>,
];

#[business_lock(type = "T", key = "a")]
fn work() -> Result<(), LockError> {
    Ok(())
}

#[test]
fn the_first_install_wins_and_a_scope_overrides_it() {
    assert_error!(work(), NotConfigured, "install()");
    let (first, second) = (LockService::in_memory(), LockService::in_memory());
    first.install().unwrap();
    assert_error!(second.install(), Config, "already installed");

    let _guard = first.lock_blocking(&key("a"), NOW).unwrap();
    assert_error!(work(), Busy, "T:a");
    second.scope_blocking(work).unwrap();
}

#[test]
fn a_type_can_be_made_at_run_time() {
    assert_error!("no spaces".parse::<LockType>(), Config, "letters");
    let lock_type =
        LockType::try_from("ORDER".to_owned()).unwrap().with_prefix(format!("{}:", 'T'));
    let locks = LockService::in_memory();
    let _guard = locks.lock_blocking(&MutexElement::new(&lock_type, "a"), NOW).unwrap();
    assert_error!(locks.lock_blocking(&key("a"), NOW), Busy);
}

struct Endless;

impl std::fmt::Display for Endless {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::iter::repeat("锁").try_for_each(|it| f.write_str(it))
    }
}

/// Each of these has no end, so it is refused only if its limit is checked as it is read.
#[test]
fn what_is_over_a_limit_is_not_read_to_its_end() {
    #[business_lock(type = "T", keys = (0_u64..).map(|id| format!("id-{id}")), service = locks)]
    fn each(locks: &LockService) -> Result<(), LockError> {
        Ok(())
    }
    let locks = LockService::in_memory();
    assert_error!(each(&locks), InvalidKey, "1000 keys");

    for mutex in [key(Endless), MutexElement::parts(LockType::new("T"), 0_u64..)] {
        assert_error!(locks.lock_blocking(&mutex, NOW), InvalidKey, "1024 bytes");
    }
    let _guard = locks.lock_blocking(&key("a").desc(Endless), NOW).unwrap();
    let status = pollster::block_on(locks.inspect(&key("a"))).unwrap();
    assert_eq!(status.holders[0].description(), "锁".repeat(341));
}

#[test]
fn try_lock_gives_none_only_in_place_of_busy() {
    let locks = LockService::in_memory();
    let guard = locks.try_lock_blocking(&key("a")).unwrap().unwrap();
    assert!(locks.try_lock_blocking(&key("a")).unwrap().is_none());
    assert!(pollster::block_on(locks.try_lock(&key("a"))).unwrap().is_none());
    drop(guard);
    assert!(pollster::block_on(locks.try_lock(&key("a"))).unwrap().is_some());
    assert_error!(locks.try_lock_blocking(&key("")), InvalidKey);
}

#[business_lock(type = "T", key = "a", service = locks)]
async fn locked(locks: &LockService) -> Result<(), LockError> {
    Ok(())
}

#[business_lock(type = "CACHED", key = "a", service = locks, cache = "1h")]
async fn cached(locks: &LockService) -> Result<(), LockError> {
    Ok(())
}

/// Tokio gives a task 128 operations, and then wakes it only after it has yielded.
#[test]
fn block_on_inside_a_tokio_task_returns_however_often_it_is_used() {
    let (done, is_done) = std::sync::mpsc::channel();
    let task = async move {
        let locks = LockService::in_memory();
        for _ in 0..1000 {
            pollster::block_on(locked(&locks)).unwrap();
            pollster::block_on(cached(&locks)).unwrap();
        }
        let guard = locks.lock_blocking(&key("a"), NOW).unwrap();
        let lease = guard.lease();
        pollster::block_on(guard.unlock()).unwrap();
        pollster::block_on(lease.stopping());
        pollster::block_on(locks.shutdown());
        done.send(()).unwrap();
    };
    std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(runtime.spawn(task)).unwrap();
    });
    is_done.recv_timeout(lock_harness::PATIENCE).unwrap();
}

#[tokio::test]
async fn a_task_that_retries_in_a_loop_lets_the_holder_run() {
    let locks = LockService::in_memory();
    let guard = locks.lock(&key("a"), NOW).await.unwrap();
    tokio::spawn(guard.unlock());
    for _ in 0..10_000 {
        if locked(&locks).await.is_ok() {
            return;
        }
    }
    panic!("the holder never ran");
}
