//! Keeps a task that calls in a loop from starving the others, since an answer can be immediate.

use std::task::Poll;

use tokio::task::coop;

/// Yields if the task has used up tokio's budget.
///
/// Tokio's own yield puts the wake-up off until the task has returned to the runtime. Under a
/// `block_on` inside the task it never does, so this one wakes at once.
pub(super) async fn cooperate() {
    if coop::has_budget_remaining() {
        return coop::consume_budget().await;
    }
    let mut has_yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
