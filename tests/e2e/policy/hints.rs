//! A hint, followed to the letter, lets the request through.

use toml::{Table, Value};

use crate::harness::{FORBIDDEN, Gate, Latch, Origin, Reply, Request, Setup, pdf};

/// Makes the edit that `hint` describes, as an operator would.
fn follow(hint: &str, policy: &str) -> String {
    let mut policy: Table = policy.parse().unwrap();
    let keys = |text: &str| -> Table {
        let text = text.replace(" and ", "\n").replace("], ", "]\n");
        text.parse().unwrap_or_else(|error| panic!("{hint:?} is not TOML: {error}"))
    };
    let after = |start: &str| Some(hint.split_once(start)?.1.trim_end_matches('.'));
    if let Some(setting) = after("set ").and_then(|rest| rest.strip_suffix(" under [policy]")) {
        policy["policy"].as_table_mut().unwrap().extend(keys(setting));
        return policy.to_string();
    }
    let rules = policy.entry("rule").or_insert(Value::Array(Vec::new())).as_array_mut().unwrap();
    let named = |rules: &[Value], name: &str| {
        let found = rules.iter().position(|rule| rule["name"].to_string() == name);
        found.unwrap_or_else(|| panic!("{hint:?} names a rule that is not in the file"))
    };
    if let Some(rule) = after("[[rule]] with ") {
        let (rule, at) = match rule.split_once(" above the rule ") {
            Some((rule, name)) => (rule, named(rules, name)),
            None => (rule, if hint.contains("put first") { 0 } else { rules.len() }),
        };
        rules.insert(at, keys(rule).into());
    } else if let Some((host, name)) =
        after("add ").and_then(|s| s.split_once(" to hosts in the rule "))
    {
        let at = named(rules, name);
        rules[at]["hosts"].as_array_mut().unwrap().push(host.trim_matches('"').into());
    } else {
        let (setting, name) = after("set ").and_then(|s| s.split_once(" in the rule ")).unwrap();
        let at = named(rules, name);
        rules[at].as_table_mut().unwrap().extend(keys(setting));
    }
    policy.to_string()
}

async fn assert_hint_works(gate: &Gate, policy: &str, request: Request, code: &str) {
    gate.reload(policy).await;
    let refusal = gate.send(request.clone()).await;
    assert_eq!(refusal.code(), Some(code), "{policy}");
    let (hint, address) = (refusal.hint(), gate.audit_of(&refusal).await["address"].clone());
    let edited = follow(&hint.replace("\"<address>\"", &address.to_string()), policy);
    assert!(gate.reload(&edited).await.contains("reloaded"), "{edited}");
    let answer = gate.send(request).await;
    assert!(answer.is_success(), "after {hint:?}: {answer:?}");
}

/// A setting, and the refusal that it causes.
const OBSTACLES: [(&str, &str); 8] = [
    ("action = 'deny'", "host_denied"),
    ("allow_http = false", "scheme_not_allowed"),
    ("ports = [443]", "port_not_allowed"),
    ("allow_networks = []", "address_blocked"),
    ("max_redirects = 0", "redirect_refused"),
    ("max_size = 5000", "too_large"),
    ("types = ['image/*']", "type_not_allowed"),
    ("require_digest = true", "digest_required"),
];

async fn assert_every_hint_works(table: &str, declare: fn(Request) -> Request) {
    let origin = Origin::plain().answering(|seen| match &*seen.target {
        "/moved" => Reply::redirect("/file"),
        _ => Reply::ok(pdf(9000)),
    });
    let gate = Gate::start(&[&origin], "").await;
    for (setting, code) in OBSTACLES {
        if table.contains("action") && setting.contains("action") {
            continue;
        }
        let url = origin.url(if code == "redirect_refused" { "/moved" } else { "/file" });
        let policy = format!("{table}\n{setting}");
        assert_hint_works(&gate, &policy, declare(Request::get(url)), code).await;
    }
}

#[tokio::test]
async fn hints_work_where_no_rule_matches() {
    assert_every_hint_works("[policy]", |request| request).await;
}

#[tokio::test]
async fn hints_work_where_a_rule_matches() {
    assert_every_hint_works("[[rule]]\nname = 'files'\nhosts = ['*.test']", |request| request)
        .await;
}

#[tokio::test]
async fn hints_work_for_a_peers_file_where_the_default_action_is_api() {
    let declare = |request: Request| request.header("Fetchgate-Size", 9000);
    assert_every_hint_works("[policy]\naction = 'api'", declare).await;
}

#[tokio::test]
async fn the_hint_for_a_post_opens_that_service() {
    let origin = Origin::serving(Reply::ok("done"));
    let gate = Gate::start(&[&origin], "").await;
    let request = Request::post(origin.url("/tasks"), "{}");
    assert_hint_works(&gate, "[[rule]]\nname = 'all'", request, "method_not_allowed").await;
}

#[tokio::test]
async fn the_hint_for_an_address_in_the_url_opens_that_address() {
    let origin = Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    assert_hint_works(&gate, "", Request::get(origin.url_as("127.0.0.2", "/")), "address_blocked")
        .await;
}

#[tokio::test]
async fn a_rule_from_a_flag_gets_a_hint_that_the_file_can_carry() {
    let setup = Setup::new(&[], "").await;
    for (url, address) in
        [("https://api.test/", "10.0.0.7"), ("https://api.test:8443/", "127.0.0.1")]
    {
        let explain = ["explain", url, "--address", address, "--tunnel", "api.test", "--json"];
        setup.configure("");
        let hint =
            setup.run(&explain).await.assert_exit(3).json()["hint"].as_str().unwrap().to_owned();
        setup.configure(&follow(&hint.replace("<address>", address), ""));
        assert_eq!(setup.run(&explain).await.assert_exit(0).json()["action"], "tunnel", "{hint}");
    }
}

#[tokio::test]
async fn after_a_redirect_a_time_limits_hint_names_the_rule_that_set_it() {
    for reply in [Reply::silence(), Reply::ok(pdf(100)).wait_at(50, &Latch::default())] {
        let cdn = Origin::serving(reply);
        let front = Origin::serving(Reply::redirect(&cdn.url_as("cdn.test", "/")));
        let policy = "[policy]\nmax_redirects = 1\nread_timeout = '1s'\n\
                      [[rule]]\nhosts = ['cdn.test']\nread_timeout = '1h'";
        let answer = Gate::start(&[&front, &cdn], policy).await.get(front.url("/")).await;
        let hint = answer.assert_refused(504, "timeout").hint();
        assert!(
            hint.contains("[\"files.test:") && hint.contains("read_timeout = \"2s\""),
            "{hint}"
        );
    }
}
