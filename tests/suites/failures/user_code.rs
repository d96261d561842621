//! Nothing that the user supplies can stall or kill a service.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use lock_harness::{Cluster, Flow, Server};
use lock_runtime::{Credentials, LockService};
use lock_tests::*;
use tokio::time::{sleep, timeout};

use crate::puppet::Puppet;
use crate::{PROMPTLY, Rig};

const LEASE: Duration = ms(1500);

/// Long enough for a lease whose renewal stops in its second term to run out.
const THREE_LEASES: Duration = ms(4500);

#[tokio::test]
async fn a_body_that_keeps_the_log_waiting_keeps_its_lock() {
    let rig = Rig::start().await;
    let mut puppet = Puppet::start(&rig.server.url(), &["--hook", "stdout-subscriber"]);
    puppet.expect("hog-stdout a --ttl 1500", "inside");
    assert_error!(rig.rival.lock(&key("a"), THREE_LEASES).await, Busy);

    puppet.0.say("go on");
    let mut lines = [puppet.0.line(), puppet.0.line()];
    lines.sort_by_key(String::len);
    assert!(lines[0] == "held" && lines[1].contains("longer than its ttl"), "{lines:?}");
}

/// A loss and an outage make the service's own thread report something.
async fn a_service_outlives(hook: &str) {
    let rig = Rig::start().await;
    let mut puppet = Puppet::start(&rig.proxy.url(), &["--hook", hook]);
    let _theirs = rig.rival.lock(&key("theirs"), NOW).await.unwrap();
    puppet.expect("lock a --ttl 3000", "held");
    puppet.ask("lock brief --max-hold 100");
    rig.proxy.set(Flow::Cut);
    puppet.expect("lock b --timeout 400", "Unavailable");
    rig.proxy.set(Flow::Open);

    assert_error!(rig.rival.lock(&key("a"), THREE_LEASES).await, Busy);
    puppet.expect("status a", "held");
    puppet.expect("status brief", "lost");
    puppet.expect("lock theirs --fail-open --timeout 100", "Busy");
    puppet.expect("lock b", "held");
    puppet.expect("unlock a", "done");
    assert!(!rig.has_lock());
}

#[tokio::test]
async fn a_stuck_subscriber_stalls_nothing() {
    a_service_outlives("stuck-subscriber").await;
}

#[tokio::test]
async fn a_panicking_subscriber_ends_nothing() {
    a_service_outlives("panicking-subscriber").await;
}

#[tokio::test]
async fn a_stuck_recorder_stalls_nothing() {
    a_service_outlives("stuck-recorder").await;
}

#[tokio::test]
async fn a_panicking_recorder_ends_nothing() {
    a_service_outlives("panicking-recorder").await;
}

/// What a piece of user code does to any thread but its test's, until the test ends.
#[derive(Clone)]
struct Mischief {
    panics: bool,
    test_thread: std::thread::ThreadId,
    has_struck: Weak<AtomicBool>,
}

impl Mischief {
    /// The flag says whether it has struck. Dropping the flag ends it.
    fn new(panics: bool) -> (Self, Arc<AtomicBool>) {
        let flag = Arc::default();
        let test_thread = std::thread::current().id();
        (Self { panics, test_thread, has_struck: Arc::downgrade(&flag) }, flag)
    }

    fn strike(&self) {
        let is_spared = std::thread::current().id() == self.test_thread;
        let Some(flag) = self.has_struck.upgrade().filter(|_| !is_spared) else { return };
        flag.store(true, SeqCst);
        drop(flag);
        if self.panics {
            std::panic::resume_unwind(Box::new("on purpose"));
        }
        while self.has_struck.strong_count() > 0 {
            std::thread::sleep(ms(10));
        }
    }
}

enum BadWaker {
    OnWake(Mischief),
    OnDrop(Mischief),
}

impl Wake for BadWaker {
    fn wake(self: Arc<Self>) {
        if let Self::OnWake(mischief) = &*self {
            mischief.strike();
        }
    }
}

impl Drop for BadWaker {
    fn drop(&mut self) {
        if let Self::OnDrop(mischief) = self {
            mischief.strike();
        }
    }
}

/// Leaves the service with the only reference to `waker`.
fn leave_waker(future: Pin<&mut impl Future>, waker: BadWaker) {
    let waker = Waker::from(Arc::new(waker));
    assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
}

async fn a_service_outlives_a_panicking_waker(waker: fn(Mischief) -> BadWaker) {
    let rig = Rig::start().await;
    let theirs = key("theirs");
    let _theirs = rig.rival.lock(&theirs, NOW).await.unwrap();
    let guard = rig.locks.lock(&key("a").ttl(LEASE), NOW).await.unwrap();
    let brief = rig.locks.lock(&key("brief").max_hold(ms(700)), NOW).await.unwrap();
    let (mut loss, mut call) = (Box::pin(brief.lost()), Box::pin(rig.locks.lock(&theirs, ms(900))));
    let (mischief, has_struck) = Mischief::new(true);
    leave_waker(loss.as_mut(), waker(mischief.clone()));
    leave_waker(call.as_mut(), waker(mischief));

    assert_error!(rig.rival.lock(&key("a"), THREE_LEASES).await, Busy);
    assert!(has_struck.load(SeqCst) && guard.is_held());
    // In a task of its own, so that only the service can wake it.
    let locks = rig.locks.clone();
    let waiter = tokio::spawn(async move { locks.lock(&key("theirs"), ms(100)).await });
    assert_error!(timeout(PROMPTLY, waiter).await.expect("a deadline passed").unwrap(), Busy);
}

#[tokio::test]
async fn a_panicking_waker_ends_nothing() {
    a_service_outlives_a_panicking_waker(BadWaker::OnWake).await;
}

#[tokio::test]
async fn a_panicking_waker_destructor_ends_nothing() {
    a_service_outlives_a_panicking_waker(BadWaker::OnDrop).await;
}

/// A service whose `credentials` does `mischief` once the returned switch is on.
fn with_provider(url: &str, mischief: Mischief) -> (LockService, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(false));
    let is_on = switch.clone();
    let provider = move || {
        let (is_on, mischief) = (is_on.load(SeqCst), mischief.clone());
        async move {
            if is_on {
                mischief.strike();
            }
            Ok::<_, String>(Credentials::new("default", "any"))
        }
    };
    (LockService::builder(url).credentials(provider).build().unwrap(), switch)
}

fn drop_connections(server: &Server) {
    server.run(&["CLIENT", "KILL", "USER", "default"]);
}

#[tokio::test]
async fn a_stuck_credentials_provider_stalls_no_deadline_and_no_other_server() {
    let (cluster, (mischief, has_struck)) = (Cluster::start(), Mischief::new(false));
    let (locks, switch) = with_provider(&cluster.url(), mischief);
    let elsewhere = cluster.owner("T:b");
    let name = (0..).find(|name| cluster.owner(&format!("T:{name}")) != elsewhere).unwrap();
    let guard = locks.lock(&key(name).ttl(LEASE), PROMPTLY).await.unwrap();
    locks.lock(&key("b"), PROMPTLY).await.unwrap().unlock().await.unwrap();

    switch.store(true, SeqCst);
    drop_connections(&cluster.servers[elsewhere]);
    let call = tokio::spawn(async move { locks.lock(&key("b"), ms(100)).await });
    timeout(PROMPTLY, call).await.expect("a deadline passed").unwrap().unwrap_err();
    sleep(2 * LEASE).await;
    assert!(has_struck.load(SeqCst) && guard.is_held());
}

#[tokio::test]
async fn a_panicking_credentials_provider_opens_nothing_and_is_asked_again() {
    let (rig, (mischief, has_struck)) = (Rig::start().await, Mischief::new(true));
    let (locks, switch) = with_provider(&rig.server.url(), mischief);
    let guard = locks.lock(&key("a"), PROMPTLY).await.unwrap();

    switch.store(true, SeqCst);
    drop_connections(&rig.server);
    until("it has panicked", async || locks.ping().await.is_err() && has_struck.load(SeqCst)).await;
    assert_error!(soon(locks.lock(&key("b").fail_open(true), NOW)).await, Denied);
    switch.store(false, SeqCst);
    let recovery = until("the service is back", async || guard.verify().await.is_ok());
    timeout(PROMPTLY, recovery).await.expect("the service never recovered");
}
