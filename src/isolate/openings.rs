//! The addresses inside a sandbox that fetchgate listens on.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::{EVERY_ADDRESS, LOOPBACK};
use crate::config::Config;
use crate::policy::Host;

/// Gives the sockets their canonical paths, and fails if a port clashes with one of the command's.
pub fn check(config: &mut Config) -> Result<(), String> {
    for path in &mut config.run.sockets {
        let missing = |error| format!("--socket {}: {error}", path.display());
        *path = path.canonicalize().map_err(missing)?;
    }
    let agent = agent_port(config);
    if let Some(port) = config.run.publish.iter().map(|it| it.inner).find(|&it| Some(it) == agent) {
        return Err(format!(
            "--publish would let peers reach the agent's port {port} past the A2A relay"
        ));
    }
    match config.run.forwarded_on_loopback().find(|&port| is_the_commands(port, config)) {
        Some(port) => Err(format!("--forward {port} takes a port that the command listens on")),
        None => Ok(()),
    }
}

/// Where the command is told that the proxy is. An agent's sender of notifications may refuse to
/// dial anything but a public address, and inside, every address is ours.
pub fn proxy(config: &Config) -> SocketAddr {
    let own = config.listen.proxy;
    if config.relay.is_some() { SocketAddr::new(UNUSED_PUBLIC_ADDRESS, own.port()) } else { own }
}

/// Where the command's connections can arrive. No two of these overlap. `is_served` says whether
/// something outside listens on a port of the loopback. If not, the command may want it for itself.
pub fn addresses(config: &Config, is_served: impl Fn(u16) -> bool) -> BTreeSet<SocketAddr> {
    let mut all = BTreeSet::from([config.listen.proxy, proxy(config)]);
    let mut add = |ips: &[_], port| all.extend(ips.iter().map(|&ip| SocketAddr::new(ip, port)));
    config.run.forwarded_on_loopback().for_each(|port| add(&LOOPBACK, port));
    for (only, port) in config.policy.open_ports() {
        match only.filter(|host| host.is_loopback()) {
            _ if is_the_commands(port, config) => {}
            Some(_) if !is_served(port) => {}
            Some(Host::Ip(ip)) => add(&[*ip], port),
            Some(Host::Name(_)) => add(&LOOPBACK, port),
            None => add(&EVERY_ADDRESS, port),
        }
    }
    let is_covered = |address: &SocketAddr| {
        !address.ip().is_unspecified()
            && all.contains(&SocketAddr::new(EVERY_ADDRESS[0], address.port()))
    };
    all.iter().copied().filter(|address| !is_covered(address)).collect()
}

/// Whether the command is known to listen on it, so that it has to stay free.
pub fn is_the_commands(port: u16, config: &Config) -> bool {
    config.run.publish.iter().any(|published| published.inner == port)
        || agent_port(config) == Some(port)
}

/// Unless the relay's agent is on another machine, it is the command.
fn agent_port(config: &Config) -> Option<u16> {
    let agent = &config.relay.as_ref()?.agent;
    agent.host.is_loopback().then_some(agent.port)
}

/// The anycast address of 6to4 relays, which RFC 7526 retired.
const UNUSED_PUBLIC_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 88, 99, 1));
