use lock_harness::Sentinels;
use lock_runtime::{Credentials, LockService};
use lock_tests::*;

use crate::{connect, exercise, under_load};

#[tokio::test(flavor = "multi_thread")]
async fn it_follows_a_killed_primary() {
    let mut deployment = Sentinels::start(1);
    deployment.await_quorum();
    under_load(&deployment.url(), || deployment.servers[0].process.kill()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_leaves_a_primary_that_still_takes_writes() {
    let (deployment, mut silent) = (Sentinels::start(1), lock_harness::Server::sentinel(""));
    deployment.await_quorum();
    silent.process.freeze();
    let url = format!("redis+sentinel://{},{}/main", silent.address(), deployment.addresses());
    let locks = connect(&url).await;
    under_load(&url, || deployment.force_failover()).await;

    // The sentinels demote the old primary only some 10 s from now.
    let _guard = locks.lock(&key("a"), ms(3000)).await.unwrap();
    assert!(deployment.servers[1].call::<bool>(&["EXISTS", "T:a"]));
}

#[tokio::test]
async fn sentinels_have_credentials_of_their_own() {
    let sentinel_config = "requirepass watch\nsentinel auth-pass main data";
    let deployment = Sentinels::with_config(0, "requirepass data", sentinel_config);
    let url = format!("redis+sentinel://:data@{}/main/2", deployment.addresses());
    assert_error!(LockService::connect(&url).await, Denied, "?sentinel_password=PASSWORD");

    let by_builder =
        LockService::builder(&url).sentinel_credentials(Credentials::new("default", "watch"));
    exercise(
        &by_builder.connect().await.unwrap(),
        &connect(&format!("{url}?sentinel_password=watch")).await,
    )
    .await;
    assert!(deployment.servers[0].info("db2").is_some());
}

#[tokio::test]
async fn a_wrong_name_or_scheme_is_explained() {
    let deployment = Sentinels::start(0);
    assert_error!(
        LockService::connect(deployment.url().replace("main", "other")).await,
        Config,
        "No such master"
    );
    assert_error!(
        LockService::connect(deployment.sentinels[0].url()).await,
        Config,
        "redis+sentinel://"
    );
    let direct = format!("redis+sentinel://{}/main", deployment.servers[0].address());
    assert_error!(LockService::connect(direct).await, Config, "not a Sentinel");
}
