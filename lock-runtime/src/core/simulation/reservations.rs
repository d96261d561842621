//! Reservations, and what they promise.

use std::time::Duration;

use super::call::{Call, CallState};
use super::call_kind::{CallKind, Question, random_span};
use super::ledger::Seat;
use super::timing::millis;
use super::world::{Rarity, Weather, World};
use crate::core::{Detachment, Standing};
use crate::model::{LockError, Proof, Purpose, Time};
use crate::store::{Answer, Reply, Request, ReservationStep, Step};

impl World {
    pub fn detach(&mut self, index: usize, span: Duration) {
        let (now, call) = (self.now, &mut self.calls[index]);
        let CallState::Running { grants, watch } = &call.state else { unreachable!() };
        let core = &mut self.clients[call.client].core;
        let resumed = if let CallKind::Resume(seat, _) = call.kind { Some(seat) } else { None };
        let proof = Proof([resumed.unwrap_or(self.seats.len()) as u8; 20]);
        grants.iter().for_each(|held| core.unwatch(held.claim, *watch));
        let Ok(detachment) = Detachment::begin(core, grants, proof, span, now) else {
            return self.release(index);
        };
        let (keys, detach) =
            (Vec::from_iter(grants.iter().map(|held| held.key.clone())), (index, now, span));
        call.state = CallState::Detaching(detachment);
        match resumed.map(|seat| &mut self.seats[seat]) {
            Some(seat) => {
                (seat.promised_until, seat.detach) = (seat.promised_until.min(now + span), detach)
            }
            None => self.seats.push(Seat {
                keys,
                proof,
                is_given_out: false,
                promised_until: Time::ZERO,
                detach,
                is_let_go: false,
                is_cancelled: false,
            }),
        }
        self.await_answer(index);
    }

    pub fn on_detached(&mut self, index: usize, result: Result<(), LockError>) {
        if let Err(error) = result {
            assert!(self.weather != Weather::Calm, "a detach failed with nothing wrong: {error}");
            return self.cancel(index);
        }
        self.calls[index].state = CallState::Finished;
        let Some(number) = self.seats.iter().position(|seat| seat.detach.0 == index) else {
            return;
        };
        let seat = &mut self.seats[number];
        let (_, began, span) = seat.detach;
        (seat.is_given_out, seat.promised_until) = (true, seat.promised_until.max(began + span));
        for _ in 0..self.rng.u32(..4) {
            if self.has_room_for_calls() {
                self.add_owner(number, span);
            }
        }
    }

    /// A caller, on any client, that has a reservation's text.
    fn add_owner(&mut self, seat: usize, span: Duration) {
        let rng = &mut self.rng;
        let kind = match rng.u32(..8) {
            0 => CallKind::Ask(Question::Cancel(seat)),
            1 | 2 => CallKind::Ask(Question::Extend(seat, random_span(rng))),
            3 => CallKind::Resume(seat, None),
            4 | 5 => CallKind::Redeem(seat, rng.bool()),
            _ => CallKind::Resume(seat, Some(random_span(rng))),
        };
        let (client, soon) =
            (rng.usize(..self.clients.len()), millis(rng, &[1, 50, 9000]).min(span));
        let mut call = Call::random(rng, client, self.habits).of_kind(kind, rng);
        call.keys.clone_from(&self.seats[seat].keys);
        // The API asks about one key at a time.
        if let CallKind::Ask(_) = kind {
            call.keys.truncate(1);
        } else if call.keys.len() > 1 {
            self.saw(Rarity::SeveralSeats);
        }
        call.terms.purpose = Purpose::Resume(self.seats[seat].proof.into());
        self.add_call(call, soon);
    }

    /// Unlocking a resumed guard ends its reservation, unless its lease was lost first.
    pub fn unlock_resumed(&mut self, index: usize, seat: usize) {
        let keys = self.seats[seat].keys.clone();
        if keys.iter().all(|key| self.standing(index, key) == Some(Standing::Held)) {
            self.seats[seat].let_go();
        }
        let call = &self.calls[index];
        self.clients[call.client].core.end_reservation(call.grants(), self.now);
        self.release(index);
    }

    pub fn redeem(&mut self, index: usize, seat: usize) {
        let (call, seat) = (&self.calls[index], &mut self.seats[seat]);
        let core = &mut self.clients[call.client].core;
        seat.let_go();
        seat.is_given_out &= self.weather == Weather::Stormy;
        for held in call.grants() {
            if let Some(receipt) = core.redeem(held, seat.proof, self.now) {
                core.discard(receipt);
            }
        }
        self.saw(Rarity::Redeemed);
        self.release(index);
    }

    pub fn note_eviction(&mut self, key: &str) {
        self.seats
            .iter_mut()
            .filter(|seat| seat.keys.iter().any(|its| &**its == key))
            .for_each(Seat::let_go);
    }

    pub fn on_extended(&mut self, index: usize, seat: usize, span: Duration, answer: &Answer) {
        let (asked, seat) = (self.calls[index].arrived, &mut self.seats[seat]);
        assert!(
            *answer != Answer::Gone || !seat.is_promised(self.now),
            "extend did not find a reservation"
        );
        // A detach sets the end anew.
        if *answer == Answer::Done && seat.detach.1 < asked && seat.keys.len() == 1 {
            seat.promised_until = seat.promised_until.max(asked + span);
        }
    }

    pub fn check_cancelled(&self, number: usize, answer: &Answer) {
        let cancels =
            self.calls.iter().filter(|call| call.kind == CallKind::Ask(Question::Cancel(number)));
        let is_own_doing = self.seats[number].is_cancelled && cancels.count() == 1;
        assert!(!is_own_doing || *answer == Answer::Done, "a release worked, and said {answer:?}");
    }

    /// Whether a `resume` had cause to fail with `Busy` or `Lost`.
    pub fn may_refuse_resume(&self, index: usize, number: usize, error: &LockError) -> bool {
        let seat = &self.seats[number];
        let is_rival = |(other, call): (usize, &Call)| {
            other != index && call.arrived <= self.now && call.kind.seat() == Some(number)
        };
        let is_busy = matches!(error, LockError::Busy { .. });
        // Its own service may still think that an earlier caller has the key.
        let has_rivals =
            self.weather == Weather::Stormy || self.calls.iter().enumerate().any(is_rival);
        !seat.is_promised(self.now) || is_busy && has_rivals
    }

    /// Judges what a request has done to a reservation.
    pub fn check_reservation_steps(
        &mut self,
        client: usize,
        request: &Request,
        reply: &Reply,
        is_awaited: bool,
    ) {
        for pair in request.steps.iter().zip(&reply.answers) {
            match pair {
                (Step::Reservation(ReservationStep::Resume { ticket, .. }), answer) => {
                    let is_wanted = self.clients[client].core.has_ticket(&request.key, *ticket);
                    let is_granted = matches!(answer, Answer::Granted(_));
                    assert!(is_wanted || !is_granted, "a late resume took a reservation");
                    self.saw(if is_wanted { Rarity::Resumed } else { Rarity::LateResume });
                }
                (Step::Reservation(ReservationStep::Cancel(voucher)), Answer::Done) => {
                    self.seats[usize::from(voucher.proof.0[0])].is_cancelled = is_awaited;
                }
                _ => {}
            }
        }
    }

    pub fn check_seats(&self) {
        for seat in self.seats.iter().filter(|seat| seat.is_promised(self.now)) {
            for key in &seat.keys {
                assert_eq!(
                    self.store.reservation(key, self.now),
                    Some(seat.proof),
                    "a reserved key was given away"
                );
            }
        }
    }

    pub fn is_given_out(&self, proof: Proof) -> bool {
        self.seats[usize::from(proof.0[0])].is_given_out
    }
}
