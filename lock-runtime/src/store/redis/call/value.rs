//! Calls of the script for remembered values.

use redis::{Cmd, Value};

use super::{Encoder, EpochArgs, ScriptKeys, bytes, int, read_answer};
use crate::model::Stamp;
use crate::store::redis::format::{self, millis};
use crate::store::redis::layout::Layout;
use crate::store::{Answer, Request, Step, ValueStep};

impl Encoder {
    pub(super) fn value(
        &self,
        key: &str,
        step: &ValueStep,
        script_keys: ScriptKeys,
        epoch: &EpochArgs,
        cmd: &mut Cmd,
    ) {
        let name_in = |layout: &Layout| {
            let mut name = Vec::new();
            layout.memo(key, &mut name);
            name
        };
        // Only a holder that is not found needs to know why.
        let is_guarded =
            script_keys == ScriptKeys::Whole && matches!(step, ValueStep::Remember { .. });
        let epoch = if is_guarded { epoch } else { &EpochArgs::default() };
        let other = self.layout.other();
        let part = match script_keys {
            ScriptKeys::Whole => {
                let mut keys = vec![key.into(), name_in(&self.layout)];
                // A name that is not by slot may be in another slot than the lock.
                keys.push(name_in(
                    other.as_ref().filter(|it| it.is_by_slot()).unwrap_or(&self.layout),
                ));
                if let ValueStep::Remember { .. } | ValueStep::TellAfter(_) = step {
                    keys.extend([Vec::new(), Vec::new()]);
                    self.layout.queue(key, &mut keys[3]);
                    self.layout.back(key, &mut keys[4]);
                }
                keys.extend(epoch.declared_key().map(Vec::from));
                cmd.arg(keys.len()).arg(keys);
                "whole"
            }
            ScriptKeys::LockOnly => {
                cmd.arg(1).arg(key);
                "lock"
            }
            ScriptKeys::ValueOnly => {
                cmd.arg(1).arg(name_in(&self.layout));
                "value"
            }
            ScriptKeys::OtherName(_) => {
                cmd.arg(1).arg(name_in(other.as_ref().unwrap_or(&self.layout)));
                "value"
            }
        };
        epoch.write_guard(cmd);
        match step {
            ValueStep::Recall { most_bytes } => cmd.arg("recall").arg(part).arg(most_bytes),
            ValueStep::Forget(stamp) => cmd.arg("forget").arg(part).arg(stamp.0),
            ValueStep::TellAfter(place) => {
                cmd.arg("tell").arg(part).arg(&self.channel_prefix).arg(place.0)
            }
            ValueStep::Remember { ticket, stamp, span, value } => {
                cmd.arg("remember").arg(part).arg(&self.channel_prefix);
                cmd.arg(self.signature.owner(*ticket)).arg(stamp.0).arg(millis(*span));
                cmd.arg(if script_keys == ScriptKeys::LockOnly { &[] } else { &**value })
            }
        };
    }
}

impl ScriptKeys {
    /// Whether the settle script must put a hold back before the value script can look for it.
    pub fn reclaims_first(self, request: &Request, epoch: &EpochArgs) -> bool {
        self == Self::Whole
            && epoch.grace_ends.is_some()
            && !request.holds.is_empty()
            && matches!(request.steps[..], [Step::Value(_)])
    }

    /// The part of a value's step that is still to do after this one, which gave `answer`. With
    /// `has_other_name`, the value may be under a name that no script of its lock can reach.
    pub fn next(
        self,
        request: &Request,
        answer: &mut Answer,
        has_other_name: bool,
    ) -> Option<Self> {
        let [Step::Value(step)] = &request.steps[..] else { return None };
        match (self, step, answer) {
            (Self::OtherName(stamp), _, Answer::NoValue(unknown)) => {
                *unknown = stamp;
                None
            }
            (Self::OtherName(_), ..) | (_, ValueStep::TellAfter(_), _) => None,
            (Self::LockOnly, _, Answer::Done | Answer::NoValue(_)) => Some(Self::ValueOnly),
            (_, _, Answer::NoValue(stamp)) => has_other_name.then_some(Self::OtherName(*stamp)),
            (_, ValueStep::Forget(_), Answer::Done) => {
                has_other_name.then_some(Self::OtherName(Stamp::default()))
            }
            _ => None,
        }
    }
}

pub(super) fn read_value_answer(value: &Value) -> Option<Answer> {
    let Some([name, detail]) = value.as_sequence() else { return read_answer(value) };
    Some(match bytes(name)? {
        b"value" => Answer::Value(bytes(detail)?.into()),
        b"none" => Answer::NoValue(Stamp(int(detail)?.try_into().ok()?)),
        b"larger" => Answer::Larger(int(detail)?.try_into().ok()?),
        b"more" => Answer::MoreAfter(format::read_token(int(detail)?)?),
        _ => return None,
    })
}
