//! Both ends of a connection, for the tests of what is built on one.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedCipherSuite};
use tokio::net::{TcpListener, TcpStream};

use crate::upstream::crypto;

#[expect(clippy::disallowed_methods, reason = "it connects only to the listener that it has made")]
pub async fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (near, listener.accept().await.unwrap().0)
}

pub fn server_name() -> ServerName<'static> {
    "0.origin.test".try_into().unwrap()
}

/// A server with one suite, and a client that trusts it. Each of the certificate's `names` takes
/// about 20 bytes.
pub fn tls_pair(
    servers: SupportedCipherSuite,
    clients: &[SupportedCipherSuite],
    names: usize,
) -> (ServerConfig, ClientConfig) {
    let names: Vec<_> = (0..names).map(|number| format!("{number}.origin.test")).collect();
    let identity = rcgen::generate_simple_self_signed(names).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let provider = |cipher_suites| Arc::new(CryptoProvider { cipher_suites, ..crypto() });
    let server = ServerConfig::builder_with_provider(provider(vec![servers]))
        .with_protocol_versions(&[servers.version()])
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.into()], identity.signing_key.into())
        .unwrap();
    let client = ClientConfig::builder_with_provider(provider(clients.to_vec()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    (server, client)
}
