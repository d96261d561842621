//! The cap on streamed exports, over HTTP, with clients that stop reading.

use std::io::{Read, Write};
use std::net::TcpStream;

use lock_harness::{PATIENCE, eventually};
use lock_recipes::Version;

use crate::stage::Stage;

/// Asks for an export that never ends, and reads no further than its status.
fn begin(address: &str) -> (u16, TcpStream) {
    let mut client = TcpStream::connect(address).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    let mut head = *b"HTTP/1.1 000";
    client.read_exact(&mut head).unwrap();
    (str::from_utf8(&head[9..]).unwrap().parse().unwrap(), client)
}

/// Sends twelve clients to two replicas. Gives one's address, and the clients that were let in.
fn begin_twelve(stage: &mut Stage) -> (String, Vec<TcpStream>) {
    let addresses = [&mut stage.first, &mut stage.second].map(|it| it.value("serve").unwrap());
    let (admitted, refused): (Vec<_>, Vec<_>) =
        (0..12).map(|n| begin(&addresses[n % 2])).partition(|(status, _)| *status == 200);
    assert!(refused.iter().all(|(status, _)| *status == 409), "{refused:?}");
    (addresses[0].clone(), admitted.into_iter().map(|(_, client)| client).collect())
}

#[test]
fn two_of_twelve_run_and_a_hang_up_frees_a_permit() {
    let mut stage = Stage::new(Version::Written);
    let (address, mut clients) = begin_twelve(&mut stage);
    assert_eq!(clients.len(), 2);
    clients.pop();
    eventually("another is let in", || begin(&address).0 == 200);
}

#[test]
fn all_run_without_keep_for() {
    assert_eq!(begin_twelve(&mut Stage::new(Version::Weakened)).1.len(), 12);
}

#[test]
fn clients_that_stop_reading_lose_their_permits_and_their_downloads() {
    let mut stage = Stage::new(Version::Short);
    let (address, stalled) = begin_twelve(&mut stage);
    assert_eq!(stalled.len(), 2);
    let mut successors = Vec::new();
    eventually("two others are let in", || {
        successors.extend(Some(begin(&address)).filter(|(status, _)| *status == 200));
        successors.len() == 2
    });

    // Far more than the sockets hold.
    const ENDLESS: u64 = 1 << 28;
    for client in stalled {
        let mut rest = Vec::new();
        client.take(ENDLESS).read_to_end(&mut rest).unwrap();
        assert!((rest.len() as u64) < ENDLESS, "the export went on");
        assert!(!rest.ends_with(b"0\r\n\r\n"), "a part of the export passed for the whole");
    }
}
