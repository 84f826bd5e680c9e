//! Finds rules that can never match.

use super::{HostPattern, PathPattern, Policy, Rule};

impl Policy {
    /// A warning for each. A rule that is hidden only by several others together may be missed.
    pub fn unreachable_rules(&self) -> Vec<String> {
        let rules = self.rules();
        let warn = |(index, rule): (usize, &Rule)| {
            let name = rule.label();
            if !rule.paths.is_empty() && rule.paths.iter().all(PathPattern::is_ambiguous) {
                return Some(format!(
                    "the rule {name:?} can never match: a path with a dot segment, backslash, // or ; is refused"
                ));
            }
            let hider = |host| rules[..index].iter().find(|earlier| hides(earlier, rule, host));
            let first = rule.hosts.iter().map(hider).reduce(|all, next| next.and(all))??;
            Some(format!(
                "the rule {name:?} can never match: {:?} comes first and takes its requests",
                first.label()
            ))
        };
        rules.iter().map(|rule| &**rule).enumerate().filter_map(warn).collect()
    }
}

/// Whether `earlier` takes every request for `host` that `later` would.
fn hides(earlier: &Rule, later: &Rule, host: &HostPattern) -> bool {
    // A peer's URL skips a service's rule.
    (later.is_service() || !earlier.is_service())
        && earlier.hosts.iter().any(|own| own.covers_pattern(host))
        && covers(&earlier.methods, &later.methods, PartialEq::eq)
        && covers(&earlier.clients, &later.clients, PartialEq::eq)
        && covers(&earlier.paths, &later.paths, PathPattern::covers)
}

/// An empty selector selects everything.
fn covers<T>(wide: &[T], narrow: &[T], is_covered: impl Fn(&T, &T) -> bool) -> bool {
    let is_in_wide = |item| wide.iter().any(|own| is_covered(own, item));
    wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(is_in_wide))
}
