//! Finds out whether a URL is wrong about TLS. Either mistake looks like an outage, on which
//! `fail_open` would open for ever. Nothing secret is sent.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The longest that a TLS handshake has before the port is suspected: two round trips
/// between continents. A wrong suspicion costs only one more connection.
const LONGEST_DELAY: Duration = Duration::from_millis(300);

/// A handshake record with an empty ClientHello, which a TLS server answers with an alert.
const EMPTY_HELLO: &[u8] = &[0x16, 3, 1, 0, 4, 1, 0, 0, 0];
/// The content type of an alert record, from RFC 8446.
const ALERT: u8 = 0x15;

pub(super) async fn answers_tls(peer: SocketAddr) -> bool {
    matches!(first_byte(peer, EMPTY_HELLO).await, Ok(ALERT))
}

/// Ends only if it does. Redis takes a ClientHello for the start of a command, and waits.
pub(super) async fn answers_plain_text(peer: SocketAddr, limit: Duration) {
    tokio::time::sleep(limit.min(LONGEST_DELAY)).await;
    if !matches!(first_byte(peer, b"*1\r\n$4\r\nPING\r\n").await, Ok(b'+' | b'-')) {
        std::future::pending().await
    }
}

async fn first_byte(peer: SocketAddr, question: &[u8]) -> io::Result<u8> {
    let mut stream = TcpStream::connect(peer).await?;
    stream.write_all(question).await?;
    stream.read_u8().await
}
