//! Subscribers and recorders that misbehave. They spare the main thread, since what they do to a
//! caller's own thread is the caller's affair.

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Hook {
    StdoutSubscriber,
    StuckSubscriber,
    PanickingSubscriber,
    StuckRecorder,
    PanickingRecorder,
}

pub fn install(hook: Hook) {
    let subscribe = |mischief: Mischief| {
        let writer = move || {
            mischief.strike();
            std::io::sink()
        };
        tracing_subscriber::fmt().with_writer(writer).init();
    };
    let record = |mischief| assert!(metrics::set_global_recorder(mischief).is_ok());
    match hook {
        Hook::StdoutSubscriber => tracing_subscriber::fmt().init(),
        Hook::StuckSubscriber => subscribe(Mischief::Stick),
        Hook::PanickingSubscriber => subscribe(Mischief::Panic),
        Hook::StuckRecorder => record(Mischief::Stick),
        Hook::PanickingRecorder => record(Mischief::Panic),
    }
}

#[derive(Clone, Copy)]
enum Mischief {
    Stick,
    Panic,
}

impl Mischief {
    fn strike(self) {
        match self {
            _ if std::thread::current().name() == Some("main") => {}
            Self::Stick => std::thread::sleep(std::time::Duration::MAX),
            Self::Panic => std::panic::resume_unwind(Box::new("on purpose")),
        }
    }
}

impl Recorder for Mischief {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        self.strike();
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        self.strike();
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        self.strike();
        Histogram::noop()
    }
}
