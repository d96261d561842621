use std::io::Write;

use lock_harness::eventually;
use ureq::http::HeaderMap;

use crate::support::{Deployment, Service, agent, at_once};

#[derive(Debug, PartialEq)]
struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

fn send(replica: &Service, path: &str, [user, key]: [&str; 2], note: &[u8]) -> Reply {
    let request = agent().post(format!("{}{path}", replica.url));
    let response = request.header("user", user).header("idempotency-key", key).send(note);
    let (mut head, mut body) = response.unwrap().into_parts();
    head.headers.remove("date");
    Reply { status: head.status.as_u16(), headers: head.headers, body: body.read_to_vec().unwrap() }
}

fn runs(deployment: &Deployment) -> i64 {
    deployment.number("SELECT coalesce(sum(runs), 0) FROM notes")
}

#[test]
fn retries_get_the_response_that_a_client_hung_up_on() {
    let deployment = Deployment::on_redis("idempotency");
    let replicas = deployment.serve::<2>(&[]);
    let mut first = replicas[0].connect().unwrap();
    let request = "POST /notes HTTP/1.1\r\nhost: localhost\r\nuser: 7\r\nidempotency-key: a\r\n\
                   content-length: 5\r\n\r\nhello";
    first.write_all(request.as_bytes()).unwrap();
    eventually("it has written the note", || runs(&deployment) == 1);
    drop(first);

    for reply in at_once(20, |n| send(&replicas[n % 2], "/notes", ["7", "a"], b"hello")) {
        assert_eq!((reply.status, &*reply.body), (201, &b"hello"[..]));
        assert_eq!(reply.headers["location"], "/notes/1");
    }
    assert_eq!(send(&replicas[1], "/notes", ["7", "a"], b"other").status, 422);
    assert_eq!(send(&replicas[1], "/notes?draft", ["7", "a"], b"hello").status, 422);
    assert_eq!(send(&replicas[1], "/notes", ["7", ""], b"hello").status, 400);
    assert_eq!(runs(&deployment), 1);

    let anothers = send(&replicas[1], "/notes", ["8", "a"], b"hello");
    assert_eq!(anothers.headers["location"], "/notes/2");
}

#[test]
fn bytes_are_replayed_up_to_the_limit_and_never_handled_twice() {
    let deployment = Deployment::on_redis("idempotency");
    let [first, second] = deployment.serve(&[]);
    let note = Vec::from_iter((0..=255).cycle().take(1 << 20));

    let fitting = &note[..190 << 10];
    let reply = send(&first, "/notes", ["7", "fits"], fitting);
    assert!(reply.status == 201 && reply.body == fitting);
    assert!(send(&second, "/notes", ["7", "fits"], fitting) == reply);

    assert!(send(&first, "/notes", ["7", "large"], &note).body == note);
    assert_eq!(send(&second, "/notes", ["7", "large"], &note).status, 409);
    assert_eq!(runs(&deployment), 2);
}

#[test]
fn a_server_error_is_not_replayed() {
    let deployment = Deployment::on_redis("idempotency");
    let [replica] = deployment.serve(&[]);
    let alter = |sql| deployment.stall_writes().execute_batch(sql).unwrap();
    alter("ALTER TABLE notes RENAME TO away; COMMIT");
    assert_eq!(send(&replica, "/notes", ["7", "a"], b"hello").status, 500);
    alter("ALTER TABLE away RENAME TO notes; COMMIT");
    assert_eq!(send(&replica, "/notes", ["7", "a"], b"hello").status, 201);
}
