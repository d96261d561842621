use std::process::Command;

use lock_harness::{Cluster, Port, Process, Server, eventually};
use lock_runtime::LockService;
use lock_tests::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{connect, exercise};

/// A private CA, and a certificate for 127.0.0.1 that serves servers and clients alike.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test CA");
        let ca = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();

        let pki = Self(TempDir::new().unwrap());
        for (name, pem) in
            [("ca", ca.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
        {
            std::fs::write(pki.path(name), pem).unwrap();
        }
        pki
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

    assert!(trusting.connect().await.is_err(), "the server asks for a certificate");
    let suspicious =
        LockService::builder(&url).tls_ca(Pki::new().pem("ca")).fail_open(true).build().unwrap();
    assert_error!(suspicious.lock(&key("a"), NOW).await, Config, "certificate");
    assert_error!(LockService::builder(&url).tls_ca("not PEM").build(), Config, "PEM");
}

#[tokio::test]
async fn the_systems_roots_are_the_default() {
    let (pki, port) = (Pki::new(), Port::reserve());
    let _server = Server::with_config(&(pki.config(&port) + "tls-auth-clients no"));
    let url = format!("rediss://127.0.0.1:{}", port.number);
    assert_error!(LockService::connect(&url).await, Config, "certificate");

    let mut worker = Command::new(env!("CARGO_BIN_EXE_worker"));
    worker.args([&url, "return"]).env("SSL_CERT_FILE", pki.path("ca"));
    assert_eq!(Process::spawn(&mut worker).line(), "held");
}

#[tokio::test]
async fn cluster_over_tls() {
    let (pki, ports) = (Pki::new(), [(); 3].map(|()| Port::reserve()));
    let nodes = ports.iter().map(|port| Cluster::node(&(pki.config(port) + "tls-cluster yes")));
    let _cluster = Cluster::form_on(nodes.collect(), &ports.each_ref().map(|port| port.number));
    let url = format!("rediss+cluster://127.0.0.1:{}?{}", ports[0].number, pki.query());
    let ours = connect(&url).await;
    exercise(&ours, &connect(&url).await).await;
    drop(ours.lock(&keys(0..50), NOW).await.unwrap());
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
