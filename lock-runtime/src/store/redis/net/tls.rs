//! TLS, and which certificates are believed.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_rustls::TlsConnector;

use super::address::{Address, Node};
use super::fault::{OLD_VERSION, VERSION_1};
use super::url::TlsOptions;
use super::wire::Socket;
use crate::model::LockError;

pub(super) struct Tls {
    config: ClientConfig,
    verifier: Verifier,
    /// `tls_server_name`, which replaces every other name.
    server_name: Option<ServerName<'static>>,
    url_hosts: Vec<ServerName<'static>>,
}

impl Tls {
    pub fn new(options: &TlsOptions, in_url: &[Address]) -> Result<Self, LockError> {
        let unusable = |error: Error| LockError::config(format!("cannot set up TLS: {error}"));
        let provider = provider();
        let verifier = Verifier {
            trust: (!options.insecure).then(|| Trust::new(options, &provider)).transpose()?,
            schemes: provider.signature_verification_algorithms.supported_schemes(),
            names: Vec::new(),
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier.clone()));
        let config = match (&options.certificate, &options.key) {
            (Some(certificate), Some(key)) => {
                let chain = certificates(certificate)?;
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| LockError::config("the TLS key is not in PEM format"))?;
                builder.with_client_auth_cert(chain, key).map_err(|error| {
                    match error.to_string().contains(OLD_VERSION) {
                        true => {
                            LockError::config(format!("the certificate in tls_cert {VERSION_1}"))
                        }
                        false => unusable(error),
                    }
                })?
            }
            (None, None) => builder.with_no_client_auth(),
            _ => return Err(LockError::config("tls_cert and tls_key go together")),
        };
        let server_name = options.server_name.clone().map(ServerName::try_from).transpose();
        let server_name =
            server_name.map_err(|_| LockError::config("tls_server_name is not a host name"))?;
        let url_hosts = in_url.iter().filter_map(|address| match address {
            Address::Tcp { host, .. } => ServerName::try_from(host.clone()).ok(),
            Address::Unix(_) => None,
        });
        Ok(Self { config, verifier, server_name, url_hosts: url_hosts.collect() })
    }

    /// `host` is what was dialled to reach `node`.
    pub async fn secure(
        &self,
        stream: tokio::net::TcpStream,
        host: &str,
        node: &Node,
    ) -> io::Result<Box<dyn Socket>> {
        let names = self.names(host, node);
        // Only a name can be sent to the server, which may choose its certificate by it.
        let sent = names.iter().find(|name| matches!(name, ServerName::DnsName(_)));
        let sent = sent.or(names.first()).cloned().ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "TLS cannot verify such a host name")
        })?;
        let mut config = self.config.clone();
        let verifier = Verifier { names, ..self.verifier.clone() };
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(sent, stream).await?))
    }

    /// The certificate must bear one of these. A Cluster that announces its nodes' IP addresses
    /// usually gives them all the certificate of the name in the URL.
    fn names(&self, host: &str, node: &Node) -> Vec<ServerName<'static>> {
        let own = |host: &str| ServerName::try_from(host.to_owned()).ok();
        match (&self.server_name, node) {
            (Some(name), _) => vec![name.clone()],
            (None, Node::Announced(Address::Tcp { host: announced, .. })) => {
                own(host).into_iter().chain(own(announced)).chain(self.url_hosts.clone()).collect()
            }
            (None, _) => own(host).into_iter().collect(),
        }
    }
}

/// The process's provider if it has one, and else that of the feature.
fn provider() -> Arc<CryptoProvider> {
    #[cfg(not(feature = "tls"))]
    let ours = rustls::crypto::aws_lc_rs::default_provider();
    #[cfg(feature = "tls")]
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let ours = rustls::crypto::ring::default_provider();
    // With `ring` on, rustls may have two to choose from, and then it panics for other crates.
    #[cfg(feature = "tls")]
    drop(ours.clone().install_default());
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ours))
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, LockError> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let read = read.ok().filter(|certificates| !certificates.is_empty());
    read.ok_or_else(|| LockError::config("a TLS certificate is not in PEM format"))
}

#[derive(Clone, Debug)]
struct Trust {
    chains: Arc<WebPkiServerVerifier>,
    /// The certificates in `tls_ca`.
    given: Arc<[CertificateDer<'static>]>,
}

impl Trust {
    fn new(options: &TlsOptions, provider: &Arc<CryptoProvider>) -> Result<Self, LockError> {
        let given = options.ca.as_deref().map(certificates).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            given.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let chains = chains.build().map_err(|_| match given {
            Some(_) => LockError::config("tls_ca has no certificate that can be read"),
            None => LockError::config(
                "this system has no root certificates; install ca-certificates, or give tls_ca",
            ),
        })?;
        Ok(Self { chains, given: given.unwrap_or_default().into() })
    }

    fn verify(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        now: UnixTime,
    ) -> Result<(), Error> {
        let result = self.chains.verify_server_cert(certificate, intermediates, name, &[], now);
        // `openssl req -x509` marks its certificate as an authority's, and puts no name where
        // names are looked for. Dates are checked before either shows.
        let result = match result {
            Err(error) if self.given.contains(certificate) && is_authority(&error) => {
                verify_server_name(&certificate.try_into()?, name)
            }
            result => result.map(drop),
        };
        match result {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() && self.given.contains(certificate) => Ok(()),
            result => result,
        }
    }
}

fn is_authority(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(cause))
        if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}

#[derive(Clone, Debug)]
struct Verifier {
    /// `None` with `#insecure`.
    trust: Option<Trust>,
    names: Vec<ServerName<'static>>,
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        sent: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            let verify = |name| trust.verify(certificate, intermediates, name, now);
            verify(sent).or_else(|error| {
                self.names.iter().find_map(|name| verify(name).ok()).ok_or(error)
            })?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |trust| {
            trust.chains.verify_tls12_signature(message, certificate, signature)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |trust| {
            trust.chains.verify_tls13_signature(message, certificate, signature)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
