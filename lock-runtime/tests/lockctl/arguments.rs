use lock_harness::{Port, Server};

use crate::support::*;

#[test]
fn there_is_no_default_address() {
    assert_has(&lockctl("", "list JOB").env_remove("REDIS_URL").exits(125).err, "REDIS_URL");
    assert_has(&lockctl("", "doctor").exits(125).err, "--url");
}

#[test]
fn the_option_wins_over_the_variable_before_or_after_the_command() {
    let server = Server::start();
    for words in ["--url URL show JOB -7", "show JOB -7 --url=URL"] {
        let printed = lockctl("nonsense", &words.replace("URL", &server.url())).exits(0);
        assert_has(&printed.out, "JOB:-7 is free");
    }
}

#[test]
fn the_password_is_never_printed() {
    let (server, closed) = (Server::with_config("requirepass right"), Port::reserve());
    for (url, doctor_status) in [
        (format!("redis://:hunter2@{}", server.address()), 1),
        (format!("redis://:hunter2@127.0.0.1:{}", closed.number), 1),
        ("redis://:hunter2@127.0.0.1:port".into(), 125),
    ] {
        for (words, status) in [
            ("--help", 0),
            ("run --help", 0),
            ("-v list JOB", 125),
            ("-v run JOB a -- true", 125),
            ("doctor", doctor_status),
            ("URL doctor", 125),
            ("list URL", 125),
            ("doctor --uri=URL", 125),
        ] {
            let Printed { out, err } = lockctl(&url, &words.replace("URL", &url)).exits(status);
            let all = out + &err;
            assert!(!all.is_empty() && !all.contains("hunter2"), "{words}: {all}");
        }
    }
}

#[test]
fn mistakes_are_named() {
    let server = Server::start();
    for (words, cause) in [
        ("list JOB:*", "ASCII letters"),
        ("run JOB a", "<COMMAND>"),
        ("run JOB a --timeout soon -- true", "--timeout"),
        ("run JOB a --timeout=-1 -- true", "negative"),
        ("run JOB a --ttl 10ms -- true", "at least 100ms"),
        ("run JOB a --permits 0 -- true", "at least 1"),
        ("run JOB a --shared --permits 2 -- true", "cannot be used with"),
    ] {
        assert_has(&lockctl(&server.url(), words).exits(125).err, cause);
    }
    assert_has(&lockctl(&server.url(), "show JOB").arg("").exits(125).err, "empty");
}

#[test]
fn closed_pipes_change_no_exit_status() {
    let server = Server::start();
    server.run(&["SET", "JOB:a", "java"]);
    for (words, status) in [
        ("--help", 0),
        ("list JOB", 0),
        ("show JOB a --json", 0),
        ("doctor", 0),
        ("-v run JOB a -- true", 75),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        lockctl(&server.url(), words)
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .exits(status);
    }
}

#[test]
fn a_key_that_is_pasted_from_a_listing_is_explained() {
    assert_has(&lockctl("", "show JOB:nightly").exits(125).err, "type and the key apart");
}

#[test]
fn the_fences_schema_is_printed_with_no_redis() {
    let schema = lock_runtime::postgres::SCHEMA;
    assert_eq!(lockctl("", "postgres-schema").exits(0).out, schema);
    assert_eq!(lockctl("", "postgres-schema --json").exits(0).json()["sql"], schema);
}

#[test]
fn a_store_in_memory_is_refused() {
    assert_has(&lockctl("memory://", "run JOB a -- true").exits(125).err, "memory://");
}
