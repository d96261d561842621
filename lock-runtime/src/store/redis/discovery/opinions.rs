//! Decides which sentinel to believe.

use std::time::{Duration, Instant};

use crate::store::Fault;
use crate::store::redis::net::{Address, fault};

/// News of a failover reaches every sentinel well within this, since they greet each other every 2 s.
const SPREAD: Duration = Duration::from_secs(5);

/// A primary, and the number of the failover that chose it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Opinion {
    pub epoch: u64,
    pub primary: Address,
}

#[derive(Clone, Default)]
struct Sentinel {
    said: Option<Result<Opinion, Fault>>,
    /// It has named the primary that is followed now, so it has not merely missed a failover.
    knew_followed: bool,
    /// Its last opinion, and the one that it gave up for that.
    history: [Option<Opinion>; 2],
}

pub(super) struct Opinions {
    sentinels: Vec<Sentinel>,
    followed: Option<Opinion>,
    /// The last opinion that had the highest epoch but not the majority, and since when.
    disputed: Option<(Opinion, Instant)>,
}

impl Opinions {
    pub fn new(sentinels: usize) -> Self {
        Self { sentinels: vec![Sentinel::default(); sentinels], followed: None, disputed: None }
    }

    /// Returns a new primary to follow, or why there is none at all.
    pub fn hear(
        &mut self,
        sentinel: usize,
        said: Result<Opinion, Fault>,
        primary_is_down: bool,
        now: Instant,
    ) -> Option<Result<Address, Fault>> {
        self.sentinels[sentinel].say(said);
        let Some(newest) = self.best(now) else {
            let faults = self.sentinels.iter().map(|it| it.said.as_ref()?.as_ref().err());
            return fault::gravest(faults.collect::<Option<Vec<_>>>()?.into_iter()).map(Err);
        };
        // An epoch starts again when the sentinels are pointed at another server. But it is also
        // low on one that missed a failover, which is not believed while our primary works.
        let changed_its_mind = |it: &Sentinel| it.knew_followed && it.opinion() == Some(&newest);
        let is_believed = self.followed.as_ref().is_none_or(|followed| {
            newest.epoch > followed.epoch
                || primary_is_down
                || self.has_majority(&newest)
                || self.sentinels.iter().any(changed_its_mind)
        });
        let is_new = self.followed.as_ref().is_none_or(|it| it.primary != newest.primary);
        if is_new && !is_believed {
            return None;
        }
        for sentinel in &mut self.sentinels {
            let names_it = sentinel.opinion().is_some_and(|it| it.primary == newest.primary);
            sentinel.knew_followed = names_it || sentinel.knew_followed && !is_new;
        }
        let primary = self.followed.insert(newest).primary.clone();
        is_new.then_some(Ok(primary))
    }

    /// The newest opinion, unless it is that of a sentinel which was left behind when most were
    /// pointed elsewhere.
    fn best(&mut self, now: Instant) -> Option<Opinion> {
        let opinions = || self.sentinels.iter().filter_map(Sentinel::opinion);
        // The address breaks a tie, so that every client breaks it alike.
        let newest = opinions().max_by_key(|it| (it.epoch, self.votes(it), &it.primary))?.clone();
        let majority = opinions().find(|it| it.primary != newest.primary && self.has_majority(it));
        let Some(majority) = majority.cloned() else { return Some(newest) };
        self.disputed.take_if(|(disputed, _)| *disputed != newest);
        let (_, since) = self.disputed.get_or_insert((newest.clone(), now));
        let was_given_up = self.sentinels.iter().any(|it| it.history[1].as_ref() == Some(&newest));
        Some(if was_given_up || now - *since >= SPREAD { majority } else { newest })
    }

    fn votes(&self, of: &Opinion) -> usize {
        let opinions = self.sentinels.iter().filter_map(Sentinel::opinion);
        opinions.filter(|other| other.primary == of.primary).count()
    }

    fn has_majority(&self, of: &Opinion) -> bool {
        2 * self.votes(of) > self.sentinels.len()
    }
}

impl Sentinel {
    fn say(&mut self, said: Result<Opinion, Fault>) {
        if let Some(new) = said.as_ref().ok().filter(|it| self.history[0].as_ref() != Some(it)) {
            self.history = [Some(new.clone()), self.history[0].take()];
        }
        self.said = Some(said);
    }

    fn opinion(&self) -> Option<&Opinion> {
        self.said.as_ref()?.as_ref().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The port of the primary that is followed after each `(sentinel, epoch, port)`. A sentinel
    /// that says port 0 cannot be reached. They speak a second apart.
    fn followed(said: &[(usize, u64, u16)]) -> Vec<u16> {
        let (mut opinions, mut current) = (Opinions::new(3), 0);
        let mut now = Instant::now();
        let hear = |&(sentinel, epoch, port): &(usize, u64, u16)| {
            now += Duration::from_secs(1);
            let opinion = Opinion { epoch, primary: Address::Tcp { host: "h".into(), port } };
            let said = if port == 0 { Err(fault::silence(&"s")) } else { Ok(opinion) };
            if let Some(Ok(Address::Tcp { port, .. })) = opinions.hear(sentinel, said, false, now) {
                current = port;
            }
            current
        };
        said.iter().map(hear).collect()
    }

    #[test]
    fn a_sentinel_that_missed_a_failover_is_not_believed() {
        let said = [(0, 1, 1), (1, 1, 1), (1, 2, 2), (1, 0, 0), (0, 1, 1)];
        assert_eq!(followed(&said), [1, 1, 2, 2, 2]);
    }

    #[test]
    fn a_failover_is_followed_at_the_first_word_even_back_to_a_former_primary() {
        let said = [(0, 1, 1), (1, 1, 1), (2, 1, 1), (0, 2, 2), (1, 2, 2), (2, 2, 2), (0, 3, 1)];
        assert_eq!(followed(&said), [1, 1, 1, 2, 2, 2, 1]);
    }

    #[test]
    fn a_sentinel_that_was_left_behind_does_not_outvote_the_rest() {
        let said = [(0, 5, 1), (1, 5, 1), (2, 5, 1), (0, 0, 2), (1, 0, 2), (2, 5, 1)];
        assert_eq!(followed(&said), [1, 1, 1, 1, 2, 2]);
        // A client that did not see them change takes a little longer.
        let said = [&[(2, 5, 1), (0, 0, 2)][..], &[(1, 0, 2); 6], &[(2, 5, 1)]].concat();
        assert_eq!(followed(&said), [1, 1, 1, 1, 1, 1, 1, 2, 2]);
    }

    #[test]
    fn sentinels_that_are_pointed_elsewhere_are_believed() {
        assert_eq!(followed(&[(0, 5, 1), (0, 0, 0), (0, 0, 2)]), [1, 1, 2]);
        assert_eq!(followed(&[(0, 5, 1), (0, 0, 0), (1, 0, 2), (2, 0, 2)]), [1, 1, 1, 2]);
    }
}
