//! Each test tells a story in milliseconds, with a `silence_timeout` of 1,000.

use super::LinkEvent::*;
use super::*;
use crate::store::redis::net::Address;

const SILENT_ATTEMPT: AttemptStatus = AttemptStatus { has_heard: false, silence: Some(ms(500)) };
const ANSWERED_ATTEMPT: AttemptStatus = AttemptStatus { has_heard: true, silence: Some(ms(0)) };

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn fault(kind: FaultKind) -> Fault {
    Fault::new(kind, "on purpose")
}

struct Story(Reconnector, Instant);

impl Story {
    fn connected() -> Self {
        let node = Node::InUrl(Address::Tcp { host: "server".into(), port: 1 });
        let start = Instant::now();
        let mut story = Self(Reconnector::new(node, ms(1000), start), start);
        story.connect(0);
        story
    }

    fn connect(&mut self, millis: u64) {
        assert_eq!(self.at(millis, RetryDue), "connect NoConnection");
        assert_eq!(self.at(millis, AttemptSucceeded), "Answering, close Transient");
    }

    fn at(&mut self, millis: u64, event: LinkEvent) -> String {
        let describe = |action| match action {
            Action::Tell(Contact::Silent(_)) => "Silent".into(),
            Action::Tell(contact) => format!("{contact:?}"),
            Action::Connect(reason) => format!("connect {reason:?}"),
            Action::CancelAttempt => "cancel".into(),
            Action::Close(fault) => format!("close {:?}", fault.kind),
            Action::FailUnsentJobs(fault) => format!("fail {:?}", fault.kind),
            Action::LogFailure(_) => "log".into(),
            Action::RecheckPrimaries => "recheck".into(),
        };
        let actions = self.0.on(event, self.1 + ms(millis));
        actions.into_iter().map(describe).collect::<Vec<String>>().join(", ")
    }

    fn retry_in(&self, millis: u64, has_jobs: bool) -> Option<Duration> {
        self.0.retry_in(has_jobs, self.1 + ms(millis))
    }
}

/// Silent since 0, with a second connection under way.
fn half_way() -> Story {
    let mut story = Story::connected();
    assert_eq!(story.at(499, Silent(ms(499))), "Silent");
    assert_eq!(story.at(500, Silent(ms(500))), "Silent, connect Silence");
    assert_eq!(story.at(525, Silent(ms(525))), "Silent");
    story
}

#[test]
fn a_slow_server_keeps_its_connection_and_is_spared_the_next_handshake() {
    let mut story = half_way();
    assert_eq!(story.at(600, Heard), "Answering, cancel");
    assert_eq!(story.at(5599, Silent(ms(700))), "Silent");
    assert_eq!(story.at(5600, Silent(ms(701))), "Silent, connect Silence");
}

#[test]
fn a_wait_for_replicas_opens_no_second_connection() {
    assert_eq!(Story::connected().at(700, SilentInWait(ms(700))), "Silent");
}

#[test]
fn a_dropped_connection_is_no_outage_however_the_second_is_answered() {
    let no_outage = "Answering, close Transient";
    assert_eq!(half_way().at(600, AttemptSucceeded), no_outage);
    assert_eq!(half_way().at(1000, Overdue(ms(1000), Some(ANSWERED_ATTEMPT))), no_outage);
    let mut story = half_way();
    assert_eq!(story.at(600, AttemptFailed(fault(FaultKind::Denied))), "");
    assert_eq!(story.at(1000, Overdue(ms(1000), None)), no_outage);
}

#[test]
fn a_refusal_is_forgotten_once_the_connection_speaks() {
    let mut story = half_way();
    story.at(600, AttemptFailed(fault(FaultKind::Denied)));
    story.at(700, Heard);
    assert_eq!(story.at(1700, Overdue(ms(1000), None)), "Down, recheck, log, close Outage");
}

#[test]
fn two_silent_connections_are_an_outage_until_the_first_word() {
    let mut story = half_way();
    let verdict = story.at(1000, Overdue(ms(1000), Some(SILENT_ATTEMPT)));
    assert_eq!(verdict, "Down, recheck, log, close Outage");
    assert_eq!(story.retry_in(1000, true), None, "the second attempt goes on");
    let tick = || AttemptTick(Tick::Silent(ms(525)), SILENT_ATTEMPT);
    assert_eq!(story.at(1025, tick()), "Down, recheck, log, fail Outage");
    assert_eq!(story.at(1050, AttemptHeard), "Answering");
    assert_eq!(story.at(1575, tick()), "Silent");
}

#[test]
fn an_outage_is_not_assumed_after_a_pause_or_a_freeze() {
    let tick = || AttemptTick(Tick::Silent(ms(25)), SILENT_ATTEMPT);
    for (retry, is_frozen, told) in
        [(50, false, "Down"), (200, false, "Silent"), (50, true, "Silent")]
    {
        let mut story = Story::connected();
        story.at(0, Broke(fault(FaultKind::Outage)));
        story.at(retry, RetryDue);
        if is_frozen {
            assert_eq!(story.at(retry, AttemptTick(Tick::ProcessStalled, SILENT_ATTEMPT)), "");
        }
        assert_eq!(story.at(retry + 25, tick()), told);
    }
}

#[test]
fn the_third_silent_connection_in_a_row_is_kept_unless_another_is_answered() {
    let mut story = Story::connected();
    for millis in [1000, 2000] {
        assert!(story.at(millis, Overdue(ms(1000), None)).ends_with("close Outage"));
        story.connect(millis);
    }
    assert_eq!(story.at(3000, Overdue(ms(1000), None)), "Silent, recheck, connect Silence");
    assert_eq!(story.at(3500, Overdue(ms(1500), Some(SILENT_ATTEMPT))), "Silent, recheck");
    let verdict = story.at(3600, Overdue(ms(1600), Some(ANSWERED_ATTEMPT)));
    assert_eq!(verdict, "Answering, close Transient");
}

#[test]
fn a_name_that_moved_is_followed_even_into_a_refusal() {
    let failing = |kind| {
        let mut story = Story::connected();
        assert_eq!(story.at(10, NameMoved), "connect NameMoved");
        assert_eq!(story.at(20, Heard), "Answering");
        story.at(30, AttemptFailed(fault(kind)))
    };
    assert_eq!(failing(FaultKind::Outage), "");
    assert_eq!(failing(FaultKind::Denied), "close Denied, Answering, recheck, log, fail Denied");
}

#[test]
fn attempts_back_off_but_less_while_jobs_wait() {
    let mut story = Story::connected();
    assert_eq!(story.at(9000, Broke(fault(FaultKind::Transient))), "Answering, close Transient");
    assert_eq!(story.retry_in(9000, false), Some(ms(0)));
    for _ in 0..10 {
        story.at(9000, RetryDue);
        story.at(9000, AttemptFailed(fault(FaultKind::Outage)));
    }
    assert!((ms(75)..=ms(100)).contains(&story.retry_in(9000, true).unwrap()));
    assert!((ms(1125)..=ms(1500)).contains(&story.retry_in(9000, false).unwrap()));
}
