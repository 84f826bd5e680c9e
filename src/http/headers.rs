//! Header rules that hold on every hop.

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
