use lock_runtime::{LockError, business_lock};

#[business_lock(type = "USER", keys = ids)]
async fn keys_are_moved(ids: Vec<u32>) -> Result<usize, LockError> { Ok(ids.len()) }

#[business_lock(type = "USER", key = name, map_err = |error| format!("{name}: {error}"))]
async fn map_err_borrows_an_argument(name: String) -> Result<(), String> { Ok(()) }

fn main() {}
