//! The agent's own URLs, which a peer can reach only through the relay.

use http::header::{HeaderMap, HeaderValue, LOCATION};

use crate::config::Config;
use crate::net::is_this_machine;
use crate::policy::{Host, Origin, Scheme, Target};

pub struct OwnUrls<'a> {
    agent: &'a Origin,
    /// How peers reach the relay, and the port that it listens on.
    relay: Target,
    listen_port: u16,
}

impl<'a> OwnUrls<'a> {
    /// `None` if there is no relay.
    pub fn of(config: &'a Config) -> Option<Self> {
        let (agent, listen_port) = (&config.relay.as_ref()?.agent, config.listen.a2a?.port());
        Some(Self { agent, relay: config.relay_url()?, listen_port })
    }

    /// The relay's URL, with no final slash.
    pub fn base(&self) -> String {
        self.relay.to_string().trim_end_matches('/').to_owned()
    }

    /// The relay's URL for an http or https one of the agent's. `None` for any other.
    pub fn relayed(&self, url: &str) -> Option<String> {
        let (scheme, _) = url.split_once("://")?;
        (Scheme::parse(scheme).is_ok() && self.is_own(url)).then(|| self.at(split_origin(url).1))
    }

    /// The relay's URL for a path at the agent.
    pub fn at(&self, path: &str) -> String {
        // An agent that was told its public URL has the prefix already.
        let rest = path.strip_prefix(self.relay.path().trim_end_matches('/'));
        let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
        self.base() + rest.unwrap_or(path)
    }

    /// Whether `url`, of any scheme, has the agent's host and port.
    pub fn is_own(&self, url: &str) -> bool {
        let Some((scheme, authority)) = split_origin(url).0.split_once("://") else { return false };
        let is_secure = ["https", "wss"].iter().any(|name| scheme.eq_ignore_ascii_case(name));
        let scheme = if is_secure { Scheme::Https } else { Scheme::Http };
        let Ok(origin) = Origin::parse(scheme, authority) else { return false };
        let is_agents = |host: &Host| {
            *host == self.agent.host
                || is_anyones(host)
                || (is_this_machine(host) && is_this_machine(&self.agent.host))
        };
        // The agent sees the peer's Host, but not whether it used TLS.
        let is_echo = origin.scheme != self.relay.origin.scheme
            && origin.authority().to_string() == self.relay.origin.authority().to_string();
        (origin.port == self.agent.port && is_agents(&origin.host)) || is_echo
    }

    /// Whether `url` leads to the relay as it is.
    pub fn is_relays(&self, url: &str) -> bool {
        Target::parse(url).is_ok_and(|Target { origin, .. }| {
            origin == self.relay.origin
                || (origin.port == self.listen_port && is_this_machine(&origin.host))
        })
    }
}

/// A redirect to the agent's own address would lead the peer past the relay, or nowhere.
pub fn relocate(answer: &mut HeaderMap, config: &Config) {
    let relayed = || OwnUrls::of(config)?.relayed(answer.get(LOCATION)?.to_str().ok()?);
    if let Some(location) = relayed().and_then(|url| HeaderValue::try_from(url).ok()) {
        answer.insert(LOCATION, location);
    }
}

/// Whether every machine takes this name for itself.
fn is_anyones(host: &Host) -> bool {
    host.is_loopback() || matches!(host, Host::Ip(ip) if ip.is_unspecified())
}

fn split_origin(url: &str) -> (&str, &str) {
    let host = url.find("://").map_or(0, |at| at + 3);
    url.split_at(url[host..].find(['/', '?', '#']).map_or(url.len(), |length| host + length))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::tests::Rig;

    #[tokio::test]
    async fn only_the_agents_port_on_this_machine_becomes_the_relays_and_a_prefix_is_never_doubled()
    {
        let rig = Rig::new(
            "listen.a2a = '127.0.0.1:8080'
             a2a = { agent = 'http://127.0.0.1:8000', url = 'https://a.test/bill' }",
        );
        let own = OwnUrls::of(rig.files.config()).unwrap();
        let by_name =
            format!("http://{}:8000/", rustix::system::uname().nodename().to_string_lossy());
        for (url, expected) in [
            ("http://0.0.0.0:8000", Some("")),
            ("http://localhost:8000/rpc/?x#y", Some("/rpc/?x#y")),
            ("http://[::1]:8000/billing", Some("/billing")),
            (&by_name, Some("/")),
            ("http://a.test/bill/rpc", Some("/rpc")),
            ("https://a.test/other", None),
            ("http://localhost:8001/", None),
            ("http://vendor.test:8000/", None),
            ("ws://localhost:8000/", None),
            ("see http://localhost:8000/", None),
        ] {
            assert_eq!(
                own.relayed(url),
                expected.map(|path| format!("https://a.test/bill{path}")),
                "{url}"
            );
        }
    }
}
