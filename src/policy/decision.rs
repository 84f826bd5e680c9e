//! From a request to the rule that governs it, and that rule's verdict before any lookup.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use percent_encoding::percent_decode_str;

use super::{Action, HostPattern, Mode, Origin, Rule, Size, Target, objection, path};
use crate::refusal::Refusal;

/// The rules in order, indexed by host so that a request's cost does not grow with their number.
#[derive(Debug, PartialEq)]
pub struct Policy {
    rules: Vec<Arc<Rule>>,
    fallback: Arc<Rule>,
    /// For each pattern, the positions of the rules that have it.
    by_host: HashMap<HostPattern, Vec<usize>>,
}

/// Who chose the URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The agent's own traffic.
    Service,
    /// A URL that a peer chose. It never borrows the privileges of an `api` or `tunnel` rule.
    PeerFile,
}

/// What makes a GET or HEAD more than a request for a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    Body,
    WebSocket,
}

#[derive(Clone, Debug)]
pub struct Decision {
    /// Private, so that only a policy can make a decision.
    pub(super) origin: Origin,
    pub rule: Arc<Rule>,
    /// What is done with the request, which in report mode need not be the rule's own action.
    pub action: Action,
    /// `Ok` holds the objections that report mode waived.
    pub verdict: Result<Vec<Refusal>, Refusal>,
}

impl Policy {
    pub fn new(rules: Vec<Rule>, fallback: Rule) -> Self {
        let mut by_host: HashMap<_, Vec<_>> = HashMap::new();
        for (index, rule) in rules.iter().enumerate() {
            for pattern in &rule.hosts {
                by_host.entry(pattern.clone()).or_default().push(index);
            }
        }
        let rules = rules.into_iter().map(Arc::new).collect();
        Self { rules, fallback: Arc::new(fallback), by_host }
    }

    /// `[policy]`, which also governs files that come from no host.
    pub fn fallback(&self) -> &Arc<Rule> {
        &self.fallback
    }

    /// The highest `max_size` of any rule.
    pub fn largest_file(&self) -> Size {
        let settings = self.rules.iter().chain([&self.fallback]).map(|rule| &rule.settings);
        settings.map(|it| it.own_max_size.unwrap_or(it.max_size)).fold(Size(0), Size::max)
    }

    pub fn guards_a_model(&self) -> bool {
        self.rules.iter().chain([&self.fallback]).any(|rule| rule.settings.action == Action::Model)
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    /// Whether some rule names this exact host, and not only a wildcard that matches it.
    pub fn names(&self, origin: &Origin) -> bool {
        let exact = HostPattern::exactly(origin.host.clone(), origin.port);
        self.by_host.contains_key(&exact)
            || self.by_host.contains_key(&HostPattern { port: None, ..exact })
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
        let eligible = candidates.into_iter().filter(|rule| {
            (purpose == Purpose::Service || !rule.is_service())
                && rule.selects_client(client)
                && rule.selects_method(method)
        });
        let mut has_path_mattered = false;
        let selected = eligible
            .inspect(|rule| has_path_mattered |= rule.cares_about(&path))
            .find(|rule| rule.selects_path(&path));
        let rule = selected.unwrap_or(&self.fallback);

        let (is_read, is_own) =
            (matches!(*method, Method::GET | Method::HEAD), purpose == Purpose::Service);
        let (action, objection) = match rule.settings.action {
            Action::Deny => {
                (Action::Deny, Some(objection::host_denied(rule, target, method, purpose)))
            }
            action @ (Action::A2a | Action::Model) if is_own => (action, None),
            // A request that we can read is relayed; only a CONNECT becomes a tunnel.
            _ if rule.is_service() && is_own => (Action::Api, None),
            Action::Browse if is_own && !rule.settings.needs_whole_file() => (Action::Browse, None),
            _ => (Action::Fetch, None),
        };
        let objection = objection.or_else(|| {
            let is_due = !is_read && !matches!(action, Action::Api | Action::A2a | Action::Model);
            is_due.then(|| objection::method_not_allowed(rule, target, method, purpose))
        });
        let shape = || {
            objection::check_origin(rule, &target.origin, purpose)?;
            match has_path_mattered && path::is_ambiguous(target.path(), &path) {
                true => Err(objection::ambiguous_path()),
                false => Ok(()),
            }
        };
        let may_report = rule.settings.mode == Mode::Report && (is_read || is_own);
        let (action, verdict) = match objection {
            None => (action, shape().map(|()| Vec::new())),
            Some(objection) if may_report => {
                let action = if is_read { Action::Fetch } else { Action::Api };
                (action, shape().map(|()| vec![objection]))
            }
            Some(objection) if action == Action::Deny => (action, Err(objection)),
            Some(objection) => (action, shape().and(Err(objection))),
        };
        let rule = if is_own { rule.for_own_traffic() } else { rule.clone() };
        Decision { origin: target.origin.clone(), rule, action, verdict }
    }

    /// The decision for a CONNECT that becomes a tunnel; `None` for one that is intercepted.
    pub fn decide_tunnel(&self, origin: &Origin, client: Option<&str>) -> Option<Decision> {
        let first = self.candidates(origin).into_iter().find(|rule| rule.selects_client(client));
        let rule = first.unwrap_or(&self.fallback);
        (rule.settings.action == Action::Tunnel).then(|| Decision {
            origin: origin.clone(),
            rule: rule.clone(),
            action: Action::Tunnel,
            verdict: objection::check_origin(rule, origin, Purpose::Service).map(|()| Vec::new()),
        })
    }

    /// An `api`, `model` or `tunnel` rule that names the host of `target`, or that a POST to it would meet.
    /// A peer must not be able to aim the agent's requests at such a service.
    pub fn service_at(&self, target: &Target, client: Option<&str>) -> Option<&Rule> {
        let path: Cow<[u8]> = percent_decode_str(target.path()).into();
        let applies = |rule: &Rule| {
            !rule.hosts.iter().any(HostPattern::is_any_host)
                || (rule.selects_method(&Method::POST) && rule.selects_path(&path))
        };
        self.candidates(&target.origin).into_iter().map(|rule| &**rule).find(|rule| {
            let is_service = rule.is_service() && rule.settings.action != Action::A2a;
            is_service && rule.selects_client(client) && applies(rule)
        })
    }

    /// The rules whose `hosts` match, in order.
    pub(super) fn candidates(&self, origin: &Origin) -> Vec<&Arc<Rule>> {
        let patterns = HostPattern::exactly(origin.host.clone(), origin.port).covering();
        let lists = patterns.iter().filter_map(|pattern| self.by_host.get(pattern));
        let mut indexes: Vec<usize> = lists.flatten().copied().collect();
        indexes.sort_unstable();
        indexes.into_iter().map(|index| &self.rules[index]).collect()
    }
}

impl Decision {
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The decision for the same request, given that it comes with `extra`.
    pub fn with(self, extra: Extra, purpose: Purpose) -> Self {
        let needed = match (self.action, extra) {
            (Action::Fetch, Extra::Body) => Action::Browse,
            (Action::Fetch | Action::Browse | Action::Model, Extra::WebSocket) => Action::Api,
            _ => return self,
        };
        let objection = match self.action {
            Action::Model => objection::unread_websocket(&self.rule, &self.origin),
            _ => objection::not_a_download(&self.rule, &self.origin, extra, purpose),
        };
        if self.rule.settings.mode == Mode::Report && purpose == Purpose::Service {
            let verdict = self.verdict.map(|waived| [waived, vec![objection]].concat());
            return Self { action: needed, verdict, ..self };
        }
        Self { verdict: self.verdict.and(Err(objection)), ..self }
    }
}
