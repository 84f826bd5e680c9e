//! A hint, followed to the letter, lets the request through.

use toml::{Table, Value};

use crate::fetch::encodings::gzip;
use crate::harness::{
    FORBIDDEN, ForwardProxy, Framing, Gate, Latch, Origin, Record, Reply, Request, Setup, pdf,
};

/// Makes the first edit that `hint` describes, as an operator would.
fn follow(hint: &str, policy: &str) -> String {
    let mut policy: Table = policy.parse().unwrap();
    let keys = |text: &str| -> Table {
        let table = format!("{{ {} }}", text.replace(" and ", ", ")).parse::<Value>();
        table.unwrap_or_else(|error| panic!("{hint:?} is not TOML: {error}")).try_into().unwrap()
    };
    let after = |start: &str| {
        let clause = hint.split_once(start)?.1.split(". ").next()?.split(", or ").next()?;
        Some(clause.trim_end_matches('.'))
    };
    if let Some((setting, table)) = after("set ").and_then(|rest| rest.split_once(" under [")) {
        let table = policy.entry(table.trim_end_matches(']')).or_insert(Table::new().into());
        table.as_table_mut().unwrap().extend(keys(setting));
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
            None => (rule, rules.len()),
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
    assert!(answer.code().is_none() && answer.broken.is_none(), "after {hint:?}: {answer:?}");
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

#[tokio::test]
async fn a_call_that_is_refused_gets_a_rule_for_that_call_alone() {
    let origin = Origin::plain().serving(Reply::ok("done"));
    let gate = Gate::start(&[&origin], "").await;
    let post = |path| Request::post(origin.url(path), "{}");
    let opened_by_a_rule = "policy = { allow_networks = [], allow_http = false }\n\
                            rule = [{ name = 'git', allow_networks = ['127.0.0.1'], allow_http = true }]";
    for (policy, code) in [
        ("", "method_not_allowed"),
        ("policy.action = 'deny'", "host_denied"),
        (opened_by_a_rule, "method_not_allowed"),
    ] {
        assert_hint_works(&gate, policy, post("/a.git/git-upload-pack"), code).await;
        gate.send(post("/a.git/git-receive-pack")).await.assert_refused(403, "method_not_allowed");
        assert_hint_works(&gate, policy, post("/tasks"), code).await;
        gate.send(Request::new("DELETE", origin.url("/tasks"))).await.assert_refused(403, code);
        gate.send(post("/tasks/1")).await.assert_refused(403, code);
    }
}

#[tokio::test]
async fn a_rule_that_a_hint_puts_first_is_no_wider_than_the_one_it_overtakes() {
    let policy = "client = [{ name = 'a', token = { env = 'A' } }]
                  [[rule]]
                  hosts = ['git.test']
                  clients = ['a']
                  deny_networks = ['127.0.0.9']
                  credential = { env = 'A' }";
    let setup = Setup::new(&[], policy).await.env("A", "token");
    let explain = [
        "explain",
        "https://git.test/",
        "--method",
        "POST",
        "--client",
        "a",
        "--address",
        "127.0.0.1",
    ];
    let said = setup.run(&explain).await.assert_exit(3).text();
    for kept in ["clients = [\"a\"]", "deny_networks = [\"127.0.0.9/32\"]", "the credential of"] {
        assert!(said.contains(kept), "{said}");
    }
}

#[tokio::test]
async fn under_the_browse_flag_the_hint_for_a_git_fetch_opens_only_that_host() {
    let origin = Origin::serving(Reply::ok("pack"));
    let gate = Setup::new(&[&origin], "").await.flags(&["--browse"]).start().await;
    let post = |host| Request::post(origin.url_as(host, "/a.git/git-upload-pack"), "");
    for (policy, code) in [
        ("policy.allow_networks = []", "address_blocked"),
        ("policy.ports = [443]", "port_not_allowed"),
    ] {
        assert_hint_works(&gate, policy, post("git.test"), code).await;
        gate.send(post("other.test")).await.assert_refused(403, code);
    }
}

#[tokio::test]
async fn what_fetch_would_change_gets_a_hint_that_lets_it_pass_unchanged() {
    let origin = Origin::answering(|seen| match &*seen.target {
        "/moved" => Reply::redirect("/app/"),
        "/missing" => Reply::status(404).body("<Code>NoSuchKey</Code>"),
        "/choices" => Reply::status(300).body("choose"),
        _ => Reply::ok(gzip(b"hello")).header("Content-Encoding", "gzip"),
    });
    let (gate, get) = (Gate::start(&[&origin], "").await, |path| Request::get(origin.url(path)));
    for (request, code, status) in [
        (get("/moved"), "redirect_refused", 302),
        (get("/missing"), "upstream_status", 404),
        (get("/choices"), "upstream_protocol", 300),
        (get("/").body("query"), "method_not_allowed", 200),
        (get("/").header("x-amz-content-sha256", "0"), "encoding_refused", 200),
    ] {
        assert_hint_works(&gate, "", request.clone(), code).await;
        gate.send(request).await.assert_status(status);
    }
    let narrowed = "policy.types = ['text/*']";
    assert_hint_works(&gate, narrowed, get("/").body("query"), "method_not_allowed").await;
    assert_hint_works(&gate, narrowed, get("/moved"), "redirect_refused").await;
    gate.send(get("/moved")).await.assert_ok("hello");
}

#[tokio::test]
async fn the_hint_for_a_size_leaves_room_for_the_next_file() {
    let origin = Origin::answering(|seen| Reply::ok(pdf(seen.target[1..].parse().unwrap())));
    let gate = Gate::start(&[&origin], "").await;
    assert_hint_works(
        &gate,
        "policy.max_size = 100",
        Request::get(origin.url("/8192")),
        "too_large",
    )
    .await;
    gate.get(origin.url("/10000")).await.assert_ok(pdf(10_000));
}

#[tokio::test]
async fn a_redirect_within_one_origin_is_not_said_to_go_to_that_origin() {
    let origin = Origin::serving(Reply::redirect("/other"));
    let answer = Gate::start(&[&origin], "").await.get(origin.url("/")).await;
    assert_eq!(answer.message(), "files.test redirected to another of its own URLs");
}

#[tokio::test]
async fn get_is_not_told_of_flags_that_it_ignores() {
    let (plain, moved) =
        (Origin::plain().serving(Reply::ok("")), Origin::serving(Reply::redirect("/a")));
    let setup = Setup::new(&[&plain, &moved], "policy.allow_http = false").await;
    for url in [plain.url_as("127.0.0.1", "/"), moved.url("/")] {
        let said = setup.run(&["get", &url]).await.assert_exit(3).stderr.clone();
        assert!(!said.contains("--allow") && !said.contains("browse"), "{said}");
    }
}

#[tokio::test]
async fn a_missing_close_notify_is_excused_by_the_size_that_its_hint_asks_for() {
    let origin = Origin::serving(Reply::ok("hello").framed(Framing::Close).cut_at(5));
    let gate = Gate::start(&[&origin], "").await;
    let refused = gate.get(origin.url("/")).await;
    assert!(refused.assert_refused(502, "upstream_protocol").hint().contains("Fetchgate-Size"));
    gate.send(Request::get(origin.url("/")).header("Fetchgate-Size", 5)).await.assert_ok("hello");
}

#[tokio::test]
async fn extra_roots_is_named_only_for_an_unknown_issuer() {
    const HANDSHAKE_FAILURE: [u8; 7] = [21, 3, 3, 0, 2, 2, 40];
    let answering = |bytes: &'static [u8]| {
        Origin::plain().handling(move |mut stream| async move {
            _ = tokio::io::AsyncWriteExt::write_all(&mut stream, bytes).await;
            Latch::default().opened().await;
        })
    };
    for (origin, names) in [
        (answering(&HANDSHAKE_FAILURE), "--tunnel"),
        (answering(b"HTTP/1.1 400 Bad Request\r\n\r\n"), "port"),
        (Origin::tls().certified_as("other.test").serving(Reply::ok("")), "host name"),
    ] {
        let answer = Gate::start(&[&origin], "")
            .await
            .get(format!("https://files.test:{}/", origin.port()))
            .await;
        let hint = answer.assert_refused(502, "tls_error").hint();
        assert!(hint.contains(names) && !hint.contains("extra_roots"), "{hint}");
    }
}

#[tokio::test]
async fn with_no_outside_dns_the_hint_leads_to_the_corporate_proxy() {
    let origin = Origin::serving(Reply::ok("chained"));
    let proxy = ForwardProxy::to(&origin);
    let ambient = proxy.setting().split('\'').nth(1).unwrap().replace("//", "//me:sesame@");
    let gate = Setup::new(&[&origin], "").await.env("HTTPS_PROXY", &ambient).start().await;
    gate.dns.set("files.test", Record::NoSuchName);
    for policy in [String::new(), proxy.setting()] {
        assert_hint_works(&gate, &policy, Request::get(origin.url("/")), "dns_error").await;
    }
    gate.reload("").await;
    assert!(!gate.get(origin.url("/")).await.text().contains("sesame"));
}
