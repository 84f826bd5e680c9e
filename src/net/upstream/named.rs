//! An HTTP client for the endpoints that the operator names: the bucket, an MCP server, a daemon.
//! They are trusted, so the address policy does not apply. No peer's URL may ever come here.

use std::io;
use std::time::Duration;

use super::Roots;
use crate::config::{Bypass, UpstreamProxy};
use crate::policy::Host;

pub const USER_AGENT: &str = concat!("fetchgate/", env!("CARGO_PKG_VERSION"));

pub fn named_endpoint_client(
    roots: &Roots,
    read_timeout: Option<Duration>,
) -> io::Result<reqwest::Client> {
    let builder = builder(roots)?.user_agent(USER_AGENT);
    read_timeout
        .into_iter()
        .fold(builder, reqwest::ClientBuilder::read_timeout)
        .build()
        .map_err(io::Error::other)
}

/// For an MCP server at `url`, which may lie beyond the upstream proxy. A load balancer may route by
/// a cookie.
pub async fn mcp_client(
    url: &reqwest::Url,
    via: Option<&UpstreamProxy>,
    roots: &Roots,
) -> io::Result<reqwest::Client> {
    let mut builder = builder(roots)?.user_agent(USER_AGENT).cookie_store(true);
    if let Some(via) = via
        && !is_bypassed(url, via).await
    {
        let proxy = reqwest::Proxy::all(via.origin.to_string()).map_err(io::Error::other)?;
        let password = via.authorization.as_ref().and_then(|value| value.expose().parse().ok());
        builder = builder.proxy(password.into_iter().fold(proxy, reqwest::Proxy::custom_http_auth));
    }
    builder.build().map_err(io::Error::other)
}

#[expect(clippy::disallowed_methods, reason = "the operator names this endpoint")]
async fn is_bypassed(url: &reqwest::Url, via: &UpstreamProxy) -> bool {
    let port = url.port_or_known_default().unwrap_or_default();
    let Some((host, _)) = url.host_str().and_then(Host::parse_with_port) else { return false };
    for bypass in &via.bypass {
        let is_listed = match bypass {
            Bypass::Hosts(hosts) => hosts.matches(&host, port),
            Bypass::Network(network) => {
                let addresses = tokio::net::lookup_host((host.bare(), port)).await;
                addresses.is_ok_and(|mut all| all.any(|address| network.contains(&address.ip())))
            }
        };
        if is_listed {
            return true;
        }
    }
    host.is_loopback()
}

#[expect(clippy::disallowed_methods, reason = "the operator names these endpoints")]
fn builder(roots: &Roots) -> io::Result<reqwest::ClientBuilder> {
    Ok(reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5))
        // Each idle connection keeps its buffers, and a burst could leave thousands open.
        .pool_max_idle_per_host(32)
        .tls_backend_preconfigured(roots.client_config()?))
}
