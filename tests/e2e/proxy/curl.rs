//! A real client, pointed at the proxy as a user would point it.

use crate::harness::{Framing, Gate, Origin, Outcome, Reply, finish, pdf, sha256};

/// `None` where curl is not installed, which CI does not accept.
async fn curl(gate: &Gate, args: &[&str]) -> Option<Outcome> {
    if gate.sandbox.program("curl").arg("--version").output().await.is_err() {
        assert!(std::env::var_os("CI").is_none(), "CI must have curl");
        println!("skipped: curl is not installed");
        return None;
    }
    let mut curl = gate.sandbox.program("curl");
    curl.env("HTTPS_PROXY", gate.url());
    curl.env("CURL_CA_BUNDLE", gate.sandbox.path("state/public/ca-bundle.pem"));
    Some(finish(curl.args(["--silent", "--show-error"]).args(args)).await)
}

#[tokio::test]
async fn curl_gets_a_verified_file() {
    let file = pdf(3 << 20);
    let origin = Origin::serving(Reply::ok(file.clone()));
    let gate = Gate::start(&[&origin], "").await;
    let (url, digest) = (origin.url("/a.pdf"), format!("Fetchgate-Sha256: {}", sha256(&file)));
    for args in [&[&*url][..], &[&url, "--http1.1", "-H", &digest], &[&url, "--http1.0"]] {
        let Some(outcome) = curl(&gate, args).await else { return };
        assert!(outcome.assert_exit(0).stdout == file, "{args:?}");
    }
}

#[tokio::test]
async fn curl_shows_why_a_file_was_refused() {
    let origin = Origin::serving(Reply::ok(pdf(2000)));
    let gate = Gate::start(&[&origin], "policy.max_size = 1000").await;
    let Some(outcome) = curl(&gate, &[&origin.url("/a.pdf")]).await else { return };
    assert_eq!(outcome.json()["error"]["code"], "too_large");
}

#[tokio::test]
async fn curl_fails_on_a_stream_that_is_broken_off() {
    let origin = Origin::serving(Reply::ok(pdf(2 << 20)).framed(Framing::Chunked));
    let gate = Gate::start(&[&origin], "[policy]\nmax_size = '1MiB'\nhold_for = '0s'").await;
    let url = origin.url("/a.pdf");
    for (index, args) in [&[&*url][..], &[&url, "--http1.1"]].into_iter().enumerate() {
        let Some(outcome) = curl(&gate, args).await else { return };
        assert_ne!(outcome.status, Some(0), "{args:?}");
        assert_eq!(gate.audit.nth(index).await["code"], "too_large");
    }
}
