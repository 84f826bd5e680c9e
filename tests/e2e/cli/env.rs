//! `fetchgate env`: the variables for a running daemon, safely quoted.

use std::collections::BTreeMap;

use crate::harness::{Sandbox, Setup, finish};

#[tokio::test]
async fn every_spelling_that_clients_read_points_at_the_daemon_and_its_files() {
    let gate = Setup::new(&[], "listen.url = 'http://gate.test:8080'").await.start().await;
    let variables = gate.run(&["env", "--format", "json"]).await.json();
    let public = |name| gate.sandbox.path("state/public").join(name).display().to_string();
    let proxy = "HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy FETCHGATE_URL";
    let bundle = "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS \
                  GIT_SSL_CAINFO AWS_CA_BUNDLE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";
    for (names, value) in [
        (proxy, "http://gate.test:8080"),
        (bundle, &public("ca-bundle.pem")),
        ("NO_PROXY no_proxy", ""),
        ("NODE_USE_ENV_PROXY", "1"),
        ("WGETRC", &public("wgetrc")),
    ] {
        names.split(' ').for_each(|name| assert_eq!(variables[name], value, "{name}"));
    }
    assert!(gate.sandbox.read(&public("wgetrc")).contains(&public("ca-bundle.pem")));
    let java = variables["JAVA_TOOL_OPTIONS"].as_str().unwrap();
    let store = format!("-Djavax.net.ssl.trustStore={}", public("truststore.jks"));
    for option in
        ["-Dhttps.proxyHost=gate.test", "-Dhttps.proxyPort=8080", "-Dhttp.nonProxyHosts=", &store]
    {
        assert!(java.split(' ').any(|word| word == option), "{option} is not in {java}");
    }
}

#[tokio::test]
async fn a_shell_reads_back_hostile_values_exactly_and_runs_none_of_them() {
    let hostile = r#"it's "$(touch ran)" `touch ran` \ ; $HOME #"#;
    let setup = Setup::new(&[], "client = [{ name = 'ada', token = { env = 'ADA' } }]").await;
    let setup = setup.env("ADA", hostile);
    let env = async |format| {
        let flags = ["--client", "ada", "--state-dir", hostile, "--no-proxy", "$(touch ran) *"];
        setup.run(&[&["env", "--format", format], &flags[..]].concat()).await
    };
    let expected: BTreeMap<String, String> =
        serde_json::from_value(env("json").await.json()).unwrap();
    assert_eq!(expected["FETCHGATE_TOKEN"], hostile);
    for (format, script) in [("sh", ". ./printed; env"), ("dotenv", "set -a; . ./printed; env")] {
        setup.sandbox.write("printed", env(format).await.stdout);
        let read = finish(setup.sandbox.program("sh").args(["-c", script])).await.text();
        for (name, value) in &expected {
            assert!(read.lines().any(|line| line == format!("{name}={value}")), "{name} in {read}");
        }
    }
    assert!(!setup.sandbox.path("ran").exists());
}

#[tokio::test]
async fn a_clients_token_is_escaped_in_the_proxy_url_and_given_only_on_request() {
    let toml =
        "listen.proxy = '127.0.0.1:8080'\nclient = [{ name = 'ada', token = { env = 'ADA' } }]";
    let setup = Setup::new(&[], toml).await.env("ADA", "p@ss/w:rd");
    let variables = setup.run(&["env", "--format", "json", "--client", "ada"]).await.json();
    assert_eq!(variables["HTTPS_PROXY"], "http://ada:p%40ss%2Fw%3Ard@127.0.0.1:8080");
    assert_eq!(variables["FETCHGATE_URL"], "http://127.0.0.1:8080");
    assert!(!setup.run(&["env"]).await.assert_exit(0).text().contains("ada:"));
    setup.run(&["env", "--client", "bob"]).await.assert_exit(2).assert_says("bob");
}

#[tokio::test]
async fn no_proxy_is_translated_for_java_and_a_missing_daemon_is_mentioned() {
    let printed = Sandbox::new().run(&["env", "--format=json", "--no-proxy=a.test,.b.test"]).await;
    let variables = printed.assert_says("does not exist yet").json();
    assert_eq!(variables["NO_PROXY"], "a.test,.b.test");
    let java = variables["JAVA_TOOL_OPTIONS"].as_str().unwrap();
    assert!(java.contains("-Dhttp.nonProxyHosts=a.test|*.b.test "), "{java}");
}
