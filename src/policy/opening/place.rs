//! Where an opening goes among a policy's rules.

use std::ops::Range;

use super::Opening;
use crate::policy::unreachable::hides;
use crate::policy::{Action, PathPattern, Policy, Rule};

impl Policy {
    /// This policy with `opening` in its place. `None` if the rule that refused has changed since.
    pub fn opened(&self, opening: &Opening) -> Option<Self> {
        let (position, overtaken) = self.overtaken_by(opening)?;
        // Its secret may have been renewed.
        let credential = self.refuser(opening)?.1.credential.clone();
        let mut rules: Vec<_> = self.rules().iter().map(|rule| Rule::clone(rule)).collect();
        let name = overtaken.name.clone();
        rules.insert(position, Rule { name, credential, ..opening.rule.clone() });
        Some(Self::new(rules, Rule::clone(self.fallback())))
    }

    /// The rule that `opening` goes above, and its position: the one that refused, unless a rule has
    /// come before it since that would take all of the opening's requests.
    pub fn overtaken_by(&self, opening: &Opening) -> Option<(usize, &Rule)> {
        let refuser = self.refuser(opening)?;
        let mut earlier =
            self.for_host_of(opening).take_while(|(position, _)| *position < refuser.0);
        match earlier.find(|(_, rule)| hides(rule, &opening.rule)) {
            Some((_, hider)) if hider.settings.action == Action::Deny => None,
            hider => hider.or(Some(refuser)),
        }
    }

    /// The position of a rule that says just what `opening` does.
    pub fn position_of(&self, opening: &Opening) -> Option<usize> {
        let is_same =
            |rule: &Rule| rule.hosts == opening.rule.hosts && is_alike(rule, &opening.rule);
        self.for_host_of(opening).find(|(_, rule)| is_same(rule)).map(|(position, _)| position)
    }

    /// A rule at one of `positions` whose requests `opening` could take, if it came first.
    pub fn at_risk_from(&self, opening: &Opening, positions: Range<usize>) -> Option<&Rule> {
        let paths = &opening.rule.paths;
        // The refused request itself has passed those rules.
        let is_one_request = !paths.is_empty() && paths.iter().all(PathPattern::is_exact);
        let mut rules = self.for_host_of(opening).filter(|_| !is_one_request);
        rules.find(|(position, _)| positions.contains(position)).map(|(_, rule)| rule)
    }

    /// Its name may have changed, if that is its number.
    fn refuser(&self, opening: &Opening) -> Option<(usize, &Rule)> {
        self.for_host_of(opening).find(|(_, rule)| {
            rule.name.is_some() == opening.overtaken.name.is_some()
                && is_alike(rule, &opening.overtaken)
        })
    }

    fn for_host_of(&self, opening: &Opening) -> impl Iterator<Item = (usize, &Rule)> {
        let (host, port) = (opening.origin.host.clone(), opening.origin.port);
        let rules = self.rules().iter().chain([self.fallback()]).map(|rule| &**rule).enumerate();
        rules.filter(move |(_, rule)| rule.hosts.iter().any(|pattern| pattern.matches(&host, port)))
    }
}

/// Apart from their names, hosts and secrets.
fn is_alike(one: &Rule, other: &Rule) -> bool {
    let essence = |rule: &Rule| {
        let header = rule.credential.as_ref().map(|credential| credential.header.clone());
        (header, Rule { name: None, credential: None, inherited: None, ..rule.without_hosts() })
    };
    essence(one) == essence(other)
}
