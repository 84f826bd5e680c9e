//! Holds the in-place reader to serde_json, and the block decoder to the base64 crate.

use ::base64::Engine;
use ::base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;

fn strings() -> impl Strategy<Value = String> {
    "[a-c\"\\\\/{}\\[\\],: \n\t\u{1}é€😀]{0,12}"
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        strings().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 60, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::from),
            vec((strings(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// As a JSON string in which every character is a `\u` escape.
fn escaped(text: &str) -> String {
    let units: Vec<_> = text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
    format!("\"{}\"", units.concat())
}

fn rebuild(node: Node) -> Value {
    match node.as_str() {
        Some(text) => text.into(),
        None if node.is_array() => node.items().map(rebuild).collect(),
        None if node.is_object() => node.members().map(|(key, it)| (key, rebuild(it))).collect(),
        None => node.text().parse().unwrap(),
    }
}

fn children_first(value: &Value, depth: usize, all: &mut Vec<(usize, Value)>) {
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    for child in members.chain(value.as_array().into_iter().flatten()) {
        children_first(child, depth + 1, all);
    }
    all.push((depth, value.clone()));
}

fn decode(json: &str) -> Result<Vec<u8>, Code> {
    let blocks = Base64::new(Node::parse(json.as_bytes()).unwrap()).blocks();
    Ok(blocks.collect::<Result<Vec<_>, _>>().map_err(|refusal| refusal.code)?.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_document_reads_as_serde_json_reads_it(value in values()) {
        for text in [value.to_string(), format!(" {value:#}\r\n")] {
            prop_assert_eq!(&rebuild(Node::parse(text.as_bytes()).unwrap()), &value);
        }
    }

    #[test]
    fn a_walk_meets_every_value_at_its_depth(value in values()) {
        let (text, mut met, mut expected) = (format!("{value:#}"), Vec::new(), Vec::new());
        let root = Node::parse(text.as_bytes()).unwrap();
        root.walk(&mut |path, node| met.push((path.len(), rebuild(node))));
        children_first(&value, 0, &mut expected);
        prop_assert_eq!(met, expected);
    }

    #[test]
    fn a_damaged_document_is_refused_when_serde_json_refuses_it(
        value in values(),
        place: prop::sample::Index,
        byte in prop::sample::select(b"\"\\{}[],: x\x0c\xff".as_slice()),
    ) {
        let mut text = value.to_string().into_bytes();
        *place.get_mut(&mut text) = byte;
        let read = Node::parse(&text).ok().map(rebuild);
        prop_assert_eq!(read, serde_json::from_slice::<Value>(&text).ok());
    }

    #[test]
    fn a_prefix_is_the_start_of_the_string_however_it_is_escaped(
        text in strings(),
        limit in 0..20usize,
    ) {
        for json in [quote(&text), escaped(&text)] {
            let node = Node::parse(json.as_bytes()).unwrap();
            prop_assert_eq!(node.as_str().unwrap(), text.as_str());
            prop_assert_eq!(node.prefix(limit), &text[..text.floor_char_boundary(limit)]);
        }
    }

    #[test]
    fn an_edited_object_keeps_its_other_members(members in vec((strings(), values()), 0..5)) {
        let mut object = Value::from_iter(members);
        let text = object.to_string();
        let edited = Object::like(Node::parse(text.as_bytes()).unwrap()).with_str("a", "\"");
        object["a"] = "\"".into();
        prop_assert_eq!(edited.to_string().parse::<Value>().unwrap(), object);
    }

    #[test]
    fn every_spelling_of_base64_gives_the_bytes_and_their_size(
        bytes in vec(any::<u8>(), 0..200),
        width in 1..80usize,
    ) {
        for engine in [STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD] {
            let text = engine.encode(&bytes);
            let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
            for json in [quote(&text), escaped(&text), quote(&lines.join("\r\n"))] {
                prop_assert_eq!(&decode(&json).unwrap(), &bytes);
                let size = Base64::new(Node::parse(json.as_bytes()).unwrap()).size();
                prop_assert_eq!(size, bytes.len() as u64);
            }
        }
    }

    #[test]
    fn whatever_decodes_is_an_encoding_of_the_result(text in "[AQw+/_= !-]{0,9}") {
        if let Ok(bytes) = decode(&quote(&text)) {
            let spellings = [STANDARD_NO_PAD.encode(&bytes), URL_SAFE_NO_PAD.encode(&bytes)];
            prop_assert!(spellings.iter().any(|spelling| spelling == text.trim_end_matches('=')));
        }
    }
}

#[test]
fn base64_is_exact_and_strict_around_the_end_of_a_block() {
    for size in (48 << 10) - 4..(48 << 10) + 5 {
        let bytes: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        let text = STANDARD.encode(&bytes);
        assert_eq!(decode(&quote(&text)), Ok(bytes));
        if text.ends_with('=') {
            assert_eq!(decode(&quote(&text.repeat(2))), Err(Code::InvalidBase64));
        }
    }
}

#[test]
fn nesting_is_refused_one_past_the_limit() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Node::parse(nested(MAX_DEPTH).as_bytes()).is_ok());
    assert!(Node::parse(nested(MAX_DEPTH + 1).as_bytes()).is_err());
}

#[test]
fn a_key_is_read_only_if_it_is_short_enough_to_be_the_name() {
    assert!(Step::Key(Node::trusted(&escaped("data"))).is("data"));
    // Reading stops at a broken escape, so this would pass for "data" if it were read.
    let long = format!(r#""data\uZZZZ{}""#, "x".repeat(15));
    assert_eq!(Node::trusted(&long).as_str().unwrap(), "data");
    assert!(!Step::Key(Node::trusted(&long)).is("data"));
}

#[test]
fn a_walk_ends_at_the_first_failure() {
    let mut met = Vec::new();
    let walked = Node::trusted("[1,[2,3],4]").try_walk(&mut |_, node| {
        met.push(node.text());
        if node.text() == "2" { Err("two") } else { Ok(()) }
    });
    assert_eq!((walked, met), (Err("two"), vec!["1", "2"]));
}
