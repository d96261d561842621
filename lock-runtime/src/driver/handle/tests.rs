use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures_util::StreamExt;

use super::*;
use crate::core::{Acquired, Acquisition, WantedKey};
use crate::driver::engine::Thread;
use crate::model::{Terms, Text, Time};
use crate::store::memory::MemoryStore;
use crate::store::{Abilities, Contact, Job, KeyPages, KeySearch, Message, ServerId, Servers};
use crate::{LockService, LockType, MutexElement};

const HOUR: Duration = Duration::from_secs(3600);

/// `epoch` is the only reading of the wall clock that a service takes.
#[test]
fn wall_clocks_an_hour_apart_have_no_effect() {
    let server = lock_harness::Server::start();
    let [fast, slow] = [(); 2].map(|()| LockService::builder(server.url()).build().unwrap());
    fast.0
        .driver()
        .with_state(Thread::Callers, |state, _| state.epoch = state.epoch + HOUR)
        .unwrap();
    let mutex = MutexElement::new(LockType::new("T"), "a");

    let mut last = 0;
    for (holder, rival) in [(&fast, &slow), (&slow, &fast), (&fast, &slow)] {
        let guard = holder.lock_blocking(&mutex, HOUR).unwrap();
        let refusal = rival.lock_blocking(&mutex, Duration::from_millis(50));
        assert!(matches!(refusal, Err(LockError::Busy { .. })));
        assert!(guard.is_held() && guard.fence() > last);
        last = guard.fence();
    }
}

/// Works from the service's thread, until it is told to panic there.
struct Brittle(MemoryStore, Outlet, AtomicBool);

impl Store for Brittle {
    fn abilities(&self) -> Abilities {
        Abilities { answers_at_once: false, offers_are_grants: true }
    }

    fn submit(&self, jobs: Vec<Job>, now: Time) -> Vec<Message> {
        assert!(!self.2.load(Ordering::Relaxed), "on purpose");
        self.0.submit(jobs, now)
    }

    fn list(&self, search: KeySearch) -> KeyPages {
        self.0.list(search)
    }
}

impl Servers for Brittle {
    fn server_of(&self, _: &str) -> ServerId {
        ServerId::default()
    }

    fn contact(&self, _: ServerId) -> Contact {
        Contact::Answering
    }
}

async fn lock(driver: &Driver) -> Result<crate::core::ClaimId, LockError> {
    let terms = Terms { fail_open: true, ..Terms::new(Text::Static("T"), HOUR) };
    let keys = [WantedKey { key: "a".into(), outer: None }].into_iter();
    let mut call = Acquisition::new(keys, terms, HOUR, false);
    let poll =
        |cx: &mut std::task::Context<'_>| driver.poll(|core, now| call.poll(core, now, cx.waker()));
    let Acquired::Keys(keys, _) = std::future::poll_fn(poll).await?? else { unreachable!() };
    Ok(keys[0].claim)
}

#[tokio::test]
async fn a_panic_anywhere_in_the_service_is_told_to_every_caller_and_holder() {
    let panics: [fn(&Driver, &Brittle); 3] = [
        |driver, _| assert!(driver.with::<()>(|_, _| panic!("in the core")).is_err()),
        |_, store| store.1.spawn(async { panic!("in a task of the store") }),
        |_, store| store.2.store(true, Ordering::Relaxed),
    ];
    for panic in panics {
        let timing = Timing { io_timeout: HOUR, lead_grace: HOUR, cancel_delay: HOUR };
        let (handle, store) = Handle::start(timing, |identity, outlet| {
            Arc::new(Brittle(
                MemoryStore::new(identity.clone(), Duration::ZERO),
                outlet.clone(),
                false.into(),
            ))
        })
        .unwrap();
        let driver = &handle.driver;
        let claim = lock(driver).await.unwrap();
        let watch = driver.with(|core, _| core.new_watch()).unwrap();
        let holder = std::future::poll_fn(|cx| {
            driver.poll(|core, _| {
                core.watch(claim, watch, cx.waker());
                Poll::<()>::Pending
            })
        });
        // Each has a waker of its own, so each must be woken.
        let mut told = futures_util::stream::FuturesUnordered::<
            futures_util::future::LocalBoxFuture<'_, LockError>,
        >::new();
        told.push(Box::pin(async { holder.await.unwrap_err().into() }));
        told.push(Box::pin(async { lock(driver).await.unwrap_err() }));
        let told = async {
            assert!(futures_util::FutureExt::now_or_never(told.next()).is_none());
            panic(driver, &store);
            told.collect::<Vec<_>>().await
        };
        let mut errors = tokio::time::timeout(lock_harness::PATIENCE, told).await.unwrap();
        errors.push(lock(driver).await.unwrap_err());
        assert!(errors.iter().all(|error| error.to_string().contains("has failed")), "{errors:?}");
    }
}
