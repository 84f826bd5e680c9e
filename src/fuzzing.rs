//! What must hold for any input to the parsers we wrote: one function for each target in `fuzz/`.
//!
//! A target that needs several values takes them from the input's first lines.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports a finding")]

mod bodies;
mod documents;
mod forge;
mod framing;
mod model;
mod readings;
mod sections;
mod types;

use base64::prelude::*;
use http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::Value;
use url::Url;

use crate::policy::{Digest, Expectation, Host, HostPattern, Target, explain_failure, is_signed};
use crate::refusal::Code;
pub use bodies::{codings, ranges};
pub use documents::{data_urls, documents};
pub use forge::{graphql, pushes};
pub use framing::framing;
pub use model::model_requests;
pub use readings::readings;
pub use sections::sections;
pub use types::{directories, types};

/// A URL, two host patterns, then a `Location`.
pub fn urls(input: &[u8]) {
    let ([url, first, second], location) = lines(input);
    let patterns = first.parse::<HostPattern>().ok().zip(second.parse::<HostPattern>().ok());
    let Ok(target) = Target::parse(&url) else { return };
    is_safe_to_send(&target);
    has_the_origin_of(&target, Url::parse(&url));

    let (host, port) = (&target.origin.host, target.origin.port);
    let own = HostPattern::exactly(host.clone(), port);
    assert_eq!(format!("{host}:{port}").parse(), Ok(own.clone()));
    assert!(!format!("*.{host}").parse().is_ok_and(|below: HostPattern| below.matches(host, port)));
    if let Some((first, second)) = patterns {
        assert_eq!(first.matches(host, port), first.overlaps(&own));
        assert_eq!(first.overlaps(&second), second.overlaps(&first));
        let both_match = first.matches(host, port) && second.matches(host, port);
        assert!(!both_match || first.overlaps(&second));
    }

    let Ok(next) = target.join(location) else { return };
    is_safe_to_send(&next);
    // A browser drops control bytes and reads `\` as `/`, and so may leave where we stay.
    let is_plain = !location.iter().any(|&byte| byte == b'\\' || byte.is_ascii_control());
    if is_plain || next.origin != target.origin {
        let location = String::from_utf8_lossy(location);
        has_the_origin_of(&next, Url::parse(&whole(&target)).and_then(|url| url.join(&location)));
    }
}

fn is_safe_to_send(target: &Target) {
    let sent = target.path_and_query.as_str();
    assert!(sent.starts_with('/'));
    assert!(sent.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#'));
    assert!(target.origin.is_named_by(&target.origin.authority().to_string()));
    assert!(!target.to_string().contains('?'));
    assert_eq!(&Target::parse(&whole(target)).unwrap(), target);
}

fn has_the_origin_of(target: &Target, browser: Result<Url, url::ParseError>) {
    let Ok(browser) = browser else { return };
    let host = match browser.host().unwrap() {
        url::Host::Domain(name) => Host::Name(name.strip_suffix('.').unwrap_or(name).into()),
        url::Host::Ipv4(ip) => Host::Ip(ip.into()),
        url::Host::Ipv6(ip) => Host::Ip(ip.to_canonical()),
    };
    assert_eq!(target.origin.scheme.as_str(), browser.scheme());
    assert_eq!(target.origin.host, host);
    assert_eq!(Some(target.origin.port), browser.port_or_known_default());
}

fn whole(target: &Target) -> String {
    format!("{}{}", target.origin, target.path_and_query)
}

/// The value of a header that states a digest, a size or a type.
pub fn expectations(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for digest in Digest::in_field(&text).chain([text.parse()]).flatten() {
        let in_base64 = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
            .iter()
            .any(|engine| text.contains(&engine.encode(digest.as_bytes())));
        assert!(in_base64 || text.to_ascii_lowercase().contains(&digest.to_string()));
        assert_eq!(Digest::in_field(&digest.to_field()).collect::<Vec<_>>(), [Ok(digest)]);
    }
    if let Ok(size) = Expectation::parse_size(&text) {
        // Whatever the point and the exponent do, they add or drop only zeros.
        let digits = text.trim().split(['e', 'E']).next().unwrap().replace('.', "");
        assert_eq!(digits.trim_matches('0'), size.to_string().trim_matches('0'));
        assert_eq!(text.trim().parse(), Ok(size as f64));
    }

    let Ok(value) = HeaderValue::from_bytes(input) else { return };
    for name in ["fetchgate-sha256", "fetchgate-size", "fetchgate-type"] {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.clone())]);
        let Ok(expectation) = Expectation::from_headers(&headers) else { continue };
        assert!(!expectation.is_empty(), "{name} was ignored");
        let stored = serde_json::to_string(&expectation).unwrap();
        assert_eq!(serde_json::from_str::<Expectation>(&stored).unwrap(), expectation);
    }
}

/// A status, a link's query, then the origin's error page.
pub fn expiry(input: &[u8]) {
    let ([status, query], page) = lines(input);
    let status = status.parse().unwrap_or(StatusCode::FORBIDDEN);
    let Ok(link) = Target::parse(&format!("https://files.test/?{query}")) else { return };
    let today = Timestamp::from_second(1_800_000_000).unwrap();
    let [early, now, late] = [Timestamp::MIN, today, Timestamp::MAX]
        .map(|now| explain_failure(&link, status, page, now));

    let has_expired = [&early, &now, &late].map(|refusal| refusal.code == Code::LinkExpired);
    assert!(has_expired.is_sorted(), "a link came back to life");
    assert!(has_expired[0] == has_expired[2] || is_signed(link.query()));
    assert!(!(has_expired[2] && late.retryable));
    assert!(now.status != 407 && now.status.as_u16() < 600);

    // Nothing of the query or the page is repeated but a time.
    let answered = format!("files.test answered with status {}", status.as_u16());
    match late.message.strip_prefix("the link to files.test expired") {
        Some("") => {}
        Some(when) => assert!(when.strip_prefix(" at ").unwrap().parse::<Timestamp>().is_ok()),
        None => assert_eq!(
            late.message.trim_end_matches("; the link is signed and may have expired"),
            answered
        ),
    }
}

/// The first `N` lines, and the rest.
fn lines<const N: usize>(input: &[u8]) -> ([String; N], &[u8]) {
    let mut pieces = input.splitn(N + 1, |&byte| byte == b'\n');
    let mut next = || pieces.next().unwrap_or_default();
    (std::array::from_fn(|_| String::from_utf8_lossy(next()).into_owned()), next())
}

/// `None` also for valid JSON that no tree can hold, such as half a surrogate pair.
fn tree_of(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok()
}

#[track_caller]
fn assert_json(text: &str) {
    assert!(serde_json::from_str::<IgnoredAny>(text).is_ok(), "not JSON: {text}");
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_target_holds_for_its_seeds() {
        let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
        // Only `cargo package` writes this file, and it leaves `fuzz/` out.
        if fuzz.with_file_name("Cargo.toml.orig").exists() {
            return;
        }
        for (name, target) in [
            ("urls", super::urls as fn(&[u8])),
            ("expectations", super::expectations),
            ("expiry", super::expiry),
            ("types", super::types),
            ("directories", super::directories),
            ("documents", super::documents),
            ("framing", super::framing),
            ("codings", super::codings),
            ("data_urls", super::data_urls),
            ("ranges", super::ranges),
            ("model_requests", super::model_requests),
            ("readings", super::readings),
            ("sections", super::sections),
            ("pushes", super::pushes),
            ("graphql", super::graphql),
        ] {
            for seed in fs::read_dir(fuzz.join("seeds").join(name)).unwrap() {
                let seed = seed.unwrap().path();
                println!("{}", seed.display());
                target(&fs::read(seed).unwrap());
            }
        }
    }
}
