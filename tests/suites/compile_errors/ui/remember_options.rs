use lock_runtime::{LockError, business_lock};

type Outcome = Result<(), LockError>;

#[business_lock(type = "ORDER", keys = [a, b], remember = "1h")]
async fn several_keys(a: u32, b: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, remember = "1h", shared)]
async fn reader(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, permits = 2, remember = "1h")]
async fn permit(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, remember = 0)]
async fn for_no_time(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, remember = "1h", or_else = |_| 0)]
async fn no_result(id: u32) -> u32 { id }

struct Receipt;

#[business_lock(type = "ORDER", key = id, remember = "1h")]
async fn not_serde(id: u32) -> Result<Receipt, LockError> { Ok(Receipt) }

#[business_lock(type = "ORDER", key = id, remember = "1h")]
#[track_caller]
fn tracked(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, on_cancel = "wait")]
async fn unknown_response(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, on_cancel = "abort")]
fn plain(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, on_cancel = "finish")]
async fn borrowed(id: Option<&str>) -> Outcome { Ok(()) }

impl Receipt {
    #[business_lock(type = "ORDER", key = 1, on_cancel = "finish")]
    async fn borrowed_self(&self) -> Outcome { Ok(()) }
}

#[business_lock(type = "ORDER", key = id, on_cancel = "finish")]
async fn not_send(id: std::rc::Rc<str>) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, release = true)]
async fn unknown_release(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, remember = "1h", cache = "1h")]
async fn both(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", keys = [a, b], cache = "1h")]
async fn cached_keys(a: u32, b: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, cache = "1h")]
async fn cached_not_serde(id: u32) -> Result<Receipt, LockError> { Ok(Receipt) }

#[business_lock(type = "ORDER", key = id, fingerprint = id)]
async fn nothing_to_compare(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, on_replay = |()| ())]
async fn nothing_to_replay(id: u32) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, remember = "1h", fingerprint = receipt)]
async fn opaque_fingerprint(id: u32, receipt: Receipt) -> Outcome { Ok(()) }

#[business_lock(type = "ORDER", key = id, remember = "1h", on_replay = |()| 1)]
async fn replayed_as_another(id: u32) -> Outcome { Ok(()) }

async fn redeem_with_a_borrow(locks: lock_runtime::LockService, seats: lock_runtime::Reservation, card: &str) -> Outcome {
    locks.redeem(&lock_runtime::LockType::new("SEAT"), &seats, |_| async move { Ok(println!("{card}")) }).await
}

fn main() {}
