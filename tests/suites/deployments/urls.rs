use lock_harness::Server;
use lock_runtime::LockService;
use lock_tests::*;

use crate::{connect, exercise};

#[tokio::test]
async fn urls_as_people_paste_them() {
    let server = Server::with_config("requirepass p@ss/w:rd%\nunixsocket redis.sock");
    let (port, password) = (server.port(), "p%40ss%2Fw%3Ard%25");
    let reference = connect(&format!("redis://:{password}@127.0.0.1:{port}")).await;
    for url in [
        format!("  redis://default:{password}@localhost:{port}/0\r\n"),
        format!("valkey://:p@ss%2Fw:rd%@127.0.0.1:{port}/?protocol=resp3"),
        format!(
            "redis://:{password}@127.0.0.1:{port}?timeout=5s&family=4&socket_timeout=2&ssl=False"
        ),
        format!("redis://:{password}@[::ffff:127.0.0.1]:{port}"),
        format!("unix://{}?pass={password}", server.path("redis.sock").display()),
        format!("redis+unix://:{password}@{}", server.path("redis.sock").display()),
    ] {
        exercise(&connect(&url).await, &reference).await;
    }
}

#[tokio::test]
async fn databases_and_namespaces_keep_locks_apart() {
    let server = Server::start();
    let _guard = connect(&server.url()).await.lock(&key("a"), NOW).await.unwrap();
    let database = format!("{}/5", server.url());
    exercise(&connect(&database).await, &connect(&database).await).await;
    let spaced = || LockService::builder(server.url()).namespace("other:").build().unwrap();
    exercise(&spaced(), &spaced()).await;
    assert_error!(LockService::connect(format!("{}/99", server.url())).await, Config, "DB index");
    assert_error!(
        LockService::connect(server.url().replace("redis", "redis+cluster")).await,
        Config,
        "not a Cluster"
    );
}

#[test]
fn a_bad_url_is_explained_without_its_password() {
    for (url, cause) in [
        ("", "is empty"),
        (":hunter2@127.0.0.1:1", "must start with"),
        ("\"redis://:hunter2@127.0.0.1:1\"", "quotes"),
        ("'redis://:hunter2@127.0.0.1:1'", "quotes"),
        ("“redis://:hunter2@127.0.0.1:1”", "quotes"),
        ("redis://:hunter2@127.0.0.1:1/0\"", "quotes"),
        ("redis://:hunter2@\"localhost\":1", "quotes"),
        ("REDIS_URL=redis://:hunter2@127.0.0.1:1", "variable's name"),
        ("redis-cli -u redis://:hunter2@127.0.0.1:1", "words before"),
        ("${REDIS_URL}", "placeholder"),
        ("redis://:hunter2@$(REDIS_HOST):1", "placeholder"),
        ("<redis://:hunter2@127.0.0.1:1>", "angle brackets"),
        ("\u{feff}redis://:hunter2@127.0.0.1:1", "invisible"),
        ("redis://:hunter2@localhost\u{200b}:1", "invisible"),
        ("redis://:hunter2@", "host"),
        ("redis://app:hunter2", "port"),
        ("redis://:hunter2@127.0.0.1:99999", "port"),
        ("redis://:hunter2@::1", "IPv6"),
        ("redis://:hunter2/x@127.0.0.1:1", "percent-encode"),
        ("redis://hunter2:1#x@127.0.0.1:1", "percent-encode"),
        ("redis://hunter2:1?x@127.0.0.1:1", "percent-encode"),
        ("redis://127.0.0.1:1/hunter2", "database"),
        ("redis://127.0.0.1:1?hunter2=1", "unknown parameter"),
        ("redis://:hunter2@127.0.0.1:1,127.0.0.1:2", "redis+cluster://"),
        ("redis://:hunter2@127.0.0.1:1?tls_ca=missing.pem", "tls_ca"),
        ("redis+cluster://:hunter2@127.0.0.1:1/1", "database 0"),
        ("redis+sentinel://:hunter2@127.0.0.1:1", "master's name"),
        ("cache.example:6380,password=hunter2,ssl=True", "rediss://:PASSWORD@cache.example:6380,"),
        ("redis://cache:6379,password=hunter2,abortConnect=False", "redis://:PASSWORD@cache:6379,"),
        ("cache:6380, password=hunter2@x, ssl=true", "rediss://:PASSWORD@host:port,"),
        ("cache:6380,password=x://hunter2:1,ssl=true", "rediss://:PASSWORD@cache:6380,"),
        ("s1:26379,s2:26379,serviceName=main,password=hunter2", "redis+sentinel://:PASSWORD@"),
        ("redis://127.0.0.1:1?password=hunter2", "redis://USER:PASSWORD@"),
        ("redis://:hunter2@127.0.0.1:1?ssl=true", "rediss://"),
        ("rediss://:hunter2@127.0.0.1:1?ssl_cert_reqs=none", "#insecure"),
        ("redis://:hunter2@127.0.0.1:1#insecure", "rediss"),
        ("rediss://:hunter2@127.0.0.1:1?tls_server_name=a%20b", "tls_server_name"),
        ("unix://redis.sock", "whole path"),
    ] {
        let builder = LockService::builder(url);
        let shown = format!("{builder:?} {:?}", builder.clone().build());
        assert!(!shown.contains("hunter2"), "{shown}");
        assert_error!(builder.build(), Config, cause);
    }
}

#[tokio::test]
async fn a_password_appears_in_no_error_or_debug() {
    for config in ["requirepass other", "rename-command HELLO \"\""] {
        let server = Server::with_config(config);
        let builder = LockService::builder(format!("redis://app:hunter2@{}", server.address()));
        let error = builder.clone().connect().await.unwrap_err();
        let shown = format!("{builder:?} {:?} {error} {error:?}", builder.clone().build());
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn bad_options_are_refused() {
    let builder = LockService::builder("redis://127.0.0.1:1");
    assert_error!(builder.clone().io_timeout(NOW).build(), Config, "io_timeout");
    assert_error!(builder.namespace("open{").build(), Config, "hash tag");
}
