//! Holds a tool that the provider runs to the hosts that the policy allows.

use std::collections::BTreeSet;

use serde_json::Value;

use super::keys::strictly;
use super::places::Limit;
use crate::json::{Node, Object, to_json};
use crate::policy::Web;
use crate::refusal::{Code, Refusal};

pub struct Tools<'a> {
    pub web: &'a Web<'a>,
    pub is_vertex: bool,
}

pub enum Verdict {
    Kept,
    /// With the tool's new text.
    Limited(String),
    Removed,
}

/// With what the operator should be told.
type Judged = (Verdict, Option<Refusal>);

impl Tools<'_> {
    /// `None` if the policy has nothing against it.
    pub fn judge(&self, tool: Node, kind: &str, limit: Limit) -> Result<Option<Judged>, Refusal> {
        let denied = self.web.denied();
        if self.web.is_open() && denied.is_empty() {
            return Ok(None);
        }
        let (mut is_complete, is_open) = (true, self.web.is_open());
        let mut blocking = |lists, name, most| {
            let own = list(lists, name)?;
            let lacking = denied.iter().copied().filter(|name| !own.iter().any(|it| it == name));
            let all: Vec<_> = own.iter().map(String::as_str).chain(lacking).collect();
            // Where not all fit, the policy's come last and so are the ones that stay.
            is_complete = all.len() <= most;
            let kept = &all[all.len().saturating_sub(most)..];
            Ok::<_, Refusal>(Object::like(lists).with(name, to_json(&kept)))
        };
        let new = match limit {
            Limit::Network => return self.network(tool),
            Limit::Filters => {
                let filters = strictly(tool, "filters")?;
                let new = match is_open {
                    true => Some(blocking(filters, BLOCKED, MAX_FILTERS)?),
                    false => self.allowing(filters)?,
                };
                new.map(|filters| Object::like(tool).with_object("filters", filters))
            }
            Limit::EitherList if is_open && list(Some(tool), ALLOWED)?.is_empty() => {
                Some(blocking(Some(tool), BLOCKED, MAX_ENTRIES)?.without(&[ALLOWED]))
            }
            Limit::EitherList => self.allowing(Some(tool))?,
            Limit::Exclusions if is_open && self.is_vertex => Some(
                blocking(Some(tool), "excludeDomains", MAX_ENTRIES)?.without(&["exclude_domains"]),
            ),
            _ if is_open => return Ok(Some((Verdict::Kept, Some(unlimited(kind))))),
            _ => None,
        };
        let Some(new) = new.map(|new| new.to_string()) else {
            return Ok(Some((Verdict::Removed, Some(removal(kind)))));
        };
        let is_same = new
            .parse::<Value>()
            .is_ok_and(|new| tool.text().parse().is_ok_and(|old: Value| old == new));
        let verdict = if is_same { Verdict::Kept } else { Verdict::Limited(new) };
        Ok(Some((verdict, (!is_complete).then(|| unlimited(kind)))))
    }

    /// `lists` with only an allow list: what both they and the policy allow. `None` if that is nothing.
    fn allowing<'a>(&self, lists: Option<Node<'a>>) -> Result<Option<Object<'a>>, Refusal> {
        let (asked, blocked) = (list(lists, ALLOWED)?, list(lists, BLOCKED)?);
        let is_asked = |name: &&str| asked.is_empty() || asked.iter().any(|it| is_within(name, it));
        let is_blocked = |name: &&str| {
            blocked
                .iter()
                .any(|it| is_within(host(name), host(it)) || is_within(host(it), host(name)))
        };
        let kept = asked.iter().map(String::as_str).filter(|it| self.web.allows_all_of(host(it)));
        let all = kept.chain(self.web.allowed().filter(is_asked)).filter(|name| !is_blocked(name));
        let mut seen = BTreeSet::new();
        let all: Vec<_> = all.filter(|name| seen.insert(*name)).take(MAX_FILTERS).collect();
        let new = Object::like(lists).without(&[BLOCKED]).with(ALLOWED, to_json(&all));
        Ok((!all.is_empty()).then_some(new))
    }

    /// A code runner reaches only the hosts in its own list.
    fn network(&self, policy: Node) -> Result<Option<Judged>, Refusal> {
        let asked = list(Some(policy), ALLOWED)?;
        let kept: Vec<_> = asked.iter().filter(|host| self.web.allows_host(host)).collect();
        let is_listed =
            strictly(policy, "type")?.is_some_and(|it| it.is("allowlist") || it.is("disabled"));
        if is_listed && kept.len() == asked.len() {
            return Ok(None);
        }
        let is_for_kept = |secret: &Node| {
            kept.iter().any(|host| secret.get("domain").is_some_and(|it| it.is(host)))
        };
        let mut new = Object::like(policy).with(ALLOWED, to_json(&kept));
        if let Some(secrets) = policy.get("domain_secrets") {
            let secrets: Vec<_> = secrets.items().filter(is_for_kept).map(Node::text).collect();
            new = new.with("domain_secrets", format!("[{}]", secrets.join(",")));
        }
        if kept.is_empty() || !is_listed {
            new = Object::default().with_str("type", "disabled");
        }
        let notice = Refusal::new(
            Code::HostDenied,
            "a hosted code runner has lost hosts that the policy does not allow",
        )
        .hint("To keep one, add a [[rule]] with that host and action = \"fetch\".");
        Ok(Some((Verdict::Limited(new.to_string()), Some(notice))))
    }
}

fn list(lists: Option<Node>, name: &str) -> Result<Vec<String>, Refusal> {
    let list = lists.map(|lists| strictly(lists, name)).transpose()?.flatten();
    let entries = list.into_iter().flat_map(Node::items).take(MAX_ENTRIES + 1);
    let entries: Vec<_> = entries.map(|entry| entry.prefix(2048)).collect();
    if entries.len() > MAX_ENTRIES {
        let message = format!("a hosted tool lists over {MAX_ENTRIES} domains");
        return Err(Refusal::new(Code::RequestTooLarge, message).hint("List fewer."));
    }
    Ok(entries)
}

/// An entry may have a path.
fn host(entry: &str) -> &str {
    entry.split('/').next().unwrap_or_default()
}

fn is_within(name: &str, domain: &str) -> bool {
    let Some(above) = name.len().checked_sub(domain.len()) else { return false };
    let (labels, end) = name.as_bytes().split_at(above);
    end.eq_ignore_ascii_case(domain.as_bytes()) && labels.last().is_none_or(|&it| it == b'.')
}

fn removal(kind: &str) -> Refusal {
    let message = format!(
        "the hosted tool {kind:?} is removed: it cannot be held to the hosts that the policy allows"
    );
    Refusal::new(Code::HostDenied, message).hint(
        "A tool with a list of domains stays if a rule allows one together with all below it, as \
         hosts = [\"example.com\", \"*.example.com\"] does. Any other needs a policy that allows the public web.",
    )
}

fn unlimited(kind: &str) -> Refusal {
    let message =
        format!("the hosted tool {kind:?} cannot be told all the denied hosts, and may reach them");
    Refusal::new(Code::HostDenied, message)
        .hint("To remove such tools, set action = \"deny\" under [policy].")
}

const ALLOWED: &str = "allowed_domains";
const BLOCKED: &str = "blocked_domains";
/// The most that OpenAI takes in one list.
const MAX_FILTERS: usize = 100;
/// The most that any provider takes.
const MAX_ENTRIES: usize = 2000;
