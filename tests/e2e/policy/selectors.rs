//! Rules select by method and path, and report mode lets through what they would stop.

use crate::harness::{FORBIDDEN, Gate, Origin, Reply, Request, pdf, sha256};

const BY_METHOD_AND_PATH: &str = "
    policy.action = 'deny'
    rule = [
        { name = 'call', methods = ['POST'], paths = ['/a2a'], action = 'api' },
        { name = 'files', paths = ['/files/'], action = 'fetch' },
    ]";

#[tokio::test]
async fn each_request_on_a_connection_gets_the_first_rule_that_selects_it() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], BY_METHOD_AND_PATH).await;
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    for (method, path, rule, code) in [
        ("POST", "/a2a", "call", None),
        ("POST", "/a2a/tasks?id=1", "call", None),
        ("POST", "/a2a-admin", "policy", Some("host_denied")),
        ("PUT", "/a2a", "policy", Some("host_denied")),
        ("GET", "/a2a", "policy", Some("host_denied")),
        ("GET", "/files/a", "files", None),
        ("POST", "/files/a", "files", Some("method_not_allowed")),
    ] {
        let answer = connection.send(Request::new(method, origin.url(path))).await;
        assert_eq!(answer.code(), code, "{method} {path}");
        assert_eq!(gate.audit_of(&answer).await["rule"], rule, "{method} {path}");
    }
    assert_eq!(origin.requests.count(), 3);
}

#[tokio::test]
async fn a_path_that_the_origin_might_read_as_another_is_refused() {
    let origin = Origin::serving(Reply::ok("ok"));
    let gate = Gate::start(&[&origin], BY_METHOD_AND_PATH).await;
    for rest in ["../admin", "%2e%2E/admin", "..%2fadmin", "..%5cadmin", "..;/admin", "/admin"] {
        let request = Request::post(origin.url(&format!("/a2a/{rest}")), "{}");
        gate.send(request).await.assert_refused(400, "invalid_url");
    }
    origin.assert_untouched();
}

#[tokio::test]
async fn report_mode_lets_through_and_logs_what_the_policy_would_stop() {
    let origin = Origin::answering(|seen| match &*seen.target {
        "/moved" => Reply::redirect("/"),
        _ => Reply::ok(pdf(100)),
    });
    let gate = Gate::start(&[&origin], "").await;
    for (setting, method, path, code, action) in [
        ("action = 'deny'", "GET", "/", "host_denied", "fetch"),
        ("action = 'deny'", "POST", "/", "host_denied", "api"),
        ("action = 'fetch'", "POST", "/", "method_not_allowed", "api"),
        ("max_redirects = 0", "GET", "/moved", "redirect_refused", "fetch"),
        ("max_size = 10", "GET", "/", "too_large", "fetch"),
        ("types = ['image/*']", "GET", "/", "type_not_allowed", "fetch"),
        ("require_digest = true", "GET", "/", "digest_required", "fetch"),
    ] {
        gate.reload(&format!("[policy]\nmode = 'report'\n{setting}")).await;
        let answer = gate.send(Request::new(method, origin.url(path))).await;
        let line = gate.audit_of(answer.assert_ok(pdf(100))).await;
        assert_eq!(
            [&line["outcome"], &line["code"], &line["action"]],
            ["would_refuse", code, action]
        );
    }
}

#[tokio::test]
async fn report_mode_still_enforces_address_scheme_port_and_expectations() {
    let origin = Origin::serving(Reply::ok("file"));
    let (inside, unlisted) = (Origin::tls().at(FORBIDDEN, 0).echoing(), Origin::tls().echoing());
    let gate = Gate::start(&[&origin, &inside], "[policy]\nmode = 'report'\naction = 'deny'").await;
    gate.dns.point("inside.test", &[FORBIDDEN]);
    for (request, code) in [
        (Request::get(inside.url_as("inside.test", "/")), "address_blocked"),
        (Request::post(inside.url_as("inside.test", "/"), ""), "address_blocked"),
        (Request::get(origin.url("/").replace("https", "http")), "scheme_not_allowed"),
        (Request::get(unlisted.url("/")), "port_not_allowed"),
        (Request::get(origin.url("/")).header("Fetchgate-Sha256", sha256("x")), "digest_mismatch"),
    ] {
        let answer = gate.send(request).await;
        assert_eq!(gate.audit_of(answer.assert_refused(403, code)).await["outcome"], "refused");
    }
    inside.assert_untouched();
    unlisted.assert_untouched();
}
