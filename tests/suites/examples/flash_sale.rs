use lock_harness::eventually;
use serde_json::json;

use crate::support::{Deployment, Service, at_once, interrupt};

/// Sends 1,000 buyers, 100 at a time, and counts those who were told that they had bought.
fn rush(shops: &[Service; 2]) -> usize {
    let buy = |buyer: usize| shops[buyer % 2].post(&format!("/buy/{buyer}"), &[]).status;
    let statuses = at_once(100, |first| (first..1000).step_by(100).map(buy).collect::<Vec<_>>());
    let statuses = statuses.concat();
    assert!(statuses.iter().all(|status| matches!(status, 200 | 410)), "{statuses:?}");
    statuses.iter().filter(|&&status| status == 200).count()
}

#[test]
fn exactly_100_are_sold_to_1000_buyers() {
    let deployment = Deployment::on_redis("flash_sale");
    let mut shops = deployment.serve(&[]);

    assert_eq!(rush(&shops), 100);
    let winner = deployment.number("SELECT min(buyer) FROM orders");
    assert_eq!(shops[0].post(&format!("/buy/{winner}"), &[]).status, 200);
    assert_eq!(shops[0].json("/"), json!({ "sold": 100, "stock": 0 }));
    assert_eq!(deployment.number("SELECT count(DISTINCT buyer) FROM orders"), 100);

    assert_eq!(shops[0].post("/restart", &[]).status, 200);
    assert_eq!(shops[1].json("/"), json!({ "sold": 0, "stock": 100 }));
    shops.iter_mut().for_each(|shop| interrupt(&mut shop.process));
    deployment.expect_no_lock_keys();
}

#[test]
fn without_the_lock_it_oversells() {
    let deployment = Deployment::on_redis("flash_sale");
    let shops = deployment.serve(&[("LOCK", "off")]);

    let sold = rush(&shops);

    assert!(sold > 100, "{sold} sold");
    assert_eq!(shops[0].json("/")["sold"], sold);
}

#[test]
fn buyers_beyond_a_full_line_are_refused_at_once() {
    let deployment = Deployment::on_redis("flash_sale");
    let [shop] = deployment.serve(&[]);
    let gate = deployment.hold("ITEM", "1");

    let buyers: Vec<_> = (0..105).map(|n| shop.post_later(&format!("/buy/{n}"), &[])).collect();
    eventually("five are answered", || buyers.iter().filter(|b| b.is_finished()).count() >= 5);
    drop(gate);

    let mut statuses: Vec<_> = buyers.into_iter().map(|b| b.join().unwrap().status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [vec![200; 100], vec![409; 5]].concat());
}
