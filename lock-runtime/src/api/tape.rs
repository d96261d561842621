//! A tree of values, kept in about the room of the values themselves, and its hash.
//!
//! The hash is of the tree *written out*: each node as its kind, the length of its content in eight
//! bytes, and that content, with an integer in digits. Stored fingerprints are such hashes, so that
//! form must never change. It takes twelve bytes for each byte of a file, so it is never in memory.

use std::cmp::Ordering;

/// Each is the letter that is written out.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Kind {
    Bool = b'b',
    Float = b'f',
    Integer = b'i',
    List = b'l',
    Map = b'm',
    Null = b'n',
    SomeNull = b'o',
    Pair = b'p',
    Text = b's',
    Bytes = b'y',
}

/// On the tape, a lower byte is an integer that stands for itself. This and the higher ones are
/// tags, and a varint follows each.
const FIRST_TAG: u8 = 240;
/// The varint is the length of the content, written out.
const TAGGED: [Kind; 10] = {
    use Kind::*;
    [Bool, Float, Integer, List, Map, Null, SomeNull, Pair, Text, Bytes]
};
/// The varint is the integer's distance from those that stand for themselves.
const ABOVE: u8 = 254;
const BELOW: u8 = 255;

/// A kind and a length, written out.
const HEAD_BYTES: u64 = 9;

#[derive(Default, PartialEq, Eq)]
pub(super) struct Tape {
    bytes: Vec<u8>,
    written_out: u64,
}

/// Where the content of a branch begins.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub at: usize,
    written_out: u64,
}

impl Tape {
    pub fn mark(&self) -> Mark {
        Mark { at: self.bytes.len(), written_out: self.written_out }
    }

    pub fn leaf(&mut self, kind: Kind, content: &[u8]) {
        self.bytes.extend(head(kind, content.len() as u64));
        self.bytes.extend(content);
        self.written_out += HEAD_BYTES + content.len() as u64;
    }

    pub fn integer(&mut self, number: impl itoa::Integer + TryInto<i64>) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(number).as_bytes();
        match number.try_into().map(|number| (u8::try_from(number), number)) {
            Ok((Ok(small @ ..FIRST_TAG), _)) => self.bytes.push(small),
            Ok((_, low @ ..0)) => self.bytes.extend(tagged(BELOW, low.unsigned_abs() - 1)),
            Ok((_, high)) => {
                self.bytes.extend(tagged(ABOVE, high.unsigned_abs() - u64::from(FIRST_TAG)));
            }
            Err(_) => return self.leaf(Kind::Integer, digits),
        }
        self.written_out += HEAD_BYTES + digits.len() as u64;
    }

    /// Makes the nodes since `mark` the content of one.
    pub fn branch(&mut self, kind: Kind, mark: Mark) {
        self.bytes.splice(mark.at..mark.at, head(kind, self.written_out - mark.written_out));
        self.written_out += HEAD_BYTES;
    }

    /// Sorts the last nodes, which begin at `starts`.
    pub fn sort(&mut self, starts: &[usize], order: fn(&[u8], &[u8]) -> Ordering) {
        let ends = starts.iter().skip(1).copied().chain([self.bytes.len()]);
        let mut nodes = Vec::from_iter(starts.iter().zip(ends).map(|(start, end)| *start..end));
        nodes.sort_unstable_by(|a, b| order(&self.bytes[a.clone()], &self.bytes[b.clone()]));
        // Written out, the longest comes last. It may be a file, so it is moved and not copied.
        let Some(last) = nodes.pop() else { return };
        let rest = Vec::from_iter(nodes.into_iter().map(|node| &self.bytes[node])).concat();
        self.bytes.copy_within(last, starts[0] + rest.len());
        self.bytes[starts[0]..][..rest.len()].copy_from_slice(&rest);
    }

    pub fn hash(&self) -> [u8; 20] {
        let (mut hash, mut reader) = (sha1_smol::Sha1::new(), Reader::new(&self.bytes));
        while let Some((kind, length, content)) = reader.next_node() {
            hash.update(&[kind]);
            hash.update(&length.to_be_bytes());
            hash.update(content);
        }
        hash.digest().bytes()
    }
}

/// How two parts of a tape would compare if they were written out.
pub(super) fn written_order(a: &[u8], b: &[u8]) -> Ordering {
    let (mut a, mut b) = (Reader::new(a), Reader::new(b));
    loop {
        match (a.next_node(), b.next_node()) {
            (Some(a), Some(b)) if a == b => {}
            (a, b) => return a.cmp(&b),
        }
    }
}

fn head(kind: Kind, length: u64) -> impl Iterator<Item = u8> {
    let (tag, _) = (FIRST_TAG..).zip(TAGGED).find(|(_, it)| *it == kind).expect("each has a tag");
    tagged(tag, length)
}

/// Seven bits to a byte, the lowest first. The top bit says that more follow.
fn tagged(tag: u8, number: u64) -> impl Iterator<Item = u8> {
    let rests = std::iter::successors(Some(number), |rest| Some(rest >> 7).filter(|it| *it > 0));
    [tag].into_iter().chain(rests.map(|rest| (rest & 127) as u8 | u8::from(rest > 127) << 7))
}

struct Reader<'a> {
    rest: &'a [u8],
    digits: itoa::Buffer,
}

impl<'a> Reader<'a> {
    fn new(rest: &'a [u8]) -> Self {
        Self { rest, digits: itoa::Buffer::new() }
    }

    /// A node's letter, length and content. A branch's content comes as the next nodes.
    fn next_node(&mut self) -> Option<(u8, u64, &[u8])> {
        let number = match *self.rest.split_off_first()? {
            small @ ..FIRST_TAG => i64::from(small),
            ABOVE => self.varint().cast_signed() + i64::from(FIRST_TAG),
            BELOW => -1 - self.varint().cast_signed(),
            tag => {
                let (kind, length) = (TAGGED[usize::from(tag - FIRST_TAG)], self.varint());
                let content = match kind {
                    Kind::List | Kind::Map | Kind::Pair | Kind::SomeNull => &[],
                    _ => self.rest.split_off(..length as usize)?,
                };
                return Some((kind as u8, length, content));
            }
        };
        let digits = self.digits.format(number).as_bytes();
        Some((Kind::Integer as u8, digits.len() as u64, digits))
    }

    fn varint(&mut self) -> u64 {
        let (mut number, mut shift) = (0, 0);
        while let Some(byte) = self.rest.split_off_first() {
            number |= u64::from(byte & 127) << shift;
            shift += 7;
            if *byte < 128 {
                break;
            }
        }
        number
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::shape::{Reading, Shape};

    fn tape(value: &impl serde::Serialize) -> Tape {
        Shape::of(value, Reading::Request).unwrap().tape
    }

    /// The format, in the plainest way.
    fn write_out(value: &serde_json::Value) -> Vec<u8> {
        use serde_json::Value;

        let node = |kind: u8, content: &[u8]| {
            [&[kind][..], &(content.len() as u64).to_be_bytes(), content].concat()
        };
        match value {
            Value::Null => node(b'n', &[]),
            Value::Bool(flag) => node(b'b', &[u8::from(*flag)]),
            Value::Number(number) if number.is_f64() => {
                node(b'f', &number.as_f64().unwrap().to_be_bytes())
            }
            Value::Number(number) => node(b'i', number.to_string().as_bytes()),
            Value::String(text) => node(b's', text.as_bytes()),
            Value::Array(items) => node(b'l', &Vec::from_iter(items.iter().flat_map(write_out))),
            Value::Object(entries) => {
                let mut pairs = Vec::from_iter(entries.iter().map(|(key, value)| {
                    node(b'p', &[node(b's', key.as_bytes()), write_out(value)].concat())
                }));
                pairs.sort();
                node(b'm', &pairs.concat())
            }
        }
    }

    fn random(rng: &mut fastrand::Rng, depth: u8) -> serde_json::Value {
        let text = |rng: &mut fastrand::Rng| "锁ab"[3 * rng.usize(..2)..].repeat(rng.usize(..60));
        match rng.u8(..if depth == 0 { 7 } else { 10 }) {
            0 => ().into(),
            1 => rng.bool().into(),
            2 => rng.f64().into(),
            3 => rng.i16(-300..600).into(),
            4 => (rng.i64(..) >> rng.u8(..64)).into(),
            5 => serde_json::json!([u64::MAX, i64::MAX, i64::MIN])[rng.usize(..3)].clone(),
            6 => text(rng).into(),
            7 => (0..rng.u8(..6)).map(|_| random(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..6)).map(|_| (text(rng), random(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn the_hash_is_that_of_the_tree_written_out() {
        for seed in 0..300 {
            let value = random(&mut fastrand::Rng::with_seed(seed), 3);
            let expected = sha1_smol::Sha1::from(write_out(&value)).digest().bytes();
            assert_eq!(tape(&value).hash(), expected, "{value}");
        }
    }

    #[test]
    fn a_file_takes_under_four_times_its_size() {
        const SIZE: usize = 100_000;
        let noise = Vec::from_iter((0..SIZE).map(|at| (at * 7919) as u8));
        for file in [noise, vec![u8::MAX; SIZE]] {
            let request = std::collections::BTreeMap::from([("a", &file[..]), ("name", b"x")]);
            assert!(tape(&request).bytes.capacity() < 4 * SIZE);
        }
    }
}
