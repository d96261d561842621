//! The claims of one lane that are offered, running or cooling, counted by mode.

use super::claim::Serial;
use super::ids::ClaimId;
use super::small_map::SmallMap;
use crate::model::Mode;

#[derive(Default)]
pub struct Admitted {
    members: SmallMap<Serial, Member>,
    all: Tally,
    live: Tally,
}

#[derive(Clone, Copy)]
struct Member {
    claim: ClaimId,
    kind: Kind,
    /// It keeps out even a caller that the store has let in.
    live: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Exclusive,
    Shared,
    Permit,
}

#[derive(Default)]
struct Tally([u32; 3]);

impl Kind {
    fn of(mode: Mode) -> Self {
        match mode {
            Mode::Exclusive => Self::Exclusive,
            Mode::Shared => Self::Shared,
            Mode::Permits(_) => Self::Permit,
        }
    }
}

impl Tally {
    fn has_room(&self, mode: Mode) -> bool {
        let (total, alike) = (self.0.iter().sum::<u32>(), self.0[Kind::of(mode) as usize]);
        total == alike && (total as usize) < mode.capacity()
    }
}

impl Admitted {
    pub fn add(&mut self, serial: Serial, claim: ClaimId, mode: Mode) {
        let kind = Kind::of(mode);
        self.members.insert(serial, Member { claim, kind, live: true });
        self.all.0[kind as usize] += 1;
        self.live.0[kind as usize] += 1;
    }

    /// The store now decides who comes after this holder.
    pub fn mark_lost(&mut self, serial: Serial) {
        if let Some(member) = self.members.get(serial).filter(|member| member.live) {
            self.members.insert(serial, Member { live: false, ..member });
            self.live.0[member.kind as usize] -= 1;
        }
    }

    pub fn remove(&mut self, serial: Serial) {
        let Some(Member { kind, live, .. }) = self.members.remove(serial) else {
            return super::wrong_state();
        };
        self.all.0[kind as usize] -= 1;
        self.live.0[kind as usize] -= u32::from(live);
    }

    pub fn has_room(&self, mode: Mode) -> bool {
        self.live.has_room(mode)
    }

    /// With no fence to tell them apart, even a holder that is lost must be waited out.
    pub fn has_room_without_fence(&self, mode: Mode) -> bool {
        self.all.has_room(mode)
    }

    /// The longest-standing first.
    pub fn live(&self) -> impl Iterator<Item = ClaimId> {
        self.members.values().filter(|member| member.live).map(|member| member.claim)
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    #[cfg(test)]
    pub fn get(&self, serial: Serial) -> Option<ClaimId> {
        self.members.get(serial).map(|member| member.claim)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_holder_makes_room_only_for_a_caller_with_a_fence() {
        let (mut admitted, two) = (Admitted::default(), Mode::Permits(2));
        admitted.add(Serial(1), ClaimId::default(), two);
        assert!(admitted.has_room(two));
        assert!(!admitted.has_room(Mode::Shared) && !admitted.has_room(Mode::Exclusive));
        admitted.add(Serial(2), ClaimId::default(), two);
        assert!(!admitted.has_room(two) && admitted.has_room(Mode::Permits(3)));

        admitted.mark_lost(Serial(1));
        assert!(admitted.has_room(two) && !admitted.has_room_without_fence(two));
        [1, 2].into_iter().for_each(|serial| admitted.remove(Serial(serial)));
        assert!(
            admitted.has_room(Mode::Exclusive) && admitted.has_room_without_fence(Mode::Shared)
        );
    }
}
