//! A good file arrives whole, by every way in.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::{Framing, Gate, Origin, Reply, Request, Setup, client_config, pdf, sha256};

#[tokio::test]
async fn a_file_arrives_whole_under_every_framing() {
    let file = pdf(700_000);
    for framing in Framing::ALL {
        let origin = Origin::serving(Reply::ok(file.clone()).framed(framing));
        let gate = Gate::start(&[&origin], "").await;
        let answer = gate.get(origin.url("/report.pdf")).await;
        answer.assert_ok(&file);
        assert_eq!(gate.audit_of(&answer).await["sha256"], sha256(&file));
        gate.send(Request::get(origin.url("/report.pdf")).http_1_0()).await.assert_ok(&file);
    }
}

#[tokio::test]
async fn plain_http_works_in_absolute_form_and_inside_connect() {
    let origin = Origin::plain().serving(Reply::ok("hello"));
    let (gate, url) = (Gate::start(&[&origin], "").await, origin.url("/a"));
    gate.get(&url).await.assert_ok("hello");
    gate.connect(&url).await.send(Request::get(&url)).await.assert_ok("hello");

    gate.reload("policy.allow_http = false").await;
    gate.get(&url).await.assert_refused(403, "scheme_not_allowed");
    let inside = gate.connect(&url).await.send(Request::get(&url)).await;
    inside.assert_refused(403, "scheme_not_allowed");
    assert_eq!(origin.requests.count(), 2);
}

#[tokio::test]
async fn https_works_in_absolute_form() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    gate.connection().await.send(Request::get(origin.url("/a"))).await.assert_ok("hello");
    assert_eq!(origin.server_names.all(), [Some("files.test".to_owned())]);
}

#[tokio::test]
async fn connect_works_over_http_1_0_with_no_host_header() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    let mut connection = gate.connection().await;
    let connect = format!("CONNECT files.test:{} HTTP/1.0\r\n\r\n", origin.port());
    connection.write(connect).await.unwrap();
    connection.read_head("CONNECT").await.unwrap().assert_status(200);
    let tls = connection.start_tls("files.test", client_config(&gate.ca_pem(), &[])).await;
    tls.unwrap().send(Request::get(origin.url("/a"))).await.assert_ok("hello");
}

#[tokio::test]
async fn both_sides_keep_their_connection_across_requests_and_refusals() {
    let origin = Origin::answering(|seen| Reply::ok(seen.target.clone()));
    let gate = Gate::start(&[&origin], "").await;
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    for path in (0..20).map(|number| format!("/{number}")) {
        connection.send(Request::get(origin.url(&path))).await.assert_ok(&path);
        let refused = connection.send(Request::post(origin.url(&path), "body")).await;
        refused.assert_refused(403, "method_not_allowed");
    }
    assert_eq!(origin.requests.count(), 20);
    assert!(origin.connections.count() <= 2, "{:?}", origin.connections.all());
}

#[tokio::test]
async fn an_origin_that_drops_a_reused_connection_is_asked_again() {
    let asked = AtomicUsize::new(0);
    let origin = Origin::answering(move |_| match asked.fetch_add(1, Ordering::Relaxed) {
        1 => Reply::raw("").cut_at(0),
        _ => Reply::ok("hello"),
    });
    let gate = Gate::start(&[&origin], "").await;
    gate.get(origin.url("/a")).await.assert_ok("hello");
    gate.get(origin.url("/b")).await.assert_ok("hello");
    assert_eq!((origin.requests.count(), origin.connections.count()), (3, 2));
}

#[tokio::test]
async fn ordinary_hosts_that_other_guards_refuse_all_work() {
    let origin = Origin::answering(|seen| Reply::ok(seen.header("host").unwrap().to_owned()));
    let gate = Gate::start(&[&origin], "").await;
    for (written, sent) in [
        ("my_bucket.files.test", "my_bucket.files.test"),
        ("xn--bcher-kva.test", "xn--bcher-kva.test"),
        ("files.test.", "files.test"),
        ("FILES.Test", "files.test"),
        ("3d.r2---sn.test", "3d.r2---sn.test"),
        ("127.0.0.1", "127.0.0.1"),
    ] {
        gate.get(origin.url_as(written, "/")).await.assert_ok(format!("{sent}:{}", origin.port()));
    }
    let unicode = gate.run(&["get", &origin.url_as("Bücher.test", "/")]).await;
    assert_eq!(unicode.assert_exit(0).text(), format!("xn--bcher-kva.test:{}", origin.port()));
}

#[tokio::test]
async fn spaces_and_utf_8_in_a_path_are_escaped_once() {
    let origin = Origin::answering(|seen| Reply::ok(seen.target.clone()));
    let gate = Gate::start(&[&origin], "").await;
    gate.get(origin.url("/été%20a.pdf?é")).await.assert_ok("/%C3%A9t%C3%A9%20a.pdf?%C3%A9");
    let spaced = gate.run(&["get", &origin.url("/Q3 résumé.pdf#page=2")]).await;
    assert_eq!(spaced.assert_exit(0).text(), "/Q3%20r%C3%A9sum%C3%A9.pdf");
}

#[tokio::test]
async fn with_an_expectation_the_origin_is_asked_once_for_the_whole_file_as_it_is() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    let request = Request::get(origin.url("/a"))
        .header("Range", "bytes=2-")
        .header("Accept-Encoding", "gzip")
        .header("Connection", "x-private")
        .header("X-Private", "1")
        .header("Proxy-Connection", "keep-alive")
        .header("Fetchgate-Size", 5)
        .header("If-None-Match", "\"v1\"");
    assert_eq!(gate.send(request).await.assert_status(206).text(), "llo");
    let [seen] = &origin.requests.all()[..] else { panic!("not exactly one request") };
    let mut names: Vec<_> = seen.head.headers.iter().map(|(name, _)| name).collect();
    names.sort();
    assert_eq!(names, ["accept-encoding", "host", "user-agent"]);
    assert_eq!((&*seen.method, seen.header("accept-encoding")), ("GET", Some("identity")));
    assert!(seen.header("user-agent").unwrap().starts_with("fetchgate/"));
}

#[tokio::test]
async fn the_callers_own_user_agent_is_kept() {
    let origin = Origin::answering(|seen| Reply::ok(seen.header("user-agent").unwrap().to_owned()));
    let gate = Gate::start(&[&origin], "").await;
    let request = Request::get(origin.url("/a")).header("User-Agent", "invoices/2");
    gate.send(request).await.assert_ok("invoices/2");
}

#[tokio::test]
async fn an_origin_cannot_speak_for_fetchgate() {
    let forged = Reply::ok("hello")
        .header("Fetchgate-Error", "too_large")
        .header("Fetchgate-Request-Id", "forged")
        .header("Proxy-Status", "fetchgate")
        .header("Alt-Svc", "h3=\":443\"")
        .header("ETag", "\"v1\"");
    let origin = Origin::serving(forged);
    let answer = Gate::start(&[&origin], "").await.get(origin.url("/a")).await;
    answer.assert_ok("hello");
    assert_ne!(answer.request_id(), "forged");
    assert_eq!((answer.header("proxy-status"), answer.header("alt-svc")), (None, None));
    assert_eq!(answer.header("etag"), Some("\"v1\""));
}

#[tokio::test]
async fn head_describes_the_file_and_is_held_to_the_limits() {
    let origin = Origin::serving(Reply::ok(pdf(2000)).header("Content-Type", "application/pdf"));
    let gate = Gate::start(&[&origin], "").await;
    let head = Request::new("HEAD", origin.url("/a"));
    assert_eq!(gate.send(head.clone()).await.assert_ok("").header("content-length"), Some("2000"));
    gate.reload("policy.max_size = 1999").await;
    assert_eq!(gate.send(head.clone()).await.code(), Some("too_large"));
    gate.reload("policy.types = ['image/*']").await;
    assert_eq!(gate.send(head).await.code(), Some("type_not_allowed"));
}

#[tokio::test]
async fn a_conditional_request_gets_its_304() {
    let origin = Origin::answering(|seen| match seen.header("if-none-match") {
        Some("\"v1\"") => Reply::status(304),
        _ => Reply::ok("hello"),
    });
    let gate = Gate::start(&[&origin], "").await;
    gate.send(Request::get(origin.url("/a")).header("If-None-Match", "\"v1\""))
        .await
        .assert_status(304);
}

#[tokio::test]
async fn an_interim_response_does_not_reach_the_client() {
    let hinted = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
    let origin = Origin::serving(Reply::raw(hinted));
    Gate::start(&[&origin], "").await.get(origin.url("/a")).await.assert_ok("ok");
}

#[tokio::test]
async fn proxy_variables_in_its_own_environment_are_ignored() {
    let (origin, proxy) =
        (Origin::serving(Reply::ok("hello")), Origin::plain().serving(Reply::status(500)));
    let url = format!("http://{}", proxy.address);
    let setup = Setup::new(&[&origin], "").await.env("HTTPS_PROXY", &url).env("https_proxy", &url);
    setup.start().await.get(origin.url("/a")).await.assert_ok("hello");
    proxy.assert_untouched();
}
