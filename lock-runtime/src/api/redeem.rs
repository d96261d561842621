//! Uses a reservation up, if the work that it was for succeeds.

use smallvec::SmallVec;

use super::acquire::acquire_reserved;
use super::body::{Guarded, OnLost};
use super::finish::on_cancel_finish;
use super::{Lease, LockGuard, LockService, LockType, Reservation};
use crate::core::GrantedKey;
use crate::driver::Releasing;
use crate::model::{LockError, Proof};

impl LockService {
    /// [Resumes](Self::resume) a reservation and runs `body`, such as a payment for reserved seats.
    /// `Ok` ends the reservation. After an `Err` or a panic it stays, for what was left of it.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use lock_runtime::{LockError, LockService, LockType, MutexElement};
    /// # pollster::block_on(async {
    /// # let locks = LockService::in_memory();
    /// const SEAT: LockType = LockType::new("SEAT");
    /// let guard = locks.lock(&MutexElement::many(SEAT, ["17A", "17B"]), Duration::ZERO).await?;
    /// let seats = guard.detach(Duration::from_secs(600)).await?;
    ///
    /// let sold = locks.redeem(&SEAT, &seats, |lease| async move {
    ///     Ok::<_, LockError>(lease.fences().len()) // charge the card, and record these seats
    /// });
    /// assert_eq!(sold.await?, 2);
    /// # Ok::<(), LockError>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// The body's, and those of [`resume`](Self::resume). [`LockError::InvalidKey`] if the reservation
    /// is of another type or prefix, and then it is untouched.
    ///
    /// # Cancel safety
    ///
    /// A body that has started runs to its end, even if this future is dropped or the lease is lost.
    /// [`shutdown`](Self::shutdown) waits for it.
    pub fn redeem<'a, T, E, F, B>(
        &'a self,
        lock_type: &LockType,
        reservation: &'a Reservation,
        body: B,
    ) -> impl Future<Output = Result<T, E>> + use<'a, T, E, F, B>
    where
        T: Send + 'static,
        E: From<LockError> + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
        B: FnOnce(Lease) -> F,
    {
        // The future must not borrow the type, since `&SEAT` of a constant lasts for one statement.
        let wrong_type = (!reservation.is_of(lock_type)).then(|| {
            LockError::invalid_key(format!(
                "the reservation is not of the type {}",
                lock_type.name()
            ))
        });
        let label = lock_type.label();
        async move {
            if let Some(error) = wrong_type {
                let wait = reservation.element().observe(&self.0.namespace, &label, Some("redeem"));
                wait.finish(&label, Err(&error));
                return Err(error.into());
            }
            let guard = acquire_reserved(&self.0, reservation, &label, "redeem").await?;
            run_redeeming(guard, reservation.0.proof, body).await
        }
    }
}

async fn run_redeeming<T, E, F>(
    guard: LockGuard,
    proof: Proof,
    body: impl FnOnce(Lease) -> F,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<LockError> + Send + 'static,
    F: Future<Output = Result<T, E>> + Send + 'static,
{
    let redeeming = Guarded::call(guard, OnLost::Finish, |lease| {
        let work = body(lease.clone());
        async move {
            let result = work.await;
            if result.is_ok() {
                end(&lease, proof).await;
            }
            result
        }
    });
    on_cancel_finish(redeeming).await?
}

async fn end(lease: &Lease, proof: Proof) {
    let driver = lease.0.client.driver();
    let receipts = driver.with(|core, now| {
        SmallVec::from_iter(
            lease.0.keys.iter().filter_map(|held: &GrantedKey| core.redeem(held, proof, now)),
        )
    });
    if let Some(receipts) = receipts.ok().filter(|receipts| !receipts.is_empty()) {
        Releasing::new(driver, receipts).await;
    }
}
