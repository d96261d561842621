//! What the checks found, as text and as JSON.

use serde_json::{Value, json};

use crate::cli::output;
use crate::model::Plain;

#[derive(Clone, Copy)]
pub enum Check {
    Connection,
    Version,
    Acl,
    Batching,
    PubSub,
    Eviction,
    Recovery,
    Persistence,
    Replicas,
    Tokens,
}

impl Check {
    fn name(self) -> &'static str {
        match self {
            Self::Connection => "connection",
            Self::Version => "version",
            Self::Acl => "acl",
            Self::Batching => "batching",
            Self::PubSub => "pubsub",
            Self::Eviction => "eviction",
            Self::Recovery => "recovery",
            Self::Persistence => "persistence",
            Self::Replicas => "replicas",
            Self::Tokens => "tokens",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// This user may not find out.
    Unknown,
    /// Locks work, but less well than they could.
    Warn,
    /// Locks do not work, or are not safe.
    Fail,
}

impl Verdict {
    pub fn because(self, detail: impl ToString, fix: impl Into<String>) -> Finding {
        Finding { verdict: self, detail: detail.to_string(), fix: Some(fix.into()) }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Warn => "warn",
            Self::Fail => "fail",
        }
    }
}

pub struct Finding {
    pub verdict: Verdict,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    pub fn ok(detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Ok, detail: detail.into(), fix: None }
    }
}

#[derive(Default)]
pub struct Report(Vec<Section>);

struct Section {
    server: Option<String>,
    findings: Vec<(Check, Finding)>,
}

impl Report {
    pub fn add(&mut self, server: Option<String>, findings: impl Into<Vec<(Check, Finding)>>) {
        self.0.push(Section { server, findings: findings.into() });
    }

    pub fn passes(&self) -> bool {
        let mut findings = self.0.iter().flat_map(|section| &section.findings);
        findings.all(|(_, finding)| finding.verdict != Verdict::Fail)
    }

    pub fn text(&self) -> String {
        self.0.iter().map(Section::text).collect::<Vec<_>>().join("\n")
    }

    pub fn json(&self) -> Value {
        let checks: Vec<_> = self.0.iter().flat_map(Section::json).collect();
        json!({ "ok": self.passes(), "checks": checks })
    }
}

impl Section {
    fn text(&self) -> String {
        let mut rows = Vec::new();
        for (check, Finding { verdict, detail, fix }) in &self.findings {
            rows.push([verdict.name().into(), check.name().into(), detail.clone()]);
            rows.extend(
                fix.iter().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]),
            );
        }
        let heading = self.server.as_ref().map(|server| format!("{}\n", Plain(server)));
        heading.unwrap_or_default() + &output::table(rows)
    }

    fn json(&self) -> impl Iterator<Item = Value> {
        self.findings.iter().map(|(check, finding)| {
            json!({
                "server": self.server,
                "check": check.name(),
                "verdict": finding.verdict.name(),
                "detail": finding.detail,
                "fix": finding.fix,
            })
        })
    }
}
