//! An HTTP client for the endpoints that the operator names: the bucket, an MCP server, a daemon.
//! They are trusted, so the address policy does not apply. No peer's URL may ever come here.

use std::io;
use std::time::Duration;

use super::Roots;

#[expect(clippy::disallowed_methods, reason = "the operator names these endpoints")]
pub fn named_endpoint_client(
    roots: &Roots,
    read_timeout: Option<Duration>,
) -> io::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(5))
        // Each idle connection keeps its buffers, and a burst could leave thousands open.
        .pool_max_idle_per_host(32)
        .user_agent(concat!("fetchgate/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(roots.client_config()?);
    if let Some(limit) = read_timeout {
        builder = builder.read_timeout(limit);
    }
    builder.build().map_err(io::Error::other)
}
