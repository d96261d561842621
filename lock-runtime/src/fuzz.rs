//! Gives the parsers mutations of good input. Each must refuse it or make sense of it, and not panic.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lock_harness::fuzz;

use crate::store::redis::Endpoint;
use crate::{LockService, Reservation};

#[test]
fn urls() {
    const SECRET: &str = "s3cr3tw0rd";
    // None names a file, so that no mutation reads one.
    let seeds = [
        "redis://app:s3cr3tw0rd@cache.internal:6379/2?timeout=5&ssl=false",
        "rediss+cluster://:s3cr3tw0rd@a:7000,[::1]:7001?tls_server_name=a#insecure",
        "redis+sentinel://a,b:2/main/3?sentinel_username=u&sentinel_password=s3cr3tw0rd",
        "unix:///run/my%20redis.sock?db=2&user=app&pass=s3cr3tw0rd",
        "cache:6380,password=s3cr3tw0rd,ssl=True,serviceName=main",
    ];
    fuzz(&seeds, |input| {
        let text = String::from_utf8_lossy(input);
        // A mutation can make it the host of a list of options, which the error repeats.
        let is_host = text.split_once(',').is_some_and(|(first, _)| first.contains(SECRET));
        match Endpoint::parse(&text).map_err(|error| error.to_string()) {
            Ok(endpoint) => assert!(!endpoint.addresses.is_empty()),
            Err(error) if is_host && error.contains("another client's") => {}
            Err(error) => assert!(!error.contains(SECRET), "{error}"),
        }
    });
}

#[test]
fn reservations() {
    let locks = LockService::in_memory();
    let seeds = ["0123456789abcdef30000 5 SEAT SEAT:17", "0123456789abcdef100 0 T 锁 a:b\\:c"];
    fuzz(&seeds, |input| {
        for text in [URL_SAFE_NO_PAD.encode(input), String::from_utf8_lossy(input).into()] {
            let Ok(reservation) = text.parse::<Reservation>() else { continue };
            assert_eq!(reservation.to_string(), text);
            assert!(pollster::block_on(locks.resume(&reservation)).is_err(), "nobody made it");
        }
    });
}
