//! A mutation fuzzer that runs as an ordinary test.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const ROUNDS: u64 = 2000;

/// What parsers tend to trip over.
const PIECES: &[&str] = &[
    " ",
    "\n",
    "\t",
    "\0",
    "\\",
    ":",
    "/",
    "@",
    "#",
    "?",
    "&",
    "=",
    ",",
    "%",
    "%ff",
    "[",
    "]",
    "+",
    "-",
    ".",
    "0",
    "-1",
    "1e9",
    "nan",
    "锁",
    "\u{85}",
    "İ",
    "65536",
    "4294967296",
    "9007199254740992",
    "9223372036854775807",
    "18446744073709551615",
    "99999999999999999999999",
];

/// Gives `check` each seed, and then mutations of them. They are the same each time, unless
/// `FUZZ_SEED` picks others. `FUZZ_SECONDS` makes it go on for that long.
pub fn fuzz(seeds: &[&str], mut check: impl FnMut(&[u8])) {
    let setting = |name| std::env::var(name).map_or(0, |text| text.parse().expect(name));
    let (mut rng, began) = (Rng::with_seed(setting("FUZZ_SEED")), Instant::now());
    let length = Duration::from_secs(setting("FUZZ_SECONDS"));
    let mut try_input = |input: &[u8]| {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(input)));
        assert!(outcome.is_ok(), "the input was b\"{}\"", input.escape_ascii());
    };
    seeds.iter().for_each(|seed| try_input(seed.as_bytes()));
    let mut rounds = 0;
    while rounds < ROUNDS || began.elapsed() < length {
        let mut input = rng.choice(seeds).unwrap().as_bytes().to_vec();
        for _ in 0..1 << rng.u8(..4) {
            mutate(&mut input, seeds, &mut rng);
        }
        try_input(&input);
        rounds += 1;
    }
    println!("{rounds} inputs");
}

fn mutate(input: &mut Vec<u8>, seeds: &[&str], rng: &mut Rng) {
    let mut start = rng.usize(..=input.len());
    let mut end = input.len().min(start + rng.usize(..4));
    // A whole field, so that what surrounds it still parses.
    if rng.bool() {
        let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric();
        start = input[..start].iter().rposition(is_separator).map_or(0, |at| at + 1);
        end = input[start..].iter().position(is_separator).map_or(input.len(), |at| start + at);
    }
    let replacement = match rng.u8(..8) {
        0 => Vec::new(),
        1 => vec![rng.u8(..)],
        2 => input[start..end].repeat(rng.usize(2..20)),
        3 => {
            let other = rng.choice(seeds).unwrap().as_bytes();
            let from = rng.usize(..other.len());
            other[from..rng.usize(from..=other.len())].to_vec()
        }
        _ => rng.choice(PIECES).unwrap().as_bytes().to_vec(),
    };
    input.splice(start..end, replacement);
}
