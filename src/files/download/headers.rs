//! The headers of a download, in each direction. `docs/http-clients.md` lists what changes.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::net::headers::{remove_if, strip_hop_and};
use crate::net::is_range_header;

/// Asks for the file as it is, and for all of it if a check needs that.
pub(super) fn prepare_for_file(headers: &mut HeaderMap, has_expectation: bool, needs_whole: bool) {
    strip_hop_and(headers, |name| match name {
        "content-length" | "expect" | "trailer" => true,
        // A 304 would leave nothing to check.
        "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since" => {
            has_expectation
        }
        _ => needs_whole && is_range_header(name),
    });
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
}

/// Keeps only what is safe to show an origin that the caller did not name.
pub(super) fn cross_origins(headers: &mut HeaderMap) {
    remove_if(headers, |name| {
        !matches!(name, "accept" | "accept-encoding" | "user-agent") && !is_range_header(name)
    });
}

/// S3's clients sign this header. They take an object's bytes as stored, whatever its encoding.
pub(super) fn is_from_s3_client(headers: &HeaderMap) -> bool {
    static SIGNED: HeaderName = HeaderName::from_static("x-amz-content-sha256");
    headers.contains_key(&SIGNED)
}

/// Drops what describes the bytes as the origin sent them, rather than as they are delivered.
pub(super) fn clean_for_file(headers: &mut HeaderMap, is_decoded: bool) {
    strip_hop_and(headers, |name| {
        describes_bytes(name) || name == "content-range" || (is_decoded && name == "accept-ranges")
    });
}

/// The body is replaced. Only a client of the proxy takes the rest for the origin's own.
pub(super) fn clean_for_error(headers: &mut HeaderMap, is_proxied: bool) {
    strip_hop_and(headers, |name| match name {
        "retry-after" | "www-authenticate" => false,
        _ => !is_proxied || describes_bytes(name) || name == "content-disposition",
    });
}

/// Drops the origin's checksums of a whole file, which a client would hold against a part of it.
pub(super) fn clean_for_part(headers: &mut HeaderMap) {
    remove_if(headers, |name| name.starts_with("x-amz-checksum-") || name == "x-goog-hash");
}

fn describes_bytes(name: &str) -> bool {
    matches!(
        name,
        "content-length"
            | "content-encoding"
            | "content-md5"
            | "content-digest"
            | "repr-digest"
            | "digest"
            | "trailer"
    )
}

const USER_AGENT: &str =
    concat!("fetchgate/", env!("CARGO_PKG_VERSION"), " (file fetcher for an AI agent)");
