//! TLS towards origins. The certificate is always verified.

use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::{self, kx_group};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::config::Config;
use crate::http::Wire;
use crate::observe::notice;
use crate::policy::Origin;
use crate::refusal::{Code, Refusal};

/// The cryptography for every TLS connection, in or out.
pub fn crypto() -> CryptoProvider {
    CryptoProvider {
        // ring's AES-GCM uses vector AES on processors that lack AVX-512, and AWS-LC's does not.
        cipher_suites: ring::DEFAULT_CIPHER_SUITES.to_vec(),
        // The default leads with P-384, which costs a slow key for every new origin.
        kx_groups: vec![
            kx_group::X25519MLKEM768,
            kx_group::X25519,
            kx_group::SECP256R1,
            kx_group::SECP384R1,
        ],
        ..aws_lc_rs::default_provider()
    }
}

/// The system's trusted roots and `extra_roots`.
pub struct Roots(pub Vec<CertificateDer<'static>>);

impl Roots {
    pub fn load(config: &Config) -> Self {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.extend(config.tls.extra_roots.iter().cloned());
        if roots.is_empty() {
            notice(
                "no trusted roots were found, so no https origin can be verified; install ca-certificates or set extra_roots under [tls]",
            );
        }
        Self(roots)
    }

    pub fn client_config(&self) -> io::Result<ClientConfig> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.0.iter().map(|root| CertificateDer::from(&**root)));
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto()));
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        Ok(builder.with_root_certificates(store).with_no_client_auth())
    }
}

pub struct Connector {
    any: TlsConnector,
    http1: TlsConnector,
}

impl Connector {
    pub fn new(roots: &Roots) -> io::Result<Self> {
        let mut config = roots.client_config()?;
        config.resumption = Resumption::in_memory_sessions(SESSIONS);
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Ok(Self { any: offering(&[b"h2", b"http/1.1"]), http1: offering(&[b"http/1.1"]) })
    }

    /// Also says whether the origin chose HTTP/2.
    pub fn connect(
        &self,
        origin: &Origin,
        wire: Wire,
        offer_h2: bool,
    ) -> impl Future<Output = Result<(TlsStream<Wire>, bool), Refusal>> + use<> {
        let connector = if offer_h2 { self.any.clone() } else { self.http1.clone() };
        let host = origin.host.clone();
        async move {
            let refuse = |cause: String| {
                Refusal::new(Code::TlsError, format!("TLS with {host} failed: {cause}"))
            };
            let name =
                ServerName::try_from(host.bare()).map_err(|error| refuse(error.to_string()))?;
            let stream =
                connector.connect(name, wire).await.map_err(|error| refuse(error.to_string()))?;
            let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok((stream, is_h2))
        }
    }
}

/// rustls keeps eight tickets for each server, so this is 256 servers.
const SESSIONS: usize = 2048;
