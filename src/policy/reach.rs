//! What a policy could allow, before there is a request to judge.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::Method;
use ipnet::IpNet;

use super::host::Scope;
use super::{
    Action, Decision, Host, HostPattern, Mode, Origin, Policy, Purpose, Rule, Settings, objection,
};
use crate::refusal::Refusal;

impl Policy {
    /// Each port that some rule opens, with the one host that it is for, if it is for only one.
    pub fn open_ports(&self) -> impl Iterator<Item = (Option<&Host>, u16)> {
        let rules = self.rules().iter().chain([self.fallback()]).filter(|rule| rule.can_allow());
        rules.flat_map(|rule| {
            rule.hosts.iter().flat_map(|pattern| {
                let only =
                    if let Scope::Exactly(host) = &pattern.scope { Some(host) } else { None };
                let usual = rule.settings.ports.iter().copied();
                let usual = usual.chain(rule.settings.allow_http.then_some(80));
                let ports = usual.filter(|_| pattern.port.is_none()).chain(pattern.port);
                ports.map(move |port| (only, port))
            })
        })
    }

    /// The hosts that a tunnel rule names with this port.
    pub fn tunnelled_at(&self, port: u16) -> impl Iterator<Item = &Host> {
        let tunnels = self.rules().iter().filter(|rule| rule.settings.action == Action::Tunnel);
        tunnels.flat_map(|rule| &rule.hosts).filter_map(move |pattern| match &pattern.scope {
            Scope::Exactly(host) if pattern.port == Some(port) => Some(host),
            _ => None,
        })
    }

    /// For a server that the agent has started itself, at this port of the loopback. `None` if a rule
    /// names it.
    pub fn own_server(&self, origin: &Origin, action: Action) -> Option<Decision> {
        if self.candidates(origin).iter().any(|rule| rule.hosts != [HostPattern::ANY]) {
            return None;
        }
        let base = &self.fallback().settings;
        let host = Some(origin.host.clone())
            .filter(Host::is_loopback)
            .unwrap_or(Host::Ip(Ipv4Addr::LOCALHOST.into()));
        let allow_networks = [
            IpNet::from(IpAddr::from(Ipv4Addr::LOCALHOST)),
            IpAddr::from(Ipv6Addr::LOCALHOST).into(),
        ];
        let settings = Settings {
            action,
            allow_http: true,
            allow_networks: allow_networks.into(),
            ..base.clone()
        };
        let rule = Rule::new(Some(OWN_SERVER.to_owned()), settings).into();
        Some(Decision {
            origin: Origin { host, ..origin.clone() },
            rule,
            action,
            verdict: Ok(Vec::new()),
            is_use: true,
        })
    }

    /// The rules that could let some request to this host through, each with a port for it. If there
    /// is none, the refusal is the one for `origin` itself.
    pub fn could_allow(
        &self,
        origin: &Origin,
        client: Option<&str>,
    ) -> Result<Vec<(&Rule, Origin)>, Refusal> {
        let is_for_host = |(only, _): &(Option<&Host>, _)| only.is_none_or(|it| *it == origin.host);
        let ports: BTreeSet<_> = self.open_ports().filter(is_for_host).map(|(_, it)| it).collect();
        let mut allowing = Vec::new();
        // The port that was asked about comes first, so that a hint is for that one.
        let (asked, others): (Vec<_>, _) = ports.into_iter().partition(|&port| port == origin.port);
        for port in [asked, others].concat() {
            let origin = Origin { port, ..origin.clone() };
            let rules = self.candidates(&origin).into_iter().chain([self.fallback()]);
            for rule in rules.filter(|rule| rule.selects_client(client)) {
                if rule.can_allow() && rule.permits_port(&origin) {
                    allowing.push((&**rule, origin.clone()));
                }
                if !rule.needs_request() {
                    break;
                }
            }
        }
        if allowing.is_empty() {
            let (root, purpose) = (origin.clone().root(), Purpose::Service);
            let decision = self.decide(&root, &Method::GET, client, purpose);
            return Err(decision.verdict.err().unwrap_or_else(|| objection::to_host(origin)));
        }
        Ok(allowing)
    }
}

impl Rule {
    pub(super) fn is_for_own_server(&self) -> bool {
        self.label() == OWN_SERVER
    }

    fn can_allow(&self) -> bool {
        self.settings.action != Action::Deny || self.settings.mode == Mode::Report
    }
}

/// No rule of a file can have such a name.
const OWN_SERVER: &str = "--own-server";
