//! An https server on loopback, with one good file and several bad ones.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::Result;

pub const REPORT: &[u8] = b"%PDF-1.7\nThe quarterly report.\n%%EOF\n";

/// Serves [`answer`] over https on a free port, and writes its CA to `origin-ca.pem`.
pub async fn start(folder: &Path) -> Result<u16> {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "the tour's origin CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (ca, key) = (CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?, KeyPair::generate()?);
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?;
    std::fs::write(folder.join("origin-ca.pem"), ca.pem())?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())?;
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(socket).await else { continue };
            let service = service_fn(async |request: Request<_>| answer(request.uri().path()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(port)
}

fn answer(path: &str) -> http::Result<Response<Full<Bytes>>> {
    let pdf = Response::builder().header("Content-Type", "application/pdf");
    match path {
        "/report.pdf" => pdf.body(REPORT.into()),
        "/huge.pdf" => pdf.body([REPORT, &vec![0; 2 << 20]].concat().into()),
        "/login.pdf" => pdf.body("<!DOCTYPE html><title>Sign in</title>".into()),
        "/swapped.pdf" => pdf.body("%PDF-1.7\nAnother report.\n%%EOF\n".into()),
        "/moved.pdf" => pdf.status(302).header("Location", "https://cdn.test/a").body("".into()),
        _ => Response::builder().status(403).body("<Error>Request has expired</Error>".into()),
    }
}
