//! The authority that signs the origins' certificates.

use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    /// In place of a name: a server that shows the CA's own certificate, as `openssl req -x509` makes it.
    pub const ITSELF: &str = "";

    /// The one that every gate has in `extra_roots`.
    pub fn trusted() -> Arc<Self> {
        static TRUSTED: LazyLock<Arc<Ca>> = LazyLock::new(|| Ca::new("origins' test CA"));
        TRUSTED.clone()
    }

    pub fn new(name: &str) -> Arc<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Arc::new(Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    pub fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    pub fn server_config(&self, name: &str, alpn: &[&str]) -> Arc<ServerConfig> {
        let (certificate, key) = match name {
            Self::ITSELF => (self.0.der().clone(), KeyPair::from_pem(&self.key_pem()).unwrap()),
            _ => {
                let (certificate, key) = self.issue(name);
                (certificate.into(), key)
            }
        };
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key.into())
            .unwrap();
        config.alpn_protocols = protocols(alpn);
        Arc::new(config)
    }
}

/// For a client that trusts only the certificates in `roots`, which is PEM.
pub fn client_config(roots: &str, alpn: &[&str]) -> Arc<ClientConfig> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(store)
        .with_no_client_auth();
    config.alpn_protocols = protocols(alpn);
    Arc::new(config)
}

fn protocols(alpn: &[&str]) -> Vec<Vec<u8>> {
    alpn.iter().map(|name| name.as_bytes().to_vec()).collect()
}
