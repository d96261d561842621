//! `lockctl forget`.

use serde_json::json;

use super::arguments::Removal;
use super::exit::{Exit, Failure};
use super::namespaces::Namespaces;
use super::output::{self, Format};
use super::question;
use super::remembered::Remembered;
use super::target::Target;
use crate::model::Plain;

pub async fn forget(target: &Target, forget: Removal, format: Format) -> Result<Exit, Failure> {
    let Removal { lock, yes } = forget;
    let key = lock.key.clone();
    let (redis_key, mutex) =
        (target.stem(Some(&target.prefixed(lock.lock_type.clone()))) + &key, target.mutex(lock));
    let (name, value) = (Plain(&redis_key), Remembered::find(target, &mutex, &redis_key).await?);
    let asks = !yes && question::can_be_asked();
    if let Some(value) = value.as_ref().filter(|_| asks) {
        output::to_stderr(&format!("{name} has {}.\n", value.describe()));
        if !question::is_answered_yes("Without it, a retry does its work again. Forget it?")? {
            return Err(Failure::new(Exit::Negative, "nothing forgotten: the answer was not yes"));
        }
    }
    // With no value it still discards a cache's fill. But one may have come that nobody was asked about.
    if value.is_some() || !asks {
        target.service.forget(&mutex).await?;
    }

    let elsewhere = Namespaces::glance_if(value.is_none(), target).await;
    match (format, value) {
        (Format::Json, value) => {
            output::print_json(&elsewhere.add_to(
                json!({ "key": key, "redis_key": redis_key, "forgotten": value.is_some() }),
            ))
        }
        (Format::Text, Some(_)) => output::print(&format!("forgot the value of {name}\n")),
        (Format::Text, None) => {
            output::print(&format!("{name} has no remembered value\n{}", elsewhere.hint()))
        }
    }?;
    Ok(Exit::Done)
}
