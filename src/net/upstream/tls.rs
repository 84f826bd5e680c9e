//! TLS towards origins. The certificate is always verified.

use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{self, kx_group};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig, Error, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::certificate::Verifier;
use crate::config::Config;
use crate::net::Wire;
use crate::observe::notice;
use crate::policy::{Origin, Purpose};
use crate::refusal::{Code, Refusal};

/// The cryptography for every TLS connection, in or out.
pub fn crypto() -> CryptoProvider {
    CryptoProvider {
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

#[derive(Default)]
pub struct Roots {
    system: Vec<CertificateDer<'static>>,
    extra: Vec<CertificateDer<'static>>,
}

impl Roots {
    pub fn load(config: &Config) -> Self {
        let system = rustls_native_certs::load_native_certs().certs;
        let roots = Self { system, extra: config.tls.extra_roots.clone() };
        if roots.iter().next().is_none() {
            notice(
                "no trusted roots were found, so no https origin can be verified; install ca-certificates or set extra_roots under [tls]",
            );
        }
        roots
    }

    pub fn iter(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.system.iter().chain(&self.extra)
    }

    pub fn client_config(&self) -> io::Result<ClientConfig> {
        let (provider, mut roots) = (crypto(), RootCertStore::empty());
        roots.add_parsable_certificates(self.iter().map(|root| CertificateDer::from(&**root)));
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { roots, listed: self.extra.clone(), algorithms });
        let builder = ClientConfig::builder_with_provider(Arc::new(provider));
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }
}

/// On the refusal for an origin that takes none of the HTTP versions that it was offered.
#[derive(Clone)]
pub struct NoCommonProtocol;

pub struct Connector {
    any: Arc<ClientConfig>,
    http1: Arc<ClientConfig>,
}

impl Connector {
    pub fn new(roots: &Roots) -> io::Result<Self> {
        let mut config = roots.client_config()?;
        config.resumption = Resumption::in_memory_sessions(SESSIONS);
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            Arc::new(config)
        };
        Ok(Self { any: offering(&[b"h2", b"http/1.1"]), http1: offering(&[b"http/1.1"]) })
    }

    pub fn connect(
        &self,
        origin: &Origin,
        wire: Wire,
        offer_h2: bool,
        purpose: Purpose,
    ) -> impl Future<Output = Result<TlsStream<Wire>, Refusal>> + use<> {
        let config = if offer_h2 { self.any.clone() } else { self.http1.clone() };
        let origin = origin.clone();
        async move {
            let handshake = async {
                let name = ServerName::try_from(origin.host.bare()).map_err(io::Error::other)?;
                TlsConnector::from(config).connect(name, wire).await
            };
            handshake.await.map_err(|error| refuse(&origin, &error, purpose))
        }
    }
}

fn refuse(origin: &Origin, error: &io::Error, purpose: Purpose) -> Refusal {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use CertificateError as Bad;

    let refusal = Refusal::new(Code::TlsError, format!("TLS with {} failed: {error}", origin.host));
    let tunnel = match purpose {
        Purpose::Service => format!(
            " To leave TLS to the program, with no other check, pass --tunnel {}.",
            origin.authority()
        ),
        Purpose::PeerFile => String::new(),
    };
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(Bad::UnknownIssuer)) => refusal.hint(
            "Add the certificate of its issuer to extra_roots under [tls]. That is a private CA's, \
             the origin's own if it is self-signed, or an intermediate that the origin fails to send.",
        ),
        Some(Error::InvalidCertificate(
            Bad::Expired | Bad::ExpiredContext { .. } | Bad::NotValidYet | Bad::NotValidYetContext { .. },
        )) => refusal.hint("Check this machine's clock. If it is right, the origin needs a new certificate."),
        Some(Error::InvalidCertificate(Bad::NotValidForName | Bad::NotValidForNameContext { .. })) => {
            refusal.hint(format!("Use a host name in the certificate's subjectAltName. One that has only a common name has to be issued again.{tunnel}"))
        }
        Some(
            Error::PeerIncompatible(_)
            | Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion),
        ) => refusal.hint(format!(
            "The origin has to offer TLS 1.3, or 1.2 with ECDHE and AES-GCM or ChaCha20, \
             and ask for no client certificate.{tunnel}"
        )),
        Some(Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => {
            refusal.hint(format!("The origin does not take this version of HTTP.{tunnel}")).attach(NoCommonProtocol)
        }
        Some(Error::InvalidMessage(_)) => refusal.hint("Check the port: it does not seem to speak TLS."),
        Some(_) => {
            let hint = format!("{}{tunnel}", refusal.hint);
            refusal.hint(hint)
        }
        None => refusal.hint(format!("The origin hung up during the handshake. Check the port, and try again.{tunnel}")),
    }
}

/// rustls keeps eight tickets for each server, so this is 256 servers.
const SESSIONS: usize = 2048;
