//! Callers that ask something and claim nothing.

use super::call::CallState;
use super::call_kind::{CallKind, Question};
use super::world::{Rarity, Weather, World};
use crate::core::Standing;
use crate::model::Stamp;
use crate::store::{Answer, Fault, ReservationStep, Step, ValueStep};

impl World {
    pub fn ask(&mut self, index: usize, question: Question) {
        let (now, call) = (self.now, &self.calls[index]);
        let (core, key) = (&mut self.clients[call.client].core, &call.keys[0]);
        let query = match question {
            Question::Forget => {
                Some(core.ask(key, Step::Value(ValueStep::Forget(Stamp::default())), now))
            }
            Question::Verify => core
                .verify(key, self.calls[call.parent.unwrap()].grant(key).unwrap().claim, now)
                .ok(),
            Question::Extend(seat, span) => {
                let voucher = self.seats[seat].proof.into();
                Some(core.ask(
                    key,
                    Step::Reservation(ReservationStep::Extend { voucher, span }),
                    now,
                ))
            }
            Question::Cancel(seat) => {
                self.seats[seat].let_go();
                let cancel = ReservationStep::Cancel(self.seats[seat].proof.into());
                Some(core.ask(key, Step::Reservation(cancel), now))
            }
        };
        self.calls[index].state = query.map_or(CallState::Finished, CallState::Asking);
    }

    pub fn check_answer(&mut self, index: usize, result: &Result<Answer, Fault>) {
        let CallKind::Ask(question) = self.calls[index].kind else { unreachable!() };
        let Ok(answer) = result else {
            return assert!(
                self.weather != Weather::Calm,
                "{question:?} failed with nothing wrong"
            );
        };
        match question {
            Question::Forget => self.check_forgotten(index),
            Question::Verify => self.check_verdict(index, answer),
            Question::Extend(seat, span) => self.on_extended(index, seat, span, answer),
            Question::Cancel(seat) => self.check_cancelled(seat, answer),
        }
    }

    fn check_verdict(&mut self, index: usize, answer: &Answer) {
        let call = &self.calls[index];
        let (parent, key, asked) = (call.parent.unwrap(), call.keys[0].clone(), call.arrived);
        if *answer == Answer::Done {
            // An acquire may have put an evicted ticket back.
            let is_gone =
                |at| at < asked && self.last_granted.get(&key).is_none_or(|granted| *granted < at);
            assert!(
                !self.evicted_at(parent, &key).is_some_and(is_gone),
                "verify vouched for an evicted holder"
            );
            self.saw(Rarity::Verified);
        } else {
            assert_ne!(
                self.standing(parent, &key),
                Some(Standing::Held),
                "verify failed, and the hold goes on"
            );
        }
    }
}
