//! A request that has reached a server, but has no lock yet, is served after SIGTERM.

use std::io::{BufRead, BufReader, Write};

use lock_harness::{PATIENCE, Postgres};
use nix::sys::signal::Signal;

use crate::support::{Deployment, Service};

/// Holds the request's body back until the server has acted on the signal.
#[track_caller]
fn expect_served_after_sigterm(mut server: Service, path: &str, form: &str) {
    let mut stream = server.connect().unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\
         content-type: application/x-www-form-urlencoded\r\n\r\n",
        form.len()
    );
    stream.write_all(head.as_bytes()).unwrap();
    assert_eq!(lines.next().unwrap(), "HTTP/1.1 100 Continue");

    server.process.signal(Signal::SIGTERM);
    server.await_closed_port();
    stream.write_all(form.as_bytes()).unwrap();
    assert_eq!(lines.find(|line| !line.is_empty()).unwrap(), "HTTP/1.1 200 OK", "{path}");
    assert!(server.process.wait().success());
}

#[test]
fn password_reset_auction_and_webhook() {
    for (example, path, form) in [
        ("password_reset", "/reset", "emp_code=E1001&password=correct-horse"),
        ("auction", "/lots/1/bids", "bidder=7&amount=100"),
        ("webhook", "/events", "id=evt_1&cents=500"),
    ] {
        let deployment = Deployment::on_redis(example);
        let [server] = deployment.serve(&[]);
        expect_served_after_sigterm(server, path, form);
    }
}

#[test]
fn seats() {
    let deployment = Deployment::on_redis("seats");
    let [server] = deployment.serve(&[]);
    let form = format!("reservation={}", server.post("/seats/17", &[("id", "1")]).text);
    expect_served_after_sigterm(server, "/pay", &form);
}

#[test]
fn wallet() {
    let (deployment, postgres) = (Deployment::on_redis("wallet"), Postgres::start());
    let [server] = deployment.serve(&[("DATABASE_URL", &postgres.url())]);
    expect_served_after_sigterm(server, "/transfers", "id=t1&from=1&to=2&amount=300");
}

#[test]
fn flash_sale() {
    let deployment = Deployment::on_redis("flash_sale");
    let [mut shop] = deployment.serve(&[]);
    let gate = deployment.hold("ITEM", "1");
    let buyers: Vec<_> = (0..10).map(|n| shop.post_later(&format!("/buy/{n}"), &[])).collect();
    gate.await_waiters(buyers.len());

    shop.process.signal(Signal::SIGTERM);
    shop.await_closed_port();
    drop(gate);
    for buyer in buyers {
        assert_eq!(buyer.join().unwrap().status, 200);
    }
    assert!(shop.process.wait().success());
    assert_eq!(deployment.number("SELECT count(*) FROM orders"), 10);
}
