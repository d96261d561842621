//! The hash of what a request says, and how it is stored after a value.

type Hash = [u8; 20];

/// A line break, and then a bit to a byte. As white space it leaves the JSON readable for format 2.
const TEXT_BYTES: usize = 1 + 8 * size_of::<Hash>();

#[derive(Clone, Copy, Debug)]
pub(super) struct Fingerprint {
    /// The same in every build.
    rounded: Hash,
    /// If serde_json's `arbitrary_precision` gave the request's numbers more digits. It is stored
    /// last, where format 3 has it alone.
    exact: Option<Hash>,
}

impl Fingerprint {
    #[cfg(feature = "serde")]
    pub fn of(request: &(impl serde::Serialize + ?Sized)) -> serde_json::Result<Self> {
        use super::shape::{Reading, Shape};

        let hash = |reading| Shape::of(request, reading).map(|it| (it.tape.hash(), it.is_rounded));
        let (rounded, is_rounded) = hash(Reading::Request)?;
        let exact = is_rounded.then(|| hash(Reading::ExactRequest)).transpose()?;
        Ok(Self { rounded, exact: exact.map(|(hash, _)| hash) })
    }

    pub fn matches(self, stored: Self) -> bool {
        match (self.exact, stored.exact) {
            (Some(ours), Some(theirs)) => ours == theirs,
            (ours, _) => self.rounded == stored.rounded || ours == Some(stored.rounded),
        }
    }

    pub fn text(self) -> Vec<u8> {
        let letters = |byte: u8| (0..8).rev().map(move |bit| b" \t"[usize::from(byte >> bit & 1)]);
        let line = |hash: Hash| [b'\n'].into_iter().chain(hash.into_iter().flat_map(letters));
        [self.rounded].into_iter().chain(self.exact).flat_map(line).collect()
    }

    /// A stored value, and its fingerprint if it has one.
    pub fn split(stored: &[u8]) -> (&[u8], Option<Self>) {
        let Some((rest, last)) = split_hash(stored) else { return (stored, None) };
        match split_hash(rest) {
            Some((value, rounded)) => (value, Some(Self { rounded, exact: Some(last) })),
            None => (rest, Some(Self { rounded: last, exact: None })),
        }
    }
}

fn split_hash(stored: &[u8]) -> Option<(&[u8], Hash)> {
    let (rest, [b'\n', bits @ ..]) = stored.split_last_chunk::<TEXT_BYTES>()? else { return None };
    let mut hash = Hash::default();
    for (at, bit) in bits.iter().enumerate() {
        let bit = b" \t".iter().position(|letter| letter == bit)?;
        hash[at / 8] = hash[at / 8] << 1 | u8::from(bit == 1);
    }
    Some((rest, hash))
}
