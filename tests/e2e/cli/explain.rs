//! `fetchgate explain`

use serde_json::{Value, json};

use crate::harness::{FORBIDDEN, Origin, Reply, Setup};

fn gist(explanation: &Value) -> Value {
    ["allowed", "code", "rule", "action", "host", "port"].map(|key| explanation[key].clone()).into()
}

#[tokio::test]
async fn it_names_the_rule_and_never_connects() {
    let origin = Origin::serving(Reply::ok("hello"));
    let setup = Setup::new(&[&origin], "[[rule]]\nname = 'files'\nhosts = ['*.test']").await;
    let url = origin.url_as("FILES.test.", "/a");
    let explanation = setup.run(&["explain", &url, "--json"]).await.assert_exit(0).json();
    assert_eq!(
        gist(&explanation),
        json!([true, null, "files", "fetch", "files.test", origin.port()])
    );
    setup.dns.point("files.test", &[FORBIDDEN]);
    let text = setup.run(&["explain", &url]).await.assert_exit(3).text();
    assert!(
        ["address_blocked", "127.0.0.2", "allow_networks"].iter().all(|word| text.contains(word)),
        "{text}"
    );
    origin.assert_untouched();
}

#[tokio::test]
async fn with_an_address_or_a_literal_it_asks_no_dns() {
    let setup = Setup::new(&[], "").await;
    for (args, code) in [
        (&["https://files.test/", "--address", "8.8.8.8"][..], None),
        (&["https://files.test/", "--address", "10.0.0.7", "--address", "8.8.8.8"], None),
        (&["https://files.test/", "--address", "10.0.0.7"], Some("address_blocked")),
        (&["https://10.0.0.7/", "--address", "8.8.8.8"], Some("address_blocked")),
        (&["https://[fd00::1]/"], Some("address_blocked")),
        (&["https://8.8.8.8/", "--method", "post"], Some("method_not_allowed")),
        (&["https://8.8.8.8:22/"], Some("port_not_allowed")),
        (&["files.test/a"], Some("invalid_url")),
    ] {
        let outcome = setup.run(&[&["explain", "--json"], args].concat()).await;
        let explanation = outcome.assert_exit(if code.is_some() { 3 } else { 0 }).json();
        assert_eq!(explanation["code"].as_str(), code, "{args:?}");
        assert_eq!(explanation["allowed"], code.is_none());
    }
    assert_eq!(setup.dns.queries(), 0);
}

#[tokio::test]
async fn it_asks_as_the_client_that_is_named() {
    let policy = "[[client]]\nname = 'invoices'\ntoken = { env = 'TOKEN' }\n\
                  [[rule]]\nclients = ['invoices']\naction = 'deny'";
    let setup = Setup::new(&[], policy).await.env("TOKEN", "secret");
    let as_client =
        async |name| setup.run(&["explain", "https://8.8.8.8/", "--client", name]).await;
    assert!(as_client("invoices").await.assert_exit(3).text().contains("host_denied"));
    as_client("nobody").await.assert_exit(2);
}
