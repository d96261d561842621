//! The contract for a store that has forgotten.

use std::time::Duration;

use super::subject::{GRACE, KEY, Subject};
use super::{LONG, acquire, release, renew, token, try_once, wait};
use crate::model::Mode::{self, Exclusive, Permits, Shared};
use crate::model::{Text, TicketNumber};
use crate::store::Answer::{self, Done, Gone, Grace};
use crate::store::{Hold, Request, Step, Token};

fn hold(number: u64, mode: Mode, token: Token) -> Hold {
    let (ticket, desc) = (TicketNumber(number), Text::Shared(number.to_string().into()));
    Hold { ticket, token, confirmed: token, mode, lease_left: LONG, desc, reservation: None }
}

async fn take(store: &mut Subject, number: u64, mode: Mode) -> Hold {
    store.pass(Duration::from_millis(1)).await;
    hold(number, mode, token(store.answer(try_once(number, mode)).await))
}

async fn with_hold(store: &Subject, hold: &Hold, step: Step) -> Answer {
    let request = Request { holds: vec![hold.clone()], ..Request::single(KEY.into(), step) };
    store.submit(vec![request]).await.remove(0).unwrap().answers.remove(0)
}

async fn reclaim(store: &Subject, hold: &Hold) -> Answer {
    with_hold(store, hold, renew(hold.ticket.0, Duration::from_millis(1))).await
}

pub async fn in_a_grace_holds_come_back_and_waiters_queue(mut store: Subject) {
    let holds = [take(&mut store, 1, Permits(2)).await, take(&mut store, 2, Permits(2)).await];
    store.forget();
    let earlier = || acquire(4, Exclusive, LONG, Duration::from_secs(60), 1);
    let answers = store.ask([wait(3, Exclusive), earlier(), try_once(5, Permits(9))]).await.answers;
    assert_eq!(answers[..], [Grace, Grace, Grace]);
    assert_eq!(store.answer(renew(1, LONG)).await, Gone);
    for hold in &holds {
        assert_eq!(reclaim(&store, hold).await, Done);
    }
    assert_eq!(store.who().await, ["1 2", "4 3"]);

    store.pass(GRACE + Duration::from_millis(5)).await;
    assert!(store.last_expiry().await > LONG / 2);
    let answers = store.ask([release(1), release(2), earlier()]).await.answers;
    assert!(token(answers[2].clone()) > holds[1].token);
    assert_eq!(reclaim(&store, &holds[0]).await, Gone);
}

pub async fn the_newer_of_two_holds_comes_back_and_neither_once_it_has_ended(mut store: Subject) {
    let older = take(&mut store, 1, Shared).await;
    store.ask([release(1)]).await;
    let newer = take(&mut store, 2, Exclusive).await;
    store.forget();
    assert_eq!([reclaim(&store, &older).await, reclaim(&store, &newer).await], [Done, Done]);
    assert_eq!(reclaim(&store, &older).await, Gone);
    assert_eq!(with_hold(&store, &newer, release(2)).await, Done);
    assert_eq!([reclaim(&store, &older).await, reclaim(&store, &newer).await], [Gone, Gone]);
}
