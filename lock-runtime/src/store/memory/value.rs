//! Remembered values in the memory store.

use super::record::micros;
use super::settlement::Settlement;
use crate::model::Stamp;
use crate::store::{Answer, ValueStep};

impl Settlement<'_> {
    pub fn apply_to_value(&mut self, step: &ValueStep) -> Answer {
        match *step {
            ValueStep::Recall { most_bytes } => match self.record.value.clone() {
                Some((value, _)) if value.len() > most_bytes => Answer::Larger(value.len()),
                Some((value, _)) => Answer::Value(value),
                None => {
                    let holder = self.record.sole_holder().filter(|_| self.counter.is_some());
                    Answer::NoValue(holder.map(|holder| holder.stamp).unwrap_or_default())
                }
            },
            ValueStep::Remember { ticket, stamp, span, ref value } => {
                let owner = self.owner(ticket);
                match self.record.sole_holder().filter(|holder| holder.owner == owner) {
                    None => return Answer::Gone,
                    Some(holder) if holder.stamp != stamp => return Answer::Stamp(holder.stamp),
                    Some(holder) => holder.stamp.0 += 1,
                }
                // Where the check and the write are apart, the holder may be stale by now.
                if self.counter.is_some() || self.record.value.is_none() {
                    self.record.value = Some((value.clone(), self.now + span));
                }
                Answer::Done
            }
            ValueStep::TellAfter(_) => Answer::Done,
            ValueStep::Forget(stamp) => {
                if let Some(holder) = self.record.sole_holder() {
                    holder.stamp.0 += 1;
                }
                self.record.value.take_if(|(_, until)| Stamp(micros(*until)) == stamp);
                let left = self.record.value.as_ref();
                left.map_or(Answer::Done, |(_, until)| Answer::Stamp(Stamp(micros(*until))))
            }
        }
    }
}
