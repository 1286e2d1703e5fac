//! TLS 1.3, and what each end proves with it.
//!
//! A cluster has one certificate authority. A node's certificate names the node, and not its host, so
//! it holds wherever the node runs. A node shows it at both ends of a connection. A client shows none,
//! and sends a token in its hello.

mod cipher;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use tailrace_wire::access::Digest;
use tailrace_wire::handshake::{Hello, Secret};
use tailrace_wire::{ClusterId, NodeId};

pub use self::cipher::Cipher;
pub use self::stream::Stream;

/// Every node's certificate has this name too, for a caller that does not know whom it will reach.
pub const ANY_NODE: &str = "node.tailrace";

pub fn name_of(node: NodeId, cluster: ClusterId) -> String {
    format!("node-{node}.{cluster}.tailrace")
}

fn named_in(certificate: &CertificateDer) -> Option<(NodeId, ClusterId)> {
    let parse = |name: &str| {
        let name = name.strip_prefix("node-")?.strip_suffix(".tailrace")?;
        let (node, cluster) = name.split_once('.')?;
        Some((NodeId(node.parse().ok()?), cluster.to_owned().try_into().ok()?))
    };
    webpki::EndEntityCert::try_from(certificate).ok()?.valid_dns_names().find_map(parse)
}

pub fn digest(secret: &Secret) -> Digest {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &secret.0);
    Digest(digest.as_ref().try_into().expect("SHA-256 has 32 bytes"))
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("the authority's file holds no certificate in PEM")]
    NoAuthority,
    #[error("the node's file needs a certificate and a private key, both in PEM")]
    NoKey,
    #[error("the certificate names no Tailrace node")]
    NoName,
    #[error("{0}")]
    Tls(#[from] rustls::Error),
}

#[derive(Debug)]
struct Own {
    name: (NodeId, ClusterId),
    chain: Vec<CertificateDer<'static>>,
    server: Arc<ServerConfig>,
}

#[derive(Debug)]
struct Trust {
    verifier: Arc<WebPkiServerVerifier>,
    client: Arc<ClientConfig>,
    own: Option<Own>,
}

/// The default has none, and uses plain TCP.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    trust: Option<Arc<Trust>>,
    token: Secret,
}

/// AES-128 comes first, since it is the fastest where the CPU helps.
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ];
    Arc::new(CryptoProvider { cipher_suites, ..default_provider() })
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    all.ok().filter(|all| !all.is_empty())
}

impl Credentials {
    /// `own` is a node's certificate and key. All is PEM.
    pub fn new(authority: &[u8], own: Option<&[u8]>) -> Result<Self, CredentialsError> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(authority).ok_or(CredentialsError::NoAuthority)? {
            roots.add(certificate)?;
        }
        let (roots, rooted) = (Arc::new(roots), "it has a root, and no revocation list");
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider());
        let verifier = verifier.build().expect(rooted);
        let client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_webpki_verifier(verifier.clone());
        let (mut client, own) = match own {
            None => (client.with_no_client_auth(), None),
            Some(pem) => {
                let found = certificates(pem).zip(PrivateKeyDer::from_pem_slice(pem).ok());
                let (chain, key) = found.ok_or(CredentialsError::NoKey)?;
                let name = named_in(&chain[0]).ok_or(CredentialsError::NoName)?;
                let callers = WebPkiClientVerifier::builder_with_provider(roots, provider());
                let mut server = ServerConfig::builder_with_provider(provider())
                    .with_safe_default_protocol_versions()?
                    .with_client_cert_verifier(
                        callers.allow_unauthenticated().build().expect(rooted),
                    )
                    .with_single_cert(chain.clone(), key.clone_key())?;
                (server.send_tls13_tickets, server.ignore_client_order) = (0, true);
                let client = client.with_client_auth_cert(chain.clone(), key)?;
                (client, Some(Own { name, chain, server: Arc::new(server) }))
            }
        };
        client.resumption = Resumption::disabled();
        let trust = Trust { verifier, client: Arc::new(client), own };
        Ok(Self { trust: Some(Arc::new(trust)), token: Secret::default() })
    }

    #[must_use]
    pub fn with_token(self, token: Secret) -> Self {
        Self { token, ..self }
    }

    pub fn has_tls(&self) -> bool {
        self.trust.is_some()
    }

    pub fn has_token(&self) -> bool {
        !self.token.is_none()
    }

    fn own(&self) -> Option<&Own> {
        self.trust.as_ref()?.own.as_ref()
    }

    /// The node that its certificate names.
    pub fn node(&self) -> Option<(NodeId, ClusterId)> {
        self.own().map(|own| own.name)
    }

    /// Whether others will take its certificate, this long from now.
    pub fn check(&self, ahead: Duration) -> Result<(), CredentialsError> {
        let Some((trust, Own { chain, .. })) = self.trust.as_ref().zip(self.own()) else {
            return Ok(());
        };
        let time =
            UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs()) + ahead);
        let name = ServerName::try_from(ANY_NODE).expect("it is a name");
        trust.verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], time)?;
        Ok(())
    }

    /// The hello as it is sent. A relay's has its client's token. A token never goes to a node that has proved nothing.
    pub(crate) fn sign(&self, mut hello: Hello) -> Hello {
        let token = if hello.token.is_none() { self.token } else { hello.token };
        hello.token = if self.has_tls() { token } else { Secret::default() };
        hello
    }

    pub(crate) fn call(&self, hello: &Hello) -> Result<Option<Cipher>, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(None) };
        let name =
            if hello.to == NodeId(0) { ANY_NODE.into() } else { name_of(hello.to, hello.cluster) };
        let name = ServerName::try_from(name).expect("it is a name");
        Ok(Some(Cipher::new(ClientConnection::new(trust.client.clone(), name)?.into())))
    }

    /// `None` on a node without credentials.
    pub fn answer(&self) -> Option<Cipher> {
        Some(Cipher::new(ServerConnection::new(self.own()?.server.clone()).ok()?.into()))
    }
}
