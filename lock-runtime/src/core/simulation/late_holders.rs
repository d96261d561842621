//! Holders that must not get their keys back from a store that has forgotten.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::parts::{call, client, exchange, terms};
use super::timing::{GRACE, HOP};
use crate::core::{Acquired, ClaimId, Core, Loss, Standing};
use crate::model::{Identity, Mode, Time};
use crate::store::memory::Table;
use crate::store::{Answer, Request, Step};

struct Scene {
    store: Table,
    now: Time,
}

struct Holder(Identity, Core, ClaimId);

impl Scene {
    fn new() -> Self {
        Self { store: Table::default(), now: Time::ZERO + Duration::from_secs(60) }
    }

    fn lock(&mut self, number: u64) -> Holder {
        let (identity, mut core) = client(number);
        let mut call = call("key", terms(Mode::Exclusive), Duration::ZERO);
        loop {
            match call.poll(&mut core, self.now, Waker::noop()).map(Result::unwrap) {
                Poll::Ready(Acquired::Keys(keys, _)) => {
                    return Holder(identity, core, keys[0].claim);
                }
                _ => self.now = exchange(&mut core, &mut self.store, &identity, self.now, HOP),
            }
        }
    }

    fn release(&mut self, Holder(identity, mut core, claim): Holder) {
        core.close_unawaited(claim, self.now);
        self.now = exchange(&mut core, &mut self.store, &identity, self.now, HOP);
    }

    fn go_back_to(&mut self, earlier: Table) {
        self.store.go_back_to(earlier, self.now + GRACE);
    }

    fn come_back(&mut self, Holder(identity, core, claim): &mut Holder) -> Standing {
        core.on_forgot(self.now);
        self.now = exchange(core, &mut self.store, identity, self.now, HOP);
        core.standing(*claim, self.now)
    }

    fn evict(&mut self) {
        let (operator, _) = client(99);
        let mut ask = |step| {
            let request = Request::single("key".into(), step);
            self.store.apply(self.now, &operator, &request, &mut Vec::new()).answers.remove(0)
        };
        let Answer::Page(page) = ask(Step::Look(None)) else { unreachable!() };
        assert_eq!(ask(Step::Evict(page.holders[0].clone())), Answer::Done);
    }
}

const LOST: Standing = Standing::Lost(Loss::Removed);

#[test]
fn one_that_comes_after_the_grace_is_lost() {
    for (delay, standing) in [(GRACE / 2, Standing::Held), (GRACE, LOST)] {
        let mut scene = Scene::new();
        let mut holder = scene.lock(1);
        scene.go_back_to(Table::default());
        scene.now = scene.now + delay;
        assert_eq!(scene.come_back(&mut holder), standing);
    }
}

#[test]
fn one_whose_key_another_has_had_is_lost_in_a_later_grace_too() {
    let mut scene = Scene::new();
    let mut holder = scene.lock(1);
    scene.evict();
    let other = scene.lock(2);
    scene.release(other);
    scene.go_back_to(scene.store.clone());
    assert_eq!(scene.come_back(&mut holder), LOST);
}

#[test]
fn of_two_that_come_back_the_newer_keeps_the_key() {
    let mut scene = Scene::new();
    let mut older = scene.lock(1);
    scene.evict();
    let mut newer = scene.lock(2);
    scene.go_back_to(Table::default());
    assert_eq!([&mut newer, &mut older].map(|it| scene.come_back(it)), [Standing::Held, LOST]);
}

#[test]
fn one_that_is_evicted_in_the_grace_stays_out() {
    let mut scene = Scene::new();
    let mut holder = scene.lock(1);
    scene.go_back_to(Table::default());
    assert_eq!(scene.come_back(&mut holder), Standing::Held);
    scene.evict();
    assert_eq!(scene.come_back(&mut holder), LOST);
}
