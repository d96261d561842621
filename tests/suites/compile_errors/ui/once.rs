use std::rc::Rc;

use lock_runtime::{LockError, LockService, business_lock};

type Outcome = Result<u64, LockError>;

struct Order { id: u64, year: u64 }

#[business_lock(type = "PAYMENT", key = id, remember = "1h")]
async fn unchecked(id: u64, cents: u64) -> Outcome { Ok(cents) }

#[business_lock(type = "REPORT", key = region, cache = "5m")]
async fn unchecked_in_a_cache(region: &str, year: u64) -> Outcome { Ok(year) }

#[business_lock(type = "PAYMENT", key = (order.id, order.year), service = locks, remember = "1h")]
fn only_a_field_of_that_name(locks: &LockService, order: Order, (year, cents): (u64, u64)) -> Outcome { Ok(year + cents) }

#[business_lock(type = "PAYMENT", key = id, remember = "1h")]
#[business_lock(type = "ACCOUNT", key = account)]
async fn in_another_locks_key(id: u64, account: u64) -> Outcome { Ok(account) }

#[business_lock(type = "PAYMENT", key = id, remember = "1h")]
async fn borrowed(id: &str) -> Outcome { Ok(0) }

impl Order {
    #[business_lock(type = "PAYMENT", key = self.id, remember = "1h")]
    async fn borrowed_self(&self) -> Outcome { Ok(0) }
}

#[business_lock(type = "PAYMENT", key = (id, shop), remember = "1h")]
async fn not_send(id: Rc<str>, shop: Rc<u64>) -> Outcome { Ok(0) }

#[business_lock(type = "PAYMENT", key = id, remember = "1h")]
async fn keeps_what_is_not_send(id: u64) -> Outcome {
    let counted = Rc::new(id);
    async {}.await;
    Ok(*counted)
}

fn main() {}
