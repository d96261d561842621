use std::pin::Pin;

use lock_runtime::{LockError, business_lock};

type Outcome = Result<(), LockError>;

#[business_lock(type = "ORDER", key = id)]
const fn constant(id: u32) -> Outcome { Ok(()) }

trait Orders {
    #[business_lock(type = "ORDER", key = id)]
    fn bodiless(&self, id: u32) -> Outcome;
}

#[business_lock(type = "ORDER", key = id)]
struct Order;

#[business_lock(type = "ORDER", key = id)]
impl Order {}

#[business_lock(type = "ORDER", key = id, on_lost = "abort")]
fn plain_cannot_abort(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id)]
fn opaque_future(id: u32) -> impl Future<Output = Outcome> { async { Ok(()) } }

#[business_lock(type = "ORDER", key = id)]
fn future_in_a_result(id: u32) -> Result<impl Future<Output = ()>, LockError> { Ok(async {}) }

type Work = Pin<Box<dyn Future<Output = ()>>>;

fn work() -> Work { Box::pin(async {}) }

#[business_lock(type = "ORDER", key = id, or_else = |_| work())]
fn aliased_future(id: u32) -> Work { work() }

#[business_lock(type = "ORDER", key = id)]
fn aliased_future_without_or_else(id: u32) -> Work { work() }

fn main() {
    let _ = (constant(1), Order, opaque_future(1), aliased_future(1));
}
