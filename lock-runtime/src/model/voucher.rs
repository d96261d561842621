//! How a request names what it expects to find in the store, so that a late copy changes nothing.

use std::fmt;

/// Tells one state of an exclusive hold, or one remembered value, from those before and after it.
/// The default is no state's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(pub u64);

impl Stamp {
    /// No stamp is later.
    pub const LAST: Self = Self(1 << 53);
}

/// A reservation's hash: it tells a reservation for what it is, but cannot be made into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Proof(pub [u8; 20]);

/// A reservation, as it was last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Voucher {
    pub proof: Proof,
    pub stamp: Stamp,
}

impl From<Proof> for Voucher {
    /// For a reservation that has not been seen yet.
    fn from(proof: Proof) -> Self {
        Self { proof, stamp: Stamp::default() }
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
