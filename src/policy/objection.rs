//! The refusals that a rule gives before any lookup, each with the hint that fits who is asking.

use http::StatusCode;

use super::{Action, Ask, Effect, Extra, Opening, Origin, Policy, Protocol, Purpose, Rule, Scheme};
use crate::refusal::{Code, Refusal};

/// What `rule` has against a request, as yet without a hint.
pub fn to_origin(rule: &Rule, origin: &Origin) -> Option<Refusal> {
    if origin.scheme == Scheme::Http && !rule.settings.allow_http {
        return Some(Refusal::new(Code::SchemeNotAllowed, format!("{origin} is not https")));
    }
    let message = || format!("port {} of {} is not allowed", origin.port, origin.host);
    (!rule.permits_port(origin)).then(|| Refusal::new(Code::PortNotAllowed, message()))
}

pub fn to_host(origin: &Origin) -> Refusal {
    Refusal::new(Code::HostDenied, format!("the policy denies {}", origin.host))
}

pub fn to_ambiguous_path() -> Refusal {
    let message = "the path holds a dot segment, backslash, //, ; or encoded slash";
    Refusal::new(Code::InvalidUrl, message)
        .hint("The path decides what is allowed here, so write it in its plain form.")
}

/// For a request that `action` does not take.
pub fn to_call(action: Action, ask: &Ask) -> Refusal {
    let authority = ask.target.origin.authority();
    let refuse = |what: &str, why: &str| {
        Refusal::new(Code::MethodNotAllowed, format!("{what} to {authority} is not allowed: {why}"))
    };
    let method = format!("{:.32}", ask.method.as_str());
    match (ask.extra, ask.effect) {
        // Clients of models fall back to plain requests on this status.
        (Some(Extra::WebSocket), _) if action == Action::Model => {
            refuse("a WebSocket", "it cannot be read").status(StatusCode::UPGRADE_REQUIRED)
        }
        (Some(Extra::WebSocket), _) => refuse("a WebSocket", "it is not a download"),
        (Some(Extra::Body), _) => refuse("a GET or HEAD with a body", "it is not a download"),
        (_, Some(Effect::Push(_))) => refuse("this push", "no rule has its refs under push"),
        (_, Some(Effect::UnfitPush(_, what))) => refuse("this push", &format!("it {what}")),
        (_, Some(Effect::Write)) => refuse(&format!("this {method}"), "it writes"),
        (_, Some(Effect::Unknown(why))) => {
            refuse(&format!("this {method}"), &format!("it may write, since {why}"))
        }
        _ => refuse(&method, "files are fetched with GET or HEAD"),
    }
}

impl Policy {
    /// Gives `refusal` the narrowest rule that admits the request, as its hint and its opening.
    pub fn advise(&self, refusal: Refusal, rule: &Rule, ask: &Ask) -> Refusal {
        let Some(opening) = self.opening(rule, ask) else {
            return refusal.hint(without_opening(ask));
        };
        let is_read = ask.effect == Some(&Effect::Read) || ask.extra == Some(Extra::Body);
        let is_flag_enough = is_read && refusal.code == Code::MethodNotAllowed;
        let flag = if is_flag_enough { rule.or_browse_flag() } else { "" };
        let what = match ask.effect {
            _ if rule.settings.action == Action::Model && opening.is_unchecked() => "it unchecked",
            Some(Effect::Write) => "every write at this path",
            _ => "it",
        };
        let wider = wider_remedy(refusal.code, rule, ask).unwrap_or_default();
        let refusal = refusal.hint(format!("To allow {what}, {opening}{flag}.{wider}"));
        // The path of a call may be its secret, as a webhook's is.
        let is_path_logged = Protocol::of(ask.method, ask.target).is_some()
            || (ask.is_download() && ask.purpose == Purpose::Service && !rule.is_service());
        match is_path_logged {
            true => refusal,
            false => {
                refusal.logged_as(&format!("paths = {}", opening.paths()), "paths = [\"=<path>\"]")
            }
        }
        .lifted_by(opening)
    }

    fn opening(&self, rule: &Rule, ask: &Ask) -> Option<Opening> {
        let (origin, action) = (&ask.target.origin, rule.settings.action);
        let is_own = ask.purpose == Purpose::Service;
        let is_read = ask.is_download()
            || (ask.effect == Some(&Effect::Read) && !rule.settings.needs_whole_file());
        let is_unnamed = || rule.name.is_none() && !self.has_rule_for(origin);
        Some(match action {
            // A rule with methods or paths would keep the tunnel from being chosen.
            Action::Tunnel if is_own => Opening::for_origin(rule, origin),
            Action::Deny if is_read && is_unnamed() => {
                let action = if is_own { Action::Browse } else { Action::Fetch };
                Opening::for_reading(rule, origin, action)
            }
            Action::Fetch | Action::Browse if ask.is_download() => {
                Opening::for_reading(rule, origin, action)
            }
            _ => Opening::for_request(rule, ask)?,
        })
    }
}

fn without_opening(ask: &Ask) -> &'static str {
    match ask.effect {
        _ if ask.purpose == Purpose::PeerFile => {
            "Only a download can carry an expectation: drop the Fetchgate-* headers."
        }
        Some(Effect::UnfitPush(..)) => "No push rule admits that. Ask your user to do it.",
        Some(Effect::Push(_)) => {
            "It names no ref. List the refs that may be pushed under push in a [[rule]]."
        }
        Some(Effect::Unknown(_)) => "Send it in the protocol's plain form, which can be checked.",
        _ => "No rule can name this method. Write it in upper-case letters.",
    }
}

/// A second sentence, for an operator who wants more than this one request.
fn wider_remedy(code: Code, rule: &Rule, ask: &Ask) -> Option<String> {
    let (origin, is_own) = (&ask.target.origin, ask.purpose == Purpose::Service);
    let authority = origin.authority();
    Some(match (code, rule.name_in_file()) {
        (Code::SchemeNotAllowed, Some(_)) => {
            format!(" For the whole rule, {}.", rule.remedy(origin, "allow_http = true"))
        }
        // A flag's rule comes after the file's, and a peer's URL skips it.
        (Code::SchemeNotAllowed, None) if is_own && origin.host.is_loopback() => {
            format!(" For a local service of the agent's own, pass --allow {origin}.")
        }
        (Code::SchemeNotAllowed, None) if origin.port == Scheme::Http.default_port() => {
            " For plain http to every host, pass --allow-http.".to_owned()
        }
        (Code::MethodNotAllowed, _) if rule.settings.action == Action::Model => {
            " Most clients go on without one.".to_owned()
        }
        (Code::MethodNotAllowed, None) if ask.effect.is_none() && ask.extra.is_none() => format!(
            " If it is a model's API, pass --model {authority}. \
             To pass all of the host's traffic unchecked, pass --tunnel {authority}."
        ),
        _ => return None,
    })
}
