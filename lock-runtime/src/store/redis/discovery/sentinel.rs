//! Keeps track of the primary that the sentinels name.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::opinions::{Opinion, Opinions};
use crate::store::redis::net::{
    Address, Backoff, ConnectFor, Connector, Dialect, Node, SideConnection, fault,
};
use crate::store::{Fault, FaultKind};

/// Announcements can be missed, so each sentinel is also asked this often, which is as often as
/// a sentinel pings its servers.
const ASK_INTERVAL: Duration = Duration::from_secs(1);

/// Between attempts to reach a sentinel, while a primary is in use and while none is. The
/// first grows to [`ASK_INTERVAL`], and the second fits five times in the default `io_timeout`.
const RETRY_IDLE: Backoff = Backoff::millis(100, 1000);
const RETRY_EAGER: Backoff = Backoff::millis(100, 200);

/// Listens to every sentinel, and reports each change of primary.
pub(in crate::store::redis) async fn follow(
    connector: &Arc<Connector>,
    master: &str,
    primary_is_down: impl Fn() -> bool,
    report: impl Fn(Result<Address, Fault>),
) {
    let sentinels = &connector.endpoint.addresses;
    let opinions = Mutex::new(Opinions::new(sentinels.len()));
    let tell = |index, said| {
        let mut opinions = opinions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(news) = opinions.hear(index, said, primary_is_down(), Instant::now()) {
            report(news);
        }
    };
    let (tell, primary_is_down) = (&tell, &primary_is_down);
    let listeners = sentinels.iter().enumerate().map(|(index, sentinel)| async move {
        let node = Node::InUrl(sentinel.clone());
        let mut connection = SideConnection::new(connector.clone(), node, ConnectFor::Sentinel);
        for failures in (0..u32::MAX).cycle() {
            let Err(fault) = listen(&mut connection, master, |said| tell(index, Ok(said))).await;
            let is_urgent = fault.kind == FaultKind::Outage && primary_is_down();
            let backoff = if is_urgent { RETRY_EAGER } else { RETRY_IDLE };
            // A silent attempt goes on, and is timed only while it is awaited.
            let pause = (!fault::is_silence(&fault)).then(|| backoff.after(failures));
            tell(index, Err(fault));
            sleep(pause.unwrap_or_default()).await;
        }
    });
    join_all(listeners).await;
}

async fn listen(
    connection: &mut SideConnection,
    master: &str,
    tell: impl Fn(Opinion),
) -> Result<Infallible, Fault> {
    loop {
        if connection.connect().await? == Dialect::Resp3 {
            // If this is refused, asking still works.
            let subscribe = |channel| redis::cmd("SUBSCRIBE").arg(channel).take();
            connection.exchange(&["+switch-master", "+promoted-slave"].map(subscribe)).await?;
        }
        let moves = connection.until_moved();
        let asking = async {
            while connection.is_open() {
                tell(ask(connection, master).await?);
                let _ = timeout(ASK_INTERVAL, connection.message()).await;
            }
            Ok::<_, Fault>(())
        };
        tokio::select! {
            result = asking => result?,
            () = moves => {}
        }
        connection.close();
        sleep(RETRY_EAGER.after(0)).await;
    }
}

async fn ask(connection: &mut SideConnection, master: &str) -> Result<Opinion, Fault> {
    // During a failover the second command already names the new primary, and the first does not.
    let question = |what| redis::cmd("SENTINEL").arg(what).arg(master).take();
    let mut replies =
        connection.exchange(&["MASTER", "GET-MASTER-ADDR-BY-NAME"].map(question)).await?;
    let state: HashMap<String, String> = connection.read(replies.remove(0))?;
    let (host, port): (String, u16) = connection.read(replies.remove(0))?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    Ok(Opinion { epoch, primary: connection.node.address().neighbour(&host, port) })
}
