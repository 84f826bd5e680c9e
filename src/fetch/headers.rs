//! The headers of a download, in each direction.

use http::header::{self, HeaderMap, HeaderValue};

use crate::http::headers::{remove_if, strip_hop_and};

/// Asks for the whole file, as it is.
pub(super) fn prepare_for_file(headers: &mut HeaderMap, has_expectation: bool) {
    strip_hop_and(headers, |name| match name {
        "range" | "if-range" | "content-length" | "expect" | "trailer" => true,
        // A 304 would leave nothing to check.
        "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since" => {
            has_expectation
        }
        _ => false,
    });
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
}

/// Keeps only what is safe to show an origin that the caller did not name.
pub(super) fn cross_origins(headers: &mut HeaderMap) {
    remove_if(headers, |name| !matches!(name, "accept" | "accept-encoding" | "user-agent"));
}

/// Drops what describes the bytes as the origin sent them, rather than as they are delivered.
pub(super) fn clean_for_file(headers: &mut HeaderMap) {
    strip_hop_and(headers, |name| {
        matches!(
            name,
            "content-length"
                | "content-encoding"
                | "content-range"
                | "content-md5"
                | "accept-ranges"
                | "content-digest"
                | "repr-digest"
                | "digest"
                | "trailer"
        )
    });
}

const USER_AGENT: &str =
    concat!("fetchgate/", env!("CARGO_PKG_VERSION"), " (file fetcher for an AI agent)");
