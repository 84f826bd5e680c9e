//! Header rules that hold on every hop.

use encoding_rs::Encoding;
use http::header::{self, HeaderMap, HeaderName};

/// Drops what belongs to one connection (RFC 9110, section 7.6.1), and whatever speaks to or for
/// a proxy: a caller's `Fetchgate-*` is for us alone, and an origin's would be a forgery.
pub fn strip_hop(headers: &mut HeaderMap) {
    strip_hop_and(headers, |_| false);
}

/// The comma-separated words of a header, over all its lines.
pub fn words<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|word| !word.is_empty())
}

pub fn has_word(headers: &HeaderMap, name: &HeaderName, word: &str) -> bool {
    words(headers, name).any(|found| found.eq_ignore_ascii_case(word))
}

pub fn strip_hop_and(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    let is_option = |word: &&str| {
        !word.eq_ignore_ascii_case("keep-alive") && !word.eq_ignore_ascii_case("close")
    };
    let named: Vec<HeaderName> = words(headers, &header::CONNECTION)
        .filter(is_option)
        .filter_map(|word| word.parse().ok())
        .collect();
    for name in named {
        headers.remove(name);
    }
    remove_if(headers, |name| {
        // `Alt-Svc` would invite the client to go round us over QUIC.
        matches!(
            name,
            "connection"
                | "keep-alive"
                | "te"
                | "transfer-encoding"
                | "upgrade"
                | "host"
                | "alt-svc"
        ) || name.starts_with("proxy-")
            || name.starts_with("fetchgate-")
            || also(name)
    });
}

pub fn remove_if(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let unwanted: Vec<HeaderName> =
        headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    for name in unwanted {
        headers.remove(name);
    }
}

/// Whether a body is as we would read it. The error completes "The body …".
pub fn check_plain_utf8(headers: &HeaderMap) -> Result<(), &'static str> {
    if has_coding(headers) {
        return Err("has a Content-Encoding");
    }
    if !charsets(headers).all(|name| matches!(&*name, "utf-8" | "utf8" | "us-ascii")) {
        return Err("is in a charset other than UTF-8");
    }
    Ok(())
}

/// Whether a body's ASCII characters stand in its bytes as themselves.
pub fn is_ascii_compatible(headers: &HeaderMap) -> bool {
    let is_compatible = |name: String| {
        Encoding::for_label(name.as_bytes()).is_some_and(Encoding::is_ascii_compatible)
    };
    !has_coding(headers) && charsets(headers).all(is_compatible)
}

fn has_coding(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(header::CONTENT_ENCODING).iter();
    !codings.all(|coding| coding.is_empty() || coding.as_bytes().eq_ignore_ascii_case(b"identity"))
}

/// In lower case: each one that any client might take from any `Content-Type`.
fn charsets(headers: &HeaderMap) -> impl Iterator<Item = String> {
    labels(headers).flat_map(|label| {
        let names = label.split("charset").skip(1).filter_map(|rest| {
            rest.trim_start_matches([' ', '=', '"']).split([';', ',', ' ', '"']).next()
        });
        names.map(str::to_owned).collect::<Vec<_>>()
    })
}

fn labels(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let labels = headers.get_all(header::CONTENT_TYPE).iter();
    labels.map(|label| String::from_utf8_lossy(label.as_bytes()).to_ascii_lowercase())
}

/// The `Content-Type` in lower case, with no parameters.
pub fn media_type(headers: &HeaderMap) -> Option<String> {
    labels(headers).next().and_then(|label| Some(label.split(';').next()?.trim().to_owned()))
}

/// Whether the body is labelled as one JSON value.
pub fn is_json(headers: &HeaderMap) -> bool {
    media_type(headers).is_some_and(|name| name.contains("json")) && !is_json_lines(headers)
}

/// Whether it is labelled as one JSON value on each line. No name for that is registered.
pub fn is_json_lines(headers: &HeaderMap) -> bool {
    let names = ["ndjson", "jsonl", "jsonlines", "json-lines", "json-seq", "stream+json"];
    media_type(headers).is_some_and(|label| names.iter().any(|name| label.ends_with(name)))
}

/// As leniently as any client would take it for one.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    labels(headers).any(|label| label.contains(EVENT_STREAM))
}

pub fn asks_for_events(headers: &HeaderMap) -> bool {
    let mut types =
        words(headers, &http::header::ACCEPT).filter_map(|range| range.split(';').next());
    types.any(|name| name.trim_end().eq_ignore_ascii_case(EVENT_STREAM))
}

pub const EVENT_STREAM: &str = "text/event-stream";
