//! The contract for remembered values and reservations.

use std::time::Duration;

use super::subject::Subject;
use super::{LONG, release, renew, token, try_once, wait};
use crate::model::Mode::{Exclusive, Shared};
use crate::model::{Proof, Stamp, TicketNumber, Voucher};
use crate::store::Answer::{self, Blocked, Done, Gone};
use crate::store::ReservationStep::{Cancel, Detach, Extend, GiveBack, Prove, Resume, Revoke};
use crate::store::{Step, ValueStep};

const VALUE: &[u8] = b"\0\n\xff";
const PROOF: Proof = Proof([7; 20]);

fn recall(most_bytes: usize) -> Step {
    Step::Value(ValueStep::Recall { most_bytes })
}

fn remember(number: u64, stamp: Stamp, span: Duration) -> Step {
    Step::Value(ValueStep::Remember {
        ticket: TicketNumber(number),
        stamp,
        span,
        value: VALUE.into(),
    })
}

#[track_caller]
fn stamp(answer: Answer) -> Stamp {
    let (Answer::Stamp(stamp) | Answer::NoValue(stamp)) = answer else { panic!("{answer:?}") };
    stamp
}

pub async fn only_the_holder_stores_a_value_and_it_expires(mut store: Subject) {
    store.ask([wait(1, Exclusive), wait(2, Exclusive)]).await;
    let (holders, brief) = (stamp(store.answer(recall(3)).await), Duration::from_millis(20));
    assert_eq!(store.answer(remember(2, holders, LONG)).await, Gone);
    assert_eq!(store.answer(remember(1, holders, brief)).await, Done);
    store.pass(brief * 2).await;
    let holders = stamp(store.answer(recall(3)).await);
    assert_eq!(store.answer(remember(1, holders, LONG)).await, Done);
    assert_eq!(store.answer(recall(3)).await, Answer::Value(VALUE.into()));
    assert_eq!(store.answer(recall(2)).await, Answer::Larger(3));
}

pub async fn a_late_remember_or_forget_changes_nothing(store: Subject) {
    let forget = |stamp| Step::Value(ValueStep::Forget(stamp));
    store.ask([wait(1, Exclusive)]).await;
    let first = remember(1, stamp(store.answer(recall(3)).await), LONG);
    assert_eq!(store.answer(first.clone()).await, Done);
    // A store may read its clock and a value's end a millisecond apart.
    let mut named = Stamp::default();
    while let Answer::Stamp(found) = store.answer(forget(named)).await {
        named = found;
    }
    let holders = stamp(store.answer(first).await);
    assert_eq!(store.answer(recall(3)).await, Answer::NoValue(holders));
    assert_eq!(store.answer(remember(1, holders, LONG * 2)).await, Done);
    assert_ne!(store.answer(forget(named)).await, Done);
    assert_eq!(store.answer(recall(3)).await, Answer::Value(VALUE.into()));
}

fn detach(number: u64, stamp: Stamp) -> Step {
    let (ticket, voucher) = (TicketNumber(number), Voucher { proof: PROOF, stamp });
    Step::Reservation(Detach { ticket, voucher, span: LONG, desc: None })
}

fn resume(number: u64, voucher: Voucher, lease: Duration) -> Step {
    Step::Reservation(Resume { ticket: TicketNumber(number), voucher, lease })
}

/// Detaches a ticket that holds the key.
async fn reserve(store: &Subject, number: u64) -> Voucher {
    let holders = stamp(store.answer(detach(number, Stamp::default())).await);
    for _ in 0..2 {
        assert_eq!(store.answer(detach(number, holders)).await, Done);
    }
    prove(store).await
}

async fn prove(store: &Subject) -> Voucher {
    Voucher { proof: PROOF, stamp: stamp(store.answer(Step::Reservation(Prove(PROOF))).await) }
}

pub async fn a_reservation_moves_between_tickets_and_its_steps_may_run_twice(store: Subject) {
    let extend = |voucher, span| Step::Reservation(Extend { voucher, span });
    let cancel = |voucher| Step::Reservation(Cancel(voucher));
    let mut last = token(store.answer(wait(1, Exclusive)).await);
    assert_eq!(store.answer(detach(2, Stamp(u64::from(u32::MAX) << 20))).await, Gone);
    let voucher = reserve(&store, 1).await;
    for (step, answer) in [
        (release(1), Gone),
        (cancel(Voucher { proof: Proof([8; 20]), ..voucher }), Gone),
        (extend(voucher, LONG * 3), Done),
        (extend(voucher, LONG), Done),
        (try_once(2, Shared), Blocked),
    ] {
        assert_eq!(store.answer(step.clone()).await, answer, "{step:?}");
    }
    for _ in 0..2 {
        let resumed = token(store.answer(resume(3, voucher, LONG / 100)).await);
        assert!(std::mem::replace(&mut last, resumed) < resumed);
    }
    for other in [resume(4, voucher, LONG), extend(voucher, LONG), cancel(voucher)] {
        assert_eq!(store.answer(other).await, Blocked);
    }
    assert_eq!(store.answer(renew(3, LONG)).await, Done);
    let holder = store.look().await.holders.remove(0);
    assert!(
        holder.lease_left() <= Some(LONG) && !holder.host().unwrap().contains(char::is_control)
    );
    assert!(store.last_expiry().await > LONG * 2);
    let voucher = reserve(&store, 3).await;
    assert_eq!(store.answer(cancel(voucher)).await, Done);
    assert_eq!(store.answer(resume(5, voucher, LONG)).await, Gone);
    assert_eq!(store.who().await, ["", ""]);
}

pub async fn a_late_resume_changes_nothing(store: Subject) {
    store.ask([wait(1, Exclusive)]).await;
    let first = reserve(&store, 1).await;
    token(store.answer(resume(2, first, LONG)).await);
    let second = reserve(&store, 2).await;
    assert_eq!(store.answer(resume(2, first, LONG)).await, Answer::Stamp(second.stamp));

    store
        .ask([Step::Reservation(GiveBack { ticket: TicketNumber(3), voucher: Some(second) })])
        .await;
    assert!(stamp(store.answer(resume(3, second, LONG)).await) > second.stamp);
}

pub async fn a_reservation_outlives_the_lease_that_resumed_it(mut store: Subject) {
    store.ask([wait(1, Exclusive)]).await;
    let brief = Duration::from_millis(20);
    let voucher = reserve(&store, 1).await;
    store.pass(brief).await;
    token(store.answer(resume(2, voucher, brief)).await);
    let granted = Stamp(store.look().await.floor.0.unsigned_abs());
    store.pass(brief * 2).await;
    assert_eq!(store.answer(detach(2, granted)).await, Gone);
    assert_eq!(store.ask([release(2), try_once(3, Exclusive)]).await.answers[..], [Gone, Blocked]);
    let granted = token(store.answer(resume(4, prove(&store).await, brief)).await);
    store.pass(brief * 2).await;
    let voucher = Voucher { proof: PROOF, stamp: Stamp(granted.0.unsigned_abs()) };
    assert_eq!(
        store.answer(Step::Reservation(Revoke { ticket: TicketNumber(4), voucher })).await,
        Done
    );
    assert_eq!(store.who().await, ["", ""]);
}
