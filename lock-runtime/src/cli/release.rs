//! `lockctl release`.

use std::io::{self, IsTerminal};

use serde_json::json;

use super::arguments::ReleaseArguments;
use super::exit::{Exit, Failure};
use super::output::{self, Format};
use super::show::{describe, holder_json};
use super::target::Target;
use crate::LockStatus;
use crate::model::{Owner, Plain};

pub async fn release(
    target: &Target,
    release: ReleaseArguments,
    format: Format,
) -> Result<Exit, Failure> {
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

    let name = Plain(&status.key);
    match format {
        Format::Json => {
            let released: Vec<_> = released.into_iter().map(holder_json).collect();
            output::print_json(
                &json!({ "key": key, "redis_key": status.key, "released": released }),
            )
        }
        Format::Text if status.holders.is_empty() => {
            output::print(&format!("{name} is already free\n"))
        }
        Format::Text => released
            .iter()
            .try_for_each(|holder| output::print(&format!("released {name} from {holder}\n"))),
    }?;
    Ok(exit)
}

fn confirm(status: &LockStatus) -> Result<(), Failure> {
    output::to_stderr(&format!("{}\n", describe(status)));
    if !io::stdin().is_terminal() {
        return Err(refusal(
            "there is no terminal to ask on; give --yes to release without asking",
        ));
    }
    output::to_stderr(
        "A holder that is still running may be in the middle of a write. Release? [y/N] ",
    );
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        output::to_stderr("\n");
    }
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err(refusal("the answer was not yes")),
    }
}

fn refusal(reason: &str) -> Failure {
    Failure::new(Exit::Negative, format!("nothing released: {reason}"))
}
