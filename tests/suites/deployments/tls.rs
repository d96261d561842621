use std::process::Command;
use std::sync::Mutex;

use lock_harness::{Cluster, Flow, Port, Process, Proxy, Server, eventually};
use lock_runtime::{LockError, LockService};
use lock_tests::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::passing_faults::outlast;
use crate::{assert_never_opens, connect, exercise};

/// A private CA, and a certificate that serves servers and clients alike.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        Self::naming("127.0.0.1")
    }

    fn naming(host: &str) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test CA");
        let ca = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        Self::write([ca.pem(), certificate.pem(), key.serialize_pem()])
    }

    /// As `openssl req -x509` makes one: marked as an authority's, and its own CA.
    fn self_signed(names: &[&str], last_year: i32) -> Self {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let (mut params, key) =
            (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let certificate = params.self_signed(&key).unwrap().pem();
        Self::write([certificate.clone(), certificate, key.serialize_pem()])
    }

    /// As `openssl x509 -req` makes one before OpenSSL 3.2, if it is given no extensions.
    fn of_version_1() -> Self {
        const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        // So long that the certificate and its first part each have a length of two bytes.
        params.distinguished_name.push(DnType::OrganizationName, "x".repeat(60));
        let mut der = params.self_signed(&key).unwrap().der().to_vec();
        // Version 1 has no such field. Nothing checks the signature before it meets the version.
        assert!(der.drain(8..13).eq(VERSION_3));
        for at in [2, 6] {
            let length = u16::from_be_bytes([der[at], der[at + 1]]) - 5;
            der[at..at + 2].copy_from_slice(&length.to_be_bytes());
        }
        let certificate = pem::encode(&pem::Pem::new("CERTIFICATE", der));
        Self::write([certificate.clone(), certificate, key.serialize_pem()])
    }

    fn write(pems: [String; 3]) -> Self {
        let pki = Self(TempDir::new().unwrap());
        for (name, pem) in ["ca", "cert", "key"].into_iter().zip(pems) {
            std::fs::write(pki.path(name), pem).unwrap();
        }
        pki
    }

    /// A server that wants no certificate, and its URL.
    fn serve(&self, config: &str) -> (Server, Port, String) {
        let port = Port::reserve();
        let server =
            Server::with_config(&format!("{}tls-auth-clients no\n{config}", self.config(&port)));
        let url = format!("rediss://127.0.0.1:{}", port.number);
        (server, port, url)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn pem(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn config(&self, port: &Port) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        format!(
            "tls-port {}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n",
            port.number
        )
    }

    fn query(&self) -> String {
        ["ca", "cert", "key"].map(|name| format!("tls_{name}={}", self.path(name))).join("&")
    }
}

#[tokio::test]
async fn a_private_ca_and_a_client_certificate() {
    let (pki, port) = (Pki::new(), Port::reserve());
    let _server = Server::with_config(&pki.config(&port));
    let url = format!("rediss://127.0.0.1:{}", port.number);
    let trusting = LockService::builder(&url).tls_ca(pki.pem("ca"));
    let ours =
        trusting.clone().tls_client(pki.pem("cert"), pki.pem("key")).connect().await.unwrap();
    exercise(&ours, &connect(&format!("{url}?{}", pki.query())).await).await;

    assert_error!(assert_never_opens(trusting).await, Denied, "tls_cert");
    let suspicious =
        LockService::builder(&url).tls_ca(Pki::new().pem("ca")).fail_open(true).build().unwrap();
    assert_error!(suspicious.lock(&key("a"), NOW).await, Config, "certificate");
    assert_error!(LockService::builder(&url).tls_ca("not PEM").build(), Config, "PEM");
}

/// A standby over TLS outlasts a `setting` that is `bad` for a while, and its connection's end.
async fn outlast_setting(setting: &str, bad: &str, good: &str) -> Result<(), LockError> {
    let pki = Pki::new();
    let (server, _port, url) = pki.serve("");
    let operator = Mutex::new(server.connection().unwrap());
    let run =
        |words: &[&str]| redis::Cmd::new().arg(words).exec(&mut operator.lock().unwrap()).unwrap();
    let locks = connect(&format!("{url}?tls_ca={}", pki.path("ca"))).await;
    outlast(&server, &locks, |on| {
        run(&["CONFIG", "SET", setting, if on { bad } else { good }]);
        run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    })
    .await
}

#[tokio::test]
async fn a_server_with_no_room_for_another_client_is_no_outage() {
    assert_error!(outlast_setting("maxclients", "1", "100").await, Unavailable);
}

#[tokio::test]
async fn a_standby_outlasts_a_server_that_refuses_handshakes_for_a_while() {
    assert_error!(outlast_setting("tls-auth-clients", "yes", "no").await, Config, "alert");
}

#[tokio::test]
async fn the_systems_roots_are_the_default() {
    let pki = Pki::new();
    let (_server, _port, url) = pki.serve("");
    assert_error!(LockService::connect(&url).await, Config, "certificate");

    let mut worker = Command::new(env!("CARGO_BIN_EXE_worker"));
    worker.args([&url, "return"]).env("SSL_CERT_FILE", pki.path("ca"));
    assert_eq!(Process::spawn(&mut worker).line(), "held");
}

#[tokio::test]
async fn a_cluster_announces_ips_and_its_certificate_names_the_urls_host() {
    let (pki, ports) = (Pki::naming("localhost"), [(); 3].map(|()| Port::reserve()));
    let nodes = ports.iter().map(|port| Cluster::node(&(pki.config(port) + "tls-cluster yes")));
    let _cluster = Cluster::form_on(nodes.collect(), &ports.each_ref().map(|port| port.number));
    let url = format!("rediss+cluster://localhost:{}?{}", ports[0].number, pki.query());
    let ours = connect(&url).await;
    exercise(&ours, &connect(&url).await).await;
    drop(ours.lock(&keys(0..50), NOW).await.unwrap());
    let by_ip = url.replace("localhost", "127.0.0.1");
    assert_error!(LockService::connect(&by_ip).await, Config, "tls_server_name");
    drop(
        connect(&(by_ip + "&tls_server_name=localhost"))
            .await
            .lock(&keys(50..99), NOW)
            .await
            .unwrap(),
    );
}

#[tokio::test]
async fn sentinel_over_tls() {
    let (pki, data, watch) = (Pki::new(), Port::reserve(), Port::reserve());
    let _server = Server::with_config(&pki.config(&data));
    let monitor = format!("tls-replication yes\nsentinel monitor main 127.0.0.1 {} 1", data.number);
    let sentinel = Server::sentinel(&(pki.config(&watch) + &monitor));
    eventually("the sentinel answers", || sentinel.try_call::<()>(&["PING"]).is_ok());
    let url = format!("rediss+sentinel://127.0.0.1:{}/main?{}", watch.number, pki.query());
    exercise(&connect(&url).await, &connect(&url).await).await;
}

#[tokio::test]
async fn a_self_signed_certificate_is_believed_if_it_is_the_one_given() {
    let stranger = Pki::self_signed(&[], 4000);
    for (names, last_year, is_believed) in [
        (&[][..], 4000, true),
        (&["127.0.0.1"], 4000, true),
        (&["elsewhere"], 4000, false),
        (&[], 2001, false),
    ] {
        let pki = Pki::self_signed(names, last_year);
        let (_server, _port, url) = pki.serve("");
        let trusting = |pki: &Pki| LockService::builder(&url).tls_ca(pki.pem("ca"));
        assert_eq!(trusting(&pki).connect().await.is_ok(), is_believed, "{names:?} {last_year}");
        assert_error!(assert_never_opens(trusting(&stranger)).await, Config, "certificate");
        drop(connect(&format!("{url}/#insecure")).await.lock(&key("a"), NOW).await.unwrap());
    }
}

#[tokio::test]
async fn a_certificate_of_version_1_is_named_with_its_fix() {
    let old = Pki::of_version_1();
    let (_server, _port, url) = old.serve("");
    let refusal = assert_never_opens(LockService::builder(&url).tls_ca(old.pem("ca"))).await;
    let for_the_client = LockService::builder(format!("{url}/#insecure"))
        .tls_client(old.pem("cert"), old.pem("key"));
    for (error, whose) in
        [(refusal, "the server's"), (for_the_client.build().map(drop), "tls_cert")]
    {
        for part in [whose, "version 1", "-extfile"] {
            assert_error!(error.clone(), Config, part);
        }
    }
    drop(connect(&format!("{url}/#insecure")).await.lock(&key("a"), NOW).await.unwrap());
}

#[tokio::test]
async fn an_expired_certificate_is_not_blamed_on_its_issuer() {
    let pki = Pki::self_signed(&["127.0.0.1"], 2001);
    let (_server, _port, url) = pki.serve("");
    let trusting = LockService::builder(&url).tls_ca(pki.pem("ca"));
    assert_error!(trusting.connect().await, Config, "renew it");
}

#[tokio::test]
async fn tls_server_name_is_the_only_name_that_is_believed() {
    let pki = Pki::new();
    let (_server, _port, url) = pki.serve("");
    let named =
        |name| LockService::builder(format!("{url}?tls_server_name={name}")).tls_ca(pki.pem("ca"));
    named("127.0.0.1").connect().await.unwrap();
    assert_error!(assert_never_opens(named("redis.internal")).await, Config, "redis.internal");
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_is_no_outage() {
    let (server, _port, url) = Pki::new().serve("");
    let plain = LockService::builder(url.replace("rediss", "redis"));
    assert_error!(assert_never_opens(plain).await, Config, "use rediss://");
    let secure = LockService::builder(server.url().replace("redis", "rediss"));
    assert_error!(assert_never_opens(secure).await, Config, "use redis://");
}

#[tokio::test]
async fn tls_and_a_password_connect_from_far_away() {
    let pki = Pki::new();
    let (_server, port, _) = pki.serve("requirepass secret");
    let proxy = Proxy::to(port.number);
    proxy.set(Flow::Delayed(ms(240)));
    let builder = LockService::builder(format!("rediss://:secret@127.0.0.1:{}/1", proxy.port()));
    let locks = builder.tls_ca(pki.pem("ca")).connect().await.unwrap();
    locks.lock(&key("a"), NOW).await.unwrap().unlock().await.unwrap();
    assert_error!(LockService::connect(proxy.url()).await, Config, "use rediss://");
}
