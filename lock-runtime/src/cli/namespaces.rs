//! The namespaces that the options do not name, so that an answer about the wrong one says so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::exit::Failure;
use super::target::Target;
use crate::model::Plain;
use crate::store::Fault;

/// Every key beside a lock matches, and the token counter stays when the locks have gone.
const SIDE_KEYS: &str = "*~bl[:{]*";

/// A question about one key should not wait for the scan of a large database.
const GLANCE: Duration = Duration::from_secs(2);

/// More would not fit a line.
const NAMED: usize = 8;

#[derive(Default)]
pub struct Namespaces {
    /// Each other namespace, with its locks that have a queue.
    others: BTreeMap<String, BTreeSet<String>>,
    has_seen_own: bool,
    /// The options name a namespace.
    is_named: bool,
    is_cut_short: bool,
}

impl Namespaces {
    /// Scans all of Redis.
    pub async fn survey(target: &Target) -> Result<Self, Failure> {
        let mut seen = Self::default();
        seen.scan(target).await.map_err(|fault| fault.to_error())?;
        Ok(seen)
    }

    /// Scans for a moment if a key turned out to have nothing, and this user and server allow it.
    pub async fn glance_if(has_nothing: bool, target: &Target) -> Self {
        let mut seen = Self::default();
        if has_nothing {
            let scanned = tokio::time::timeout(GLANCE, seen.scan(target)).await;
            seen.is_cut_short = !matches!(scanned, Ok(Ok(())));
        }
        seen
    }

    async fn scan(&mut self, target: &Target) -> Result<(), Fault> {
        self.is_named = !target.namespace().is_empty();
        for mut primary in target.primaries() {
            let mut cursor = String::from("0");
            loop {
                let scan = ["SCAN", &cursor, "MATCH", SIDE_KEYS, "COUNT", "1000"];
                let keys: Vec<Vec<u8>>;
                (cursor, keys) = primary.connection.ask(&scan).await?;
                for key in keys.iter().filter_map(|key| str::from_utf8(key).ok()) {
                    self.note(key, target.namespace());
                }
                if cursor == "0" {
                    break;
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, key: &str, own: &str) {
        match read_side_key(key) {
            Some((namespace, _)) if namespace == own => self.has_seen_own = true,
            Some((namespace, queued)) => {
                self.others.entry(namespace.into()).or_default().extend(queued.map(String::from))
            }
            None => {}
        }
    }

    /// Each other namespace, with the Redis keys of its locks that have waiters.
    pub fn queues(&self) -> impl Iterator<Item = (&String, &BTreeSet<String>)> {
        self.others.iter()
    }

    /// A namespace that was asked for by name, and is in use, is taken to be the right one.
    fn suspects(&self) -> Vec<&str> {
        let is_right = self.is_named && self.has_seen_own;
        self.others.keys().filter(|_| !is_right).map(String::as_str).collect()
    }

    /// A line for below an answer, or nothing.
    pub fn hint(&self) -> String {
        let suspects = self.suspects();
        let option = |namespace: &&str| format!("--namespace \"{}\"", Plain(namespace));
        let options = suspects.iter().take(NAMED).map(option).collect::<Vec<_>>().join(" or ");
        let more = if suspects.len() > NAMED { ", or another" } else { "" };
        if !suspects.is_empty() {
            format!("\nThis Redis has other namespaces. If you meant one, give {options}{more}.\n")
        } else if self.is_cut_short && !self.is_named {
            "\nIf the service has a namespace, give it with --namespace.\n".into()
        } else {
            String::new()
        }
    }

    pub fn add_to(&self, mut answer: Value) -> Value {
        answer["other_namespaces"] = self.suspects().into();
        answer
    }
}

/// The namespace of a counter, a value or a queue, and for a queue its lock.
fn read_side_key(key: &str) -> Option<(&str, Option<&str>)> {
    let (namespace, rest) = key.split_once("~bl")?;
    // What is before the colon is a slot's tag, if anything.
    let (_, name) = rest.split_once(':')?;
    match name.split_once(':') {
        None if name == "fence" => Some((namespace, None)),
        Some(("memo", _)) => Some((namespace, None)),
        Some(("queue", lock)) => Some((namespace, Some(lock))),
        _ => None,
    }
}
