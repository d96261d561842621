//! Waiting for the answer to a query.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::engine::Driver;
use crate::core::QueryId;
use crate::model::LockError;
use crate::store::Answer;

/// Dropping it drops the query.
pub(crate) struct Asking<'a> {
    driver: &'a Driver,
    query: QueryId,
}

impl<'a> Asking<'a> {
    pub fn new(driver: &'a Driver, query: QueryId) -> Self {
        Self { driver, query }
    }
}

impl Future for Asking<'_> {
    type Output = Result<Answer, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result =
            ready!(self.driver.poll(|core, now| core.poll_query(self.query, now, cx.waker())))?;
        Poll::Ready(result.map_err(|fault| fault.to_error()))
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        let _ = self.driver.with(|core, now| core.drop_query(self.query, now));
    }
}
