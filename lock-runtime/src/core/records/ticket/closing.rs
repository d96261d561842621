//! A ticket whose claim has gone: its last step, and who waits for that to be answered.

use std::time::Duration;

use super::{Closing, Exit, Presence, Report, Ticket, TicketState};
use crate::core::records::{Claim, ReceiptId, ReleaseOutcome, wrong_state};
use crate::model::Time;

/// How often a release is repeated, and so how long a late request can block a key: half of what
/// a dead waiter costs.
const RELEASE_INTERVAL: Duration = Duration::from_secs(1);

/// How long a release is repeated for a request that may yet arrive, from a slow network or a
/// frozen server. After the default `ttl` it would cost no more than a dead holder does.
const RELEASE_PERSISTENCE: Duration = Duration::from_secs(30);

impl Ticket {
    /// It is closing, and no reservation is wanted any more.
    pub fn abandon_detach(&mut self) {
        let TicketState::Closing(_) = self.state else { return wrong_state() };
        self.exit = Exit::Release;
    }

    /// Its claim has gone. Whoever waits for the release is let go `patience` after it is due.
    pub fn close(&mut self, claim: &Claim, patience: Duration, now: Time) {
        let Some(_) = self.claim() else { return wrong_state() };
        // A reservation can be resumed as soon as it has its key, so the cancel delay comes first.
        let run = claim.run().filter(|_| self.exit == Exit::GiveBack);
        let send_at = run.map_or(now, |run| run.delayed_until.max(now));
        self.state = TicketState::Closing(Closing {
            send_at,
            valid_until: self.deadline(),
            ..Closing::new(claim.kept_for(now), claim.full_lease(now), send_at + patience, now)
        });
    }

    /// Whether it is closing, and its lease may have ended before the release reached the store.
    pub fn is_released_late(&self, now: Time) -> bool {
        matches!(&self.state, TicketState::Closing(closing) if closing.valid_until <= now)
    }

    /// Whether it is closing, and its release has not been reported.
    pub fn is_awaited(&self) -> bool {
        matches!(self.state, TicketState::Closing(Closing { report: Report::Owed { .. }, .. }))
    }

    /// Its release was answered. False if a late request may yet undo that, so it is to be repeated.
    pub fn on_released(&mut self, now: Time) -> bool {
        self.title = None;
        let (Presence::Stray, TicketState::Closing(closing)) = (self.presence, &mut self.state)
        else {
            return true;
        };
        closing.abandon_at = closing.abandon_at.min(now + RELEASE_PERSISTENCE);
        (closing.send_at, self.exit) = (now + RELEASE_INTERVAL, Exit::Release);
        false
    }

    /// How its release was reported, if it has been.
    pub fn reported(&self) -> Option<ReleaseOutcome> {
        match self.state {
            TicketState::Closing(Closing { report: Report::Given(outcome), .. }) => Some(outcome),
            _ => None,
        }
    }

    fn owed(&mut self) -> Option<(&mut Time, &mut Option<(ReceiptId, Time)>)> {
        let TicketState::Closing(Closing { report: Report::Owed { by, receipt }, .. }) =
            &mut self.state
        else {
            wrong_state();
            return None;
        };
        Some((by, receipt))
    }

    /// The holder of `id` waits for its release, until `latest` at the latest.
    pub fn attach(&mut self, id: ReceiptId, latest: Time) {
        if let Some((_, receipt)) = self.owed() {
            *receipt = Some((id, latest));
        }
    }

    /// The receipt, if its holder can wait no longer.
    pub fn take_overdue_receipt(&mut self, now: Time) -> Option<ReceiptId> {
        self.owed()?.1.take_if(|(_, latest)| *latest <= now).map(|(id, _)| id)
    }

    /// Puts the report off until `at`, and says whether it is due all the same.
    pub fn postpone_report(&mut self, at: Time, now: Time) -> bool {
        self.owed().is_some_and(|(by, _)| {
            *by = at.max(*by);
            *by <= now
        })
    }

    /// Returns the receipt that waits for the report.
    pub fn report(&mut self, outcome: ReleaseOutcome) -> Option<ReceiptId> {
        let receipt = self.owed()?.1.map(|(id, _)| id);
        if let TicketState::Closing(closing) = &mut self.state {
            closing.report = Report::Given(outcome);
        }
        receipt
    }
}

impl Closing {
    pub(super) fn new(kept_for: Duration, lease: Duration, report_by: Time, now: Time) -> Self {
        Self {
            kept_until: now + kept_for,
            send_at: now,
            abandon_at: now + lease + RELEASE_PERSISTENCE,
            valid_until: Time::NEVER,
            report: Report::Owed { by: report_by, receipt: None },
        }
    }
}
