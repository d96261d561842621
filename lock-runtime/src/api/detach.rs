//! From a guard to a [`Reservation`], and back.

use std::sync::Arc;
use std::time::Duration;

use smallvec::smallvec;

use super::client::Client;
use super::element::check_span;
use super::guard::{Hurry, OnDrop};
use super::lease::Hold;
use super::{Lease, LockGuard, LockService, Reservation};
use crate::core::{ClaimId, HeldKey, Loss, Standing};
use crate::model::{BusyReason, LockError, Terms};
use crate::store::ReservationAction::{self, Cancel, Detach, Extend, Resume};
use crate::store::{Answer, Request, ReservationStep, Step};

impl LockGuard {
    /// Leaves the key taken for `span` from now, with no process behind it, and gives the
    /// [`Reservation`] that can take it up again. A guard that was [resumed](LockService::resume)
    /// gives the same reservation as before.
    ///
    /// # Errors
    ///
    /// After any error the guard is released. It is [`LockError::Config`] unless the guard is for
    /// one exclusive key that no other guard, nested call or `min_hold` keeps, and `span` is
    /// between 1 ms and 10 years. Else it is [`LockError::Lost`], or the store's.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future releases the key, except that a resumed reservation may stay reserved.
    pub async fn detach(mut self, span: Duration) -> Result<Reservation, LockError> {
        let detached = self.hand_to_reservation(span).await;
        if detached.is_ok() {
            // Its ticket has nothing left to release.
            drop(self.release(Hurry::Posted));
        } else {
            let _ = self.release(Hurry::Awaited).await;
        }
        detached
    }

    async fn hand_to_reservation(&self, span: Duration) -> Result<Reservation, LockError> {
        let Hold { client, keys, prefix_len, resumed, .. } = &*self.0;
        let not_alone =
            || LockError::config("only one exclusive key that nothing else keeps can be detached");
        check_span("a reservation", span)?;
        let [HeldKey { key, claim, .. }] = &keys[..] else { return Err(not_alone()) };
        let (ticket, terms) =
            client.driver().with(|core, now| match core.standing(*claim, now) {
                Standing::Held if !self.owns() => Err(not_alone()),
                Standing::Held => core.begin_detach(*claim, now).ok_or_else(not_alone),
                Standing::Degraded => Err(LockError::unavailable("the lease is degraded")),
                Standing::Lost(loss) => Err(loss.to_error(key)),
            })??;
        let namespace = client.namespace.len();
        let (reservation, desc) = match resumed {
            Some(reservation) => (reservation.clone(), None),
            None => (
                Reservation::new(&key[namespace..], prefix_len - namespace, &terms)?,
                Some(terms.desc),
            ),
        };
        // Nobody else could end a new reservation.
        let request = resumed.is_none().then(|| request(client, &reservation, Cancel));
        let undo = Undo { client, claim: *claim, request };
        ask(client, &reservation, Detach { ticket, span: Some(span), desc }).await.map_err(
            |error| {
                if let LockError::Lost { .. } = error { Loss::Removed.to_error(key) } else { error }
            },
        )?;
        undo.dismiss();
        Ok(reservation)
    }
}

impl LockService {
    /// Makes a reservation last for at least `span` from now.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if it has run out, was released or never was one, and
    /// [`LockError::Busy`] while it is resumed. [`LockError::Config`] if `span` is over 10 years.
    pub async fn extend(&self, reservation: &Reservation, span: Duration) -> Result<(), LockError> {
        check_span("a reservation", span.max(Duration::from_millis(1)))?;
        ask(&self.0, reservation, Extend(span)).await.map(drop)
    }

    /// Ends a reservation, and wakes the next waiter.
    ///
    /// # Errors
    ///
    /// As for [`extend`](Self::extend).
    pub async fn release(&self, reservation: &Reservation) -> Result<(), LockError> {
        ask(&self.0, reservation, Cancel).await?;
        // A waiter that this fails to wake finds the key free at its next heartbeat.
        drop(self.0.handle.ask(Request::single(key_of(&self.0, reservation), Step::Look)).await);
        Ok(())
    }

    /// Turns a reservation back into a guard, which has a higher fence and is renewed. The key is
    /// never free in between. Releasing the guard ends the reservation, and
    /// [`detach`](LockGuard::detach) keeps it.
    ///
    /// If this process dies, the key stays taken for its `ttl` or for what was left of the
    /// reservation, whichever is longer.
    ///
    /// # Errors
    ///
    /// As for [`extend`](Self::extend), and [`LockError::ShutDown`]. It never fails open.
    ///
    /// # Cancel safety
    ///
    /// If it fails or is dropped, the reservation stays, though it may be `Busy` for a moment;
    /// or to its end, if Redis is then away for over 30 s.
    pub async fn resume(&self, reservation: &Reservation) -> Result<LockGuard, LockError> {
        let (client, facts) = (&self.0, &*reservation.0);
        // Nothing that the text says may reach the core, the logs or the metrics unproved.
        ask(client, reservation, Extend(Duration::ZERO)).await?;
        let (key, type_name) = (key_of(client, reservation), facts.lock_type.label());
        let terms = Terms::new(type_name.clone(), facts.ttl);
        let (claim, ticket) =
            client.driver().with(|core, now| core.begin_resume(&key, terms, now))??;
        let hold = |fence| Hold {
            client: client.clone(),
            type_name: type_name.clone(),
            mode: crate::model::Mode::Exclusive,
            ttl: facts.ttl,
            keys: smallvec![HeldKey { key: key.clone(), claim, fence }],
            prefix_len: client.namespace.len() + facts.prefix_len,
            fence,
            resumed: Some(reservation.clone()),
        };
        let mut guard = LockGuard::new(Lease(Arc::new(hold(0))), OnDrop::Post);

        let request = Some(request(client, reservation, Detach { ticket, span: None, desc: None }));
        let undo = Undo { client, claim, request };
        let fence = match ask(client, reservation, Resume { ticket, lease: facts.ttl }).await? {
            Answer::Granted(token) => {
                client.driver().with(|core, now| core.finish_resume(claim, token, now))?
            }
            _ => None,
        };
        let fence = fence.ok_or_else(|| {
            LockError::unavailable("Redis decided nothing in time: the key's slot may be migrating")
        })?;
        undo.dismiss();
        guard.replace_lease(Lease(Arc::new(hold(fence))));
        Ok(guard.traced())
    }
}

fn key_of(client: &Client, reservation: &Reservation) -> Arc<str> {
    [&*client.namespace, &reservation.0.key].concat().into()
}

fn request(client: &Client, reservation: &Reservation, action: ReservationAction) -> Request {
    let step = ReservationStep { proof: reservation.0.proof, action };
    Request::single(key_of(client, reservation), Step::Reservation(Box::new(step)))
}

async fn ask(
    client: &Client,
    reservation: &Reservation,
    action: ReservationAction,
) -> Result<Answer, LockError> {
    let key = || key_of(client, reservation).to_string();
    match client.handle.ask(request(client, reservation, action)).await?.answers[0] {
        Answer::Gone => {
            let reason = "its reservation has run out, was released or is not known".to_owned();
            Err(LockError::Lost { key: key(), reason })
        }
        Answer::Blocked => {
            Err(LockError::Busy { key: key(), reason: BusyReason::Held, holder: None })
        }
        answer => Ok(answer),
    }
}

/// How long an undo is repeated through an outage, even once its claim's lease has run out.
const UNDO_PERSISTENCE: Duration = Duration::from_secs(30);

/// Takes back a request that may have run, before its claim is released.
struct Undo<'a> {
    client: &'a Client,
    claim: ClaimId,
    request: Option<Request>,
}

impl Undo<'_> {
    fn dismiss(mut self) {
        self.request = None;
    }
}

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        if let Some(request) = self.request.take() {
            drop(self.client.handle.insist(request, self.claim, UNDO_PERSISTENCE));
        }
    }
}
