use http::Method;
use proptest::prelude::*;

use super::hosts::{NAME, PATTERN};
use super::{policy, seeded, url};
use crate::policy::{HostPattern, Policy, Purpose};

/// `request` is a method and a URL. The answer is the rule, the action, and any
/// code, which is in brackets if it is only reported.
fn decide(policy: &Policy, request: &str, purpose: Purpose) -> String {
    let words: Vec<_> = request.split(' ').collect();
    let method: Method = words[0].parse().unwrap();
    let decision = policy.decide(&url(words[1]), &method, None, purpose);
    let code = match decision.verdict.as_ref().map(|waived| waived.first()) {
        Ok(None) => String::new(),
        Ok(Some(waived)) => format!(" ({})", waived.code.as_str()),
        Err(refusal) => format!(" {}", refusal.code.as_str()),
    };
    format!("{} {}{code}", decision.rule.label(), decision.action.as_str())
}

const RULES: &str = "rule = [
    { name = 'model', hosts = ['model.test'], action = 'tunnel' },
    { name = 'tasks', hosts = ['peer.test'], methods = ['post'], action = 'api' },
    { name = 'private', hosts = ['files.test'], paths = ['/private/'], action = 'deny' },
    { name = 'store', hosts = ['store.test:9000'] },
    { name = 'plain', hosts = ['plain.test'], allow_http = true },
    { name = 'trial', hosts = ['trial.test'], action = 'deny', mode = 'report' },
]";

#[test]
fn the_first_rule_that_selects_a_request_decides_it() {
    let policy = policy(RULES);
    for (request, expected) in [
        ("GET https://other.test/", "policy fetch"),
        ("HEAD https://other.test/", "policy fetch"),
        ("POST https://other.test/", "policy fetch method_not_allowed"),
        ("POST https://peer.test/", "tasks api"),
        ("GET https://peer.test/", "policy fetch"),
        ("GET https://files.test/private", "private deny host_denied"),
        ("GET https://files.test/%70rivate/a", "private deny host_denied"),
        ("GET https://files.test/privateer", "policy fetch"),
        ("GET https://store.test:9000/", "store fetch"),
        ("GET https://store.test:9001/", "policy fetch port_not_allowed"),
        ("GET http://store.test:9000/", "store fetch scheme_not_allowed"),
        ("GET http://plain.test/", "plain fetch"),
        ("GET https://other.test:80/", "policy fetch port_not_allowed"),
        ("GET https://trial.test/", "trial fetch (host_denied)"),
        ("PUT https://trial.test/", "trial api (host_denied)"),
        ("GET http://trial.test/", "trial fetch scheme_not_allowed"),
    ] {
        assert_eq!(decide(&policy, request, Purpose::Service), expected, "{request}");
    }
}

#[test]
fn a_peers_url_skips_service_rules_and_is_never_relayed() {
    for (toml, request, expected) in [
        (RULES, "GET https://model.test/", "policy fetch"),
        (RULES, "POST https://peer.test/", "policy fetch method_not_allowed"),
        (RULES, "PUT https://trial.test/", "trial deny host_denied"),
        ("policy.action = 'api'", "GET https://other.test/", "policy fetch"),
    ] {
        assert_eq!(decide(&policy(toml), request, Purpose::PeerFile), expected, "{request}");
    }
}

#[test]
fn a_path_that_could_be_read_two_ways_is_refused_only_where_paths_decide() {
    let policy = policy(RULES);
    for path in [
        "/a/../private",
        "/%2e/private",
        "//private",
        "/private;a",
        "/a\\b",
        "/a%5Cb",
        "/private%2Fa",
        "/private%00",
    ] {
        let on = |host| decide(&policy, &format!("GET https://{host}{path}"), Purpose::Service);
        assert!(
            on("files.test").ends_with("invalid_url") || on("files.test").ends_with("host_denied"),
            "{path}"
        );
        assert_eq!(on("other.test"), "policy fetch", "{path}");
    }
}

#[test]
fn an_ambiguous_path_passes_where_no_rule_with_paths_could_take_the_request() {
    let policy = policy(
        "rule = [{ name = 'first', hosts = ['first.test'] },
                 { name = 'audit', methods = ['POST'], paths = ['/-/npm'], action = 'api' }]",
    );
    for (request, expected) in [
        ("GET https://npm.test/@scope%2fname", "policy fetch"),
        ("POST https://npm.test/-/npm/..%2fpublish", "audit api invalid_url"),
        ("POST https://lab.test/projects/g%2Fp/issues", "policy fetch method_not_allowed"),
        ("POST https://lab.test/a/../-//npm", "policy fetch invalid_url"),
        ("POST https://first.test/a%2fb", "first fetch method_not_allowed"),
    ] {
        assert_eq!(decide(&policy, request, Purpose::Service), expected, "{request}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_index_finds_the_same_rule_as_reading_them_in_order(
        rules in prop::collection::vec(prop::collection::vec(PATTERN, 1..3), 0..6),
        name in NAME,
        port in 1..4u16,
    ) {
        let toml: String = rules.iter().map(|hosts| format!("[[rule]]\nhosts = {hosts:?}\n")).collect();
        let target = url(&format!("https://{name}:{port}/"));
        let matches = |text: &String| text.parse::<HostPattern>().unwrap().matches(&target.origin.host, port);
        let first = rules.iter().position(|hosts| hosts.iter().any(matches));
        let decision = policy(&toml).decide(&target, &Method::GET, None, Purpose::Service);
        prop_assert_eq!(&decision.rule.name, &first.map(|index| format!("rule {}", index + 1)));
    }
}
