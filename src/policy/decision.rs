//! From a request to the rule that governs it, and that rule's verdict before any lookup.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use percent_encoding::percent_decode_str;

use super::{
    Action, Effect, HostPattern, Mode, Once, Opening, Origin, Protocol, Rule, Size, Target,
    objection, path,
};
use crate::refusal::Refusal;

/// The rules in order, indexed by host so that a request's cost does not grow with their number.
#[derive(Debug, PartialEq)]
pub struct Policy {
    rules: Vec<Arc<Rule>>,
    fallback: Arc<Rule>,
    /// For each pattern, the positions of the rules that have it.
    by_host: HashMap<HostPattern, Vec<usize>>,
}

/// All that the policy is told of a request.
#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    pub target: &'a Target,
    pub method: &'a Method,
    pub client: Option<&'a str>,
    pub purpose: Purpose,
    /// With none, any method but GET and HEAD counts as a write.
    pub effect: Option<&'a Effect>,
    pub extra: Option<Extra>,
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
    /// Whether it uses up a rule that is for one use.
    pub(super) is_use: bool,
}

impl Policy {
    pub fn new(rules: Vec<Rule>, fallback: Rule) -> Self {
        let mut by_host: HashMap<_, Vec<_>> = HashMap::new();
        for (index, rule) in rules.iter().enumerate() {
            for pattern in &rule.hosts {
                by_host.entry(pattern.clone()).or_default().push(index);
            }
        }
        let inherited = Some(Arc::new(fallback.settings.clone()));
        let adopt = |rule| Arc::new(Rule { inherited: inherited.clone(), ..rule });
        let rules = rules.into_iter().map(adopt).collect();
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

    /// Whether some rule is for this host in particular, by name or by its domain. An approval that
    /// overtakes `[policy]` has no name, and does not count.
    pub(super) fn has_rule_for(&self, origin: &Origin) -> bool {
        let patterns = HostPattern::exactly(origin.host.clone(), origin.port).covering();
        let lists =
            patterns.iter().filter(|it| !it.is_any_host()).filter_map(|it| self.by_host.get(it));
        lists.flatten().any(|&position| self.rules[position].name.is_some())
    }

    /// For a request of which only the method and URL are known.
    pub fn decide(
        &self,
        target: &Target,
        method: &Method,
        client: Option<&str>,
        purpose: Purpose,
    ) -> Decision {
        self.judge(&Ask::new(target, method, client, purpose))
    }

    pub fn judge(&self, ask: &Ask) -> Decision {
        let Ask { target, method, purpose, .. } = *ask;
        // Origins decode paths, so rules match what the origin will see.
        let path: Cow<[u8]> = percent_decode_str(target.path()).into();
        let (rule, has_path_mattered) = self.select(ask, &path);
        let protocol = Protocol::of(method, target);
        let (action, is_admitted) = rule.action_for(ask, protocol);

        let is_own = purpose == Purpose::Service;
        let is_reported = rule.settings.mode == Mode::Report && (is_own || ask.is_download());
        let objection = (!is_admitted).then(|| match action {
            Action::Deny => objection::to_host(&target.origin),
            _ => objection::to_call(action, ask),
        });
        let is_read_by_path = protocol.is_some() && !rule.is_service();
        let advise = |refusal| self.advise(refusal, rule, ask);
        let verdict = match (objection::to_origin(rule, &target.origin), objection) {
            _ if (has_path_mattered || is_read_by_path)
                && path::is_ambiguous(target.path(), &path) =>
            {
                Err(objection::to_ambiguous_path())
            }
            (_, Some(denial)) if action == Action::Deny && !is_reported => Err(advise(denial)),
            (Some(refusal), _) => Err(advise(refusal)),
            (None, Some(refusal)) if !is_reported => Err(advise(refusal)),
            (None, waived) => Ok(waived.map(advise).into_iter().collect()),
        };
        let action = match ask.extra {
            _ if is_admitted || !is_reported => action,
            _ if ask.is_download() => Action::Fetch,
            Some(Extra::Body) => Action::Browse,
            _ => Action::Api,
        };
        let rule = if is_own { rule.for_own_traffic() } else { rule.clone() };
        // A push may take several requests, of which the one with its refs comes last.
        let is_before_push = matches!(protocol, Some(Protocol::LfsBatch | Protocol::LfsLocks))
            || matches!(ask.effect, Some(Effect::Push(refs)) if refs.is_empty());
        let is_use = rule.push.is_empty() || !is_before_push;
        Decision { origin: target.origin.clone(), rule, action, verdict, is_use }
    }

    /// The rule that decides, and whether the path had a part in choosing it.
    fn select(&self, ask: &Ask, path: &[u8]) -> (&Arc<Rule>, bool) {
        let raw = ask.target.path();
        let eligible = self.candidates(&ask.target.origin).into_iter().filter(|rule| {
            (ask.purpose == Purpose::Service || !rule.is_service())
                && rule.selects_client(ask.client)
                && rule.selects_method(ask.method)
        });
        let mut has_path_mattered = false;
        let mut selecting = eligible
            .inspect(|rule| has_path_mattered |= rule.cares_about(raw, path))
            .filter(|rule| rule.selects_path(raw, path))
            .peekable();
        let first = selecting.peek().copied().unwrap_or(&self.fallback);
        // Rules with `push` add up, as long as no other rule comes between them.
        let for_push = ask.effect.filter(|it| matches!(it, Effect::Push(_))).and_then(|push| {
            selecting.take_while(|rule| !rule.push.is_empty()).find(|rule| rule.admits(None, push))
        });
        (for_push.unwrap_or(first), has_path_mattered)
    }

    /// The decision for a CONNECT that becomes a tunnel; `None` for one that is intercepted.
    pub fn decide_tunnel(&self, origin: &Origin, client: Option<&str>) -> Option<Decision> {
        let first = self.candidates(origin).into_iter().find(|rule| rule.selects_client(client));
        let rule = first.unwrap_or(&self.fallback);
        let advise = |refusal: Refusal| {
            let opening = Opening::for_origin(rule, origin);
            refusal.hint(format!("To allow it, {opening}.")).lifted_by(opening)
        };
        (rule.settings.action == Action::Tunnel).then(|| Decision {
            origin: origin.clone(),
            rule: rule.clone(),
            action: Action::Tunnel,
            is_use: true,
            verdict: objection::to_origin(rule, origin).map(advise).map_or(Ok(Vec::new()), Err),
        })
    }

    /// An `api`, `model` or `tunnel` rule that names the host of `target`, or that a POST to it would meet.
    /// A peer must not be able to aim the agent's requests at such a service.
    pub fn service_at(&self, target: &Target, client: Option<&str>) -> Option<&Rule> {
        let path: Cow<[u8]> = percent_decode_str(target.path()).into();
        let applies = |rule: &Rule| {
            !rule.hosts.iter().any(HostPattern::is_any_host)
                || (rule.selects_method(&Method::POST) && rule.selects_path(target.path(), &path))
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
        let rules = indexes.into_iter().map(|index| &self.rules[index]);
        rules.filter(|rule| !rule.once.as_ref().is_some_and(Once::is_used)).collect()
    }
}

impl Decision {
    pub fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl<'a> Ask<'a> {
    pub fn new(
        target: &'a Target,
        method: &'a Method,
        client: Option<&'a str>,
        purpose: Purpose,
    ) -> Self {
        Self { target, method, client, purpose, effect: None, extra: None }
    }

    pub(super) fn is_download(&self) -> bool {
        matches!(*self.method, Method::GET | Method::HEAD)
            && self.extra.is_none()
            && self.effect.is_none()
    }
}

impl Rule {
    /// What this rule does with a request, and whether that action takes it.
    fn action_for(&self, ask: &Ask, protocol: Option<Protocol>) -> (Action, bool) {
        let is_get = matches!(*ask.method, Method::GET | Method::HEAD);
        let is_websocket = ask.extra == Some(Extra::WebSocket);
        match self.settings.action {
            Action::Deny => (Action::Deny, false),
            _ if ask.purpose == Purpose::PeerFile => (Action::Fetch, ask.is_download()),
            Action::A2a => (Action::A2a, true),
            Action::Model => (Action::Model, !is_websocket),
            // A request that we can read is relayed; only a CONNECT becomes a tunnel.
            Action::Api | Action::Tunnel => (Action::Api, true),
            _ if ask.effect.is_some_and(|effect| self.admits(protocol, effect)) => {
                (Action::Browse, !is_websocket)
            }
            Action::Browse if !self.settings.needs_whole_file() => {
                (Action::Browse, is_get && !is_websocket && ask.effect.is_none())
            }
            Action::Browse | Action::Fetch => (Action::Fetch, ask.is_download()),
        }
    }
}
