//! `fetchgate mcp --guard`.

use serde_json::json;

use crate::harness::{FORBIDDEN, Origin, Relay, Reply, Setup};

#[tokio::test]
async fn a_guarded_server_reaches_the_outside_and_not_the_inside() {
    let outside = Origin::serving(Reply::ok("news"));
    let inside = Origin::tls().at(FORBIDDEN, outside.port()).serving(Reply::ok("secret"));
    let setup = Setup::new(&[&outside], "").await;
    setup.dns.point("inside.test", &[FORBIDDEN]);
    let server = r#"for url; do read -r _; echo "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":$(curl -so body -w '%{http_code}' "$url")}"; done"#;
    let mut command =
        setup.command(&["mcp", "--guard", "--log", "audit.jsonl", "--", "sh", "-c", server, "sh"]);
    let mut relay =
        Relay::spawn(command.args([outside.url("/"), inside.url_as("inside.test", "/")]));
    for status in [200, 403] {
        relay.client.send(Relay::call(1, json!({}))).await;
        assert_eq!(relay.client.next().await["result"], status);
    }
    assert_eq!(relay.exited().await, Some(0));
    assert!(setup.sandbox.read("audit.jsonl").contains("address_blocked"));
    inside.assert_untouched();
}

#[tokio::test]
async fn a_policy_flag_with_no_guard_is_an_error_and_not_a_false_comfort() {
    let outcome = Setup::new(&[], "").await.run(&["mcp", "--browse", "--", "cat"]).await;
    outcome.assert_exit(2).assert_says("only with --guard");
}
