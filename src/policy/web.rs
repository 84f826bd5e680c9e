//! The policy for peers' URLs, as lists of domains that someone else can apply.
//!
//! An entry of such a list stands for a domain and everything below it.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use http::Method;

use super::host::Scope;
use super::{Action, Host, HostPattern, Mode, Policy, Rule};

pub struct Web<'a> {
    policy: &'a Policy,
    client: Option<&'a str>,
    is_enforced: bool,
    /// Found on first use, since a policy can be long and most requests have no hosted tool.
    deciding: OnceLock<Deciding>,
}

struct Deciding {
    /// Those that could decide on a download, up to the one that takes every other.
    rules: Vec<Arc<Rule>>,
    is_open: bool,
}

impl Policy {
    pub fn web<'a>(&'a self, client: Option<&'a str>) -> Web<'a> {
        Web { policy: self, client, is_enforced: false, deciding: OnceLock::new() }
    }
}

impl Web<'_> {
    /// Without what is only reported.
    pub fn enforced(self) -> Self {
        Self { is_enforced: true, deciding: OnceLock::new(), ..self }
    }

    /// Whether a host that no rule names may be reached.
    pub fn is_open(&self) -> bool {
        self.deciding().is_open
    }

    /// A list that holds every denied name. It may hold more.
    pub fn denied(&self) -> BTreeSet<&str> {
        let denying =
            self.deciding().rules.iter().filter(|rule| rule.settings.action == Action::Deny);
        denying.flat_map(|rule| &rule.hosts).filter_map(domain).collect()
    }

    /// The entries that would open nothing but what is allowed.
    pub fn allowed(&self) -> impl Iterator<Item = &str> {
        let below = |pattern: &&HostPattern| matches!(pattern.scope, Scope::Below(_));
        let hosts = self.deciding().rules.iter().flat_map(|rule| &rule.hosts);
        let named = hosts.filter(below).filter_map(domain);
        named.collect::<BTreeSet<_>>().into_iter().filter(|name| self.allows_all_of(name))
    }

    pub fn allows_all_of(&self, domain: &str) -> bool {
        let Some(Host::Name(name)) = Host::parse(domain) else { return false };
        self.allows_host(domain) && self.allows(Scope::Below(name))
    }

    pub fn allows_host(&self, host: &str) -> bool {
        Host::parse(host).is_some_and(|host| self.allows(Scope::Exactly(host)))
    }

    fn allows(&self, scope: Scope) -> bool {
        let asked = HostPattern { scope, port: Some(443) };
        let covering = asked.covering();
        let Deciding { rules, is_open } = self.deciding();
        for rule in rules.iter().filter(|rule| rule.hosts.iter().any(|it| it.overlaps(&asked))) {
            // Nobody else would check a file's type or digest.
            if rule.settings.action == Action::Deny
                || (!is_open && rule.settings.needs_whole_file())
            {
                return false;
            }
            if rule.paths.is_empty() && rule.hosts.iter().any(|it| covering.contains(it)) {
                return true;
            }
        }
        *is_open
    }

    fn deciding(&self) -> &Deciding {
        let applies = |rule: &&Arc<Rule>| {
            !rule.is_service()
                && rule.selects_client(self.client)
                && rule.selects_method(&Method::GET)
        };
        let is_everything =
            |it: &HostPattern| it.is_any_host() && it.port.is_none_or(|port| port == 443);
        let takes_all =
            |rule: &Arc<Rule>| rule.hosts.iter().any(is_everything) && rule.paths.is_empty();
        let is_waived = |rule: &Rule| self.is_enforced && rule.settings.mode == Mode::Report;
        self.deciding.get_or_init(|| {
            let mut rules: Vec<_> = self.policy.rules().iter().filter(applies).cloned().collect();
            let last = rules.iter().position(takes_all).and_then(|at| rules.drain(at..).next());
            let last = last.as_ref().unwrap_or(self.policy.fallback());
            rules.retain(|rule| rule.settings.action != Action::Deny || !is_waived(rule));
            Deciding { rules, is_open: last.settings.action != Action::Deny || is_waived(last) }
        })
    }
}

fn domain(pattern: &HostPattern) -> Option<&str> {
    match &pattern.scope {
        Scope::Below(name) | Scope::Exactly(Host::Name(name)) => Some(name),
        Scope::Any | Scope::Exactly(Host::Ip(_)) => None,
    }
}
