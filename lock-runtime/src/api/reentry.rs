//! Which bodies the current thread is inside.
//!
//! A body is entered for each poll, not for its whole life, so the stack holds exactly the
//! callers of the code that is running: never another task, or another branch of a `join!`.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use tokio::task;

use super::client::Client;
use super::lease::GrantedKeys;
use crate::core::ClaimId;

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

struct Frame {
    hold: Arc<GrantedKeys>,
    /// A body that calls `block_on` may poll other tasks, and they are strangers.
    task: Option<task::Id>,
}

/// Leaves the body when it drops, which must be on the same thread.
pub(super) struct Inside(PhantomData<*const ()>);

pub(super) fn enter(hold: &Arc<GrantedKeys>) -> Inside {
    let frame = Frame { hold: hold.clone(), task: task::try_id() };
    // This fails only while the thread ends, and then nested calls are treated as strangers.
    let _ = FRAMES.try_with(|frames| frames.borrow_mut().push(frame));
    Inside(PhantomData)
}

impl Drop for Inside {
    fn drop(&mut self) {
        let _ = FRAMES.try_with(|frames| frames.borrow_mut().pop());
    }
}

fn innermost<T>(client: &Arc<Client>, find: impl Fn(&GrantedKeys) -> Option<T>) -> Option<T> {
    let search = |frames: &RefCell<Vec<Frame>>| {
        let ours = |frame: &&Frame| {
            Arc::ptr_eq(&frame.hold.client, client) && frame.task == task::try_id()
        };
        frames.borrow().iter().rev().filter(ours).find_map(|frame| find(&frame.hold))
    };
    FRAMES.try_with(search).ok()?
}

/// The holds of every service that the running code is inside, the outermost first.
pub(super) fn enclosing() -> Vec<Arc<GrantedKeys>> {
    let own = |frames: &RefCell<Vec<Frame>>| {
        let frames = frames.borrow();
        frames.iter().filter(|it| it.task == task::try_id()).map(|it| it.hold.clone()).collect()
    };
    FRAMES.try_with(own).unwrap_or_default()
}

pub(super) fn is_inside(client: &Arc<Client>) -> bool {
    innermost(client, |_| Some(())).is_some()
}

/// The nearest caller's claim on `key`.
pub(super) fn claim_on(client: &Arc<Client>, key: &str) -> Option<ClaimId> {
    innermost(client, |hold| {
        let index = hold.keys.binary_search_by(|held| (*held.key).cmp(key)).ok()?;
        Some(hold.keys[index].claim)
    })
}
