//! A Redis that restarts, fails over or is flushed, under a holder of every kind.

mod contest;
mod graces;

use lock_harness::{Cluster, HaProxy, Sentinels, Server, Twemproxy, eventually};

use self::contest::{SLOT_KEY, assert_only_the_grace_prevents_overlaps};

/// The user of the manual of the last release, who has no `INFO`.
const RELEASED_ACL: &str = "ACL SETUSER app reset on >secret ~* resetchannels &~bl:wake:* +hello \
    +ping +select +subscribe +publish +eval +evalsha +time +mget +set +pttl +pexpire +del +unlink \
    +zadd +zrem +zrank +zrange +zscore +zcount +wait +asking +cluster|slots";

fn with_released_acl() -> Server {
    Server::with_config(&RELEASED_ACL.replace("ACL SETUSER", "user"))
}

fn url_of_app(server: &Server) -> String {
    server.url().replace("://", "://app:secret@")
}

fn nothing<T>(_: &mut T) {}

fn flush(server: &mut Server) {
    server.run(&["FLUSHALL"]);
}

fn save(server: &mut Server) {
    server.run(&["SAVE"]);
}

/// It has all that its primary has so far, and gets no more.
fn fall_behind(primary: &Server, replica: &Server) {
    eventually("the replica has caught up", || primary.is_replicated(1));
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    replica.run(&["CLIENT", "KILL", "TYPE", "master"]);
}

#[test]
fn a_flush() {
    assert_only_the_grace_prevents_overlaps(Server::start, Server::url, nothing, flush);
}

#[test]
fn a_restart_with_no_data() {
    assert_only_the_grace_prevents_overlaps(Server::start, Server::url, nothing, Server::restart);
}

#[test]
fn a_restart_from_an_older_snapshot() {
    let restart = Server::restart_from_snapshot;
    assert_only_the_grace_prevents_overlaps(Server::start, Server::url, save, restart);
}

#[test]
fn a_flush_with_the_released_acl() {
    assert_only_the_grace_prevents_overlaps(with_released_acl, url_of_app, nothing, flush);
}

#[test]
fn a_restart_from_an_older_snapshot_with_the_released_acl() {
    let restart = Server::restart_from_snapshot;
    assert_only_the_grace_prevents_overlaps(with_released_acl, url_of_app, save, restart);
}

#[test]
fn a_sentinel_failover_to_a_replica_that_lags() {
    let start = || {
        let redis = Sentinels::start(1);
        redis.await_quorum();
        redis
    };
    assert_only_the_grace_prevents_overlaps(
        start,
        Sentinels::url,
        |redis| fall_behind(&redis.servers[0], &redis.servers[1]),
        |redis| redis.force_failover(),
    );
}

/// The harness gives each of three primaries the replica that is three places on.
fn cluster_failover(kills_the_primary: bool) {
    let start = || {
        let cluster = Cluster::with_replicas();
        (cluster.owner(SLOT_KEY), cluster)
    };
    assert_only_the_grace_prevents_overlaps(
        start,
        |(_, cluster)| cluster.url(),
        |(owner, cluster)| fall_behind(&cluster.servers[*owner], &cluster.servers[*owner + 3]),
        |(owner, cluster)| {
            if kills_the_primary {
                cluster.servers[*owner].process.kill();
            }
            cluster.servers[*owner + 3].run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
        },
    );
}

#[test]
fn a_cluster_failover_to_a_replica_that_lags() {
    cluster_failover(true);
}

#[test]
fn a_cluster_failover_while_the_old_primary_runs_on() {
    cluster_failover(false);
}

#[test]
fn a_flush_of_a_cluster() {
    let flush_all = |cluster: &mut Cluster| cluster.servers.iter_mut().for_each(flush);
    assert_only_the_grace_prevents_overlaps(Cluster::start, Cluster::url, nothing, flush_all);
}

#[test]
fn a_failover_behind_one_address() {
    let start = || {
        let primary = Server::start();
        let replica = Server::with_config(&format!("replicaof 127.0.0.1 {}", primary.port()));
        let servers = [primary, replica];
        (HaProxy::with_role_check(&servers), servers)
    };
    assert_only_the_grace_prevents_overlaps(
        start,
        |(proxy, _)| proxy.url(),
        |(_, [primary, replica])| fall_behind(primary, replica),
        |(_, [primary, replica])| {
            primary.process.kill();
            replica.run(&["REPLICAOF", "NO", "ONE"]);
        },
    );
}

#[test]
fn a_restart_with_no_data_that_a_proxy_hides() {
    let start = || {
        let servers = [Server::start()];
        (Twemproxy::over(&servers), servers)
    };
    let restart = |(_, [server]): &mut (Twemproxy, [Server; 1])| server.restart();
    contest::assert_so_for_rivals_that_were_connected(
        start,
        |(proxy, _)| proxy.url(),
        nothing,
        restart,
    );
}
