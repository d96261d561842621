//! Strikes a recipe with one fault at one await.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lock_recipes::{TTL, Version};
use nix::sys::signal::Signal;

use crate::stage::{Replica, Stage, World, within};

pub const PAST_THE_TTL: Duration = TTL.saturating_add(Duration::from_secs(1));
/// A cell mostly sleeps.
const AT_ONCE: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    HangUp,
    Kill,
    Freeze,
    Stall,
    Restart,
    Deploy,
}

impl Fault {
    pub const ALL: [Self; 6] =
        [Self::HangUp, Self::Kill, Self::Freeze, Self::Stall, Self::Restart, Self::Deploy];

    /// Whether the first replica and Redis both keep what they hold.
    pub fn is_gentle(self) -> bool {
        matches!(self, Self::HangUp | Self::Deploy)
    }
}

pub struct Scenario {
    pub name: &'static str,
    pub version: Version,
    /// Those that the recipe claims to survive.
    pub faults: &'static [Fault],
    /// The effect that is counted in the report.
    pub effect: &'static str,
    /// Sets the stage, and gives the first replica's call.
    pub prepare: fn(&mut Stage) -> Result<String>,
    /// What the second replica does during the fault.
    pub rival: fn(&mut Replica, &World) -> Result<()>,
    pub check: fn(&mut Aftermath) -> Result<()>,
    /// Then the client sends its call again, to the second replica, and this checks the answer.
    pub retry: fn(&mut Aftermath) -> Result<()>,
}

/// The fault is over, and the first replica has been let go.
pub struct Aftermath {
    pub stage: Stage,
    pub fault: Fault,
    pub stop: String,
    pub call: String,
    /// What the client was told, once the first replica has ended.
    pub answer: Option<String>,
}

impl Aftermath {
    /// Repeats the call for as long as its answer says to try again.
    pub fn retry(&mut self) -> String {
        self.stage.second.retry(&self.call)
    }

    /// Waits until the first replica has ended. Gives its answer, if a client would have had one.
    pub fn finish_first(&mut self) -> Result<Option<String>> {
        let first = &mut self.stage.first;
        self.answer = match self.fault {
            Fault::Kill => return Ok(None),
            Fault::HangUp => None,
            _ => Some(first.answer()),
        };
        first.terminate()?;
        Ok(self.answer.clone())
    }

    /// As `finish_first`, for a request. A deploy must not fail it.
    pub fn finish_request(&mut self) -> Result<Option<String>> {
        let answer = self.finish_first()?;
        let failed = answer.as_ref().is_some_and(|answer| {
            !["Ok", "SoldOut", "Busy"].iter().any(|fair| answer.starts_with(fair))
        });
        ensure!(!(failed && self.fault == Fault::Deploy), "the deploy failed it: {answer:?}");
        Ok(answer)
    }
}

impl Scenario {
    /// The awaits that its call passes when nothing goes wrong.
    pub fn stops(&self) -> Vec<String> {
        let mut stage = Stage::new(self.version);
        let call = (self.prepare)(&mut stage).unwrap();
        stage.first.run_to("no stop", &call).unwrap_err()
    }

    /// Gives the number of effects, or `None` if the call went past `stop` without yielding.
    pub fn strike(&self, stop: &str, fault: Fault) -> Result<Option<usize>> {
        for _ in 0..3 {
            let mut stage = Stage::new(self.version);
            let call = (self.prepare)(&mut stage)?;
            if stage.first.run_to(stop, &call).is_err() {
                continue;
            }
            let outcome = self.inflict(&mut stage, stop, fault);
            let mut aftermath = Aftermath { stage, fault, stop: stop.into(), call, answer: None };
            let outcome = outcome.and_then(|()| (self.check)(&mut aftermath));
            let outcome = outcome.and_then(|()| (self.retry)(&mut aftermath));
            let journal = aftermath.stage.world.journal();
            outcome.with_context(|| {
                let effects = journal.effects.iter().filter(|it| it.name != "fence").take(20);
                let story: Vec<_> =
                    effects.map(|it| format!("{} {} {}", it.replica, it.name, it.detail)).collect();
                format!("{}, {fault:?} at \"{stop}\", after {story:?}", self.name)
            })?;
            return Ok(Some(journal.count(self.effect)));
        }
        ensure!(stop.starts_with("wait"), "{} never came to \"{stop}\"", self.name);
        Ok(None)
    }

    fn inflict(&self, stage: &mut Stage, stop: &str, fault: Fault) -> Result<()> {
        let Stage { first, second, world, redis, .. } = stage;
        // A slow outside call outlasts a stall. From any other stop, the call runs into it.
        let goes_at_once = fault == Fault::Stall && !stop.starts_with("before");
        match fault {
            Fault::HangUp => {
                first.process.say("hang-up");
                first.answer();
            }
            Fault::Kill => first.process.kill(),
            Fault::Freeze => first.process.freeze(),
            Fault::Stall => redis.process.freeze(),
            Fault::Restart => redis.restart(),
            Fault::Deploy => {
                first.process.signal(Signal::SIGTERM);
                first.await_line("draining");
            }
        }
        thread::scope(|scope| {
            let rival = scope.spawn(|| (self.rival)(second, world));
            if goes_at_once {
                first.go();
            }
            if matches!(fault, Fault::Freeze | Fault::Stall) {
                thread::sleep(PAST_THE_TTL);
                redis.process.thaw();
            }
            // The rival overtakes if it can. After a gentle fault it only has to join the queue.
            within(if fault.is_gentle() { TTL / 8 } else { TTL }, || rival.is_finished());
            first.process.thaw();
            if !goes_at_once {
                first.go();
            }
            rival.join().unwrap()
        })
    }
}

/// Maps `items` on a pool of threads, and keeps their order.
pub fn concurrently<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let (queue, results) = (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some((index, item)) = next() {
                    let result = work(item);
                    results.lock().unwrap().push((index, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
