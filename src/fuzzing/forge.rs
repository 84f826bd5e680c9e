//! A git push, and a GraphQL request.

use serde_json::{Value, json};

use crate::forge::parse;
use crate::policy::{Effect, Protocol};

/// If a push could be admitted, git's own way of reading it finds no other ref and no delete.
pub fn pushes(input: &[u8]) {
    let (Effect::Push(refs), _) = parse(Protocol::GitPush, input) else { return };
    let (mut rest, mut text) = (input, Vec::new());
    while let length @ 4.. = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap()
    {
        text.extend(rest[4..length].split(|&byte| byte == 0).next().unwrap());
        text.push(b'\n');
        rest = &rest[length..];
    }
    for line in String::from_utf8(text).unwrap().split('\n') {
        let [old, new, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
        if old.len() >= 40 && hex::decode(old).is_ok() {
            assert!(refs.iter().any(|own| own == name) && new.contains(|digit| digit != '0'));
        }
    }
    assert!(rest == b"0000" || rest.starts_with(b"0000PACK"));
}

/// The input is tried as a body and as a document. In a read, a plain scan finds only queries and
/// fragments, and a mutation that is put after it is seen.
pub fn graphql(input: &[u8]) {
    let is_read = |body: &[u8]| parse(Protocol::GraphQl, body).0 == Effect::Read;
    let body = |query: &str| json!({"query": query}).to_string().into_bytes();
    for candidate in [input.to_vec(), body(&String::from_utf8_lossy(input))] {
        let Ok(reread) = serde_json::from_slice::<Value>(&candidate) else { continue };
        if is_read(&candidate) {
            let query = reread["query"].as_str().unwrap();
            let keywords = keywords(query);
            assert!(
                keywords.iter().all(|word| ["", "query", "fragment"].contains(word)),
                "{keywords:?}"
            );
            assert!(!is_read(&body(&format!("{query}\nmutation{{a}}"))));
        }
    }
}

/// The first word of each definition, which is empty for a bare `{`.
fn keywords(mut rest: &str) -> Vec<&str> {
    let (mut words, mut depth, mut is_at_start) = (Vec::new(), 0, true);
    while let Some(c) = rest.chars().next() {
        if is_at_start && (c.is_ascii_alphabetic() || c == '{') {
            words.extend(rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
            is_at_start = false;
        }
        depth += i32::from("{(".contains(c)) - i32::from("})".contains(c));
        is_at_start |= c == '}' && depth == 0;
        rest = match c {
            '#' => rest.split_once('\n').unwrap_or_default().1,
            '"' if rest.starts_with("\"\"\"") => after(&rest[3..], "\"\"\"", &["\\\"\"\""]),
            '"' => after(&rest[1..], "\"", &["\\\\", "\\\""]),
            _ => &rest[c.len_utf8()..],
        };
    }
    words
}

fn after<'a>(mut rest: &'a str, quote: &str, escapes: &[&str]) -> &'a str {
    while !rest.starts_with(quote) {
        let escaped = escapes.iter().find_map(|escape| rest.strip_prefix(escape));
        rest = escaped.unwrap_or_else(|| &rest[rest.chars().next().unwrap().len_utf8()..]);
    }
    &rest[quote.len()..]
}
