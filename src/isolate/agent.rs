//! How the A2A relay reaches an agent inside the sandbox.
//!
//! reqwest takes no socket that it did not open, so it connects to a Unix socket of this process,
//! and each such connection is joined to one inside. A TCP port would let others past the relay.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use reqwest::ClientBuilder;
use tokio::net::{UnixListener, UnixStream};
use tower::Service;

use super::Sandbox;
use super::forward::join;
use super::openings::agent_port;
use crate::config::Config;

/// Wraps reqwest's connector. It connects inside first, so that a failure there is reqwest's own.
#[derive(Clone)]
struct Connector<S> {
    inner: S,
    sandbox: Sandbox,
    port: u16,
    listener: Arc<UnixListener>,
}

impl Sandbox {
    pub fn reach_agent(&self, client: ClientBuilder, config: &Config) -> io::Result<ClientBuilder> {
        let Some(port) = agent_port(config) else { return Ok(client) };
        let name = PathBuf::from(format!("\0fetchgate-{:032x}", rand::random::<u128>()));
        let (sandbox, listener) = (self.clone(), Arc::new(UnixListener::bind(&name)?));
        let layer = tower::layer::layer_fn(move |inner| Connector {
            inner,
            sandbox: sandbox.clone(),
            port,
            listener: listener.clone(),
        });
        Ok(client.unix_socket(name).connector_layer(layer))
    }
}

impl<S, R> Service<R> for Connector<S>
where
    S: Service<R, Error = Box<dyn Error + Send + Sync>, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let Self { mut inner, sandbox, port, listener } = self.clone();
        Box::pin(async move {
            let agent = sandbox.connect(port).await?;
            tokio::spawn(async move {
                if let Ok(relay) = accept_own(&listener).await {
                    join(relay, agent).await;
                }
            });
            inner.call(request).await
        })
    }
}

async fn accept_own(listener: &UnixListener) -> io::Result<UnixStream> {
    loop {
        let (stream, _) = listener.accept().await?;
        if stream.peer_cred()?.pid() == Some(std::process::id().cast_signed()) {
            return Ok(stream);
        }
    }
}
