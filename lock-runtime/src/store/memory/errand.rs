//! Remembered values and reservations in the memory store.

use smallvec::smallvec;

use super::settlement::Settlement;
use crate::model::{Mode, Owner, TicketNumber};
use crate::store::{Answer, MemoStep, Reply, ReservationAction, ReservationStep, Snapshot};

fn reply(answer: Answer, snapshot: Snapshot) -> Reply {
    Reply { answers: smallvec![answer], snapshot: Some(Box::new(snapshot)) }
}

impl Settlement<'_> {
    pub fn memo(self, step: &MemoStep) -> Reply {
        let (mut answer, mut remembered) = (Answer::Done, None);
        match step {
            MemoStep::Recall => remembered = self.record.memo.clone().map(|(value, _)| value),
            MemoStep::Remember { ticket, span, value } if self.is_held_alone_by(*ticket) => {
                self.record.memo = Some((value.clone(), self.now + *span));
            }
            MemoStep::Remember { .. } => answer = Answer::Gone,
            MemoStep::TellAfter(_) => {}
            MemoStep::Forget => self.record.memo = None,
        }
        reply(answer, Snapshot { remembered, ..Snapshot::default() })
    }

    pub fn reservation(mut self, step: &ReservationStep) -> Reply {
        reply(self.answer_for(step), Snapshot::default())
    }

    fn answer_for(&mut self, ReservationStep { proof, action }: &ReservationStep) -> Answer {
        let Some(holder) = self.record.holders.first() else { return Answer::Gone };
        let (now, until, is_detached) = (self.now, holder.until, holder.owner == Owner::RESERVED);
        let (answer, owner, until, desc) = match *action {
            ReservationAction::Detach { ticket, span, ref desc }
                if self.is_held_alone_by(ticket) =>
            {
                (Answer::Done, Owner::RESERVED, span.map_or(until, |span| now + span), desc.clone())
            }
            _ if holder.proof != Some(*proof) => return Answer::Gone,
            ReservationAction::Detach { .. } => return Answer::Done,
            ReservationAction::Resume { ticket, lease }
                if is_detached || self.is_held_alone_by(ticket) =>
            {
                let Some(token) = self.next_token() else { return Answer::Later };
                let owner = Owner::Ticket { client: self.caller.client, ticket };
                (Answer::Granted(token), owner, until.max(now + lease), None)
            }
            ReservationAction::Extend(span) if is_detached => {
                self.record.holders[0].until = until.max(now + span);
                return Answer::Done;
            }
            ReservationAction::Cancel if is_detached => {
                self.record.holders.clear();
                return Answer::Done;
            }
            _ => return Answer::Blocked,
        };
        let holder = &mut self.record.holders[0];
        (holder.owner, holder.proof, holder.since, holder.until) =
            (owner, Some(*proof), now, until);
        holder.process = Some((self.caller.host.clone(), self.caller.pid));
        desc.into_iter().for_each(|desc| holder.desc = desc);
        answer
    }

    fn is_held_alone_by(&self, ticket: TicketNumber) -> bool {
        let owner = Owner::Ticket { client: self.caller.client, ticket };
        self.record
            .holders
            .first()
            .is_some_and(|it| it.mode == Mode::Exclusive && it.owner == owner)
    }
}
