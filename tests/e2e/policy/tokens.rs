//! Clients, their tokens, and the rules that select them.

use crate::harness::{Gate, Origin, Reply, Request, Setup};

async fn with_clients(origin: &Origin, toml: &str) -> Gate {
    let clients = "client = [{ name = 'ada', token = { env = 'ADA' } },
                             { name = 'bob', token = { env = 'BOB' } }]";
    let setup = Setup::new(&[origin], &format!("{clients}\n{toml}")).await;
    setup.env("ADA", "ada:secret").env("BOB", "bob-secret").start().await
}

#[tokio::test]
async fn a_challenged_client_may_answer_on_the_same_connection() {
    let origin = Origin::serving(Reply::ok(""));
    let gate = with_clients(&origin, "").await;
    let (mut connection, connect) = (gate.connection().await, Request::connect("files.test"));
    let challenge = connection.send(connect.clone()).await;
    challenge.assert_refused(407, "unauthenticated");
    assert_eq!(challenge.header("proxy-authenticate"), Some("Basic realm=\"fetchgate\""));
    connection.send(connect.by("ada", "ada:secret")).await.assert_status(200);
}

#[tokio::test]
async fn only_a_clients_own_whole_token_admits_it() {
    let origin = Origin::plain().serving(Reply::ok(""));
    let gate = with_clients(&origin, "").await;
    for request in [Request::get(origin.url("/")), Request::connect("files.test")] {
        let raw = |value| request.clone().header("Proxy-Authorization", value);
        for wrong in [
            request.clone(),
            request.clone().by("ada", "bob-secret"),
            request.clone().by("ada", "ada:secre"),
            request.clone().by("eve", "bob-secret"),
            request.clone().by("", ""),
            request.clone().header("Authorization", "Bearer bob-secret"),
            raw("Basic !!!"),
            raw("Bearer"),
        ] {
            gate.send(wrong).await.assert_refused(407, "unauthenticated");
        }
    }
    origin.assert_untouched();
    assert_eq!(gate.dns.queries(), 0);
}

#[tokio::test]
async fn a_token_names_its_client_in_the_log_and_goes_no_further() {
    let origin = Origin::plain().serving(Reply::ok("ok"));
    let gate = with_clients(&origin, "rule = [{ methods = ['POST'], action = 'api' }]").await;
    let basic = Request::get(origin.url("/")).by("ada", "ada:secret");
    let bearer =
        Request::post(origin.url("/"), "").header("Proxy-Authorization", "Bearer bob-secret");
    for (index, (request, client)) in [(basic, "ada"), (bearer, "bob")].into_iter().enumerate() {
        assert_eq!(gate.audit_of(gate.send(request).await.assert_ok("ok")).await["client"], client);
        assert_eq!(origin.requests.nth(index).await.header("proxy-authorization"), None);
    }
    assert!(!gate.logs().contains("secret"));
}

#[tokio::test]
async fn a_token_does_not_carry_over_to_the_next_request_on_a_connection() {
    let origin = Origin::plain().serving(Reply::ok("ok"));
    let gate = with_clients(&origin, "").await;
    let (mut connection, request) = (gate.connection().await, Request::get(origin.url("/")));
    connection.send(request.clone().by("bob", "bob-secret")).await.assert_ok("ok");
    connection.send(request).await.assert_refused(407, "unauthenticated");
}

#[tokio::test]
async fn a_rule_for_one_client_is_closed_to_the_others_and_to_the_anonymous() {
    let origin = Origin::serving(Reply::ok("ok"));
    let policy = "listen.allow_anonymous = true
                  policy.action = 'deny'
                  rule = [{ clients = ['ada'], action = 'fetch' }]";
    let (gate, get) = (with_clients(&origin, policy).await, Request::get(origin.url("/")));
    gate.send(get.clone().by("ada", "ada:secret")).await.assert_ok("ok");
    gate.send(get.clone().by("bob", "bob-secret")).await.assert_refused(403, "host_denied");
    gate.send(get.clone()).await.assert_refused(403, "host_denied");
    gate.send(get.by("ada", "guess")).await.assert_refused(407, "unauthenticated");
    assert_eq!(origin.requests.count(), 1);
}

#[tokio::test]
async fn a_tunnel_for_one_client_is_intercepted_for_another() {
    let origin = Origin::tls().echoing();
    let gate = with_clients(&origin, "rule = [{ clients = ['ada'], action = 'tunnel' }]").await;
    let mut tunnel = gate.connection().await;
    let connect = Request::connect(&format!("files.test:{}", origin.port()));
    tunnel.send(connect.by("ada", "ada:secret")).await.assert_status(200);
    tunnel.start_tls_to_origin("files.test").await.unwrap().assert_echoes("hello").await;
    let post = Request::post(origin.url("/"), "").by("bob", "bob-secret");
    gate.send(post).await.assert_refused(403, "method_not_allowed");
}

#[tokio::test]
async fn one_clients_connection_to_an_origin_never_serves_another() {
    let origin = Origin::serving(Reply::ok("hello"));
    let clients =
        "client = [{ name = 'a', token = { env = 'A' } }, { name = 'b', token = { env = 'B' } }]";
    let gate =
        Setup::new(&[&origin], clients).await.env("A", "a-token").env("B", "b-token").start().await;
    for (client, token, connections) in [("a", "a-token", 1), ("b", "b-token", 2)] {
        gate.send(Request::get(origin.url("/")).by(client, token)).await.assert_ok("hello");
        assert_eq!(origin.connections.count(), connections);
    }
}
