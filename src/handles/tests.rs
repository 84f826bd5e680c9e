//! What is taken for a file, and what is left alone.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE, URL_SAFE_NO_PAD};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{Scan, Swap};
use crate::budget::{Budget, Meter};
use crate::config::Source;
use crate::json::Node;
use crate::policy::Size;
use crate::refusal::Code;

#[test]
fn ordinary_long_text_is_never_a_file() {
    let prose = include_str!("../../LICENSE-APACHE");
    let words: Vec<_> = prose.split(|c: char| !c.is_alphanumeric()).collect();
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let capitals: Vec<_> = words.iter().map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    let claims = URL_SAFE_NO_PAD.encode(json!({"scope": prose}).to_string());
    let texts = [
        ("prose", prose.to_owned()),
        ("source", include_str!("find.rs").to_owned()),
        ("a word list", words.join("\n")),
        ("a slug", words.join("-")),
        ("a path", words.join("/")),
        ("camel case", capitals.concat()),
        (
            "a JWT",
            format!("eyJhbGciOiJIUzI1NiJ9.{claims}.{}", URL_SAFE_NO_PAD.encode(noise(0, 32))),
        ),
        ("PEM", format!("-----BEGIN X-----\n{}\n-----END X-----", STANDARD.encode(noise(0, 3000)))),
        ("a rule", "-".repeat(4000)),
        ("padding", "A".repeat(4000)),
    ];
    for (name, text) in texts {
        // Only some lengths are valid base64.
        (0..4).for_each(|cut| assert!(!is_file("text", &text[..text.len() - cut]), "{name}"));
    }
}

#[test]
fn text_in_a_smaller_alphabet_is_never_a_file() {
    let alphabets = [
        "0123456789",
        "0123456789abcdef",
        "0123456789ABCDEF",
        "ACGT",
        "ACGTNacgtn",
        "ACDEFGHIKLMNPQRSTVWY",
        "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789",
    ];
    for (alphabet, seed) in alphabets.iter().flat_map(|it| (0..50).map(move |seed| (it, seed))) {
        let letter = |byte: &u8| char::from(alphabet.as_bytes()[*byte as usize % alphabet.len()]);
        let text: String = noise(seed, 2000).iter().map(letter).collect();
        assert!(!is_file("text", &text), "{alphabet}, seed {seed}");
        assert!(!is_file("text", &wrapped(&text, 60, "\n")), "{alphabet} in lines, seed {seed}");
    }
}

#[test]
fn a_random_token_is_told_from_an_encrypted_file_by_its_name() {
    let random = URL_SAFE.encode(noise(1, 2000));
    for name in ["nextPageToken", "access_token", "cursor", "signature", "apiKeys"] {
        assert!(!is_file(name, &random), "{name}");
    }
    assert!(is_file("content", &random));
}

#[test]
fn files_without_a_signature_are_files_in_every_spelling() {
    let wave = |step: i32| (f64::from(step) / 9.0).sin();
    let files: [(&str, Vec<u8>); 6] = [
        ("ciphertext", noise(2, 1024)),
        ("CSV", "id,name\n7,Zoë\n".repeat(200).into()),
        (
            "Latin-1",
            include_str!("../../LICENSE-MIT")
                .replace('e', "\u{e9}")
                .chars()
                .map(|c| c as u8)
                .collect(),
        ),
        (
            "sound",
            (0..2000).flat_map(|step| ((wave(step) * 9000.0) as i16).to_le_bytes()).collect(),
        ),
        ("floats", (0..2000).flat_map(|step| (wave(step) as f32).to_le_bytes()).collect()),
        ("a sparse image", [vec![0; 4000], noise(3, 500), vec![0; 4000]].concat()),
    ];
    for (name, file) in files {
        let standard = STANDARD.encode(&file);
        let (mime, url) = (wrapped(&standard, 76, "\r\n"), format!("data:;base64,{standard}"));
        for text in [standard, URL_SAFE_NO_PAD.encode(&file), mime, url] {
            assert!(is_file("content", &text), "{name} as {text:.100}");
        }
    }
}

#[test]
fn random_bytes_are_a_file_from_min_size_up() {
    for seed in 0..200 {
        assert!(is_file("content", &STANDARD.encode(noise(seed, 1024))), "seed {seed}");
        assert!(!is_file("content", &STANDARD.encode(noise(seed, 1023))), "seed {seed}");
    }
}

#[test]
fn what_a_client_must_hand_back_is_left_alone() {
    let state = STANDARD.encode(noise(4, 2000));
    assert_eq!(count(&json!({"result": {"requestState": state, "_meta": {"a": state}}})), 0);
    assert_eq!(count(&json!({"result": {"structuredContent": {"requestState": state}}})), 1);
}

#[test]
fn json_in_text_changes_only_where_its_files_are() {
    let document = |file: &str| {
        let inner = json!(json!({"é": [file]}).to_string()).to_string();
        let inner = inner.replace('\\', r"\\").replace('"', "\\\"");
        format!(r#"[" \n[\"\ud83d\ude00\ud800\u00e9é\/\", \"{file}\",\t{inner}, \"{file}\"]\n"]"#)
    };
    let text = document(&STANDARD.encode(noise(5, 2000)));
    let root = Node::trusted(&text);
    let swaps = (0..3).map(|_| Some(Swap { text: "handle".to_owned(), caption: None })).collect();
    assert_eq!(
        Scan::new(root, Size::kib(1), &mut Meter::unlimited()).unwrap().rewrite(root, swaps),
        Some(document("handle"))
    );
}

fn is_file(name: &str, text: &str) -> bool {
    count(&json!({name: text})) == 1
}

fn count(document: &Value) -> usize {
    let text = document.to_string();
    let root = Node::trusted(&text);
    Scan::new(root, Size::kib(1), &mut Meter::unlimited()).unwrap().files(root).len()
}

fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(seed);
    (0..size).map(|_| random.random()).collect()
}

fn wrapped(text: &str, width: usize, line_end: &str) -> String {
    text.as_bytes().chunks(width).map(|line| String::from_utf8_lossy(line) + line_end).collect()
}

#[tokio::test(start_paused = true)]
async fn a_scan_stops_once_its_time_is_up() {
    let config = Source { state_dir: Some("state".into()), ..Source::default() }.parse("").unwrap();
    let text = json!(vec![0; 100_000]).to_string();
    let mut meter = Meter::new(&config, &Budget::for_tests());
    meter.pause(tokio::time::advance(config.timeout())).await;
    assert!(Scan::new(Node::trusted(&text), Size(1), &mut meter).is_ok());
    tokio::time::advance(config.timeout()).await;
    let refusal = Scan::new(Node::trusted(&text), Size(1), &mut meter).err().unwrap();
    assert_eq!(refusal.code, Code::Timeout);
}
