//! `lockctl doctor`.

mod access;
mod finding;
mod settings;

use super::exit::{Exit, Failure};
use super::output::{self, Format};
use super::target::{Primary, Target};
use finding::{Check, Finding, Report};

pub async fn doctor(target: &Target, format: Format) -> Result<Exit, Failure> {
    let mut report = Report::default();
    match reach(target).await {
        Ok(primaries) => {
            for primary in primaries {
                examine(target, primary, &mut report).await;
            }
        }
        Err(finding) => report.add(None, [(Check::Connection, finding)]),
    }
    match format {
        Format::Text => output::print(&report.text())?,
        Format::Json => output::print_json(&report.json())?,
    }
    Ok(if report.passes() { Exit::Done } else { Exit::Negative })
}

async fn reach(target: &Target) -> Result<Vec<Primary>, Finding> {
    // A ping also fails for want of a permission, which is another check's business.
    let ping = target.service.ping().await;
    match (target.primaries().await, ping) {
        (Ok(primaries), Err(error)) if primaries.is_empty() => Err(access::unreachable(&error)),
        (primaries, _) => primaries.map_err(|error| access::unreachable(&error)),
    }
}

async fn examine(target: &Target, mut primary: Primary, report: &mut Report) {
    let connection = &mut primary.connection;
    let findings = [
        (Check::Connection, Finding::ok("the primary answers")),
        (Check::Version, settings::version(connection).await),
        (Check::Acl, access::locking(target, connection).await),
        (Check::PubSub, access::pub_sub(target, connection).await),
        (Check::Eviction, settings::eviction(connection).await),
        (Check::Replicas, settings::replicas(connection).await),
    ];
    report.add(Some(primary.address), findings);
}
