//! Times an attempt to connect.
//!
//! A slow server needs one attempt to last for all of `connect_timeout`, and a network that has
//! lost that attempt's packets needs a new one soon. So a silent attempt is kept, and a spare one
//! runs beside it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::address::Node;
use super::backoff::Backoff;
use super::connector::Timeouts;
use super::silence::{Activity, Awaiting, Silence, Tick};
use super::{callbacks, fault};
use crate::store::{Fault, FaultKind};

/// How long the newest attempt is silent before the next spare starts. The first comes
/// before TCP sends a lost SYN again, at 1 s; later ones cost a silent server under one a second.
const SPARE_AFTER: Backoff = Backoff::millis(600, 1600);

type Start<T> = Box<dyn Fn(Arc<Activity>) -> BoxFuture<'static, Result<T, Fault>> + Send>;

pub(crate) enum Progress<T> {
    /// It must not be polled again.
    Done(Result<T, Fault>),
    /// Of the first attempt.
    Tick(Tick),
    /// The server has sent the first attempt something.
    Heard,
}

pub(crate) struct Opening<T> {
    node: Node,
    timeouts: Timeouts,
    /// A slow lookup is no silence of the server's, unless there is other evidence against it.
    lookup_is_silence: bool,
    start: Start<T>,
    first: Attempt<T>,
    spare: Option<Attempt<T>>,
    spares: u32,
    spare_after: Duration,
}

struct Attempt<T> {
    future: BoxFuture<'static, Result<T, Fault>>,
    activity: Arc<Activity>,
    silence: Silence,
    reported_reads: u64,
}

impl<T> Opening<T> {
    /// `is_suspect` says that the server has just been silent or unreachable.
    pub fn new<F: Future<Output = Result<T, Fault>> + Send + 'static>(
        node: Node,
        timeouts: Timeouts,
        is_suspect: bool,
        start: impl Fn(Arc<Activity>) -> F + Send + 'static,
    ) -> Self {
        let start: Start<T> = Box::new(move |activity| start(activity).boxed());
        Self {
            first: Attempt::new(&start, timeouts),
            spare: None,
            spares: 0,
            spare_after: SPARE_AFTER.after(0),
            lookup_is_silence: is_suspect,
            node,
            timeouts,
            start,
        }
    }

    /// For how long the first attempt has heard nothing. `None` while the delay is on this side.
    pub fn silence(&self) -> Option<Duration> {
        self.first.awaits_server(self.lookup_is_silence).then(|| self.first.silence.length())
    }

    pub fn has_heard(&self) -> bool {
        self.first.reported_reads > 0
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<Progress<T>> {
        let ended = match (self.first.future.poll_unpin(cx), &mut self.spare) {
            (Poll::Pending, Some(spare)) => spare.future.poll_unpin(cx),
            (first, _) => first,
        };
        if let Poll::Ready(result) = ended {
            return Poll::Ready(Progress::Done(result.map_err(|fault| self.explain(fault))));
        }
        // The first was lost on the way. If it was answered and then stalled, the spare will too.
        let overtakes = |spare: &mut Attempt<T>| spare.activity.reads() > 0;
        if self.first.activity.reads() == 0
            && let Some(spare) = self.spare.take_if(overtakes)
        {
            self.first = spare;
        }
        let reads = self.first.activity.reads();
        if std::mem::replace(&mut self.first.reported_reads, reads) < reads {
            self.first.silence.restart();
            return Poll::Ready(Progress::Heard);
        }
        if let Some(spare) = &mut self.spare {
            while spare.poll_tick(cx, self.lookup_is_silence).is_ready() {}
        }
        self.first.poll_tick(cx, self.lookup_is_silence).map(|tick| {
            if self.first.silence.age() >= self.timeouts.connect {
                return Progress::Done(Err(self.explain(self.timed_out())));
            }
            if self.spare.as_ref().unwrap_or(&self.first).silence.length() >= self.spare_after {
                self.spares += 1;
                self.spare_after = SPARE_AFTER.after(self.spares);
                self.spare = Some(Attempt::new(&self.start, self.timeouts));
            }
            Progress::Tick(tick)
        })
    }

    fn explain(&self, fault: Fault) -> Fault {
        const HINT: &str = "if it runs, but is announced under the wrong address, use map_address";
        match (fault::while_connecting(fault), &self.node) {
            (fault, Node::Announced(_)) if fault.kind == FaultKind::Outage => {
                Fault { reason: format!("{}; {HINT}", fault.reason).into(), ..fault }
            }
            (fault, _) => fault,
        }
    }

    fn timed_out(&self) -> Fault {
        const TOO_LONG: &str = "took longer than connect_timeout";
        let slow = |kind, what| Fault::new(kind, format!("{}: {what} {TOO_LONG}", self.node));
        match self.first.activity.awaiting() {
            Awaiting::AddressMap => slow(FaultKind::Unexplained, "map_address"),
            Awaiting::Credentials => callbacks::no_credentials(TOO_LONG),
            Awaiting::Lookup => slow(FaultKind::Outage, "the name lookup"),
            Awaiting::Server | Awaiting::Subscription => slow(FaultKind::Outage, "connecting"),
        }
    }
}

impl<T> Attempt<T> {
    fn new(start: &Start<T>, timeouts: Timeouts) -> Self {
        let activity = Arc::<Activity>::default();
        let (future, silence) = (start(activity.clone()), Silence::new(timeouts.silence));
        Self { future, activity, silence, reported_reads: 0 }
    }

    fn awaits_server(&self, lookup_is_silence: bool) -> bool {
        match self.activity.awaiting() {
            Awaiting::Server => true,
            Awaiting::Lookup => lookup_is_silence,
            Awaiting::AddressMap | Awaiting::Credentials | Awaiting::Subscription => false,
        }
    }

    fn poll_tick(&mut self, cx: &mut Context, lookup_is_silence: bool) -> Poll<Tick> {
        let excused = !self.awaits_server(lookup_is_silence);
        self.silence.poll_tick(cx, || self.activity.take_progress() || excused)
    }
}
