//! A request for a value or a reservation that arrives late, twice, or with no reply.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use lock_harness::{Action, Relay, Server};
use lock_runtime::{Credentials, LockService, Reservation};
use lock_tests::*;

use crate::{HOUR, connect, give, reserve};

/// What becomes of the first script that has a certain word, and names what it expects to find.
#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    /// It does not arrive, until [`Rig::deliver_copies`].
    Delayed,
    Unanswered,
}

/// A service behind a relay that keeps a copy of every script with that word.
struct Rig {
    locks: LockService,
    rival: LockService,
    copies: Arc<Mutex<Vec<Vec<String>>>>,
    /// Set by the mishap. No credentials can be had until the test clears it.
    is_sealed: Arc<AtomicBool>,
    _relay: Relay,
    server: Arc<Server>,
}

fn run(server: &Server, words: &[String]) {
    server.run(&Vec::from_iter(words.iter().map(String::as_str)));
}

impl Rig {
    async fn start(word: &'static str, mishap: Mishap, seals: bool) -> Self {
        let server = Arc::new(Server::start());
        server.run(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all"]);
        let _ = server.try_call::<()>(&["ACL", "SETUSER", "app", "allchannels"]);
        let (copies, is_sealed) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        // The relay's threads outlive the test, and would keep the server from being stopped.
        let direct = Arc::downgrade(&server);
        let (kept, seal) = (copies.clone(), is_sealed.clone());
        let relay = Relay::to(server.port(), move |words| {
            let mut kept = kept.lock().unwrap();
            let is_meant = |it: &String| it.contains(word) && !it.ends_with(" 0 0");
            if !words[0].starts_with("EVAL") || !words[2..].iter().any(is_meant) {
                return Action::Pass;
            }
            kept.push(words.to_vec());
            if kept.len() > 1 {
                return Action::Pass;
            } else if mishap == Mishap::Unanswered {
                run(&direct.upgrade().unwrap(), words);
            }
            seal.store(seals, SeqCst);
            Action::HangUp
        });
        let sealed = is_sealed.clone();
        let provider = move || {
            let credentials = (!sealed.load(SeqCst)).then(|| Credentials::new("app", "secret"));
            async { credentials.ok_or("the vault is sealed") }
        };
        let locks =
            LockService::builder(relay.url()).credentials(provider).connect().await.unwrap();
        Self {
            locks,
            rival: connect(&server.url()).await,
            copies,
            is_sealed,
            _relay: relay,
            server,
        }
    }

    fn deliver_copies(&self) {
        let copies = self.copies.lock().unwrap();
        assert!(!copies.is_empty());
        copies.iter().for_each(|words| run(&self.server, words));
    }

    async fn unseal_soon(&self) {
        until("the mishap", async || self.is_sealed.load(SeqCst)).await;
        tokio::time::sleep(ms(300)).await;
        self.is_sealed.store(false, SeqCst);
    }

    async fn assert_still_reserved(&self, reservation: &Reservation) {
        for buyer in [&self.locks, &self.locks, &self.rival] {
            assert_error!(buyer.lock(&key("a"), ms(50)).await, Busy);
        }
        self.rival.resume(reservation).await.unwrap().unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_resume_that_arrives_after_its_retry_and_a_detach_changes_nothing() {
    let rig = Rig::start(" resume ", Mishap::Delayed, false).await;
    let reservation = reserve(&rig.locks).await;
    let reservation = rig.locks.resume(&reservation).await.unwrap().detach(HOUR).await.unwrap();
    rig.deliver_copies();
    rig.assert_still_reserved(&reservation).await;
}

#[tokio::test]
async fn a_resume_that_was_given_up_leaves_the_reservation_whenever_it_arrives() {
    for mishap in [Mishap::Delayed, Mishap::Unanswered] {
        let rig = Rig::start(" resume ", mishap, true).await;
        let reservation = reserve(&rig.locks).await;
        let (resumed, ()) = tokio::join!(rig.locks.resume(&reservation), rig.unseal_soon());
        assert_error!(resumed, Denied, "sealed");
        until("it is undone", async || rig.locks.extend(&reservation, HOUR).await.is_ok()).await;
        until("it is idle", async || scripts_per_second(&rig.server, ms(1200)).await == 0.0).await;
        rig.deliver_copies();
        rig.assert_still_reserved(&reservation).await;
    }
}

#[tokio::test]
async fn a_release_that_worked_says_so_although_its_reply_was_lost() {
    let rig = Rig::start(" cancel ", Mishap::Unanswered, false).await;
    let reservation = reserve(&rig.locks).await;
    rig.locks.release(&reservation).await.unwrap();
    assert_eq!(rig.copies.lock().unwrap().len(), 2);
    assert_error!(rig.locks.release(&reservation).await, Lost);
}

#[tokio::test]
async fn a_value_is_stored_although_the_credentials_fail_for_a_moment() {
    let rig = Rig::start("remember", Mishap::Delayed, true).await;
    let (first, ()) = tokio::join!(give(&rig.locks, 1), rig.unseal_soon());
    assert_eq!((first.unwrap(), give(&rig.rival, 2).await.unwrap()), (1, 1));
}

#[tokio::test]
async fn a_late_remember_or_forget_changes_nothing() {
    for word in ["remember", "forget"] {
        let rig = Rig::start(word, Mishap::Unanswered, false).await;
        give(&rig.locks, 1).await.unwrap();
        rig.locks.forget(&key("a")).await.unwrap();
        tokio::time::sleep(ms(5)).await;
        assert_eq!(give(&rig.locks, 2).await.unwrap(), 2);
        rig.copies.lock().unwrap().retain(|words| !words.contains(&"json 2".to_owned()));
        rig.deliver_copies();
        assert_eq!(give(&rig.rival, 3).await.unwrap(), 2, "{word}");
    }
}
