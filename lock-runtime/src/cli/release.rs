//! `lockctl release`.

use serde_json::json;

use super::arguments::Removal;
use super::exit::{Exit, Failure};
use super::namespaces::Namespaces;
use super::output::{self, Format};
use super::question;
use super::show::{describe, holder_json};
use super::target::Target;
use crate::LockStatus;
use crate::model::{Owner, Plain};

pub async fn release(target: &Target, release: Removal, format: Format) -> Result<Exit, Failure> {
    let key = release.lock.key.clone();
    let mutex = target.mutex(release.lock);
    let status = target.service.inspect(&mutex).await?;
    if status.holders.iter().any(|holder| holder.0.owner == Owner::Unknown) {
        return Err(refusal(&format!("{} is not a string, so it is not a lock", status.key)));
    }
    if !release.yes && !status.holders.is_empty() {
        confirm(&status)?;
    }

    let (mut released, mut exit) = (Vec::new(), Exit::Done);
    for holder in &status.holders {
        if target.service.force_release(&mutex, holder).await? {
            released.push(holder);
        } else {
            output::note(format!("not released: {holder} no longer holds {}", status.key));
            exit = Exit::Negative;
        }
    }

    let (name, is_free) = (Plain(&status.key), status.holders.is_empty());
    let elsewhere = Namespaces::glance_if(is_free, target).await;
    match format {
        Format::Json => {
            let released: Vec<_> = released.into_iter().map(holder_json).collect();
            output::print_json(
                &elsewhere
                    .add_to(json!({ "key": key, "redis_key": status.key, "released": released })),
            )
        }
        Format::Text if is_free => {
            output::print(&format!("{name} is already free\n{}", elsewhere.hint()))
        }
        Format::Text => released
            .iter()
            .try_for_each(|holder| output::print(&format!("released {name} from {holder}\n"))),
    }?;
    Ok(exit)
}

fn confirm(status: &LockStatus) -> Result<(), Failure> {
    output::to_stderr(&format!("{}\n", describe(status)));
    if !question::can_be_asked() {
        return Err(refusal(
            "there is no terminal to ask on; give --yes to release without asking",
        ));
    }
    let question = "A holder that is still running may be in the middle of a write. Release?";
    match question::is_answered_yes(question)? {
        true => Ok(()),
        false => Err(refusal("the answer was not yes")),
    }
}

fn refusal(reason: &str) -> Failure {
    Failure::new(Exit::Negative, format!("nothing released: {reason}"))
}
