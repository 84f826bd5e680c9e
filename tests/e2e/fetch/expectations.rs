//! What a caller declares with `Fetchgate-Sha256`, `Fetchgate-Size` and `Fetchgate-Type`.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

use super::bodies::digest_field;
use crate::harness::{Gate, LINKS, Origin, Reply, Request, pdf, sha256, text};

#[tokio::test]
async fn a_digest_may_be_written_in_any_usual_way() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    let (hex, bytes) = (sha256("hello"), hex::decode(sha256("hello")).unwrap());
    let base64 = [BASE64_STANDARD.encode(&bytes), BASE64_URL_SAFE_NO_PAD.encode(&bytes)];
    for digest in [hex.to_uppercase(), format!("sha256:{hex}"), hex].into_iter().chain(base64) {
        let answer =
            gate.send(Request::get(origin.url("/")).header("Fetchgate-Sha256", digest)).await;
        assert_eq!(answer.assert_ok("hello").header("repr-digest"), Some(&*digest_field("hello")));
    }
}

#[tokio::test]
async fn a_malformed_expectation_is_refused_and_never_ignored() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    let (get, digest) = (Request::get(origin.url("/")), sha256("hello"));
    for request in [
        get.clone().header("Fetchgate-Sha256", ""),
        get.clone().header("Fetchgate-Sha256", &digest[1..]),
        get.clone().header("Fetchgate-Sha256", format!("md5:{digest}")),
        get.clone().header("Fetchgate-Sha256", &digest).header("Fetchgate-Sha256", sha256("")),
        get.clone().header("Fetchgate-Size", "-5"),
        get.clone().header("Fetchgate-Size", "5 bytes"),
        get.clone().header("Fetchgate-Type", "pdf"),
        Request::new("HEAD", origin.url("/")).header("Fetchgate-Sha256", &digest),
    ] {
        let answer = gate.send(request.clone()).await;
        assert_eq!((answer.status, answer.code()), (400, Some("invalid_request")), "{request:?}");
    }
    origin.assert_untouched();
}

#[tokio::test]
async fn a_mismatch_does_not_reveal_the_real_digest() {
    let origin = Origin::serving(Reply::ok("private"));
    let gate = Gate::start(&[&origin], "").await;
    let answer =
        gate.send(Request::get(origin.url("/")).header("Fetchgate-Sha256", sha256(""))).await;
    assert!(!answer.assert_refused(403, "digest_mismatch").text().contains(&sha256("private")));
    assert_eq!(gate.audit_of(&answer).await["sha256"], sha256("private"));
}

#[tokio::test]
async fn only_the_callers_digest_satisfies_require_digest() {
    let origin = Origin::serving(Reply::ok("hello").header("Repr-Digest", digest_field("hello")));
    let gate = Gate::start(&[&origin], "policy.require_digest = true").await;
    gate.get(origin.url("/")).await.assert_refused(403, "digest_required");
    origin.assert_untouched();
    let declared = Request::get(origin.url("/")).header("Fetchgate-Sha256", sha256("hello"));
    gate.send(declared).await.assert_ok("hello");
}

#[tokio::test]
async fn a_declared_size_over_the_limit_is_refused_without_a_connection() {
    let origin = Origin::serving(Reply::ok("hello"));
    let gate = Gate::start(&[&origin], "").await;
    let request = Request::get(origin.url("/")).header("Fetchgate-Size", "52428801.0");
    gate.send(request).await.assert_refused(403, "too_large");
    origin.assert_untouched();
}

#[tokio::test]
async fn an_answer_with_no_body_does_not_get_round_an_expectation() {
    let origin = Origin::answering(|seen| Reply::status(seen.target[1..].parse().unwrap()));
    let gate = Gate::start(&[&origin], "").await;
    let expecting =
        |path| Request::get(origin.url(path)).header("Fetchgate-Sha256", sha256("hello"));
    gate.send(expecting("/204")).await.assert_refused(403, "digest_mismatch");
    gate.send(expecting("/304")).await.assert_refused(502, "upstream_protocol");
}

#[tokio::test]
async fn the_callers_type_is_checked_before_the_policys() {
    let origin = Origin::serving(Reply::ok(pdf(100)));
    let gate = Gate::start(&[&origin], "policy.types = ['image/*']").await;
    let request = Request::get(origin.url("/")).header("Fetchgate-Type", "image/png");
    gate.send(request).await.assert_refused(403, "type_mismatch");
}

#[tokio::test]
async fn an_expectation_on_a_connect_is_refused_and_never_ignored() {
    let gate = Gate::start(&[], "").await;
    let connect = Request::connect("files.test:443").header("Fetchgate-Size", "1");
    gate.connection().await.send(connect).await.assert_refused(400, "invalid_request");
}

#[tokio::test]
async fn an_expectation_on_one_of_our_own_routes_is_checked_or_refused() {
    let gate = Gate::start(&[], LINKS).await;
    let expecting =
        |request: Request, bytes: &[u8]| request.header("Fetchgate-Sha256", sha256(bytes));
    let ca = gate.ca_pem().into_bytes();
    gate.send(expecting(Request::get("/ca.pem"), &ca)).await.assert_ok(&ca);
    for route in ["/ca.pem", "/ca-bundle.pem"] {
        gate.send(expecting(Request::get(route), b"other"))
            .await
            .assert_refused(403, "digest_mismatch");
    }
    for request in [
        Request::get("/healthz"),
        Request::get("/v1/limits"),
        Request::document("/v1/handles/stow", "{}"),
    ] {
        gate.send(expecting(request, b"other")).await.assert_refused(400, "invalid_request");
    }

    let offer = gate.submit("/v1/uploads", "{}").await.json();
    let put = Request::new("PUT", text(&offer["uploadUrl"])).body("file");
    let get = Request::get(text(&offer["part"]["url"]));
    for (request, status) in [(put, 201), (get, 200)] {
        gate.follow_link(expecting(request.clone(), b"other"))
            .await
            .assert_refused(403, "digest_mismatch");
        gate.follow_link(expecting(request, b"file")).await.assert_status(status);
    }
}
