//! The links listener: its own limit on connections, and TLS if a certificate is configured.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;
use tracing::debug;

use super::listener::ConnectionLimit;
use crate::api::answer_link;
use crate::budget::Holder;
use crate::config::{Config, Identity};
use crate::http::{Server, Socket};
use crate::proxy::Generation;
use crate::upstream::crypto;

type Current = watch::Receiver<Arc<Generation>>;

/// Peers' connections are counted apart from the agent's, so that they cannot crowd it out.
pub fn accept(listener: TcpListener, server: &Server, tracker: &TaskTracker, current: Current) {
    let limits = current.clone();
    let limit =
        Arc::new(move || limits.borrow().gateway.config().limits.connections.min(MAX_CONNECTIONS));
    let connections = ConnectionLimit {
        server: server.clone(),
        open: Default::default(),
        limit,
        holder: Holder::of("links"),
        tracker: Some(tracker.clone()),
    };
    let server = server.clone();
    connections.accept(listener, move |socket| serve(socket, server.clone(), current.clone()));
}

async fn serve(socket: Socket, server: Server, current: Current) {
    let (tls, activity, objection) =
        (current.borrow().links_tls.clone(), socket.activity(), socket.objection());
    let handler = move |request, audit| {
        let (generation, objection) = (current.borrow().clone(), objection.clone());
        async move {
            match objection {
                Some(refusal) => Err(refusal.hint("Try again shortly.")),
                None => answer_link(request, &generation.gateway, &audit).await,
            }
        }
    };
    let Some(tls) = tls else { return server.serve_plain(socket, handler).await };
    let handshake =
        server.budget.pool.offload(Holder::of("links"), TlsAcceptor::from(tls).accept(socket));
    match timeout(Server::HEAD_TIMEOUT, handshake).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(stream) => server.serve(stream, activity, false, handler).await,
        Err(error) => debug!(%error, "TLS failed on the links listener"),
    }
}

/// HTTP/1.1 only: with one request to a connection, the limit on connections bounds the work too.
pub fn tls(config: &Config) -> io::Result<Option<Arc<ServerConfig>>> {
    let build = |Identity { chain, key }: &Identity| {
        ServerConfig::builder_with_provider(Arc::new(crypto()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), key.clone_key())
    };
    config
        .links
        .tls
        .as_ref()
        .map(|identity| build(identity).map(Arc::new).map_err(io::Error::other))
        .transpose()
}

const MAX_CONNECTIONS: usize = 1000;
