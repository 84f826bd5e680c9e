//! An HTTP client for the endpoints that the operator names: the bucket, an MCP server, a daemon,
//! an agent.
//! They are trusted, so the address policy does not apply. No peer's URL may ever come here.

use std::io;
use std::time::Duration;

use super::Roots;

pub fn named_endpoint_client(
    roots: &Roots,
    read_timeout: Option<Duration>,
) -> io::Result<reqwest::Client> {
    let builder = builder(roots)?.user_agent(concat!("fetchgate/", env!("CARGO_PKG_VERSION")));
    read_timeout
        .into_iter()
        .fold(builder, reqwest::ClientBuilder::read_timeout)
        .build()
        .map_err(io::Error::other)
}

/// For the agent behind the A2A relay. Its server may close an idle connection after as little as
/// two seconds, and a message that crossed that close could not safely be sent again.
pub fn agent_client(roots: &Roots) -> io::Result<reqwest::Client> {
    builder(roots)?.pool_idle_timeout(Duration::from_secs(1)).build().map_err(io::Error::other)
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
