//! What `#[business_lock]` expands into. Not part of the public API.
//!
//! Each type check sits in one bound of one function, so that a mistake gives one error.

#![allow(missing_docs)]

use std::fmt::Display;
use std::marker::PhantomData;
use std::time::Duration;

pub use std::option::Option::{None, Some};
pub use std::result::Result::{Err, Ok};

pub use super::body::{Guarded, Layer, OnLost, Section};
pub use super::call::Call;
pub use super::codec::{Codec, Replayable};
pub use super::finish::{on_cancel_finish, remember_finish};
pub use super::once::{Refusal, Turn};
use super::{LockType, MutexElement};
use crate::model::LockError;
use crate::telemetry::throttled;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a lock key, because it does not implement `Display`",
    label = "not `Display`",
    note = "name a field that is, such as an id; unwrap an `Option` with `.as_ref().ok_or(..)?`"
)]
pub trait Key {
    fn with_display(&self, add: impl FnOnce(&dyn Display) -> MutexElement) -> MutexElement;
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> Key for T {
    fn with_display(&self, add: impl FnOnce(&dyn Display) -> MutexElement) -> MutexElement {
        add(&self)
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a list of lock keys",
    label = "not an `IntoIterator` of `Display` values",
    note = "write `keys = [a, b]` or `keys = &ids`; for a single key, write `key = ..`"
)]
pub trait Keys {
    fn add_to(self, element: MutexElement) -> MutexElement;
}

#[diagnostic::do_not_recommend]
impl<T: IntoIterator<Item: Display>> Keys for T {
    fn add_to(self, element: MutexElement) -> MutexElement {
        element.keys(self)
    }
}

pub fn element(lock_type: &LockType) -> MutexElement {
    MutexElement::without_keys(lock_type.clone())
}

pub fn key(element: MutexElement, key: &(impl Key + ?Sized)) -> MutexElement {
    key.with_display(|key| element.key(key))
}

pub fn begin_key(element: MutexElement) -> MutexElement {
    element.begin_key()
}

pub fn part(element: MutexElement, part: &(impl Key + ?Sized)) -> MutexElement {
    part.with_display(|part| element.part(part))
}

pub fn keys(element: MutexElement, keys: impl Keys) -> MutexElement {
    keys.add_to(element)
}

pub fn static_desc(mut element: MutexElement, desc: &'static str) -> MutexElement {
    element.set_static_desc(desc);
    element
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a count",
    label = "not an integer",
    note = "`permits` and `max_waiters` take any integer type"
)]
pub trait Count {
    fn to_count(self) -> usize;
}

#[diagnostic::do_not_recommend]
impl<N: TryInto<usize> + PartialOrd + Default> Count for N {
    fn to_count(self) -> usize {
        if self < N::default() { 0 } else { self.try_into().unwrap_or(usize::MAX) }
    }
}

pub fn count(count: impl Count) -> usize {
    count.to_count()
}

pub fn timeout(timeout: Duration) -> Option<Duration> {
    Some(timeout)
}

#[cfg_attr(
    feature = "serde",
    diagnostic::on_unimplemented(
        message = "`{Self}` cannot be a fingerprint, because it does not implement `Serialize`",
        label = "not `Serialize`",
        note = "derive `serde::Serialize`, or name the fields that matter, as in `fingerprint = (order.id, order.cents)`"
    )
)]
#[cfg_attr(
    not(feature = "serde"),
    diagnostic::on_unimplemented(
        message = "`fingerprint` needs the `serde` feature of `lock-runtime`"
    )
)]
pub trait Fingerprinted {
    fn add_to(&self, element: MutexElement) -> MutexElement;
}

#[cfg(feature = "serde")]
#[diagnostic::do_not_recommend]
impl<T: serde::Serialize + ?Sized> Fingerprinted for T {
    fn add_to(&self, element: MutexElement) -> MutexElement {
        element.fingerprint(self)
    }
}

pub fn fingerprint(element: MutexElement, request: &(impl Fingerprinted + ?Sized)) -> MutexElement {
    Fingerprinted::add_to(request, element)
}

pub fn on_replay<T, E>(result: Result<T, E>, mark: impl FnOnce(T) -> T) -> Result<T, E> {
    result.map(mark)
}

pub fn codec<R: Replayable>() -> Codec<R> {
    Codec::new()
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot carry a `LockError`",
    label = "a locked function must be able to say that it did not get its lock",
    note = "return `Result<T, E>` with `E: From<LockError>`, or convert the error with `map_err = ..`, \
            or give `or_else = |error| ..` to return any other type",
    note = "if it returns a future, make it an `async fn`"
)]
pub trait CarriesLockError {
    fn carry(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn carry(error: LockError) -> Self {
        Err(error.into())
    }
}

#[diagnostic::on_unimplemented(
    message = "`map_err` needs a function that returns a `Result`, not `{Self}`",
    label = "not a `Result`",
    note = "give `or_else = |error| ..` to return any other type"
)]
pub trait Fallible<E> {
    fn fail(error: E) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E> Fallible<E> for Result<T, E> {
    fn fail(error: E) -> Self {
        Err(error)
    }
}

/// Turns a `LockError` into the function's return type, by way of the user's `F` if there is one.
pub struct Exit<R, F>(F, fn(F, LockError) -> R);

pub fn exit<R: CarriesLockError>() -> (Exit<R, ()>, Output<R>) {
    (Exit((), |(), error| R::carry(error)), Output(PhantomData))
}

pub fn map_err<R: Fallible<E>, E, F: FnOnce(LockError) -> E>(map: F) -> (Exit<R, F>, Output<R>) {
    (Exit(map, |map, error| R::fail(map(error))), Output(PhantomData))
}

pub fn or_else<R, F: FnOnce(LockError) -> R>(fallback: F) -> (Exit<R, F>, Output<R>) {
    let apply = |fallback: F, error: LockError| {
        // The fallback may swallow the error, and only `Busy` is in the normal course of things.
        if !matches!(error, LockError::Busy { .. }) {
            let (message, error) = ("or_else is handling a lock error", error.clone());
            throttled(
                message,
                "",
                move |suppressed| tracing::warn!(%error, suppressed, "{message}"),
            );
        }
        fallback(error)
    };
    (Exit(fallback, apply), Output(PhantomData))
}

impl<R, F> Exit<R, F> {
    pub fn fail(self, error: LockError) -> R {
        self.1(self.0, error)
    }
}

/// Stands for the function's return type, which may have parts that cannot be named.
pub struct Output<R>(PhantomData<fn() -> R>);

pub fn output<R>() -> Output<R> {
    Output(PhantomData)
}

impl<R> Clone for Output<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Output<R> {}

impl<R> Output<R> {
    /// For a `return` that is never taken, which tells an async block its type.
    pub fn never(self) -> Option<R> {
        None
    }

    /// `FnOnce`, so that the body can return what it borrows mutably.
    pub fn call(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// `output.kind()` finds the method of `IfFuture` if `R` is a future, and otherwise, one
/// reference further out, that of `Otherwise`.
pub trait IfFuture: Sized {
    fn kind(self) -> AFuture {
        AFuture
    }
}

impl<R: Future> IfFuture for Output<R> {}

pub trait Otherwise: Sized {
    fn kind(self) {}
}

impl<R> Otherwise for &Output<R> {}

pub struct AFuture;

#[diagnostic::on_unimplemented(
    message = "this `fn` returns a future, so its lock would end before its work began",
    label = "a future",
    note = "make it an `async fn`"
)]
pub trait NotAFuture {}

#[diagnostic::do_not_recommend]
impl NotAFuture for () {}

pub fn refuse_future(_: impl NotAFuture) {}
