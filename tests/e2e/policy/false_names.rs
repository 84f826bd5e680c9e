//! `Host`, `:authority` and the TLS server name must agree with the CONNECT.

use http::Version;

use crate::harness::{Client, FORBIDDEN, Gate, Origin, Reply, Request, client_config};

#[tokio::test]
async fn a_false_host_header_is_refused_under_fetch_and_api() {
    let origin = Origin::serving(Reply::ok(""));
    let (port, url) = (origin.port(), origin.url("/"));
    for policy in ["", "policy.action = 'api'"] {
        let gate = Gate::start(&[&origin], policy).await;
        let twice = Request::get(&url).header("Host", format!("files.test:{port}"));
        for (request, host) in [
            (Request::get(&url), format!("other.test:{port}")),
            (Request::get(&url), "files.test:1".to_owned()),
            (twice, format!("other.test:{port}")),
        ] {
            gate.send(request.header("Host", host)).await.assert_refused(403, "host_mismatch");
        }
    }
    origin.assert_untouched();
}

#[tokio::test]
async fn a_false_authority_is_refused_in_http2_and_in_absolute_form() {
    let origin = Origin::serving(Reply::ok(""));
    let (gate, other) = (Gate::start(&[&origin], "").await, origin.url_as("other.test", "/"));
    let mut client = Client::open(&gate, &origin.url("/"), Version::HTTP_2).await;
    assert_eq!(client.get(&other).await.headers()["fetchgate-error"], "host_mismatch");
    let request = format!("GET {other} HTTP/1.1\r\nHost: files.test:{}\r\n\r\n", origin.port());
    let answer = gate.connect_tls(&origin.url("/")).await.send_raw(request).await;
    answer.assert_refused(403, "host_mismatch");
    origin.assert_untouched();
}

#[tokio::test]
async fn another_spelling_of_the_same_host_is_not_false() {
    let origin = Origin::serving(Reply::ok("same"));
    let gate = Gate::start(&[&origin], "").await;
    let host = format!("FILES.test.:{}", origin.port());
    gate.send(Request::get(origin.url("/")).header("Host", host)).await.assert_ok("same");
}

#[tokio::test]
async fn a_false_server_name_is_refused_inside_tls() {
    let origin = Origin::serving(Reply::ok(""));
    let (gate, url) = (Gate::start(&[&origin], "").await, origin.url("/"));
    let trust = client_config(&gate.ca_pem(), &[]);
    let mut connection = gate.connect(&url).await.start_tls("other.test", trust).await.unwrap();
    connection.send(Request::get(&url)).await.assert_refused(403, "host_mismatch");
    origin.assert_untouched();
}

#[tokio::test]
async fn a_tunnel_that_opens_with_a_false_or_no_server_name_passes_no_byte() {
    let origin = Origin::serving(Reply::ok(""));
    let gate = Gate::start(&[&origin], "policy.action = 'tunnel'").await;
    for (index, name) in ["other.test", "127.0.0.1"].into_iter().enumerate() {
        assert!(gate.connect(&origin.url("/")).await.start_tls_to_origin(name).await.is_err());
        assert_eq!(gate.audit.nth(index).await["code"], "host_mismatch");
    }
    let plain = gate.connect(&origin.url("/")).await.send(Request::get(origin.url("/"))).await;
    plain.assert_refused(403, "host_mismatch");
    origin.closed.nth(2).await;
    assert_eq!(origin.server_names.all(), []);
}

#[tokio::test]
async fn a_connect_inside_a_connect_is_refused() {
    let origin = Origin::serving(Reply::ok(""));
    let gate = Gate::start(&[&origin], "").await;
    let mut connection = gate.connect_tls(&origin.url("/")).await;
    connection.send(Request::connect("other.test")).await.assert_refused(400, "invalid_request");
}

#[tokio::test]
async fn a_connect_to_an_address_and_then_tls_for_a_name_is_a_request_for_that_name() {
    let origin = Origin::serving(Reply::ok("hello"));
    let inside = Origin::tls().at(FORBIDDEN, origin.port()).serving(Reply::ok("inside"));
    let rules = "rule = [{ hosts = ['denied.test'], action = 'deny' }, { hosts = ['model.test'], action = 'tunnel' }]";
    let gate = Gate::start(&[&origin], rules).await;
    gate.dns.point("inside.test", &[FORBIDDEN]);
    let ask = async |address, name| {
        let connection = gate.connect(&origin.url_as(address, "/")).await;
        let mut connection =
            connection.start_tls(name, client_config(&gate.ca_pem(), &[])).await.unwrap();
        connection.send(Request::get(origin.url_as(name, "/"))).await
    };
    ask("127.0.0.2", "files.test").await.assert_ok("hello");
    ask("127.0.0.1", "inside.test").await.assert_refused(403, "address_blocked");
    ask("127.0.0.1", "denied.test").await.assert_refused(403, "host_denied");
    let tunnel = gate
        .connect(&origin.url_as("127.0.0.2", "/"))
        .await
        .start_tls_to_origin("model.test")
        .await;
    tunnel.unwrap().send(Request::get(origin.url_as("model.test", "/"))).await.assert_ok("hello");

    gate.reload("policy.action = 'tunnel'\nrule = [{ hosts = ['denied.test'], action = 'deny' }]")
        .await;
    ask("127.0.0.1", "denied.test").await.assert_refused(403, "host_denied");
    gate.reload("rule = [{ hosts = ['127.0.0.1:1'] }]").await;
    ask("127.0.0.1", "files.test").await.assert_ok("hello");
    gate.reload("rule = [{ hosts = ['127.0.0.1'] }]").await;
    ask("127.0.0.1", "files.test").await.assert_refused(403, "host_mismatch");
    inside.assert_untouched();
}
