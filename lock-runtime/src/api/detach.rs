//! From a guard to a [`Reservation`], and back.

use std::sync::Arc;
use std::time::Duration;

use super::acquire::acquire_reserved;
use super::element::check_span;
use super::guard::Hurry;
use super::lease::Hold;
use super::{LockGuard, LockService, Reservation};
use crate::core::Detachment;
use crate::driver::{Driver, Releasing};
use crate::model::LockError;
use crate::store::{Answer, ReservationStep, Step};

impl LockGuard {
    /// Leaves the key taken for `span` from now, with no process behind it, and gives the
    /// [`Reservation`] that can take it up again. A guard that was [resumed](LockService::resume)
    /// gives the same reservation as before.
    ///
    /// # Errors
    ///
    /// After any error the guard is released, except that a resumed reservation stays if the store
    /// does not answer. It is [`LockError::Config`] unless the guard is for
    /// one exclusive key that no other guard, nested call or `min_hold` keeps, and `span` is
    /// between 1 ms and 10 years. Else it is [`LockError::Lost`], or the store's.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future releases the key, except that a resumed reservation stays.
    pub async fn detach(mut self, span: Duration) -> Result<Reservation, LockError> {
        let (reservation, detachment) = match self.begin_detach(span) {
            Ok(begun) => begun,
            Err(error) => {
                let _ = self.release(Hurry::Awaited).await;
                return Err(error);
            }
        };
        self.disown();
        Detaching { driver: self.0.client.driver(), detachment: Some(detachment) }.finish().await?;
        Ok(reservation)
    }

    fn begin_detach(&self, span: Duration) -> Result<(Reservation, Detachment), LockError> {
        let Hold { client, type_name, ttl, keys, prefix_len, resumed, .. } = &*self.0;
        check_span("a reservation", span)?;
        let ([held], true) = (&keys[..], self.owns()) else {
            return self.check().and(Err(Detachment::not_alone()));
        };
        let namespace = client.namespace.len();
        let reservation = match resumed {
            Some(reservation) => reservation.clone(),
            None => {
                Reservation::new(&held.key[namespace..], prefix_len - namespace, type_name, *ttl)?
            }
        };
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
        check_span("a reservation", span.max(Duration::from_millis(1)))?;
        let voucher = reservation.0.proof.into();
        self.change(reservation, ReservationStep::Extend { voucher, span }).await
    }

    /// Ends a reservation, and wakes the next waiter.
    ///
    /// # Errors
    ///
    /// As for [`extend`](Self::extend).
    pub async fn release(&self, reservation: &Reservation) -> Result<(), LockError> {
        self.change(reservation, ReservationStep::Cancel(reservation.0.proof.into())).await
    }

    /// Turns a reservation back into a guard, which has a higher fence and is renewed. The key is
    /// never free in between. Releasing the guard ends the reservation, and
    /// [`detach`](LockGuard::detach) keeps it.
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
        acquire_reserved(&self.0, reservation).await
    }

    async fn change(
        &self,
        reservation: &Reservation,
        step: ReservationStep,
    ) -> Result<(), LockError> {
        let key = [&*self.0.namespace, &reservation.0.key].concat().into();
        match self.0.ask(&key, Step::Reservation(step)).await? {
            Answer::Gone => Err(LockError::no_reservation(&key)),
            Answer::Blocked => Err(LockError::resumed(&key)),
            _ => Ok(()),
        }
    }
}
