//! The `fetch` and `link_handle` tools.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::harness::{
    Connection, FORBIDDEN, Gate, LINKS, Origin, Relay, Reply, Request, Setup, Toolbox, b64,
    handle_in, pdf, sha256,
};

#[tokio::test]
async fn a_long_page_is_downloaded_once_however_many_pages_are_read() {
    let html = format!(
        "<h1>Título</h1><script>track()</script>{}",
        "<p>Ünïcode <b>text</b></p>".repeat(1000)
    );
    let origin = Origin::serving(page(html.clone()));
    let gate = Gate::start(&[&origin], "").await;
    for (earlier, flags) in [vec![], vec!["--daemon", &gate.url()]].iter().enumerate() {
        let (mut tools, url, mut read) =
            (Toolbox::start(&gate, flags), origin.url("/a?key=secret"), String::new());
        loop {
            let answer =
                tools.text("fetch", json!({"url": url, "start_index": read.chars().count()})).await;
            let (about, text) = answer.split_once("\n\n").unwrap();
            assert!(about.contains(&format!("comes from {},", origin.url("/a"))), "{about}");
            assert!(text.chars().count() <= 5000);
            read += text;
            if !about.contains(&format!("start_index={}.", read.chars().count())) {
                break;
            }
        }
        assert_eq!(read, format!("# Título{}", "\n\nÜnïcode **text**".repeat(1000)));
        let raw = tools
            .text("fetch", json!({"url": url, "start_index": 4, "raw": true, "max_length": 6}))
            .await;
        assert!(raw.ends_with("\n\nTítulo"), "{raw}");
        assert_eq!(origin.requests.count(), earlier + 1);
        assert!(
            tools
                .text("read_handle", json!({"handle": handle_in(&raw)}))
                .await
                .contains("comes from https://")
        );
        assert!(gate.run(&["get", handle_in(&raw)]).await.stdout == html.as_bytes());
    }
}

#[tokio::test]
async fn a_page_is_read_in_its_charset_and_without_its_inline_pictures() {
    let image = format!("<img src='data:image/png;base64,{}'>", b64(pdf(9000)));
    let reply = Reply::ok([b"<p>caf\xe9</p>", image.as_bytes()].concat())
        .header("Content-Type", "text/html; charset=latin1");
    let origin = Origin::serving(reply);
    let setup = Setup::new(&[&origin], "").await;
    let answer = Toolbox::start(&setup, &[]).text("fetch", json!({"url": origin.url("/")})).await;
    assert!(
        answer.contains("café\n\n![](data:image/png;base64,ZmlsZT") && answer.len() < 400,
        "{answer}"
    );
}

#[tokio::test]
async fn a_text_is_decoded_by_its_mark_then_its_label_then_its_meta_and_errors_are_told() {
    let meta = |charset: &str, text: &[u8]| [format!("<meta {charset}>").as_bytes(), text].concat();
    let equivalent = "http-equiv=Content-Type content='text/html; charset=windows-1251'";
    for (label, body, expected) in [
        ("text/html", meta("charset=shift_jis", b"\x93\xfa\x96\x7b"), "日本"),
        ("text/html", meta(equivalent, b"\xe4\xe0"), "да"),
        ("text/html", meta("charset=utf-16", "é".as_bytes()), "é"),
        ("text/html; charset=latin1", meta("charset=koi8-r", b"\xe9"), "é"),
        ("text/html; charset=latin1", "\u{feff}<p>é".into(), "é"),
        ("text/html", b"<p>caf\xe9".into(), "caf\u{fffd}"),
        ("text/plain", b"caf\xe9 au lait".into(), "caf\u{fffd} au lait"),
    ] {
        let origin = Origin::serving(Reply::ok(body).header("Content-Type", label));
        let setup = Setup::new(&[&origin], "").await;
        let (mut tools, url) = (Toolbox::start(&setup, &[]), origin.url("/"));
        let first = tools.text("fetch", json!({"url": url})).await;
        let read = tools.text("read_handle", json!({"handle": handle_in(&first)})).await;
        assert!(first.ends_with(expected) && read.ends_with(expected), "{first}\n{read}");
        let is_damaged = expected.contains('\u{fffd}');
        let mut answers = vec![first, read];
        if is_damaged {
            answers.push(tools.text("fetch", json!({"url": url, "start_index": 1})).await);
        }
        for answer in answers {
            assert_eq!(answer.contains("not valid UTF-8"), is_damaged, "{answer}");
        }
    }
}

#[tokio::test]
async fn a_count_or_a_boolean_may_be_written_as_a_string() {
    let origin = Origin::serving(page("<p>0123456789"));
    let setup = Setup::new(&[&origin], "").await;
    let (mut tools, url) = (Toolbox::start(&setup, &[]), origin.url("/"));
    let arguments = json!({"url": url, "max_length": "5", "start_index": 1.0, "raw": "True"});
    let fetched = tools.text("fetch", arguments).await;
    assert!(fetched.ends_with("\n\np>012"), "{fetched}");
    let arguments = json!({"handle": handle_in(&fetched), "offset": "4", "limit": "2"});
    assert!(tools.text("read_handle", arguments).await.ends_with("\n\n12"));
    let arguments = json!({"handle": handle_in(&fetched), "pattern": "7"});
    assert!(tools.text("read_handle", arguments).await.starts_with("1 matches"));
}

#[tokio::test]
async fn the_name_that_an_origin_gives_a_file_is_told_and_stored() {
    for reply in [page("<p>text"), Reply::ok(pdf(99))] {
        let origin =
            Origin::serving(reply.header("Content-Disposition", "attachment; filename=q3"));
        let gate = Gate::start(&[&origin], "").await;
        for flags in [vec![], vec!["--daemon", &gate.url()]] {
            let result =
                Toolbox::start(&gate, &flags).call("fetch", json!({"url": origin.url("/")})).await;
            let result = result.to_string();
            assert!(result.contains(r#"Its origin names it \"q3\"."#), "{result}");
            let id = String::from_utf8(STANDARD.decode(handle_in(&result)).unwrap()).unwrap();
            let stored = gate.get(id.replace("file:", "/v1/files/")).await;
            assert!(stored.header("content-disposition").unwrap().contains("q3"));
        }
    }
}

#[tokio::test]
async fn a_pdf_is_a_handle_that_a_wrapped_server_can_take_and_must_be_the_expected_one() {
    let (file, origin) = (pdf(90_000), Origin::serving(page(pdf(90_000))));
    let setup = Setup::new(&[&origin], "").await;
    let (mut tools, url) = (Toolbox::start(&setup, &[]), origin.url("/"));
    let handle = tools
        .text("fetch", json!({"url": url, "sha256": sha256(&file), "type": "application/pdf"}))
        .await;
    assert!(Relay::start(&setup).await.arguments_of(json!(handle)).await == b64(&file));
    for (arguments, code) in [
        (json!({"url": url, "sha256": sha256("other")}), "digest_mismatch"),
        (json!({"url": url, "sha256": sha256("other"), "start_index": 1}), "digest_mismatch"),
        (json!({"url": url, "type": "image/png"}), "type_mismatch"),
        (json!({"url": url, "sha256": "abc"}), "invalid_request"),
        (json!({"url": url, "sha265": "abc"}), "invalid_request"),
        (json!({"url": "file:///etc/passwd"}), "scheme_not_allowed"),
    ] {
        let error = tools.error("fetch", arguments).await;
        assert!(error.starts_with(code), "{error}");
    }
}

#[tokio::test]
async fn an_inside_host_is_refused_directly_and_by_redirect() {
    let inside = Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("secret"));
    let url = inside.url_as("inside.test", "/");
    let outside = Origin::serving(Reply::redirect(&url));
    let setup = Setup::new(&[&inside, &outside], "").await;
    setup.dns.point("inside.test", &[FORBIDDEN]);
    let mut tools = Toolbox::start(&setup, &["--max-redirects", "3"]);
    for url in [url, outside.url("/")] {
        let error = tools.error("fetch", json!({"url": url})).await;
        assert!(error.starts_with("address_blocked") && error.contains("will not help"), "{error}");
    }
    inside.assert_untouched();
}

#[tokio::test]
async fn allow_opens_one_private_origin_and_its_files_are_still_checked() {
    let [wiki, other] = [(); 2].map(|()| Origin::tls().at(FORBIDDEN, 0).serving(Reply::ok("news")));
    let setup = Setup::new(&[&wiki, &other], "").await;
    setup.dns.point("inside.test", &[FORBIDDEN]);
    let [url, elsewhere] = [&wiki, &other].map(|origin| origin.url_as("inside.test", "/"));
    let mut tools = Toolbox::start(&setup, &["--allow", &url]);
    assert!(tools.text("fetch", json!({"url": url})).await.ends_with("news"));
    let error = tools.error("fetch", json!({"url": url, "sha256": sha256("other")})).await;
    assert!(error.starts_with("digest_mismatch"), "{error}");
    assert!(tools.error("fetch", json!({"url": elsewhere})).await.starts_with("address_blocked"));
    other.assert_untouched();
}

#[tokio::test]
async fn a_page_that_breaks_the_converter_can_still_be_read_raw() {
    let origin = Origin::serving(page("<div>".repeat(500_000)));
    let setup = Setup::new(&[&origin], "policy.timeout = '5s'").await;
    let mut tools = Toolbox::start(&setup, &[]);
    assert!(tools.error("fetch", json!({"url": origin.url("/")})).await.contains("raw=true"));
    assert!(
        tools.text("fetch", json!({"url": origin.url("/"), "raw": true})).await.ends_with("<div>")
    );
}

#[tokio::test]
async fn a_tool_is_offered_only_where_it_can_work_and_in_few_words() {
    let (plain, linked) = (Setup::new(&[], "").await, Setup::new(&[], LINKS).await);
    let all = ["fetch", "read_handle", "save_handle", "load_file", "link_handle"];
    for (mut tools, names) in
        [(Toolbox::start(&plain, &[]), &all[..2]), (Toolbox::start(&linked, &["--dir", "."]), &all)]
    {
        let list = tools.request("tools/list", json!({})).await["tools"].take();
        assert!(list.as_array().unwrap().iter().map(|tool| &tool["name"]).eq(names), "{list}");
        assert!(list.to_string().len() < 2000, "{list}");
    }
}

#[tokio::test]
async fn a_link_to_a_handle_gives_its_file() {
    let gate = Gate::start(&[], LINKS).await;
    let handle = Relay::start(&gate).await.stow(&pdf(99)).await;
    for flags in [vec![], vec!["--daemon", &gate.url()]] {
        let link =
            Toolbox::start(&gate, &flags).text("link_handle", json!({"handle": handle})).await;
        let path = &link[link.find("/files/").unwrap()..];
        Connection::open(gate.listener("links"))
            .await
            .send(Request::get(path))
            .await
            .assert_ok(pdf(99));
    }
}

fn page(html: impl Into<bytes::Bytes>) -> Reply {
    Reply::ok(html).header("Content-Type", "text/html")
}
