//! A rule's credential reaches its own service and nothing else, and no peer's URL can borrow it.

use nix::sys::signal::Signal;

use crate::harness::{FORBIDDEN, Gate, Origin, Reply, Request, Seen, Setup, sha256};

const SECRET: &str = "s3cr3t-of-the-service";

/// A gate with a credential for `service.test`, in a rule that also has the keys in `rule`.
async fn with_credential(origins: &[&Origin], rule: &str) -> Gate {
    let toml = format!(
        "policy.max_redirects = 3
         [[rule]]
         hosts = ['service.test']
         credential = {{ header = 'X-Api-Key', prefix = 'Key ', env = 'KEY' }}
         {rule}"
    );
    Setup::new(origins, &toml).await.env("KEY", SECRET).start().await
}

/// Answers with the credential that it was sent, and redirects to whatever follows `/to?`.
fn mirror(seen: &Seen) -> Reply {
    let keys = seen.head.headers.iter().filter(|(name, _)| name == "x-api-key");
    let keys: String = keys.map(|(_, value)| value.as_str()).collect();
    seen.target.strip_prefix("/to?").map_or(Reply::ok(format!("[{keys}]")), Reply::redirect)
}

#[tokio::test]
async fn the_credential_replaces_the_callers_header_under_api_and_fetch() {
    let origin = Origin::answering(mirror);
    for action in ["action = 'api'", "action = 'fetch'"] {
        let gate = with_credential(&[&origin], action).await;
        let request = Request::get(origin.url_as("service.test", "/"));
        let request = request.header("X-Api-Key", "placeholder").header("X-Api-Key", "another");
        gate.send(request).await.assert_ok(format!("[Key {SECRET}]"));
        gate.get(origin.url_as("other.test", "/")).await.assert_ok("[]");
    }
}

#[tokio::test]
async fn get_a_redirect_and_an_expectation_do_not_borrow_an_api_rules_credential() {
    let origin = Origin::answering(mirror);
    let gate = with_credential(&[&origin], "action = 'api'").await;
    let url = origin.url_as("service.test", "/");
    assert_eq!(gate.run(&["get", &url]).await.assert_exit(0).text(), "[]");
    gate.get(origin.url(&format!("/to?{url}"))).await.assert_ok("[]");
    for (name, value) in [("Sha256", &*sha256("[]")), ("Size", "2"), ("Type", "text/plain")] {
        let expecting = |request: Request| request.header(&format!("Fetchgate-{name}"), value);
        gate.send(expecting(Request::get(&url))).await.assert_ok("[]");
        let post = gate.send(expecting(Request::post(&url, ""))).await;
        post.assert_refused(403, "method_not_allowed");
    }
}

#[tokio::test]
async fn get_a_redirect_and_an_expectation_do_not_borrow_a_services_networks() {
    for action in ["api", "tunnel"] {
        let (peer, service) =
            (Origin::answering(mirror), Origin::tls().at(FORBIDDEN, 0).answering(mirror));
        let rule = format!(
            "hosts = ['service.test'], action = '{action}', allow_networks = ['{FORBIDDEN}/32']"
        );
        let toml = format!("policy.max_redirects = 3\nrule = [{{ {rule} }}]");
        let gate = Gate::start(&[&peer, &service], &toml).await;
        gate.dns.point("service.test", &[FORBIDDEN]);
        let url = service.url_as("service.test", "/");
        // This also leaves a connection in the pool, which must not be lent either.
        gate.connection().await.send(Request::get(&url)).await.assert_ok("[]");

        gate.run(&["get", &url]).await.assert_exit(3).assert_says("address_blocked");
        gate.get(peer.url(&format!("/to?{url}"))).await.assert_refused(403, "address_blocked");
        let expecting = Request::get(&url).header("Fetchgate-Size", 2);
        gate.connection().await.send(expecting).await.assert_refused(403, "address_blocked");
        assert_eq!((service.connections.count(), service.requests.count()), (1, 1));
    }
}

#[tokio::test]
async fn a_credential_follows_a_redirect_within_its_rule_and_no_further() {
    let origin = Origin::answering(mirror);
    let gate = with_credential(&[&origin], "paths = ['/to', '/private']").await;
    for (to, seen) in [
        (origin.url_as("service.test", "/private"), format!("[Key {SECRET}]")),
        (origin.url_as("service.test", "/public"), "[]".to_owned()),
        (origin.url_as("other.test", "/private"), "[]".to_owned()),
    ] {
        let from = origin.url_as("service.test", &format!("/to?{to}"));
        gate.get(from).await.assert_ok(seen);
    }
}

#[tokio::test]
async fn a_credential_is_not_sent_in_the_clear_or_with_trace() {
    let (plain, tls) = (Origin::plain().answering(mirror), Origin::answering(mirror));
    let gate = with_credential(&[&plain, &tls], "action = 'api'").await;
    gate.send(Request::post(plain.url_as("service.test", "/"), "")).await.assert_ok("[]");
    gate.send(Request::new("TRACE", tls.url_as("service.test", "/"))).await.assert_ok("[]");
}

#[tokio::test]
async fn a_method_that_only_report_mode_lets_through_gets_no_credential() {
    let origin = Origin::answering(mirror);
    let gate = with_credential(&[&origin], "mode = 'report'").await;
    gate.send(Request::post(origin.url_as("service.test", "/"), "")).await.assert_ok("[]");
}

#[tokio::test]
async fn neither_a_credential_nor_a_services_path_reaches_a_log_or_a_refusal() {
    let origin = Origin::answering(|seen| match &*seen.method {
        "GET" => Reply::status(401).body(format!("{:?} is wrong", seen.header("x-api-key"))),
        "POST" => Reply::ok("done"),
        _ => Reply::raw(format!("{:?}\r\n\r\n", seen.header("x-api-key"))),
    });
    for format in ["json", "text"] {
        let rule = |action| format!("action = '{action}'\n[log]\nformat = '{format}'");
        let mut api = with_credential(&[&origin], &rule("api")).await;
        let mut fetch = with_credential(&[&origin], &rule("fetch")).await;
        let hook = origin.url_as("service.test", "/hooks/s3cr3t-path");
        api.send(Request::post(&hook, "")).await.assert_ok("done");
        let refusals = [
            api.send(Request::new("PUT", &hook)).await,
            fetch.get(origin.url_as("service.test", "/file?s3cr3t-query")).await,
        ];
        for refusal in refusals {
            assert!(refusal.code().is_some() && !refusal.text().contains("s3cr3t"), "{refusal:?}");
        }
        // Only the hint has the path, for the rule that would admit it.
        assert!(!fetch.send(Request::post(&hook, "")).await.message().contains("s3cr3t"));
        for gate in [&mut api, &mut fetch] {
            gate.stop(Signal::SIGTERM).await;
            assert!(gate.audit.count() == 2 && !gate.logs().contains("s3cr3t"), "{}", gate.logs());
        }
    }
}
