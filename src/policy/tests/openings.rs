use http::Method;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::{policy, seeded, url};
use crate::config::Source;
use crate::policy::{Action, Ask, Decision, Effect, Extra, Opening, Policy, Purpose, Topology};

#[derive(Clone, Debug, PartialEq)]
struct Request {
    origin: &'static str,
    method: Method,
    path: &'static str,
    effect: Option<Effect>,
    extra: Option<Extra>,
}

impl Request {
    fn under(&self, policy: &Policy) -> Decision {
        let target = url(&format!("{}{}", self.origin, self.path));
        let ask = Ask::new(&target, &self.method, None, Purpose::Service);
        policy.judge(&Ask { effect: self.effect.as_ref(), extra: self.extra, ..ask })
    }

    fn is_read(&self) -> bool {
        let is_get = self.method == Method::GET && self.extra != Some(Extra::WebSocket);
        is_get || self.effect == Some(Effect::Read)
    }

    /// A push is its repository and refs. Any other write is its method and path.
    fn includes(&self, other: &Self) -> bool {
        let is_alike = match (&self.effect, &other.effect) {
            (Some(Effect::Push(own)), Some(Effect::Push(refs))) => {
                self.path.get(..3) == other.path.get(..3) && refs.iter().all(|it| own.contains(it))
            }
            (Some(Effect::Push(_)), _) => false,
            _ => (&self.method, self.path) == (&other.method, other.path),
        };
        !self.is_read() && self.origin == other.origin && is_alike
    }
}

fn requests() -> Vec<Request> {
    let refs = |names: &[&str]| names.iter().map(|name| format!("refs/heads/{name}")).collect();
    let mut kinds = Vec::new();
    for path in ["/a", "/a/", "/a/b", "/ab", "/*", "/**", "/a%2fb", "/\"']#"] {
        let methods = [Method::GET, Method::POST, Method::DELETE];
        kinds.extend(methods.map(|method| (method, path, None, None)));
    }
    kinds.extend([Extra::Body, Extra::WebSocket].map(|it| (Method::GET, "/a", None, Some(it))));
    let mut post = |path, effect| kinds.push((Method::POST, path, Some(effect), None));
    for path in ["/r1.git/git-receive-pack", "/r2.git/git-receive-pack", BATCH] {
        for names in [&["main"][..], &["main/x"], &["agent/x"], &["agent/x", "\"]'"]] {
            post(path, Effect::Push(refs(names)));
        }
    }
    post("/r1.git/git-receive-pack", Effect::UnfitPush(refs(&["main"]), "deletes a ref"));
    ["/r1.git/git-upload-pack", BATCH, "/graphql"]
        .into_iter()
        .for_each(|it| post(it, Effect::Read));
    post("/graphql", Effect::Write);
    post("/graphql", Effect::Unknown("it is a batch".into()));
    let origins = ["https://a.test", "https://a.test:8443", "http://a.test", "https://b.test"];
    let requests = origins.into_iter().flat_map(|origin| {
        let kinds = kinds.iter().cloned();
        kinds.map(move |(method, path, effect, extra)| Request {
            origin,
            method,
            path,
            effect,
            extra,
        })
    });
    requests.collect()
}

const BATCH: &str = "/r1.git/info/lfs/objects/batch";

const DEFAULTS: [&str; 6] = [
    "",
    "action = 'browse'\nports = [443, 8443]",
    "action = 'browse'\ntypes = ['image/*']",
    "action = 'deny'",
    "action = 'deny'\nrequire_digest = true\nallow_http = true",
    "action = 'api'",
];

const RULES: [&str; 7] = [
    "paths = ['/a/b']\naction = 'deny'",
    "hosts = ['a.test']\npaths = ['/r1.git']\npush = ['refs/heads/agent/*']",
    "hosts = ['a.test']\nmethods = ['POST']\npaths = ['/ab']\naction = 'api'",
    "hosts = ['b.test']\naction = 'model'\nidle_timeout = '1500ms'",
    "hosts = ['*.test']\naction = 'fetch'\nmax_size = 7\ndeny_networks = ['10.0.0.0/8']",
    "hosts = ['a.test']\naction = 'browse'\ntypes = ['*/*']",
    "hosts = ['b.test']\naction = 'deny'",
];

fn file(defaults: &str, rules: &[impl AsRef<str>]) -> String {
    let tables = rules.iter().map(|rule| format!("\n[[rule]]\n{}", rule.as_ref()));
    format!("[policy]\n{defaults}{}", tables.collect::<String>())
}

/// `rules`, with `opening` written where it says.
fn written(rules: &[&str], opening: &Opening) -> Vec<String> {
    let above = opening.above().map(|name| name["rule ".len()..].parse::<usize>().unwrap() - 1);
    let mut rules: Vec<_> = rules.iter().map(ToString::to_string).collect();
    rules.insert(above.unwrap_or(rules.len()), opening.to_toml());
    rules
}

proptest! {
    // Each case judges every request under three policies.
    #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

    #[test]
    fn a_hints_rule_admits_its_request_and_no_other_write(
        defaults in select(&DEFAULTS[..]),
        rules in subsequence(&RULES[..], 0..4),
        request in select(requests()),
    ) {
        let before = policy(&file(defaults, &rules));
        let Decision { rule, verdict: Err(refusal), .. } = request.under(&before) else { return Ok(()) };
        let Some(opening) = refusal.opening() else {
            let is_final = matches!(request.effect, Some(Effect::UnfitPush(..) | Effect::Unknown(_)))
                || refusal.code.as_str() == "invalid_url"
                || (rule.name.is_some() && rule.settings.action == Action::Deny);
            prop_assert!(is_final, "{refusal}");
            return Ok(());
        };
        prop_assert!(refusal.hint.contains(&opening.to_string()));
        prop_assert!(request.is_read() || opening.opens_a_write());
        // Only a model's rule can pass a read on to a model.
        let is_to_model = rule.settings.action == Action::Model;
        prop_assert!(is_to_model || !(request.is_read() && opening.opens_a_write()));

        let (running, saved) = (before.opened(opening).unwrap(), policy(&file(defaults, &written(&rules, opening))));
        prop_assert!(request.under(&running).verdict.is_ok(), "{opening}");
        let (kept, read) = (request.under(&running).rule, request.under(&saved).rule);
        prop_assert_eq!(&read.settings.types, &kept.settings.types);
        prop_assert_eq!(read.settings.idle_timeout, kept.settings.idle_timeout);
        prop_assert_eq!(&read.settings.deny_networks, &rule.settings.deny_networks);
        prop_assert_eq!(read.settings.max_size, rule.settings.max_size);
        for other in requests() {
            let old = other.under(&before);
            let [now, later] = [&running, &saved].map(|policy| other.under(policy).verdict.is_ok());
            prop_assert_eq!(now, later, "{} for {:?}", opening, other);
            prop_assert!(now || old.verdict.is_err(), "{opening} closes {other:?}");
            if now && old.verdict.is_err() {
                prop_assert!(other.is_read() || request.includes(&other), "{opening} opens {other:?}");
                prop_assert!(old.rule.name.is_none() || old.action != Action::Deny, "{opening} lifts a deny");
            }
        }
    }
}

fn post(path: &'static str, effect: Option<Effect>) -> Request {
    Request { origin: "https://a.test", method: Method::POST, path, effect, extra: None }
}

fn open(policy: &Policy, request: &Request) -> Policy {
    policy.opened(request.under(policy).verdict.unwrap_err().opening().unwrap()).unwrap()
}

#[test]
fn pushes_that_are_opened_one_after_another_add_up() {
    let push = |name: &str| post("/r.git/git-receive-pack", Some(Effect::Push(vec![name.into()])));
    let first = policy("rule = [{ push = ['refs/a/*'] }, { action = 'api' }]");
    let last = open(&open(&first, &push("refs/b")), &push("refs/c"));
    let passes = ["refs/a/x/y", "refs/b", "refs/c", "refs/d"]
        .map(|it| push(it).under(&last).verdict.is_ok());
    assert_eq!(passes, [true, true, true, false]);
}

#[test]
fn an_opening_lapses_when_the_rule_that_refused_changes() {
    let refusal =
        post("/a", None).under(&policy("rule = [{ hosts = ['a.test'] }]")).verdict.unwrap_err();
    let opens = |toml| policy(toml).opened(refusal.opening().unwrap()).is_some();
    assert!(opens("rule = [{ hosts = ['a.test', 'b.test'] }, { action = 'deny' }]"));
    assert!(!opens("rule = [{ hosts = ['a.test'], action = 'deny' }]"));
}

#[test]
fn a_private_address_is_opened_for_one_host_and_a_metadata_address_never() {
    let vet = |policy: &Policy, host: &str, address: &str| {
        let target = url(&format!("https://{host}/"));
        let rule = policy.decide(&target, &Method::GET, None, Purpose::Service).rule;
        Topology::default().vet(&rule, &target.origin, &[address.parse().unwrap()])
    };
    let browsing = Source { browse: true, state_dir: Some("state".into()), ..Source::default() };
    let before = browsing.parse("rule = [{ hosts = ['*.test'] }]").unwrap().policy;
    assert!(vet(&before, "a.test", "169.254.169.254").unwrap_err().opening().is_none());
    let refusal = vet(&before, "a.test", "10.0.0.7").unwrap_err();
    let opening = refusal.opening().unwrap();
    assert!(opening.opens_a_private_address() && !opening.opens_a_write());
    assert!(!refusal.hint.contains("10.0.0.7"));
    let after = before.opened(opening).unwrap();
    assert!(vet(&after, "a.test", "10.0.0.7").is_ok());
    assert!(
        vet(&after, "a.test", "10.0.0.8").is_err() && vet(&after, "b.test", "10.0.0.7").is_err()
    );
}
