//! `--report` logs what traffic needs, and `suggest` turns that into a policy.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fetch::ranges::serve_range;
use crate::harness::{Gate, Origin, Outcome, Reply, Request, Sandbox, Setup, pdf};

async fn suggest(log: impl AsRef<[u8]>) -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.write("audit.jsonl", log);
    sandbox.run(&["suggest", "audit.jsonl"]).await
}

fn line(url: &str, address: &str) -> String {
    audit_line(
        json!({"method": "GET", "url": url, "action": "fetch", "outcome": "refused", "address": address}),
    )
}

/// `fields`, and those that every audit line has.
fn audit_line(mut fields: Value) -> String {
    for (name, value) in [("bytes", json!(0)), ("objections", json!([])), ("redirects", json!([]))]
    {
        fields.as_object_mut().unwrap().entry(name).or_insert(value);
    }
    format!("{fields}\n")
}

#[tokio::test]
async fn one_run_in_report_mode_gives_a_policy_that_allows_that_traffic_and_no_other() {
    let cdn = Origin::answering(|seen| match &*seen.target {
        "/large" => Reply::status(206).header("Content-Range", "bytes 0-0/90000000").body("a"),
        _ => serve_range(&pdf(100), seen),
    });
    let front = Origin::serving(Reply::redirect(&cdn.url_as("cdn.test", "/")));
    let setup = Setup::new(&[&front, &cdn], "policy.action = 'deny'").await;
    let mut gate = setup.flags(&["--report"]).start().await;
    let post = |host, path| Request::post(cdn.url_as(host, path), "{}");
    let seen = [
        Request::get(front.url("/")),
        Request::get(cdn.url_as("large.test", "/large")).header("Range", "bytes=0-0"),
        Request::get(cdn.url_as("search.test", "/")).body("query"),
        post("git.test", "/a.git/git-upload-pack"),
        post("peer.test", "/secret-path"),
    ];
    for request in &seen {
        assert!(gate.send(request.clone()).await.is_success());
    }
    gate.stop(Signal::SIGTERM).await;
    let first = gate.audit.wait_for(|line| line["url"] == front.url("/")).await;
    assert_eq!(first["objections"], json!(["host_denied", "redirect_refused"]));
    assert_eq!(first["redirects"], json!([cdn.url_as("cdn.test", "")]));

    let policy = suggest(gate.logs()).await.assert_exit(0).text();
    assert!(!policy.contains("secret-path"));
    let gate = Gate::start(&[&front, &cdn], &policy).await;
    assert_eq!(gate.run(&["check"]).await.assert_exit(0).stderr, "");
    for request in seen.into_iter().chain([Request::get(cdn.url_as("cdn.test", "/"))]) {
        assert_eq!(gate.send(request.clone()).await.code(), None, "{request:?} under {policy}");
    }
    gate.submit("/v1/fetch", json!({"url": front.url("/")})).await.assert_ok(pdf(100));
    gate.get(cdn.url_as("unseen.test", "/")).await.assert_refused(403, "host_denied");
    let push = post("git.test", "/a.git/git-receive-pack");
    gate.send(push).await.assert_refused(403, "method_not_allowed");
}

#[tokio::test]
async fn a_private_network_and_plain_http_appear_only_as_comments() {
    let log = line("http://wiki.test", "127.0.0.9") + &line("https://files.test/a", "127.0.0.8");
    let policy = suggest(log).await.assert_exit(0).text();
    assert!(
        policy.contains("\n# allow_networks = [\"127.0.0.9/32\"]\n")
            && policy.contains("\n# allow_http = true\n")
    );
    let sandbox = Sandbox::new();
    for (policy, status) in [(policy.clone(), 3), (policy.replace("# allow_", "allow_"), 0)] {
        sandbox.write("policy.toml", policy);
        for (url, address) in
            [("http://wiki.test/", "127.0.0.9"), ("https://files.test/", "127.0.0.8")]
        {
            sandbox
                .run(&["explain", url, "--address", address, "--config", "policy.toml"])
                .await
                .assert_exit(status);
        }
    }
}

#[tokio::test]
async fn a_tunnel_and_calls_to_another_port_of_its_host_give_a_policy_that_loads() {
    let tunnel = json!({"method": "CONNECT", "url": "https://a.test", "action": "tunnel", "outcome": "allowed"});
    let call = json!({"method": "POST", "url": "https://a.test:80", "action": "api", "outcome": "allowed"});
    let sandbox = Sandbox::new();
    sandbox.write("policy.toml", suggest(audit_line(tunnel) + &audit_line(call)).await.text());
    assert_eq!(sandbox.run(&["check", "--config", "policy.toml"]).await.assert_exit(0).stderr, "");
}

#[tokio::test]
async fn a_log_as_people_save_it_gives_the_same_policy_and_anything_else_an_error() {
    let log = line("https://a.test/", "127.0.0.1") + &line("https://b.test/", "127.0.0.1");
    let saved = format!("\u{feff}{}\r\nfetchgate: listening\r\n", log.replace('\n', "\r\n\r\n"));
    assert_eq!(suggest(saved).await.assert_exit(0).text(), suggest(&log).await.text());
    let failed = suggest(log + "2026-01-01T00:00:00Z allowed 200 GET https://a.test/\n").await;
    assert_eq!(
        failed.assert_exit(2).assert_says("audit.jsonl:3 is not an audit line in JSON").text(),
        ""
    );
}

#[tokio::test]
async fn a_line_that_lacks_a_field_is_an_error_and_not_a_narrower_policy() {
    for field in ["bytes", "objections", "redirects"] {
        let log = line("https://a.test/", "127.0.0.1").replace(field, "other");
        suggest(log).await.assert_exit(2).assert_says(&format!("missing field `{field}`"));
    }
}

#[tokio::test]
async fn nothing_in_a_log_can_write_a_rule_of_its_own() {
    let hostile = "X\"]\n[[rule]]\naction = \"api";
    let log = json!({"method": hostile, "url": "https://a.test", "action": "api", "outcome": hostile, "redirects": [hostile]});
    assert!(!suggest(audit_line(log)).await.assert_exit(0).text().contains("[[rule]]"));
}
