use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use lock_harness::eventually;
use serde_json::json;

use crate::support::{Answer, Deployment, Service, interrupt};

const BIDS: &str = "/lots/1/bids";

fn bid(service: &Service, bidder: usize, amount: usize) -> JoinHandle<Answer> {
    service.post_later(BIDS, &[("bidder", &bidder.to_string()), ("amount", &amount.to_string())])
}

fn status(bid: JoinHandle<Answer>) -> u16 {
    bid.join().unwrap().status
}

#[test]
fn bids_are_applied_in_order_of_arrival() {
    let deployment = Deployment::on_redis("auction");
    let mut services = deployment.serve::<2>(&[]);
    let gate = deployment.hold("LOT", "1");

    // Each amount is bid twice, once at each process. Only the earlier of the two can lead.
    let amount = |bidder| 10 + bidder / 2;
    let bids: Vec<_> = (0..12)
        .map(|bidder| {
            let bid = bid(&services[[0, 1, 1, 0][bidder % 4]], bidder, amount(bidder));
            gate.await_waiters(bidder + 1);
            bid
        })
        .collect();
    drop(gate);

    assert_eq!(bids.into_iter().map(status).collect::<Vec<_>>(), [200, 422].repeat(6));
    let earlier = (0..12).step_by(2).map(|n| json!({ "bidder": n, "amount": amount(n) }));
    assert_eq!(services[1].json(BIDS), earlier.collect::<serde_json::Value>());
    services.iter_mut().for_each(|service| interrupt(&mut service.process));
    deployment.expect_no_lock_keys();
}

#[test]
fn a_holder_that_was_paused_past_its_lease_is_fenced_off() {
    let deployment = Deployment::on_redis("auction");
    let [mut paused, other] = deployment.serve(&[]);
    let stall = deployment.stall_writes();
    let stale = bid(&paused, 1, 900);
    eventually("it holds its lock", || !deployment.redis().lock_keys().is_empty());
    // Time for the grant to reach its holder, which nothing outside can see.
    sleep(Duration::from_secs(1));

    paused.process.freeze();
    deployment.redis().run(&["DEL", "LOT:1"]);
    drop(stall);
    assert_eq!(status(bid(&other, 2, 500)), 200);
    paused.process.thaw();

    let answer = stale.join().unwrap();
    assert!(answer.status == 409 && answer.text.contains("overtook"), "{answer:?}");
    assert_eq!(other.json(BIDS), json!([{ "bidder": 2, "amount": 500 }]));
    assert_eq!(deployment.number("SELECT price FROM lots WHERE id = 1"), 500);
}

#[test]
fn stored_fences_do_not_block_a_restart_in_memory() {
    let deployment = Deployment::in_memory("auction");
    for amounts in [1..4, 4..5] {
        let [service] = deployment.serve(&[]);
        amounts.for_each(|amount| assert_eq!(status(bid(&service, 1, amount)), 200));
    }
}

#[test]
fn a_retry_of_the_leading_bid_is_told_that_it_leads() {
    let deployment = Deployment::in_memory("auction");
    let [service] = deployment.serve(&[]);
    assert_eq!([1, 1, 2].map(|bidder| status(bid(&service, bidder, 5))), [200, 200, 422]);
    assert_eq!(service.json(BIDS), json!([{ "bidder": 1, "amount": 5 }]));
}

#[test]
fn bad_bids_are_refused() {
    let deployment = Deployment::in_memory("auction");
    let [service] = deployment.serve(&[]);
    for (path, amount, status) in [
        ("/lots/9/bids", "5", 404),
        ("/lots/one/bids", "5", 400),
        (BIDS, "0", 422),
        (BIDS, "-5", 422),
        (BIDS, "plenty", 422),
    ] {
        let answer = service.post(path, &[("bidder", "1"), ("amount", amount)]);
        assert_eq!(answer.status, status, "{path} {amount}");
    }
    assert_eq!(service.json(BIDS), json!([]));
}
