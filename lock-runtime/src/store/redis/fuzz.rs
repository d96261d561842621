//! Gives the readers of stored lines and of messages mutations of what the scripts write.

use std::time::Duration;

use lock_harness::fuzz;

use super::format::{read_holder, read_push, read_queue};
use crate::store::{News, QUEUE_SHOWN};

const CLOCKS: [u64; 3] = [0, 1_798_218_000_001, u64::MAX];

#[test]
fn stored_lines() {
    let seeds = [
        "bl1 1798218000000000 0 x 5f0c2a9e11d4b7c3.1000000000000000057 4121 web-1 a\\nb \\\\",
        "bl1 1798218000000000 1798218030000 p3 5f0c2a9e11d4b7c3.57+ 4121 web-1\tab12 锁",
        "1798218000000000 1798218002000 s 30000 2 5f0c2a9e11d4b7c3.1000000000000000057 877 web-2 pay\n\
         1798218000000001 1798218002000 x 100 1 00000000000000aa.3 1 h ",
    ];
    fuzz(&seeds, |input| {
        let text = String::from_utf8_lossy(input);
        for now in CLOCKS {
            if let Some(holder) = read_holder(&"T:a".into(), &text, now, Duration::MAX) {
                assert!(text.starts_with("bl1 ") && !holder.is_foreign());
                assert!(!format!("{holder} {holder:?} {:?}", holder.state()).is_empty());
            }
            assert!(read_queue(&text, now).len() <= QUEUE_SHOWN.min(text.split('\n').count()));
        }
    });
}

#[test]
fn messages() {
    let seeds = ["1000000000000000057 1798218000000000 250 T:a b", "57 0 0 锁", "57 -1 0 T:a"];
    fuzz(&seeds, |input| {
        let Some(push) = read_push(input) else { return };
        assert!(input.ends_with(push.key.as_bytes()));
        if let News::Offer(offer) = push.news {
            assert!(offer.token.0.checked_mul(1024).is_some_and(|fence| fence > 0));
        }
    });
}
