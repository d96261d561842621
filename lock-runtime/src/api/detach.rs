//! From a guard to a [`Reservation`], and back.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::acquire::acquire_reserved;
use super::element::check_span;
use super::lease::GrantedKeys;
use super::observed::UNPROVED;
use super::{LockGuard, LockService, Reservation};
use crate::core::{Detachment, ReleaseOutcome};
use crate::driver::{Driver, Releasing};
use crate::model::LockError;
use crate::store::{Answer, ReservationStep, Step};
use crate::telemetry::{Success, WaitSpan};

impl LockGuard {
    /// Leaves all its keys taken for `span` from now, with no process behind them, and gives the
    /// [`Reservation`] that can take it up again. A guard that was [resumed](LockService::resume)
    /// gives the same reservation as before.
    ///
    /// # Errors
    ///
    /// After any error the guard is released, except that a resumed reservation stays if the store
    /// does not answer. It is [`LockError::Config`] unless the guard is for one or more
    /// exclusive keys that no other guard, nested call or `min_hold` keeps, and `span` is
    /// between 1 ms and 10 years. Else it is [`LockError::Lost`], or the store's.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future releases the key, except that a resumed reservation stays.
    pub async fn detach(self, span: Duration) -> Result<Reservation, LockError> {
        let hold = self.0.clone();
        let first_key = || Some(hold.keys.first()?.key.clone());
        let wait = WaitSpan::start(&hold.type_name, Some("detach"), hold.keys.len(), first_key);
        let result = self.reserve(span).await;
        wait.finish(&hold.type_name, result.as_ref().map(|_| Success::Changed));
        result
    }

    async fn reserve(mut self, span: Duration) -> Result<Reservation, LockError> {
        let (reservation, detachment) = match self.begin_detach(span) {
            Ok(begun) => begun,
            Err(error) => {
                let _ = self.release().await;
                return Err(error);
            }
        };
        let span = self.disown();
        let detaching = Detaching { driver: self.0.client.driver(), detachment: Some(detachment) };
        let result = detaching.finish().await;
        match result {
            Ok(()) => span.iter().for_each(|span| span.end_as("detached")),
            Err(LockError::Lost { .. }) => self.0.report_release(ReleaseOutcome::Gone, span),
            Err(_) => self.0.report_release(ReleaseOutcome::Unconfirmed, span),
        }
        result.map(|()| reservation)
    }

    fn begin_detach(&self, span: Duration) -> Result<(Reservation, Detachment), LockError> {
        let GrantedKeys { client, type_name, ttl, keys, prefix_len, resumed, .. } = &*self.0;
        check_span("a reservation", span)?;
        let first = keys.first().ok_or_else(|| LockError::config("there is no key to reserve"))?;
        if !self.owns() {
            return self.check().and(Err(Detachment::not_alone()));
        }
        let prefix = &first.key[client.namespace.len()..*prefix_len];
        let own_keys = Vec::from_iter(self.fences().map(|(key, _)| key));
        let reservation = resumed
            .clone()
            .map_or_else(|| Reservation::new(type_name, prefix, &own_keys, *ttl), Ok)?;
        let proof = reservation.0.proof;
        let detachment =
            client.driver().with(|core, now| Detachment::begin(core, keys, proof, span, now));
        Ok((reservation, detachment??))
    }
}

/// Undoes its detachment unless that has succeeded.
struct Detaching<'a> {
    driver: &'a Arc<Driver>,
    detachment: Option<Detachment>,
}

impl Detaching<'_> {
    async fn finish(mut self) -> Result<(), LockError> {
        let result = std::future::poll_fn(|cx| {
            let detachment = self.detachment.as_mut().expect("it is taken only afterwards");
            self.driver.poll(|core, _| detachment.poll(core, cx.waker()))
        });
        result.await??;
        self.detachment = None;
        Ok(())
    }
}

impl Drop for Detaching<'_> {
    fn drop(&mut self) {
        if let Some(detachment) = self.detachment.take()
            && let Ok(receipts) = self.driver.with(|core, now| detachment.undo(core, now))
        {
            drop(Releasing::new(self.driver, receipts));
        }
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
        let step = ReservationStep::Extend { voucher: reservation.0.proof.into(), span };
        let checked = check_span("a reservation", span.max(Duration::from_millis(1)));
        let change = async {
            checked?;
            self.change(reservation, step).await
        };
        self.observed(&reservation.element(), &UNPROVED, "extend", change).await.map(drop)
    }

    /// Ends a reservation, and wakes the next waiter.
    ///
    /// # Errors
    ///
    /// As for [`extend`](Self::extend).
    pub async fn release(&self, reservation: &Reservation) -> Result<(), LockError> {
        let change = self.change(reservation, ReservationStep::Cancel(reservation.0.proof.into()));
        self.observed(&reservation.element(), &UNPROVED, "release", change).await.map(drop)
    }

    /// Turns a reservation back into a guard, which has a higher fence and is renewed. The key is
    /// never free in between. [`unlock`](LockGuard::unlock) ends the reservation. Dropping the guard
    /// gives the keys back to it, and [`detach`](LockGuard::detach) does so for a new span.
    ///
    /// To sell what was reserved, prefer [`redeem`](Self::redeem).
    ///
    /// If this process dies or the lease is lost, the reservation stays for what was left of it.
    /// Its owner can use it again once the `ttl` has run out.
    ///
    /// # Errors
    ///
    /// As for [`extend`](Self::extend), and [`LockError::ShutDown`]. It never fails open.
    ///
    /// # Cancel safety
    ///
    /// If it fails or is dropped, the reservation stays, though it may be `Busy` for a moment.
    pub async fn resume(&self, reservation: &Reservation) -> Result<LockGuard, LockError> {
        acquire_reserved(&self.0, reservation, &UNPROVED, "resume").await
    }

    async fn change(
        &self,
        reservation: &Reservation,
        step: ReservationStep,
    ) -> Result<Success, LockError> {
        let change =
            async |key: Arc<str>| match self.0.ask(&key, Step::Reservation(step.clone())).await? {
                Answer::Gone => Err(LockError::no_reservation(&key)),
                Answer::Blocked => Err(LockError::taken(&key)),
                _ => Ok(()),
            };
        let mut keys =
            Vec::from_iter(reservation.element().redis_keys(&self.0.namespace)?).into_iter();
        // A resume takes the first key first, so that one decides between the two. If it has gone,
        // an earlier release may have left some of the others.
        let first = match keys.next() {
            Some(key) => change(key).await,
            None => Ok(()),
        };
        match (&first, &step) {
            (Ok(()), _) | (Err(LockError::Lost { .. }), ReservationStep::Cancel(_)) => {
                first.and(join_all(keys.map(change)).await.into_iter().collect())
            }
            _ => first,
        }
        .map(|()| Success::Changed)
    }
}
