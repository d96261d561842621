//! Decides which sentinel to believe.

use crate::store::Fault;
use crate::store::redis::net::{Address, fault};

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
}

pub(super) struct Opinions {
    sentinels: Vec<Sentinel>,
    followed: Option<Opinion>,
}

impl Opinions {
    pub fn new(sentinels: usize) -> Self {
        Self { sentinels: vec![Sentinel::default(); sentinels], followed: None }
    }

    /// Returns a new primary to follow, or why there is none at all.
    pub fn hear(
        &mut self,
        sentinel: usize,
        said: Result<Opinion, Fault>,
        primary_is_down: bool,
    ) -> Option<Result<Address, Fault>> {
        self.sentinels[sentinel].said = Some(said);
        let opinions = || self.sentinels.iter().filter_map(Sentinel::opinion);
        let votes = |of: &Opinion| opinions().filter(|other| other.primary == of.primary).count();
        // The address breaks a tie, so that every client breaks it alike.
        let Some(newest) = opinions().max_by_key(|it| (it.epoch, votes(it), &it.primary)).cloned()
        else {
            let faults = self.sentinels.iter().map(|it| it.said.as_ref()?.as_ref().err());
            return fault::gravest(faults.collect::<Option<Vec<_>>>()?.into_iter()).map(Err);
        };
        // An epoch starts again when the sentinels are pointed at another server. But it is also
        // low on one that missed a failover, which is not believed while our primary works.
        let changed_its_mind = |it: &Sentinel| it.knew_followed && it.opinion() == Some(&newest);
        let is_believed = self.followed.as_ref().is_none_or(|followed| {
            newest.epoch > followed.epoch
                || primary_is_down
                || 2 * votes(&newest) > self.sentinels.len()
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
}

impl Sentinel {
    fn opinion(&self) -> Option<&Opinion> {
        self.said.as_ref()?.as_ref().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The port of the primary that is followed after each `(sentinel, epoch, port)`. A sentinel
    /// that says port 0 cannot be reached.
    fn followed(said: &[(usize, u64, u16)]) -> Vec<u16> {
        let (mut opinions, mut current) = (Opinions::new(3), 0);
        let hear = |&(sentinel, epoch, port): &(usize, u64, u16)| {
            let opinion = Opinion { epoch, primary: Address::Tcp { host: "h".into(), port } };
            let said = if port == 0 { Err(fault::silence(&"s")) } else { Ok(opinion) };
            if let Some(Ok(Address::Tcp { port, .. })) = opinions.hear(sentinel, said, false) {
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
    fn sentinels_that_are_pointed_elsewhere_are_believed() {
        assert_eq!(followed(&[(0, 5, 1), (0, 0, 0), (0, 0, 2)]), [1, 1, 2]);
        assert_eq!(followed(&[(0, 5, 1), (0, 0, 0), (1, 0, 2), (2, 0, 2)]), [1, 1, 1, 2]);
    }
}
