use std::io::Write;

use lock_harness::eventually;

use crate::support::{Deployment, at_once};

#[test]
fn thirty_deliveries_make_one_credit_though_the_first_hangs_up() {
    let deployment = Deployment::on_redis("webhook");
    let replicas = deployment.serve::<2>(&[]);
    let credits = || deployment.number("SELECT count(*) FROM credits");

    let stall = deployment.stall_writes();
    let mut first = replicas[0].connect().unwrap();
    let request = "POST /events HTTP/1.1\r\nhost: localhost\r\ncontent-length: 18\r\n\
                   content-type: application/x-www-form-urlencoded\r\n\r\nid=evt_1&cents=500";
    first.write_all(request.as_bytes()).unwrap();
    eventually("it has the lock", || !deployment.redis().lock_keys().is_empty());
    drop(stall);
    eventually("it has made the credit", || credits() == 1);
    drop(first);

    let deliver = |id, n: usize| replicas[n % 2].post("/events", &[("id", id), ("cents", "500")]);
    for answer in at_once(29, |n| deliver("evt_1", n)) {
        assert_eq!(
            (answer.status, &*answer.text),
            (200, r#"{"number":1,"cents":500,"replayed":true}"#)
        );
    }
    assert_eq!(replicas[1].post("/events", &[("id", "evt_1"), ("cents", "9900")]).status, 422);
    deployment.redis().run(&["FLUSHALL"]);
    assert!(deliver("evt_1", 0).text.contains(r#""number":1"#));
    assert_eq!(credits(), 1);
    assert!(deliver("evt_2", 0).text.contains(r#""number":2,"cents":500,"replayed":false"#));
    assert_eq!(deliver("", 0).status, 400);
}
