//! Keeps track of the primary that the sentinels name.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

use super::connector::{Connector, Purpose};
use super::url::Address;
use crate::store::Fault;

/// Announcements can be missed, so each sentinel is also asked this often.
const ASK_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// A primary, and the number of the failover that chose it.
#[derive(Clone, PartialEq)]
struct Opinion {
    epoch: u64,
    primary: Address,
}

/// Listens to every sentinel, and reports each change of primary.
pub(super) async fn follow(
    connector: &Connector,
    master: &str,
    primary_is_down: impl Fn() -> bool,
    report: impl Fn(Result<Address, Fault>),
) {
    let sentinels = &connector.endpoint.addresses;
    let (sender, mut heard) = mpsc::unbounded_channel();
    let listeners = sentinels.iter().map(|sentinel| async {
        loop {
            let tell = |opinion| drop(sender.send((sentinel.clone(), opinion)));
            let Err(fault) = listen(connector, sentinel, master, |opinion| tell(Ok(opinion))).await;
            tell(Err(fault));
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    });
    let judge = async {
        let mut opinions: HashMap<Address, Result<Opinion, Fault>> = HashMap::new();
        let mut current: Option<Opinion> = None;
        while let Some((sentinel, opinion)) = heard.recv().await {
            opinions.insert(sentinel, opinion);
            let newest = opinions.values().flatten().max_by_key(|opinion| opinion.epoch);
            if let Some(newest) = newest {
                // A sentinel that missed a failover is not believed while our primary works.
                let believed = |known: &Opinion| {
                    newest.epoch > known.epoch || newest != known && primary_is_down()
                };
                if current.as_ref().is_none_or(believed) {
                    report(Ok(newest.primary.clone()));
                    current = Some(newest.clone());
                }
            } else if sentinels.iter().all(|sentinel| opinions.contains_key(sentinel)) {
                let faults = opinions.values().filter_map(|opinion| opinion.clone().err());
                faults
                    .max_by_key(Fault::is_refusal)
                    .into_iter()
                    .for_each(|fault| report(Err(fault)));
            }
        }
    };
    tokio::join!(futures_util::future::join_all(listeners), judge);
}

async fn listen(
    connector: &Connector,
    sentinel: &Address,
    master: &str,
    tell: impl Fn(Opinion),
) -> Result<Infallible, Fault> {
    let announced = Arc::new(Notify::new());
    let bell = announced.clone();
    let mut connection =
        connector.open(sentinel, Purpose::Sentinel, move |_| bell.notify_one()).await?;
    for channel in ["+switch-master", "+promoted-slave"] {
        // If this is refused, asking still works.
        let _ = connector.bounded(sentinel, connection.subscribe(channel)).await;
    }
    // During a failover the second command already names the new primary, and the first does not.
    let mut question = redis::pipe();
    question.cmd("SENTINEL").arg("MASTER").arg(master);
    question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master);
    loop {
        let answer = connector.bounded(sentinel, question.query_async(&mut connection)).await?;
        let (state, (host, port)): (HashMap<String, String>, (String, u16)) = answer;
        let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
        tell(Opinion { epoch, primary: sentinel.neighbour(&host, port) });
        let _ = tokio::time::timeout(ASK_INTERVAL, announced.notified()).await;
    }
}
