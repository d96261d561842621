//! Selects a database, unless the connection is not ours alone.
//!
//! A proxy may pass `SELECT` on to a connection that all its clients share, and later make that
//! again without it. The keys of every client would then move between databases, so this is
//! settled before `SELECT` is sent.

use redis::Value;

use super::fault::{self, Meaning};
use super::login::{Dialect, Greeting};
use super::wire::Wire;
use crate::store::Fault;

const FIX: &str = "use database 0, and a namespace to keep services apart";

pub(super) async fn select(
    wire: &mut Wire,
    greeting: Greeting,
    database: u32,
) -> Result<(), Fault> {
    let is_ours = match greeting.connection_id {
        // No connection to Redis has the id 0, which is what Envoy gives.
        Some(id) => id > 0,
        None => match knows_subscribe(wire).await {
            Err(fault) if greeting.dialect == Dialect::HangsUp && fault::is_hang_up(&fault) => {
                false
            }
            answer => answer?,
        },
    };
    if !is_ours {
        let problem = "it is a proxy that may share its connections, where SELECT does not last";
        return Err(fault::mistake(&wire.address, format!("{problem}; {FIX}")));
    }
    let selected = wire.ask(redis::cmd("SELECT").arg(database)).await;
    match selected.map_err(|fault| greeting.dialect.explain(fault, wire, "SELECT", FIX))? {
        Value::ServerError(error) => Err(fault::of_reply(&error, &wire.address)),
        _ => Ok(()),
    }
}

/// A subscription is a state of one connection, as a database is, so a proxy that has the one
/// keeps the other. With no channel, the command changes nothing.
async fn knows_subscribe(wire: &mut Wire) -> Result<bool, Fault> {
    wire.queue(&redis::cmd("SUBSCRIBE"));
    // If `SUBSCRIBE` is ignored, this is answered first.
    let Value::ServerError(error) = wire.ask(&redis::cmd("PING")).await? else { return Ok(false) };
    wire.reply().await?;
    match Meaning::of(&error) {
        meaning if meaning.may_be_unsupported() => {
            Ok(fault::wording(&error).contains("wrong number"))
        }
        Meaning::Denied => Ok(true),
        _ => Err(fault::of_reply(&error, &wire.address)),
    }
}
