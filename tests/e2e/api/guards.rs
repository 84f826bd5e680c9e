//! Who may use the API, and what it will not read.

use serde_json::json;

use crate::harness::{Gate, PDF, Request, Setup, b64, text};

async fn with_clients() -> Gate {
    let clients = "client = [{ name = 'ada', token = { env = 'ADA' } },
                             { name = 'bob', token = { env = 'BOB' } }]";
    Setup::new(&[], clients).await.env("ADA", "ada-token").env("BOB", "bob-token").start().await
}

fn by(client: &str, request: Request) -> Request {
    request.header("Authorization", format!("Bearer {client}-token"))
}

#[tokio::test]
async fn nothing_changes_without_the_header_directly_or_through_the_proxy_setting() {
    let gate = Gate::start(&[], "").await;
    let file = format!("/v1/files/{}", text(&gate.store_file("", PDF).await["id"]));
    for base in [String::new(), gate.url()] {
        let post = Request::post(format!("{base}/v1/files"), "webhook");
        let delete = Request::new("DELETE", format!("{base}{file}"));
        for request in [post.clone(), post.header("Fetchgate-Api", 0), delete] {
            gate.send(request).await.assert_refused(400, "invalid_request");
        }
        gate.get(format!("{base}/v1/files")).await.assert_refused(403, "method_not_allowed");
        gate.get(format!("{base}{file}")).await.assert_ok(PDF);
    }
    gate.assert_stores(1);
}

#[tokio::test]
async fn only_loopback_and_its_own_name_are_a_host_and_that_name_is_never_dialled() {
    let gate = Gate::start(&[], "listen.url = 'http://gate.test:3128'").await;
    let limits = |host| gate.send(Request::get("/v1/limits").header("Host", host));
    for host in ["localhost:1", "127.0.0.1", "[::1]:3128", "gate.test:3128"] {
        limits(host).await.assert_status(200);
    }
    for host in ["rebound.test:3128", "localhost.rebound.test", ""] {
        limits(host).await.assert_refused(403, "host_mismatch");
    }
    let record = gate.store_file("", PDF).await;
    assert!(text(&record["url"]).starts_with("http://gate.test:3128/v1/files/"));
    gate.get(text(&record["url"])).await.assert_ok(PDF);
    assert_eq!(gate.dns.queries(), 0);
}

#[tokio::test]
async fn a_token_is_needed_in_either_header_except_for_health_and_trust() {
    let gate = with_clients().await;
    for base in [String::new(), gate.url()] {
        let limits = Request::get(format!("{base}/v1/limits"));
        gate.send(limits.clone()).await.assert_refused(401, "unauthenticated");
        gate.send(by("eve", limits.clone())).await.assert_refused(401, "unauthenticated");
        gate.send(by("ada", limits.clone())).await.assert_status(200);
        gate.send(limits.by("ada", "ada-token")).await.assert_status(200);
    }
    gate.get("/healthz").await.assert_ok("ok\n");
    gate.get("/ca.pem").await.assert_ok(gate.ca_pem());
    assert!(gate.get("/ca-bundle.pem").await.text().starts_with(&gate.ca_pem()));
}

#[tokio::test]
async fn one_client_cannot_reach_anothers_file_by_any_route() {
    let gate = with_clients().await;
    let record = gate.send(by("ada", Request::post("/v1/files", PDF).intended())).await.json();
    let (url, part) = (text(&record["url"]), json!({"url": record["url"]}));
    for (request, status) in [
        (Request::get(url), 200),
        (Request::document("/v1/fetch", &part), 200),
        (Request::document("/v1/ingest", &part), 200),
        (Request::document("/v1/publish", &part), 200),
        (Request::document("/v1/publish", json!({"raw": record["handle"]})), 200),
        (Request::document(&format!("{url}/chunks"), r#"{"taskId":"t","contextId":"c"}"#), 200),
        (Request::new("DELETE", url).intended(), 204),
    ] {
        gate.send(by("bob", request.clone())).await.assert_refused(404, "not_found");
        gate.send(by("ada", request)).await.assert_status(status);
    }
}

#[tokio::test]
async fn one_client_cannot_append_to_anothers_artifact() {
    let gate = with_clients().await;
    let chunk = |is_last: bool| {
        let artifact = json!({"parts": [{"raw": b64("ab")}], "metadata": {"size": 4}});
        let update = json!({"artifact": artifact, "append": is_last, "lastChunk": is_last});
        Request::document("/v1/ingest?join=true", update)
    };
    gate.send(by("ada", chunk(false))).await.assert_status(200);
    gate.send(by("bob", chunk(true))).await.assert_refused(400, "invalid_part");
    assert_eq!(gate.send(by("ada", chunk(true))).await.accepted()["files"][0]["size"], 4);
}

#[tokio::test]
async fn deep_and_malformed_json_is_refused() {
    let gate = Gate::start(&[], "").await;
    let deep = "[".repeat(1 << 20) + &"]".repeat(1 << 20);
    let bodies: [&[u8]; 7] =
        [deep.as_bytes(), b"{\"raw\":\"", b"{]", b"{} {}", b"\"\xff\"", b"{\"a\":\"\\", b"raw=aGk"];
    for route in ["/v1/fetch", "/v1/ingest", "/v1/publish"] {
        for body in bodies {
            let answer = gate.send(Request::post(route, body).intended()).await;
            answer.assert_refused(400, "invalid_request");
        }
    }
    let nested = r#"{"message":"#.repeat(100) + "{}" + &"}".repeat(100);
    gate.submit("/v1/ingest", nested).await.assert_refused(400, "invalid_request");
}

#[tokio::test]
async fn a_huge_body_is_refused_before_it_has_come() {
    let gate = Gate::start(&[], "limits.json_body = 1000").await;
    let head = "POST /v1/ingest HTTP/1.1\r\nHost: localhost\r\nFetchgate-Api: 1\r\n";
    for rest in [
        "Content-Length: 1000000000000\r\n\r\n".to_owned(),
        format!("Transfer-Encoding: chunked\r\n\r\n3e9\r\n{}\r\n", " ".repeat(1001)),
    ] {
        let answer = gate.connection().await.send_raw(format!("{head}{rest}")).await;
        answer.assert_refused(413, "request_too_large");
    }
}

#[tokio::test]
async fn an_expectation_in_a_header_is_refused_where_it_would_be_ignored() {
    let gate = Gate::start(&[], "").await;
    let request = Request::document("/v1/fetch", json!({"raw": ""})).header("Fetchgate-Size", 9);
    gate.send(request).await.assert_refused(400, "invalid_request");
}
