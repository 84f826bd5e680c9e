//! Whatever the relay takes out of a text, writing that text back restores.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::{Gate, Relay, Request, Setup, b64, handle_in, pdf, sha256};

#[tokio::test]
async fn out_and_back_in_is_the_identity() {
    let setup = Setup::new(&[], "").await;
    let (mut reader, mut writer) = (Relay::start(&setup).await, Relay::start(&setup).await);
    for seed in 0..400 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (text, files) = document(random);
        let seen = reader.text_of(&text).await;
        assert!(seen.len() < 1000, "seed {seed}: {seen}");
        assert!(seen.matches("ZmlsZT").count() == files.len(), "seed {seed}: {seen}");
        let edited = |text: &str| format!("# a new first line\n{text}");
        let written = writer.arguments_of(json!([seen, edited(&seen)])).await;
        assert!(written == json!([text, edited(&text)]), "seed {seed}: {seen}");
        // By itself, the handle is the file.
        let alone =
            writer.arguments_of(json!(format!("data:a/b;base64,{}", handle_in(&seen)))).await;
        assert!(alone == format!("data:a/b;base64,{}", b64(&files[0])), "seed {seed}: {seen}");
    }
}

#[tokio::test]
async fn text_with_no_file_is_never_changed_either_way() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let words = (0..random.random_range(1..200)).map(|_| match random.random_range(0..5) {
            0 => sha256(noise(random, 8)).repeat(random.random_range(1..40)),
            1 => format!("https://a.test/b?Signature={}", URL_SAFE.encode(noise(random, 1100))),
            2 => format!("\"{}\",\n", STANDARD.encode(noise(random, 300))),
            _ => pick(random, &["word", "\\", "\\u00", "\n", "é", "data:;base64,", "ZmlsZT", "\""])
                .to_owned(),
        });
        let text = words.collect::<Vec<_>>().join(" ");
        assert!(relay.text_of(&text).await == text, "seed {seed}");
        assert!(relay.arguments_of(json!(text)).await == text, "seed {seed}");
    }
}

#[tokio::test]
async fn what_may_be_a_token_goes_back_as_it_came_wherever_it_is_put() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, bytes) =
        (Relay::start(&setup).await, noise(&mut StdRng::seed_from_u64(1), 1201));
    for token in [URL_SAFE_NO_PAD.encode(&bytes), wrap(&STANDARD.encode(&bytes), 64, "\n")] {
        let in_json = |token: &str| json!({"continuation": token}).to_string();
        let whole = relay.result_of("tools/call", json!({"continuation": token})).await;
        let nested = relay.text_of(&in_json(&token).replace('/', "\\/")).await;
        let (whole, nested) = (handle_in(&whole.to_string()).to_owned(), handle_in(&nested));
        let arguments = relay.arguments_of(json!([whole, nested, in_json(&whole)])).await;
        assert_eq!(arguments, json!([token, token, in_json(&token)]));
    }
}

#[tokio::test]
async fn a_text_file_of_base64_is_written_back_in_its_lines() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, file) = (Relay::start(&setup).await, b64(pdf(3000)));
    let text = wrap(&file, 76, "\n") + "\n";
    let seen = relay.text_of(&text).await;
    assert_eq!(relay.arguments_of(json!([seen, seen.trim()])).await, json!([text, file]));
    let result =
        relay.result_of("tools/call", json!({"structuredContent": {"content": text}})).await;
    assert!(relay.arguments_of(result["structuredContent"]["content"].clone()).await == text);
}

#[tokio::test]
async fn a_handle_in_json_or_a_data_url_is_the_file_and_one_in_prose_stays() {
    let setup = Setup::new(&[], "").await;
    let mut relay = Relay::start(&setup).await;
    let elsewhere = Setup::new(&[], "").await;
    let (handle, unknown) =
        (relay.stow(b"abc").await, Relay::start(&elsewhere).await.stow(b"a").await);
    let places = |file: &str| {
        let inner = json!({"a": [file]}).to_string();
        json!([json!({"b": inner}).to_string(), inner, format!("![](data:a/b;base64,{file})")])
    };
    assert_eq!(relay.arguments_of(places(&handle)).await, places("YWJj"));
    let prose =
        json!([format!("I kept {handle} for you"), format!("It is {handle}, and {unknown}.")]);
    assert_eq!(relay.arguments_of(prose.clone()).await, prose);
}

#[tokio::test]
async fn a_text_whose_file_has_gone_is_not_written() {
    let gate = Gate::start(&[], "").await;
    let mut relay = Relay::start(&gate).await;
    let seen = relay.text_of(&format!("The scan: {}.", URL_SAFE_NO_PAD.encode(pdf(3000)))).await;
    gate.assert_stores(2);
    let id =
        String::from_utf8(STANDARD.decode(handle_in(&seen)).unwrap()).unwrap().replace("file:", "");
    gate.send(Request::new("DELETE", format!("/v1/files/{id}")).header("Fetchgate-Api", 1))
        .await
        .assert_status(204);
    gate.assert_stores(0);
    relay.client.send(Relay::call(1, json!([seen]))).await;
    assert!(relay.tool_error(1).await.contains("unknown or has expired"));
}

#[tokio::test]
async fn with_too_many_candidates_the_surplus_stays_and_the_call_works() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, random) = (Relay::start(&setup).await, &mut StdRng::seed_from_u64(2));
    let embeddings: Vec<_> = (0..128).map(|_| b64(noise(random, 1536))).collect();
    let result = relay
        .result_of("tools/call", json!({"embeddings": embeddings, "file": b64(pdf(2000))}))
        .await;
    assert!(
        result["embeddings"] == json!(embeddings) && result["file"].as_str().unwrap().len() == 40
    );

    let album: String =
        (0..120).map(|at| format!("![](data:;base64,{})\n", b64(pdf(1100 + at)))).collect();
    let seen = relay.text_of(&album).await;
    assert_eq!(seen.matches("ZmlsZT").count(), 100);
    assert!(relay.arguments_of(json!(seen)).await == album);
}

#[tokio::test]
async fn a_file_with_little_after_it_and_a_piece_of_a_text_come_back_too() {
    let setup = Setup::new(&[], "").await;
    let (mut relay, file) = (Relay::start(&setup).await, b64(pdf(2000)));
    for text in ["@.", "@ done", "@\n\nEOF\n", "data:a/b;base64,@\n\nHi\n"] {
        let text = text.replace('@', &file);
        let seen = relay.text_of(&text).await;
        assert!(seen.len() < 80 && relay.arguments_of(json!(seen)).await == text, "{seen}");
    }
    let text = format!("{:#}", json!({"image/png": wrap(&file, 76, "\n") + "\n"}));
    let seen = relay.text_of(&text).await;
    assert!(relay.arguments_of(json!(seen.lines().nth(1))).await == text.lines().nth(1).unwrap());
}

#[tokio::test]
async fn a_notebook_with_more_plots_than_the_limit_is_read_and_written_back() {
    let setup = Setup::new(&[], "").await;
    let plots: Vec<_> = (0..120).map(|at| b64(pdf(1100 + at))).collect();
    let (mut relay, text) = (Relay::start(&setup).await, json!({"plots": plots}).to_string());
    let seen = relay.text_of(&text).await;
    assert_eq!(seen.matches("ZmlsZT").count(), 100);
    assert!(relay.arguments_of(json!(seen)).await == text);
}

#[tokio::test]
async fn a_value_is_no_file_merely_by_its_name() {
    let setup = Setup::new(&[], "").await;
    let token = URL_SAFE_NO_PAD.encode(noise(&mut StdRng::seed_from_u64(3), 1201));
    let rows = json!([{"uri": "git:a", "blob": sha256("a")}, {"type": "audio", "data": "none"}, {"uri": token}]);
    let result = json!({"content": [{"type": "text", "text": rows.to_string()}], "structuredContent": {"rows": rows}});
    assert_eq!(Relay::start(&setup).await.result_of("tools/call", result.clone()).await, result);
}

/// A text, and the files in it in order.
fn document(random: &mut StdRng) -> (String, Vec<Vec<u8>>) {
    let files: Vec<_> = (0..random.random_range(1..4))
        .map(|_| {
            let size = random.random_range(1024..3000);
            [b"\x89PNG\r\n\x1a\n".to_vec(), noise(random, size)].concat()
        })
        .collect();
    let pieces: Vec<_> = files
        .iter()
        .map(|file| {
            let mut text =
                pick(random, &[&STANDARD, &STANDARD_NO_PAD, &URL_SAFE, &URL_SAFE_NO_PAD])
                    .encode(file);
            if random.random() {
                text = wrap(&text, random.random_range(4..200), pick(random, &["\n", "\r\n"]));
            }
            let places = [
                "![é](data:image/png;base64,@) ok",
                "Voilà: @. Thanks",
                "Content-Transfer-Encoding: base64\r\n\r\n@\r\n\r\n--b--",
                "Invalid value: '@'",
            ];
            (pick(random, &places).replace('@', &text), text)
        })
        .collect();
    let (in_text, alone): (Vec<_>, Vec<_>) = pieces.into_iter().unzip();
    let mut text = match random.random_range(0..4) {
        0 => return (in_text.join("\n\n"), files),
        1 => format!("{:#}", json!({"cells": in_text})),
        2 => json!({"outputs": alone}).to_string(),
        _ => {
            alone.iter().map(|file| format!("{}\n", json!({"data": file}))).collect::<String>()
                + "{}"
        }
    };
    for _ in 0..random.random_range(0..3) {
        text = json!([escape(random, &text)]).to_string();
    }
    (escape(random, &text), files)
}

/// As the encoders of PHP, .NET and Gson do.
fn escape(random: &mut StdRng, json: &str) -> String {
    let escapes =
        [("/", "\\/"), ("+", "\\u002B"), ("=", "\\u003d"), ("Q", "\\u0051"), ("é", "\\u00e9")];
    escapes
        .iter()
        .filter(|_| random.random_ratio(1, 3))
        .fold(json.to_owned(), |json, (plain, escaped)| json.replace(plain, escaped))
}

fn wrap(text: &str, width: usize, line_end: &str) -> String {
    text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect::<Vec<_>>().join(line_end)
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

fn noise(random: &mut StdRng, size: usize) -> Vec<u8> {
    (0..size).map(|_| random.random()).collect()
}
