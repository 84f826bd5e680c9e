//! From a request to the rule that governs it, and that rule's verdict before any lookup.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use percent_encoding::percent_decode_str;

use super::host::Reach;
use super::{Action, Credential, Host, Mode, Origin, Rule, Scheme, Size, Target};
use crate::refusal::{Code, Refusal};

/// The rules in order, indexed by host so that a request's cost does not grow with their number.
#[derive(Debug, PartialEq)]
pub struct Policy {
    rules: Vec<Arc<Rule>>,
    fallback: Arc<Rule>,
    by_host: HashMap<Host, Vec<usize>>,
    by_parent: HashMap<Arc<str>, Vec<usize>>,
    for_any_host: Vec<usize>,
}

/// On whose word a request is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The agent's own traffic.
    Service,
    /// A URL that a peer chose. It never borrows the privileges of an `api` or `tunnel` rule.
    PeerFile,
}

#[derive(Debug)]
pub struct Decision {
    pub rule: Arc<Rule>,
    /// What is done with the request, which in report mode need not be the rule's own action.
    pub action: Action,
    /// `Ok(Some(_))` is what report mode let through.
    pub verdict: Result<Option<Refusal>, Refusal>,
}

impl Policy {
    pub fn new(rules: Vec<Rule>, fallback: Rule) -> Self {
        let mut by_host: HashMap<_, Vec<_>> = HashMap::new();
        let mut by_parent: HashMap<_, Vec<_>> = HashMap::new();
        let mut for_any_host = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            for pattern in &rule.hosts {
                match &pattern.reach {
                    Reach::Any => for_any_host.push(index),
                    Reach::Below(domain) => {
                        by_parent.entry(domain.clone()).or_default().push(index)
                    }
                    Reach::Exactly(host) => by_host.entry(host.clone()).or_default().push(index),
                }
            }
        }
        let rules = rules.into_iter().map(Arc::new).collect();
        Self { rules, fallback: Arc::new(fallback), by_host, by_parent, for_any_host }
    }

    /// `[policy]`, which also governs files that come from no host.
    pub fn fallback(&self) -> &Arc<Rule> {
        &self.fallback
    }

    /// The highest `max_size` of any rule.
    pub fn largest_file(&self) -> Size {
        let sizes = self.rules.iter().map(|rule| rule.settings.max_size);
        sizes.fold(self.fallback.settings.max_size, Size::max)
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    pub fn decide(
        &self,
        target: &Target,
        method: &Method,
        client: Option<&str>,
        purpose: Purpose,
    ) -> Decision {
        let candidates = self.candidates(&target.origin);
        // Origins decode paths, so rules match what the origin will see.
        let path: Cow<[u8]> = percent_decode_str(target.path()).into();
        let mut eligible =
            candidates.iter().filter(|rule| purpose == Purpose::Service || !rule.is_service());
        let selected = eligible
            .find(|rule| rule.selects_client(client) && rule.selects_request(method, &path));
        let rule = selected.copied().unwrap_or(&self.fallback);

        let is_read = matches!(*method, Method::GET | Method::HEAD);
        let (action, objection) = match rule.settings.action {
            Action::Deny => (Action::Deny, Some(host_denied(rule, &target.origin))),
            // A request that we can read is relayed; only a CONNECT becomes a tunnel.
            _ if rule.is_service() && purpose == Purpose::Service => (Action::Api, None),
            _ if is_read => (Action::Fetch, None),
            _ => (Action::Fetch, Some(method_not_allowed(target, method, purpose))),
        };
        let has_path_rule = candidates.iter().any(|rule| !rule.paths.is_empty());
        let shape = || {
            check_origin(rule, &target.origin)?;
            if has_path_rule { check_path(target.path(), &path) } else { Ok(()) }
        };
        let may_report =
            rule.settings.mode == Mode::Report && (is_read || purpose == Purpose::Service);
        let (action, verdict) = match objection {
            None => (action, shape().map(|()| None)),
            Some(objection) if may_report => {
                let action = if is_read { Action::Fetch } else { Action::Api };
                (action, shape().map(|()| Some(objection)))
            }
            Some(objection) if action == Action::Deny => (action, Err(objection)),
            Some(objection) => (action, shape().and(Err(objection))),
        };
        Decision { rule: rule.clone(), action, verdict }
    }

    /// The decision for a CONNECT that becomes a tunnel; `None` for one that is intercepted.
    pub fn decide_tunnel(&self, origin: &Origin, client: Option<&str>) -> Option<Decision> {
        let first = self.candidates(origin).into_iter().find(|rule| rule.selects_client(client));
        let rule = first.unwrap_or(&self.fallback);
        (rule.settings.action == Action::Tunnel).then(|| Decision {
            rule: rule.clone(),
            action: Action::Tunnel,
            verdict: check_origin(rule, origin).map(|()| None),
        })
    }

    /// The rules whose `hosts` match, in order.
    fn candidates(&self, origin: &Origin) -> Vec<&Arc<Rule>> {
        let below = origin.host.parents().filter_map(|parent| self.by_parent.get(parent));
        let lists = below.chain(self.by_host.get(&origin.host)).chain([&self.for_any_host]);
        let mut indexes: Vec<usize> = lists.flatten().copied().collect();
        indexes.sort_unstable();
        let rules = indexes.into_iter().map(|index| &self.rules[index]);
        rules
            .filter(|rule| rule.hosts.iter().any(|p| p.matches(&origin.host, origin.port)))
            .collect()
    }
}

impl Decision {
    /// The rule's credential, which goes only over https and never with what report mode let by.
    pub fn credential(&self, origin: &Origin) -> Option<&Credential> {
        let is_due = origin.scheme == Scheme::Https && matches!(self.verdict, Ok(None));
        self.rule.credential.as_ref().filter(|_| is_due)
    }
}

fn check_origin(rule: &Rule, origin: &Origin) -> Result<(), Refusal> {
    if origin.scheme == Scheme::Http && !rule.settings.allow_http {
        let remedy = rule.remedy(origin, "allow_http = true");
        let mut hint = format!("Use https, or {remedy}.");
        if origin.host.is_loopback() {
            hint += &format!(" For a local service of the agent's own, pass --allow {origin}.");
        }
        return Err(
            Refusal::new(Code::SchemeNotAllowed, format!("{origin} is not https")).hint(hint)
        );
    }
    if !rule.permits_port(origin) {
        let Origin { host, port, .. } = origin;
        let remedy = rule.port_remedy(origin);
        let message = format!("port {port} of {host} is not allowed");
        return Err(
            Refusal::new(Code::PortNotAllowed, message).hint(format!("To allow it, {remedy}."))
        );
    }
    Ok(())
}

/// Refuses a path that an origin might read as another one than the rules did.
fn check_path(raw: &str, decoded: &[u8]) -> Result<(), Refusal> {
    let is_slash = |byte: &u8| *byte == b'/';
    let is_ambiguous = decoded.split(is_slash).any(|segment| matches!(segment, b"." | b".."))
        || decoded.iter().any(|byte| b"\\;\0".contains(byte))
        || raw.contains("//")
        || decoded.split(is_slash).count() != raw.split('/').count();
    if is_ambiguous {
        let message = "the path holds a dot segment, backslash, //, ; or encoded slash";
        let hint = "This host has a rule with paths, so write the path in its plain form.";
        return Err(Refusal::new(Code::InvalidUrl, message).hint(hint));
    }
    Ok(())
}

fn host_denied(rule: &Rule, origin: &Origin) -> Refusal {
    let mut hint = format!(
        "To allow it, add a [[rule]] with hosts = [\"{}\"] and action = \"fetch\"",
        origin.authority()
    );
    match &rule.name {
        Some(name) => hint += &format!(" above the rule {name:?}."),
        None => hint.push('.'),
    }
    Refusal::new(Code::HostDenied, format!("the policy denies {}", origin.host)).hint(hint)
}

fn method_not_allowed(target: &Target, method: &Method, purpose: Purpose) -> Refusal {
    let authority = target.origin.authority();
    let message = format!(
        "{:.32} to {authority} is not allowed: files are fetched with GET or HEAD",
        method.as_str()
    );
    let hint = match purpose {
        Purpose::PeerFile => {
            "Only a download can carry an expectation: drop the Fetchgate-* headers.".to_owned()
        }
        Purpose::Service => format!(
            "If it is a service that the agent calls, pass --tunnel {authority}, or put first a [[rule]] \
             with hosts = [\"{authority}\"], methods = [\"{:.32}\"] and action = \"api\".",
            method.as_str()
        ),
    };
    Refusal::new(Code::MethodNotAllowed, message).hint(hint)
}
