//! `lockctl forget`.

use serde_json::json;

use super::arguments::Lock;
use super::exit::{Exit, Failure};
use super::output::{self, Format};
use super::target::Target;
use crate::model::Plain;

pub async fn forget(target: &Target, lock: Lock, format: Format) -> Result<Exit, Failure> {
    let key = lock.key.clone();
    let (redis_key, mutex) =
        (target.stem(Some(&target.prefixed(lock.lock_type.clone()))) + &key, target.mutex(lock));
    let forgotten = target.service.remembered_bytes(&mutex).await?.is_some();
    target.service.forget(&mutex).await?;
    match (format, forgotten) {
        (Format::Json, _) => output::print_json(
            &json!({ "key": key, "redis_key": redis_key, "forgotten": forgotten }),
        ),
        (Format::Text, true) => {
            output::print(&format!("forgot the value of {}\n", Plain(&redis_key)))
        }
        (Format::Text, false) => {
            output::print(&format!("{} has no remembered value\n", Plain(&redis_key)))
        }
    }?;
    Ok(Exit::Done)
}
