//! The A2A relay's settings, from `[listen]`, `[a2a]` and the flags.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use super::error::Problem;
use super::referenced::Reader;
use super::sections::check_client;
use super::values::{Text, parse_listen_address};
use super::{Config, Identity, Source, file};
use crate::policy::{Host, Origin, Scheme, Target};

#[derive(Debug, PartialEq)]
pub struct Relay {
    pub agent: Origin,
    /// How peers reach it, if not at the address that it listens on.
    pub url: Option<Target>,
    pub tls: Option<Identity>,
    /// Whose rules and files apply.
    pub client: Option<String>,
}

/// `--a2a [ADDR:]PORT:AGENT_PORT`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RelayFlag {
    pub listen: SocketAddr,
    agent_port: u16,
}

impl FromStr for RelayFlag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (listen, agent_port) = text.rsplit_once(':')?;
            let listen = parse_listen_address(listen)?;
            Some(Self { listen, agent_port: agent_port.parse().ok().filter(|&port| port != 0)? })
        };
        read().ok_or_else(|| {
            "write PORT:AGENT_PORT, as in 8080:8000, or ADDR:PORT:AGENT_PORT".to_owned()
        })
    }
}

impl Config {
    /// Whether the agent behind the relay may be this client of the proxy.
    pub fn relay_serves(&self, client: Option<&str>) -> bool {
        let is_other = |own: &str| client.is_some_and(|client| client != own);
        self.relay.as_ref().is_some_and(|relay| !relay.client.as_deref().is_some_and(is_other))
    }

    /// How peers reach the A2A relay, if there is one.
    pub fn relay_url(&self) -> Option<Target> {
        let (relay, address) = self.relay.as_ref().zip(self.listen.a2a)?;
        let scheme = if relay.tls.is_some() { Scheme::Https } else { Scheme::Http };
        let own = || Origin { scheme, host: Host::Ip(address.ip()), port: address.port() }.root();
        Some(relay.url.clone().unwrap_or_else(own))
    }
}

pub(super) fn build(
    table: &mut file::A2a,
    listen: Option<SocketAddr>,
    clients: &BTreeSet<&str>,
    source: &Source,
    reader: &Reader,
) -> Result<Option<Relay>, Problem> {
    let on_loopback = |flag: RelayFlag| Origin {
        scheme: Scheme::Http,
        host: Host::Ip(Ipv4Addr::LOCALHOST.into()),
        port: flag.agent_port,
    };
    let url = source.a2a_url.clone().or(table.url.take().map(|Text(url)| url));
    let (agent, listen) = match (source.a2a.map(on_loopback), table.agent.take(), listen) {
        (Some(agent), _, Some(listen)) => (agent, listen),
        (None, Some(key), Some(listen)) => (key.into_inner().0, listen),
        (_, Some(key), None) => {
            return Err(Problem::at(&key, "say where the relay listens: set a2a under [listen]"));
        }
        (_, None, Some(_)) => {
            return Err(Problem::unplaced(
                "a2a under [listen] needs an agent to relay to: set agent under [a2a]",
            ));
        }
        _ if source.a2a_url.is_some() => {
            return Err(Problem::unplaced("--a2a-url needs --a2a, or a2a under [listen]"));
        }
        // A file may hold the relay's other settings for the commands that pass --a2a.
        _ => return Ok(None),
    };
    if url.is_none() && listen.ip().is_unspecified() {
        return Err(Problem::unplaced(format!(
            "{listen} is every address, so say how peers reach it: pass --a2a-url, or set url under [a2a]"
        )));
    }
    if agent.port == listen.port()
        && agent.host.is_loopback()
        && (listen.ip().is_loopback() || listen.ip().is_unspecified())
    {
        return Err(Problem::unplaced("the A2A relay and its agent cannot have the same port"));
    }
    if let Some(name) = &table.client {
        check_client(name, clients)?;
    }
    Ok(Some(Relay {
        agent,
        url,
        tls: reader.identity(
            table.tls_cert.take(),
            table.tls_key.take(),
            "tls_cert and tls_key",
        )?,
        client: table.client.take().map(toml::Spanned::into_inner),
    }))
}
