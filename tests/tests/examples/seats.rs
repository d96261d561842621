use std::io::Write;

use lock_harness::eventually;

use crate::support::{Deployment, Service, at_once};

fn send(replica: &Service, path: &str, reservation: &str) -> u16 {
    replica.post(path, &[("reservation", reservation)]).status
}

#[test]
fn a_seat_is_reserved_on_one_replica_and_paid_for_on_the_other() {
    let deployment = Deployment::on_redis("seats");
    let [mut first, second] = deployment.serve(&[]);
    let reservation = first.post("/seats/17", &[]).text;
    first.process.kill();

    assert_eq!(second.post("/seats/17", &[]).status, 409);
    assert_eq!(send(&second, "/pay", "made up"), 422);
    assert_eq!(send(&second, "/extend", &reservation), 200);
    let statuses = at_once(10, |_| send(&second, "/pay", &reservation));
    assert!(statuses.iter().all(|status| matches!(status, 200 | 409 | 410)), "{statuses:?}");

    assert_eq!(deployment.rows::<(String,)>("SELECT seat FROM sales"), [("17".to_owned(),)]);
    assert_eq!(second.post("/seats/17", &[]).status, 410);
    deployment.expect_no_lock_keys();
}

#[test]
fn a_cancelled_reservation_is_of_no_use_against_the_next() {
    let deployment = Deployment::on_redis("seats");
    let [first, second] = deployment.serve(&[]);
    let cancelled = first.post("/seats/17", &[]).text;
    assert_eq!(send(&second, "/cancel", &cancelled), 200);
    let next = second.post("/seats/17", &[]).text;
    assert_eq!(["/pay", "/extend", "/cancel"].map(|path| send(&first, path, &cancelled)), [410; 3]);
    assert_eq!(send(&first, "/pay", &next), 200);
}

#[test]
fn three_seats_outlast_a_declined_card_and_are_sold_after_a_hang_up() {
    let deployment = Deployment::on_redis("seats");
    let [first, second] = deployment.serve(&[]);
    assert_eq!(first.post("/seats/1,two", &[]).status, 400);
    let reservation = first.post("/seats/1,2,3", &[]).text;
    let declined = [("reservation", &*reservation), ("card", "declined")];
    assert_eq!(first.post("/pay", &declined).status, 402);
    assert_eq!(first.post("/seats/3,4", &[]).status, 409);

    let mut buyer = second.connect().unwrap();
    let form = format!("reservation={reservation}");
    let head = "POST /pay HTTP/1.1\r\nhost: localhost\r\n\
                content-type: application/x-www-form-urlencoded";
    write!(buyer, "{head}\r\ncontent-length: {}\r\n\r\n{form}", form.len()).unwrap();
    while second.process.line() != "Charging a card." {}
    drop(buyer);

    eventually("they are sold", || deployment.number("SELECT count(*) FROM sales") == 3);
    eventually("the reservation has ended", || first.post("/seats/3,4", &[]).status == 410);
    assert_eq!(first.post("/seats/4", &[]).status, 200);
}
