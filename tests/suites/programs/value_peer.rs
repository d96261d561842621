//! One side of a rolling deploy, for remembered values and reservations. `tests/scripts/released` also
//! builds this file against the release. It answers each order on stdin with a line.

use std::collections::BTreeMap;
use std::time::Duration;

use lock_runtime::{LockError, LockGuard, LockService, LockType, MutexElement};
use tokio::io::{AsyncBufReadExt, BufReader};

const HOUR: Duration = Duration::from_secs(3600);

struct Peer {
    locks: LockService,
    resumed: Option<LockGuard>,
}

impl Peer {
    async fn obey(&mut self, verb: &str, word: &str) -> Result<String, LockError> {
        let (locks, now) = (&self.locks, Duration::ZERO);
        let key = MutexElement::new(LockType::new("T"), "a").ttl(Duration::from_secs(3));
        match verb {
            "once" | "slowly" => {
                let body = answer(locks.clone(), key.clone(), word.into(), verb == "slowly");
                return locks.once(&key, HOUR, HOUR, |_| body).await;
            }
            "once-for" => {
                let (key, word) = (key.fingerprint(&request(word)), word.to_owned());
                return locks.once(&key, HOUR, HOUR, |_| async { Ok(word) }).await;
            }
            "reserve-two" => {
                let seats = MutexElement::many(LockType::new("T"), ["a", "b"]);
                return Ok(locks.lock(&seats, now).await?.detach(HOUR).await?.to_string());
            }
            "reserve" => return Ok(locks.lock(&key, now).await?.detach(HOUR).await?.to_string()),
            "detach" => return Ok(self.resumed.take().unwrap().detach(HOUR).await?.to_string()),
            "wait" => {
                return Ok(locks
                    .run(&key, HOUR, |lease| async move { lease.fence() })
                    .await?
                    .to_string());
            }
            "waiters" => return Ok(locks.inspect(&key).await?.waiters.to_string()),
            "forget" => locks.forget(&key).await?,
            "try" => locks.lock(&key, now).await?.unlock().await?,
            "resume" => self.resumed = Some(locks.resume(&word.parse()?).await?),
            "extend" => locks.extend(&word.parse()?, HOUR).await?,
            "release" => locks.release(&word.parse()?).await?,
            "unlock" => self.resumed.take().unwrap().unlock().await?,
            _ => panic!("no such order: {verb}"),
        }
        Ok("ok".into())
    }
}

/// Has several kinds of value, each of which must hash alike in every release.
fn request(word: &str) -> (&str, &[u8], Option<i64>, f64, BTreeMap<&str, bool>) {
    (word, b"\0\xff", Some(-1), 0.1, BTreeMap::from([("b", true), ("a", false)]))
}

async fn answer(
    locks: LockService,
    key: MutexElement,
    word: String,
    awaits_a_waiter: bool,
) -> Result<String, LockError> {
    if awaits_a_waiter {
        println!("running");
        while locks.inspect(&key).await?.waiters == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(word)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let builder = LockService::builder(std::env::args().nth(1).unwrap());
    let locks = builder.io_timeout(Duration::from_secs(20)).connect().await.unwrap();
    let (mut peer, mut orders) =
        (Peer { locks, resumed: None }, BufReader::new(tokio::io::stdin()).lines());
    while let Some(order) = orders.next_line().await.unwrap() {
        let (verb, word) = order.split_once(' ').unwrap_or((&order, ""));
        match peer.obey(verb, word).await {
            Ok(answer) => println!("{answer}"),
            Err(LockError::Busy { .. }) => println!("busy"),
            Err(LockError::Lost { .. }) => println!("lost"),
            Err(error) => println!("{error}"),
        }
    }
}
