use std::io::Write;
use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use lock_harness::eventually;
use nix::sys::signal::Signal;

use crate::support::{Answer, Deployment, Service, at_once, interrupt};

const OTHERS: [&str; 4] = ["E1002", "E1003", "E1004", "E1005"];

fn form(emp_code: &str) -> [(&str, &str); 2] {
    [("emp_code", emp_code), ("password", "correct horse")]
}

fn overlaps_with_e1001(deployment: &Deployment, emp_code: &str) -> i64 {
    deployment.number(&format!(
        "SELECT count(*) FROM resets a, resets b
         WHERE a.emp_code = 'E1001' AND b.emp_code = '{emp_code}' AND a.rowid != b.rowid
           AND a.started_micros < b.ended_micros AND b.started_micros < a.ended_micros"
    ))
}

/// Sends 200 resets of E1001 at once, and counts those that were done.
fn storm(services: &[Service; 2]) -> i64 {
    let spellings = ["E1001", "e1001 ", " e1001"];
    let answers = at_once(200, |n| services[n % 2].post("/reset", &form(spellings[n % 3])));
    for Answer { status, text } in &answers {
        assert!(matches!(status, 200 | 409), "{status} {text}");
        assert_eq!(text.to_lowercase().contains("success"), *status == 200, "{status} {text}");
    }
    answers.iter().map(|answer| i64::from(answer.status == 200)).sum()
}

fn version_of_e1001(deployment: &Deployment) -> i64 {
    deployment.number("SELECT version FROM employees WHERE emp_code = 'E1001'")
}

#[test]
fn simultaneous_resets_of_one_employee_never_overlap() {
    let deployment = Deployment::on_redis("password_reset");
    let mut services = deployment.serve(&[]);

    let done: i64 = (0..5).map(|_| storm(&services)).sum();

    assert!(done >= 5);
    assert_eq!(overlaps_with_e1001(&deployment, "E1001"), 0);
    assert_eq!(deployment.number("SELECT count(*) FROM resets"), done);
    assert_eq!(version_of_e1001(&deployment), done);
    let hashed = "SELECT emp_code FROM employees WHERE password_hash LIKE '$argon2id$%'";
    assert_eq!(deployment.rows::<(String,)>(hashed), [("E1001".into(),)]);
    services.iter_mut().for_each(|service| interrupt(&mut service.process));
    deployment.expect_no_lock_keys();
}

#[test]
fn they_do_overlap_in_processes_that_share_no_lock() {
    let deployment = Deployment::in_memory("password_reset");
    let services = deployment.serve(&[]);
    let mut done = 0;
    eventually("two resets overlap and one is lost", || {
        done += storm(&services);
        overlaps_with_e1001(&deployment, "E1001") > 0 && version_of_e1001(&deployment) < done
    });
}

#[test]
fn other_employees_proceed_while_one_is_stormed() {
    let deployment = Deployment::on_redis("password_reset");
    let services = deployment.serve::<2>(&[]);
    let stall = deployment.stall_writes();
    let start = |n: usize, code: &str| {
        let reset = services[n % 2].post_later("/reset", &form(code));
        let key = format!("UUMS_USER_CODE:{code}");
        eventually("it holds its lock", || deployment.redis().lock_keys().contains(&key));
        reset
    };

    let mut resets = vec![start(0, "E1001")];
    resets.extend(OTHERS.iter().enumerate().map(|(n, code)| start(n, code)));
    assert_eq!(storm(&services), 0);
    assert!(!resets.iter().any(JoinHandle::is_finished));
    drop(stall);

    resets.into_iter().for_each(|reset| assert_eq!(reset.join().unwrap().status, 200));
    assert_eq!(OTHERS.map(|code| overlaps_with_e1001(&deployment, code)), [1; 4]);
    eventually("no lock key remains", || deployment.redis().lock_keys().is_empty());
}

#[test]
fn a_client_that_disconnects_does_not_free_the_lock_under_its_write() {
    let deployment = Deployment::on_redis("password_reset");
    let [service] = deployment.serve(&[]);
    let is_locked = || !deployment.redis().lock_keys().is_empty();
    let body = "emp_code=E1001&password=correct-horse";
    let request = format!(
        "POST /reset HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\
         content-type: application/x-www-form-urlencoded\r\n\r\n{body}",
        body.len()
    );

    let stall = deployment.stall_writes();
    let mut client = service.connect().unwrap();
    client.write_all(request.as_bytes()).unwrap();
    eventually("it holds its lock", is_locked);
    // Time for the grant to reach its holder, which nothing outside can see.
    sleep(Duration::from_secs(1));
    drop(client);
    // Well past the cancel delay.
    sleep(Duration::from_secs(2));
    assert!(is_locked());
    drop(stall);

    eventually("the lock is freed", || !is_locked());
    assert_eq!(version_of_e1001(&deployment), 1);
}

#[test]
fn ctrl_c_closes_the_port_and_lets_a_running_one_finish() {
    let deployment = Deployment::on_redis("password_reset");
    let [mut service] = deployment.serve(&[]);
    let stall = deployment.stall_writes();
    let running = service.post_later("/reset", &form("E1001"));
    eventually("it holds its lock", || !deployment.redis().lock_keys().is_empty());
    assert_eq!(service.post("/reset", &form("E9999")).status, 404);

    service.process.signal(Signal::SIGINT);
    service.await_closed_port();
    drop(stall);

    assert_eq!(running.join().unwrap().status, 200);
    assert!(service.process.wait().success());
    deployment.expect_no_lock_keys();
}

#[test]
fn bad_input_is_refused_with_the_reason() {
    let deployment = Deployment::in_memory("password_reset");
    let [service] = deployment.serve(&[]);
    let long = "E".repeat(2000);
    for (emp_code, password, status, reason) in [
        ("", "correct horse", 400, "employee code"),
        ("  ", "correct horse", 400, "employee code"),
        (&long, "correct horse", 400, "employee code"),
        ("E1001' OR ''='", "correct horse", 400, "employee code"),
        ("E9999", "correct horse", 404, "No employee"),
        ("E1001", "", 400, "password"),
        ("E1001", "ééééééé", 400, "password"),
        ("E1001", "          ", 400, "password"),
        ("E1001", &long, 400, "password"),
    ] {
        let answer = service.post("/reset", &[("emp_code", emp_code), ("password", password)]);
        assert!(answer.status == status && answer.text.contains(reason), "{emp_code}: {answer:?}");
    }
    assert_eq!(service.post("/reset", &[]).status, 400);
    assert_eq!(deployment.number("SELECT count(*) FROM resets"), 0);
}
