//! Calls of the scripts for remembered values and reservations.

use redis::{Cmd, Value};
use smallvec::smallvec;

use super::{Encoder, Reach, bytes, int, read_answer};
use crate::store::redis::format::{self, millis};
use crate::store::redis::layout::Layout;
use crate::store::{MemoStep, Reply, ReservationAction, ReservationStep, Snapshot};

impl Encoder {
    pub(super) fn memo(&self, key: &str, step: &MemoStep, reach: Reach, cmd: &mut Cmd) {
        match (reach, step) {
            (Reach::LockOnly, _) => {
                let mut name = Vec::new();
                self.layout.memo(key, &mut name);
                cmd.arg(1).arg(name);
            }
            (_, MemoStep::Recall | MemoStep::Forget) => self.keys(key, &[Layout::memo], cmd),
            _ => self.keys(key, &[Layout::memo, Layout::queue, Layout::back], cmd),
        }
        match step {
            MemoStep::Recall => cmd.arg("recall"),
            MemoStep::Forget => cmd.arg("forget"),
            MemoStep::Remember { ticket, span, value } => {
                cmd.arg("remember").arg(&self.channel_prefix).arg(self.signature.owner(*ticket));
                cmd.arg(millis(*span)).arg(&**value)
            }
            MemoStep::TellAfter(place) => cmd.arg("tell").arg(&self.channel_prefix).arg(place.0),
        };
    }

    pub(super) fn reservation(
        &self,
        key: &str,
        step: &ReservationStep,
        reach: Reach,
        cmd: &mut Cmd,
    ) {
        let (verb, lease, ticket, desc) = match &step.action {
            ReservationAction::Detach { ticket, span, desc } => {
                ("detach", span.map_or(0, millis), Some(ticket), desc.as_ref())
            }
            ReservationAction::Resume { ticket, lease } => {
                ("resume", millis(*lease), Some(ticket), None)
            }
            ReservationAction::Extend(span) => ("extend", millis(*span), None, None),
            ReservationAction::Cancel => ("cancel", 0, None, None),
        };
        match (reach, &step.action) {
            (Reach::Whole, ReservationAction::Resume { .. }) => {
                self.keys(key, &[Layout::counter], cmd)
            }
            _ => self.keys(key, &[], cmd),
        }
        let process = &self.signature.process;
        cmd.arg(verb).arg(step.proof.to_string()).arg(lease);
        cmd.arg(ticket.map_or(String::new(), |ticket| self.signature.owner(*ticket)));
        cmd.arg(process.strip_suffix(' ').unwrap_or(process));
        if let Some(desc) = desc {
            let mut text = Vec::new();
            format::write_desc(desc, &mut text);
            cmd.arg(text);
        }
    }
}

pub(super) fn read_reply(value: &Value) -> Option<Reply> {
    let [answer, remembered, more_after] = value.as_sequence()? else { return None };
    let snapshot = Snapshot {
        remembered: Some(bytes(remembered)?).filter(|value| !value.is_empty()).map(Into::into),
        more_after: format::read_token(int(more_after)?),
        ..Snapshot::default()
    };
    Some(Reply { answers: smallvec![read_answer(answer)?], snapshot: Some(Box::new(snapshot)) })
}
