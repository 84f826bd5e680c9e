//! Finds rules that an earlier one keeps from matching.

use std::collections::HashMap;

use super::earlier::{Earlier, first_in_all};
use super::{Action, HostPattern, PathPattern, Policy, Rule};

impl Policy {
    /// A warning for each. A rule that is hidden only by several others together may be missed.
    pub fn unreachable_rules(&self) -> Vec<String> {
        let (mut earlier, mut warnings) = (Earlier::default(), Vec::new());
        for (position, rule) in self.rules().iter().enumerate() {
            let name = rule.label();
            if !rule.paths.is_empty() && rule.paths.iter().all(PathPattern::is_ambiguous) {
                warnings.push(format!(
                    "the rule {name:?} can never match: a path with a dot segment, backslash, // or ; is refused"
                ));
            } else if let Some(hider) = self.hider(rule, &earlier) {
                warnings.push(format!(
                    "the rule {name:?} can never match: {:?} comes first and takes its requests",
                    hider.label()
                ));
            }
            earlier.add(position, rule);
        }
        warnings
    }

    /// The position of the first tunnel whose connections an earlier rule has to look inside, and
    /// that rule.
    pub fn shadowed_tunnel(&self) -> Option<(usize, &Rule)> {
        let mut looking_inside = Earlier::default();
        for (position, rule) in self.rules().iter().enumerate() {
            if rule.needs_request() {
                looking_inside.add(position, rule);
            } else if rule.settings.action == Action::Tunnel
                && let Some(shadow) = self.first_overlapping(rule, &looking_inside)
            {
                return Some((position, shadow));
            }
        }
        None
    }

    /// If some earlier rule takes all of `later`'s requests for each of its hosts, the one that
    /// does so for the first host.
    fn hider<'a>(&self, later: &'a Rule, earlier: &Earlier<'a>) -> Option<&Rule> {
        // A rule that covers all the clients and paths covers the first of each.
        let by_client = earlier.selecting_clients(later.clients.get(..1).unwrap_or_default());
        let by_path = earlier.near_path(later.paths.first());
        let mut compared = HashMap::new();
        let mut hiders = later.hosts.iter().map(|host| {
            first_in_all(&[&earlier.covering_host(host), &by_client, &by_path], |position| {
                *compared.entry(position).or_insert_with(|| hides(&self.rules()[position], later))
            })
        });
        let first = hiders.next()??;
        hiders.all(|hider| hider.is_some()).then(|| &*self.rules()[first])
    }

    /// The first of `earlier` that could claim a connection that `later` would.
    fn first_overlapping<'a>(&self, later: &'a Rule, earlier: &Earlier<'a>) -> Option<&Rule> {
        let by_client = earlier.selecting_clients(&later.clients);
        let first_for = |host: &HostPattern| {
            let by_host = earlier.near_host(host);
            let sets: &[_] =
                if later.clients.is_empty() { &[&by_host] } else { &[&by_host, &by_client] };
            first_in_all(sets, |position| {
                self.rules()[position].hosts.iter().any(|own| own.overlaps(host))
            })
        };
        later.hosts.iter().filter_map(first_for).min().map(|position| &*self.rules()[position])
    }
}

/// Whether `earlier` takes every request that `later` would, on a host that both select.
pub(super) fn hides(earlier: &Rule, later: &Rule) -> bool {
    // A peer's URL skips a service's rule.
    (later.is_service() || !earlier.is_service())
        // A push goes on from one rule with `push` to the next.
        && (earlier.push.is_empty() || later.push.is_empty())
        && covers(&earlier.methods, &later.methods, PartialEq::eq)
        && covers(&earlier.clients, &later.clients, PartialEq::eq)
        && covers(&earlier.paths, &later.paths, PathPattern::covers)
}

/// An empty selector selects everything.
fn covers<T>(wide: &[T], narrow: &[T], is_covered: impl Fn(&T, &T) -> bool) -> bool {
    let is_in_wide = |item| wide.iter().any(|own| is_covered(own, item));
    wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(is_in_wide))
}
