use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

use lock_harness::eventually;

use crate::support::{Answer, Deployment, Service, at_once};

/// As a new request, and no retry.
fn reserve(replica: &Service, seats: &str) -> Answer {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    let id = REQUESTS.fetch_add(1, Ordering::Relaxed).to_string();
    replica.post(&format!("/seats/{seats}"), &[("id", &id)])
}

fn send(replica: &Service, path: &str, reservation: &str) -> u16 {
    replica.post(path, &[("reservation", reservation)]).status
}

#[test]
fn a_seat_is_reserved_on_one_replica_and_paid_for_on_the_other() {
    let deployment = Deployment::on_redis("seats");
    let [mut first, second] = deployment.serve(&[]);
    let reservation = reserve(&first, "17").text;
    first.process.kill();

    assert_eq!(reserve(&second, "17").status, 409);
    assert_eq!(send(&second, "/pay", "made up"), 422);
    assert_eq!(send(&second, "/extend", &reservation), 200);
    assert_eq!(at_once(10, |_| send(&second, "/pay", &reservation)), [200; 10]);

    assert_eq!(deployment.rows::<(String,)>("SELECT seat FROM sales"), [("17".to_owned(),)]);
    assert_eq!(reserve(&second, "17").status, 410);
    let keys = deployment.redis().lock_keys();
    assert!(keys.iter().all(|key| key.contains("BASKET:")), "{keys:?}");
}

#[test]
fn a_retry_gets_the_same_reservation_and_one_that_has_run_out_gets_410() {
    let deployment = Deployment::on_redis("seats");
    let replicas = deployment.serve::<2>(&[]);
    let answers = at_once(6, |n| replicas[n % 2].post("/seats/17", &[("id", "mine")]));
    let reservation = &answers[0].text;
    assert!(answers.iter().all(|it| it.status == 200 && it.text == *reservation), "{answers:?}");
    assert_eq!(replicas[0].post("/seats/18", &[("id", "mine")]).status, 422);

    deployment.redis().run(&["PEXPIRE", "SEAT:17", "0"]);
    assert_eq!(send(&replicas[1], "/pay", reservation), 410);
    assert_eq!(deployment.number("SELECT count(*) FROM sales"), 0);
}

#[test]
fn a_cancelled_reservation_is_of_no_use_against_the_next() {
    let deployment = Deployment::on_redis("seats");
    let [first, second] = deployment.serve(&[]);
    let cancelled = reserve(&first, "17").text;
    assert_eq!(send(&second, "/cancel", &cancelled), 200);
    let next = reserve(&second, "17").text;
    assert_eq!(["/pay", "/extend", "/cancel"].map(|path| send(&first, path, &cancelled)), [410; 3]);
    assert_eq!(send(&first, "/pay", &next), 200);
}

#[test]
fn three_seats_outlast_a_declined_card_and_are_paid_for_once_through_a_hang_up() {
    let deployment = Deployment::on_redis("seats");
    let [first, second] = deployment.serve(&[]);
    assert_eq!(reserve(&first, "1,two").status, 400);
    let reservation = reserve(&first, "1,2,3").text;
    let declined = [("reservation", &*reservation), ("card", "declined")];
    assert_eq!(first.post("/pay", &declined).status, 402);
    assert_eq!(reserve(&first, "3,4").status, 409);

    let mut buyer = second.connect().unwrap();
    let form = format!("reservation={reservation}");
    let head = "POST /pay HTTP/1.1\r\nhost: localhost\r\n\
                content-type: application/x-www-form-urlencoded";
    write!(buyer, "{head}\r\ncontent-length: {}\r\n\r\n{form}", form.len()).unwrap();
    while second.process.line() != "Charging a card." {}
    drop(buyer);

    assert_eq!(send(&first, "/pay", &reservation), 200);
    assert_eq!(deployment.number("SELECT count(*) FROM sales"), 3);
    assert_eq!(
        first.process.lines_so_far().iter().filter(|it| it.starts_with("Charging")).count(),
        1
    );
    eventually("the reservation has ended", || reserve(&first, "3,4").status == 410);
    assert_eq!(reserve(&first, "4").status, 200);
}
