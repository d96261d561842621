//! `lockctl doctor`.

mod access;
mod finding;
mod restart;
mod settings;

use super::exit::{Exit, Failure};
use super::output::{self, Format};
use super::target::Target;
use crate::store::redis::Primary;
use finding::{Check, Finding, Report};

pub async fn doctor(target: &Target, format: Format) -> Result<Exit, Failure> {
    let mut report = Report::default();
    // It finds the primaries. It also fails for want of a permission, which `examine` reports.
    let ping = target.service.ping().await;
    let primaries = target.primaries();
    if let (Err(error), []) = (ping, &primaries[..]) {
        report.add(None, [(Check::Connection, access::unreachable(&error, false))]);
    }
    for mut primary in primaries {
        report.add(Some(primary.address()), examine(target, &mut primary).await);
    }
    match format {
        Format::Text => output::print(&report.text())?,
        Format::Json => output::print_json(&report.json())?,
    }
    Ok(if report.passes() { Exit::Done } else { Exit::Negative })
}

async fn examine(target: &Target, primary: &mut Primary) -> Vec<(Check, Finding)> {
    if let Err(fault) = primary.connection.connect().await {
        let finding = access::unreachable(&fault.to_error(), primary.is_announced());
        return vec![(Check::Connection, finding)];
    }
    let mut findings = vec![
        (Check::Connection, Finding::ok("the primary answers")),
        (Check::Version, settings::version(&mut primary.connection).await),
    ];
    match (primary.probe_key().map(str::to_owned), primary.capabilities().await) {
        (None, _) => {
            let idle = Finding::ok("not needed: this primary serves none of the namespace's keys");
            findings.push((Check::Acl, idle));
        }
        (Some(_), Err(fault)) => {
            findings.push((Check::Acl, access::cannot_lock(target, &fault.to_error())))
        }
        (Some(key), Ok(capabilities)) => findings.extend([
            (Check::Acl, access::locking(target, &key).await),
            (Check::Batching, access::batching(&capabilities)),
            (Check::PubSub, access::pub_sub(target, primary, &key, &capabilities).await),
            (Check::Replicas, settings::replicas(&mut primary.connection, &key).await),
            (Check::Tokens, settings::tokens(primary, &capabilities).await),
        ]),
    }
    findings.extend([
        (Check::Eviction, settings::eviction(&mut primary.connection).await),
        (Check::Recovery, restart::recovery(&mut primary.connection).await),
        (Check::Persistence, restart::persistence(&mut primary.connection).await),
    ]);
    findings
}
