//! Cookies in a chain of redirects that fetchgate follows.

use crate::harness::{Answer, Gate, Origin, Reply, Request, Seen};

fn echo_cookies(seen: &Seen) -> Reply {
    Reply::ok(seen.header("cookie").unwrap_or("none").to_owned())
}

fn cookies_set(answer: &Answer) -> Vec<&str> {
    let lines = answer.head.headers.iter().filter(|(name, _)| name == "set-cookie");
    lines.map(|(_, value)| value.as_str()).collect()
}

#[tokio::test]
async fn a_login_that_redirects_is_signed_in_and_the_caller_gets_its_cookies() {
    let origin = Origin::answering(|seen| match &*seen.target {
        "/login" => Reply::redirect("/app/step")
            .header("Set-Cookie", "session=new; Path=/; Secure")
            .header("Set-Cookie", "nonce=; Max-Age=0")
            .header("Set-Cookie", "elsewhere=1; Path=/other"),
        "/app/step" => Reply::redirect("/app/home").header("Set-Cookie", "step=2"),
        _ => echo_cookies(seen),
    });
    let gate = Gate::start(&[&origin], "policy.max_redirects = 2").await;
    let request =
        Request::get(origin.url("/login")).header("Cookie", "session=old; theme=dark; nonce=7");
    let answer = gate.send(request).await;
    assert_eq!(
        cookies_set(answer.assert_ok("theme=dark; step=2; session=new")),
        [
            "session=new; Path=/; Secure",
            "nonce=; Max-Age=0",
            "elsewhere=1; Path=/other",
            "step=2; Path=/app"
        ]
    );
    let fetched = gate.run(&["get", &origin.url("/login")]).await;
    assert_eq!(fetched.assert_exit(0).text(), "step=2; session=new");
}

#[tokio::test]
async fn a_cookie_goes_only_to_its_own_site_and_never_from_another_origin_to_the_caller() {
    let other = Origin::answering(|seen| match &*seen.target {
        "/" => Reply::redirect("/next")
            .header("Set-Cookie", "own=1")
            .header("Set-Cookie", "planted=1; Domain=files.test"),
        "/missing" => Reply::status(404).header("Set-Cookie", "last=1"),
        _ => echo_cookies(seen).header("Set-Cookie", "last=1"),
    });
    let to = other.url_as("other.test", "");
    let front = Origin::answering(move |seen| {
        Reply::redirect(&format!("{to}{}", seen.target)).header("Set-Cookie", "first=1")
    });
    let gate = Gate::start(&[&front, &other], "policy.max_redirects = 2").await;
    let answer = gate.send(Request::get(front.url("/")).header("Cookie", "secret=1")).await;
    assert_eq!(cookies_set(answer.assert_ok("own=1")), ["first=1"]);
    assert_eq!(other.requests.nth(0).await.header("cookie"), None);
    let missing = gate.get(front.url("/missing")).await;
    assert_eq!(cookies_set(missing.assert_refused(404, "upstream_status")), ["first=1"]);
}

#[tokio::test]
async fn the_callers_cookie_comes_back_with_the_chain_and_is_replaced_only_within_a_path() {
    let sso = Origin::answering(|seen| {
        assert_eq!(seen.header("cookie"), None);
        Reply::redirect(&seen.target[2..])
    });
    let away = sso.url_as("sso.test", "/?");
    let origin = Origin::answering(move |seen| match &*seen.target {
        "/" => Reply::redirect(&format!("{away}https://{}/home", seen.header("host").unwrap()))
            .header("Set-Cookie", "sid=admin; Path=/admin")
            .header("Set-Cookie", "wide=1; Domain=test"),
        _ => echo_cookies(seen).header("Set-Cookie", format!("long={}", "a".repeat(5000))),
    });
    let gate = Gate::start(&[&origin, &sso], "policy.max_redirects = 2").await;
    let answer = gate.send(Request::get(origin.url("/")).header("Cookie", "sid=mine")).await;
    assert_eq!(cookies_set(answer.assert_ok("sid=mine")).len(), 3);
}
