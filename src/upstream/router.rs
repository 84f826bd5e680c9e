//! From an origin to the addresses at which a rule allows it to be reached.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::resolve::Resolver;
use crate::config::Config;
use crate::policy::{Host, Origin, Rule, Topology, Vetted};
use crate::refusal::Refusal;

pub struct Router {
    resolver: Resolver,
    topology: Topology,
    /// Stands in for every lookup.
    assumed: Option<Arc<[IpAddr]>>,
}

impl Router {
    pub fn new(config: &Config) -> io::Result<Self> {
        let resolver = Resolver::new(&config.dns.servers)?;
        Ok(Self { resolver, topology: topology(config), assumed: None })
    }

    /// Takes every name to have these addresses, if there are any. They are vetted like any answer.
    pub fn assuming(self, addresses: &[IpAddr]) -> Self {
        Self { assumed: (!addresses.is_empty()).then(|| addresses.into()), ..self }
    }

    /// One lookup, which may take `timeout`.
    pub async fn vet(
        &self,
        rule: &Rule,
        origin: &Origin,
        timeout: Duration,
    ) -> Result<Vec<Vetted>, Refusal> {
        match (&origin.host, &self.assumed) {
            (Host::Ip(ip), _) => self.vet_answer(rule, origin, &[*ip]),
            (Host::Name(_), Some(answer)) => self.vet_answer(rule, origin, answer),
            (Host::Name(name), None) => {
                self.vet_answer(rule, origin, &self.resolver.resolve(name, timeout).await?)
            }
        }
    }

    pub fn vet_answer(
        &self,
        rule: &Rule,
        origin: &Origin,
        answer: &[IpAddr],
    ) -> Result<Vec<Vetted>, Refusal> {
        self.topology.vet(rule, origin, answer)
    }
}

/// The network as this process sees it. A listener on every address is on each interface.
fn topology(config: &Config) -> Topology {
    let mut listeners: Vec<SocketAddr> = config.listen.addresses().collect();
    let everywhere: Vec<_> =
        listeners.iter().filter(|own| own.ip().is_unspecified()).map(SocketAddr::port).collect();
    if !everywhere.is_empty() {
        for interface in if_addrs::get_if_addrs().unwrap_or_default() {
            listeners.extend(everywhere.iter().map(|&port| SocketAddr::new(interface.ip(), port)));
        }
    }
    Topology { nat64_prefixes: config.dns.nat64_prefixes.clone(), listeners }
}
