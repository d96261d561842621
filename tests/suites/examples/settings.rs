use std::net::TcpListener;

use lock_harness::Port;

use crate::support::{Deployment, terminate};

#[track_caller]
fn expect_refusal(example: &'static str, setting: &str, value: &str) {
    let deployment = Deployment::in_memory(example);
    let output = deployment.command().env(setting, value).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    let case = format!("{example} with {setting}={value:?}: {error}");
    assert_eq!(output.status.code(), Some(1), "{case}");
    assert_eq!(error.lines().count(), 1, "{case}");
    assert!(error.contains(setting) && !error.contains("secret"), "{case}");
}

#[test]
fn a_bad_port_is_a_one_line_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().port().to_string();
    for example in ["password_reset", "flash_sale", "auction"] {
        for port in ["", "web", "65536", "1\n2", &taken] {
            expect_refusal(example, "PORT", port);
        }
    }
}

#[test]
fn a_bad_redis_url_is_a_one_line_error() {
    let unused = Port::reserve();
    let unreachable = format!("redis://:secret@127.0.0.1:{}", unused.number);
    for url in ["", "not a url", &unreachable] {
        expect_refusal("password_reset", "REDIS_URL", url);
    }
}

#[test]
fn a_bad_database_is_a_one_line_error() {
    let text = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&text, "This is not a database.").unwrap();
    for path in ["", ":memory:", ".", "no/such\nfolder/a.db", text.path().to_str().unwrap()] {
        expect_refusal("reposts", "DATABASE", path);
    }
}

#[test]
fn an_examples_own_bad_setting_is_a_one_line_error() {
    expect_refusal("flash_sale", "LOCK", "maybe");
    expect_refusal("nightly_job", "EVERY", "nightly");
    expect_refusal("nightly_job", "EVERY", "0s");
    let unused = Port::reserve();
    for url in ["not a url", &format!("postgres://app:secret@127.0.0.1:{}", unused.number)] {
        expect_refusal("wallet", "DATABASE_URL", url);
    }
}

#[test]
fn every_server_ends_cleanly_on_sigterm() {
    for example in ["password_reset", "flash_sale", "auction", "webhook", "idempotency", "seats"] {
        let deployment = Deployment::in_memory(example);
        let [mut server] = deployment.serve(&[]);
        assert_eq!(server.post("/nothing", &[]).status, 404);
        terminate(&mut server.process);
    }
}

#[test]
fn many_processes_can_create_one_database_at_the_same_moment() {
    for _ in 0..5 {
        let deployment = Deployment::in_memory("auction");
        let _listening = deployment.serve::<6>(&[]);
        assert_eq!(deployment.number("SELECT count(*) FROM lots"), 3);
    }
}
