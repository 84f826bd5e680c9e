//! The narrowest rule that admits a refused request.
//!
//! It is a copy of the rule that refused, cut down to the request and changed only where that rule
//! stood in the way. Its place is just above that rule, so every earlier rule still decides first.

mod place;
mod text;

use http::Method;
use ipnet::IpNet;

use super::protocol::push_paths;
use super::{
    Action, Ask, Effect, Extra, HostPattern, Mode, Once, Origin, PathPattern, Purpose, RefPattern,
    Rule, Scheme, Settings, TypeSet, objection, repository,
};
use crate::refusal::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    origin: Origin,
    rule: Rule,
    /// The rule that refused, without its hosts.
    overtaken: Rule,
    /// Whether it only lets answers through, so that any `push` in it was admitted before.
    is_for_answers: bool,
}

impl Opening {
    /// For a request that `rule` refuses. `None` if every rule that admits it would admit other
    /// writes, of a kind that it is not known to be.
    pub fn for_request(rule: &Rule, ask: &Ask) -> Option<Self> {
        let mut opening = Self::for_origin(rule, &ask.target.origin);
        let (new, path) = (&mut opening.rule, ask.target.path());
        new.methods = vec![Some(ask.method.clone()).filter(can_be_named)?];
        new.paths = vec![PathPattern::exactly(path)];
        new.clients = ask.client.map(str::to_owned).into_iter().collect();
        // A download and an offer of LFS objects share a path, so this rule takes both.
        if ask.effect != Some(&Effect::Read)
            || objection::to_origin(rule, &opening.origin).is_some()
        {
            new.push.clear();
        }
        let (action, is_own) = (rule.settings.action, ask.purpose == Purpose::Service);
        new.settings.action = match (ask.effect, ask.extra) {
            _ if !is_own => ask.is_download().then_some(Action::Fetch)?,
            (Some(Effect::Write), _) | (_, Some(Extra::WebSocket)) => Action::Api,
            _ if matches!(action, Action::A2a | Action::Model) => action,
            (Some(Effect::Read), _) | (_, Some(Extra::Body)) => {
                return Some(opening.passing_answers());
            }
            _ if ask.is_download() && action == Action::Fetch => Action::Fetch,
            _ if ask.is_download() => Action::Browse,
            (Some(Effect::Upload), _) => Action::Fetch,
            (Some(Effect::Push(refs)), _) if !refs.is_empty() => {
                new.push = refs.iter().map(|it| RefPattern::exactly(it)).collect::<Option<_>>()?;
                let others = repository(path).map(push_paths).into_iter().flatten();
                let others = others.filter(|other| other != path && rule.surely_selects(other));
                new.paths.extend(others.map(|other| PathPattern::exactly(&other)));
                new.paths.sort_by_key(ToString::to_string);
                if action == Action::Fetch { action } else { Action::Browse }
            }
            (Some(Effect::Push(_) | Effect::UnfitPush(..) | Effect::Unknown(_)), _) => return None,
            (None, _) => Action::Api,
        };
        Some(opening)
    }

    /// All that `rule` allows, at `origin`'s port and by its scheme.
    pub(super) fn for_origin(rule: &Rule, origin: &Origin) -> Self {
        let mut overtaken = rule.without_hosts();
        // A decision for the agent's own traffic has `own_max_size` in place of the built-in size.
        if overtaken.settings.own_max_size.is_some() {
            overtaken.settings.max_size = Settings::default().max_size;
        }
        let mut rule = overtaken.clone();
        rule.hosts = vec![HostPattern::exactly(origin.host.clone(), origin.port)];
        rule.settings.allow_http |= origin.scheme == Scheme::Http;
        Self { origin: origin.clone(), rule, overtaken, is_for_answers: false }
    }

    /// Every read from `origin`, by `action`.
    pub(super) fn for_reading(rule: &Rule, origin: &Origin, action: Action) -> Self {
        let mut opening = Self::for_origin(rule, origin);
        opening.rule.settings.action = action;
        opening.rule.push.clear();
        opening
    }

    /// Lets a program see `origin`'s answers as they are.
    pub fn for_browsing(rule: &Rule, origin: &Origin) -> Self {
        Self::for_origin(rule, origin).passing_answers()
    }

    pub(super) fn for_networks(rule: &Rule, origin: &Origin, networks: &[IpNet]) -> Self {
        let mut opening = Self::for_origin(rule, origin);
        let allowed = &mut opening.rule.settings.allow_networks;
        *allowed = [allowed, networks].concat().into();
        opening
    }

    /// Where these checks are on, `browse` acts as `fetch`.
    fn passing_answers(mut self) -> Self {
        self.is_for_answers = true;
        let settings = &mut self.rule.settings;
        settings.action = Action::Browse;
        (settings.types, settings.require_digest) = (TypeSet::any(), false);
        self
    }

    pub fn for_one_use(mut self) -> Self {
        self.rule.once = Some(Once::default());
        self
    }

    pub fn has_credential(&self) -> bool {
        self.rule.credential.is_some()
    }

    pub(super) fn is_unchecked(&self) -> bool {
        self.rule.settings.action == Action::Api
    }

    pub fn opens_a_write(&self) -> bool {
        let rule = &self.rule;
        rule.is_service()
            || rule.settings.mode == Mode::Report
            || (!rule.push.is_empty() && !self.is_for_answers)
    }

    pub fn opens_a_private_address(&self) -> bool {
        self.rule.settings.allow_networks != self.overtaken.settings.allow_networks
    }
}

impl Refusal {
    /// The rule that would lift this refusal, if one may.
    pub fn opening(&self) -> Option<&Opening> {
        self.attached()
    }

    /// What a `deny` rule refuses stays refused until the operator edits the policy.
    pub fn lifted_by(self, opening: Opening) -> Self {
        let Rule { name, settings, .. } = &opening.overtaken;
        if name.is_some() && settings.action == Action::Deny { self } else { self.attach(opening) }
    }
}

/// A policy file takes only these methods, and reads them in upper case.
pub fn can_be_named(method: &Method) -> bool {
    method.as_str().bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
}
