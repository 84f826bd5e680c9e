//! Reads and writes that are both sent as POST: git, Git LFS and GraphQL.

use serde_json::json;

use crate::fetch::encodings::gzip;
use crate::harness::{Gate, Origin, Reply, Request, Setup};

const POLICY: &str = "policy.action = 'browse'
    rule = [{ hosts = ['files.test'], paths = ['/a.git'], push = ['refs/heads/agent/*'] }]";
const QUERY: &str = r#"{"query": "{ viewer { login } }"}"#;

fn json_post(url: String, body: impl ToString) -> Request {
    Request::post(url, body.to_string()).header("Content-Type", "application/json; charset=utf-8")
}

fn push_to(name: &str, pack: usize) -> Vec<u8> {
    let line = format!("{} {} {name}\0 report-status", "a".repeat(40), "b".repeat(40));
    format!("{:04x}{line}0000PACK{}", line.len() + 4, "x".repeat(pack)).into()
}

#[tokio::test]
async fn a_query_passes_as_it_was_sent_and_its_answer_is_held_to_max_size() {
    let origin = Origin::answering(|seen| Reply::ok(seen.body.clone()));
    let gate = Gate::start(&[&origin], "policy = { action = 'browse', max_size = 100 }").await;
    gate.send(json_post(origin.url("/api/graphql"), QUERY)).await.assert_ok(QUERY);
    let compressed = json_post(origin.url("/graphql"), "").body(gzip(QUERY.as_bytes()));
    gate.send(compressed.header("Content-Encoding", "gzip")).await.assert_ok(QUERY);
    for path in ["/graphql", "/a.git/git-upload-pack"] {
        let long = json_post(origin.url(path), format!("{QUERY:200}"));
        gate.send(long).await.assert_refused(403, "too_large");
    }
}

#[tokio::test]
async fn a_request_that_may_be_a_mutation_is_refused_and_only_a_plain_one_gets_a_rule() {
    let origin = Origin::serving(Reply::ok("merged"));
    let gate = Gate::start(&[&origin], POLICY).await;
    let (url, mutation) = (origin.url("/graphql"), r#"{"query": "mutation { merge }"}"#);
    let refused = gate.send(json_post(url.clone(), mutation)).await;
    assert!(refused.assert_refused(403, "method_not_allowed").hint().contains("[\"=/graphql\"]"));
    assert!(refused.json()["errors"][0]["message"].as_str().unwrap().contains("it writes"));
    for request in [
        json_post(url.clone() + "?query=mutation{merge}", QUERY),
        json_post(url.clone(), QUERY).header("X-HTTP-Method-Override", "DELETE"),
        json_post(url.clone(), QUERY).header("Content-Encoding", "gzip"),
        json_post(url.clone(), format!("[{QUERY}]")),
        json_post(url.clone(), format!("{QUERY}{}", " ".repeat(2 << 20))),
        Request::post(&url, QUERY).header("Content-Type", "application/x-www-form-urlencoded"),
        Request::post(&url, QUERY).header("Content-Type", "application/json; charset=utf-7"),
    ] {
        let hint = gate.send(request).await.assert_refused(403, "method_not_allowed").hint();
        assert!(!hint.contains("[[rule]]"), "{hint}");
    }
    origin.assert_untouched();
}

#[tokio::test]
async fn a_write_cannot_pass_as_a_get() {
    let origin = Origin::serving(Reply::ok("page"));
    let get = |query: &str| Request::get(origin.url(&format!("/graphql{query}")));
    for policy in ["", POLICY] {
        let gate = Gate::start(&[&origin], policy).await;
        for request in [
            get("?query=%6Dutation{merge}"),
            Request::get(origin.url("/a")).header("X-HTTP-Method-Override", "DELETE"),
            get("?query={a}&query=mutation{merge}"),
            get("?Query=mutation{merge}"),
            get("?a=1;query=mutation{merge}"),
            get("?extensions={%22persistedQuery%22:{%22sha256Hash%22:%22ab%22}}"),
            get("?extensions[persistedQuery][sha256Hash]=ab"),
            get("?query={a}&documentId=ab"),
            get("?query=ab12&persisted=true"),
            get("?query=ab12"),
            get("?operationName=Merge"),
            get("?doc_id=1"),
            get("?%20ID[]=1"),
            get("?query_hash=ab"),
            get("").body(r#"{"query": "mutation { merge }"}"#),
        ] {
            let hint = gate.send(request).await.assert_refused(403, "method_not_allowed").hint();
            assert!(hint.contains("plain form") && !hint.contains("[[rule]]"), "{hint}");
        }
        for query in [
            "",
            "?query={mutations{id}}&variables={}&operationName=",
            "?ref=main&utm_id=2",
            "?tab=mutation",
        ] {
            gate.send(get(query)).await.assert_ok("page");
        }
    }
    assert_eq!(origin.requests.count(), 8);
}

#[tokio::test]
async fn a_push_passes_whole_and_its_audit_line_names_its_repository_and_refs() {
    let origin = Origin::answering(|seen| Reply::ok(seen.body.clone()));
    for policy in [POLICY, "policy.action = 'api'"] {
        let gate = Gate::start(&[&origin], policy).await;
        let body = push_to("refs/heads/agent/x", 3 << 20);
        let answer = gate.send(Request::post(origin.url("/a.git/git-receive-pack"), &*body)).await;
        let line = gate.audit_of(answer.assert_ok(&body)).await;
        assert_eq!(
            (&line["repository"], &line["refs"]),
            (&json!("/a.git"), &json!(["refs/heads/agent/x"]))
        );
    }
}

#[tokio::test]
async fn a_compressed_push_is_judged_by_what_it_holds() {
    let origin = Origin::answering(|seen| Reply::ok(seen.body.clone()));
    let gate = Gate::start(&[&origin], POLICY).await;
    let send = async |name| {
        let request = Request::post(origin.url("/a.git/git-receive-pack"), gzip(&push_to(name, 9)));
        gate.send(request.header("Content-Encoding", "gzip")).await
    };
    let refused = send("refs/heads/main").await;
    assert!(refused.text().contains("ng refs/heads/main fetchgate: method_not_allowed\n"));
    assert_eq!(gate.audit_of(&refused).await["outcome"], "refused");
    origin.assert_untouched();
    send("refs/heads/agent/x").await.assert_ok(push_to("refs/heads/agent/x", 9));
}

#[tokio::test]
async fn an_lfs_offer_opens_only_the_requests_that_its_answer_names() {
    let bucket = Origin::answering(|seen| {
        Reply::ok(seen.header("authorization").unwrap_or("none").to_owned())
    });
    let at = |path| bucket.url_as("bucket.test", path);
    let actions = json!({"upload": {"href": at("/ab?key=1")}, "verify": {"href": at("/verify")}});
    let answer = json!({"objects": [{"oid": "ab", "size": 3, "actions": actions}]});
    let origin = Origin::serving(Reply::ok(answer.to_string()));
    let policy = "rule = [{ hosts = ['files.test'], push = ['refs/heads/agent/*'] },
                          { hosts = ['bucket.test'], credential = { env = 'KEY' } }]";
    let gate = Setup::new(&[&origin, &bucket], policy).await.env("KEY", "sesame").start().await;
    let offer = |name| {
        let body = json!({"operation": "upload", "objects": [], "ref": {"name": name}});
        json_post(origin.url("/a.git/info/lfs/objects/batch"), body)
    };
    let put = |path, body| Request::new("PUT", at(path)).body(body);

    for request in [offer("refs/heads/main"), put("/ab?key=1", "abc")] {
        gate.send(request).await.assert_refused(403, "method_not_allowed");
    }
    gate.send(offer("refs/heads/agent/x")).await.assert_ok(answer.to_string());
    for request in [
        put("/ab?key=2", "abc"),
        put("/ab?key=1", "abcd"),
        Request::new("DELETE", at("/ab?key=1")),
        json_post(at("/verify"), json!({"oid": "ab", "size": 3, "delete": true})),
    ] {
        gate.send(request).await.assert_refused(403, "method_not_allowed");
    }
    bucket.assert_untouched();
    gate.send(put("/ab?key=1", "abc")).await.assert_ok("none");
    gate.send(json_post(at("/verify"), json!({"oid": "ab", "size": 3}))).await.assert_ok("none");
}

#[tokio::test]
async fn the_path_of_a_refused_call_is_in_its_hint_and_in_no_log() {
    let origin = Origin::serving(Reply::ok(""));
    let gate = Gate::start(&[&origin], POLICY).await;
    let refused = gate.send(Request::post(origin.url("/hook/sesame"), "{}")).await;
    assert!(refused.hint().contains("paths = [\"=/hook/sesame\"]"));
    assert!(gate.audit_of(&refused).await["hint"].as_str().unwrap().contains("=<path>"));
    assert!(!gate.logs().contains("sesame"));
}

#[tokio::test]
async fn explain_refuses_the_gets_that_the_proxy_does() {
    let setup = Setup::new(&[], &format!("policy.ports = [443]\n{POLICY}")).await;
    for (path, status) in [("/graphql?id=1", 3), ("/graphql?query={a}", 0), ("/a?id=1", 0)] {
        let url = format!("https://files.test{path}");
        setup.run(&["explain", &url, "--address", "127.0.0.1"]).await.assert_exit(status);
    }
}

#[tokio::test]
async fn explain_says_what_a_body_has_to_hold() {
    let setup = Setup::new(&[], &format!("policy.ports = [443]\n{POLICY}")).await;
    for (path, flags, status, said) in [
        ("/a.git/git-receive-pack", &[][..], 0, "push = [\"refs/heads/agent/*\"]"),
        ("/a.git/git-receive-pack", &["--ref", "refs/heads/main"], 3, "opens    writes"),
        ("/graphql", &[], 0, "its body only reads"),
        ("/graphql?a", &[], 3, "it has a query string"),
    ] {
        let url = format!("https://files.test{path}");
        let explain = ["explain", &url, "--method", "POST", "--address", "127.0.0.1"];
        let text = setup.run(&[&explain, flags].concat()).await.assert_exit(status).text();
        assert!(text.contains(said), "{text}");
    }
}

#[tokio::test]
async fn suggest_opens_the_refs_that_were_pushed_and_no_write_for_a_read() {
    let origin = Origin::serving(Reply::ok("done"));
    let gate = Setup::new(&[&origin], "").await.flags(&["--report"]).start().await;
    let push = |repository, name| {
        Request::post(origin.url(&format!("{repository}/git-receive-pack")), push_to(name, 0))
    };
    let seen = [json_post(origin.url("/graphql"), QUERY), push("/*", "refs/heads/\"x")];
    for request in seen.clone() {
        gate.audit_of(gate.send(request).await.assert_ok("done")).await;
    }
    let persisted = Request::get(origin.url("/graphql?id=1"));
    gate.audit_of(gate.send(persisted.clone()).await.assert_ok("done")).await;
    gate.sandbox.write("audit.jsonl", gate.logs() + "\n{\"time\":\"20");
    let suggested = gate.run(&["suggest", "audit.jsonl"]).await;
    let policy = suggested.assert_exit(0).assert_says("is cut short").text();

    let gate = Gate::start(&[&origin], &policy).await;
    for request in seen {
        gate.send(request).await.assert_ok("done");
    }
    let mutation = json_post(origin.url("/graphql"), r#"{"query": "mutation { merge }"}"#);
    for request in
        [mutation, persisted, push("/*", "refs/heads/main"), push("/a", "refs/heads/\"x")]
    {
        assert_eq!(gate.send(request).await.code(), Some("method_not_allowed"), "{policy}");
    }
}
