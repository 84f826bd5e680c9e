//! Git, Git LFS and GraphQL, which send both reads and writes as POST.
//!
//! [`read`] finds out what such a request does, so that the policy can decide on that. An admitted
//! request then goes through the forwarder with the bytes that were parsed.

mod errors;
mod filter;
mod graphql;
mod lfs;
mod push;
#[cfg(test)]
mod tests;
mod uploads;

use std::borrow::Cow;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Request};
use serde::Deserialize;

use crate::files::download::codings;
use crate::files::{Caller, Files};
use crate::net::Upload;
use crate::policy::{Effect, Protocol, Size, Target};
use crate::refusal::Refusal;
pub use errors::Tool;
pub use filter::OfferFilter;
pub use uploads::Uploads;

/// Reads as much of the body as says what the request does, and puts that back. A compressed body
/// is put back decoded, and is not read unless `may_decode`.
pub async fn read(
    request: &mut Request<Upload>,
    (protocol, target): (Protocol, &Target),
    may_decode: bool,
    (files, caller): (&Files, &Caller),
) -> Result<(Effect, Tool), Refusal> {
    let unknown = |why: &str| Ok((Effect::Unknown(why.to_owned()), Tool::of(protocol)));
    if let Err(why) = check_head(protocol, target, request.headers()) {
        return unknown(why);
    }
    if protocol != Protocol::GitPush && !takes_json(protocol) {
        return Ok((Effect::Read, Tool::of(protocol)));
    }
    let Ok(codings) = codings(request.headers()) else { return unknown(UNDECODED) };
    let is_plain = !request.headers().contains_key(CONTENT_ENCODING);
    if !is_plain && (codings.is_empty() || !may_decode) {
        return unknown(UNDECODED);
    }
    let limit =
        if protocol == Protocol::GitPush && is_plain { push::MAX_COMMANDS } else { MAX_BODY };
    let mut body = look_ahead(request.body_mut(), limit, files).await?;
    if !is_plain {
        if body.len() > limit {
            return unknown(&too_large());
        }
        let decoded = files.decode_document(caller, body, codings).await;
        let Ok(decoded) = decoded else { return unknown(UNDECODED) };
        request.headers_mut().remove(CONTENT_ENCODING);
        request.headers_mut().insert(CONTENT_LENGTH, decoded.len().into());
        request.body_mut().put_back(decoded.clone());
        body = decoded;
    }
    let (pool, size) = (&files.budget().pool, body.len());
    Ok(pool.offload_if_large(size, async move { parse(protocol, &body) }).await)
}

/// [`Effect::Unknown`] if a server could take this GET or HEAD for a write.
pub async fn read_get(request: &mut Request<Upload>, target: &Target) -> Option<Effect> {
    let mut methods = METHOD_OVERRIDES.iter().flat_map(|name| request.headers().get_all(*name));
    let why = if methods.any(|method| !method.as_bytes().eq_ignore_ascii_case(b"GET")) {
        OVERRIDDEN
    } else if Protocol::at(target) != Some(Protocol::GraphQl) {
        return None;
    } else if !request.body_mut().is_empty().await {
        "it has a body"
    } else {
        return read_get_url(target);
    };
    Some(Effect::Unknown(why.to_owned()))
}

/// The same, from the URL alone.
pub fn read_get_url(target: &Target) -> Option<Effect> {
    Protocol::at(target).filter(|protocol| *protocol == Protocol::GraphQl)?;
    graphql::check_parameters(target.query()).err().map(|why| Effect::Unknown(why.into_owned()))
}

/// `body` is whole, or longer than the limit for its protocol.
pub fn parse(protocol: Protocol, body: &[u8]) -> (Effect, Tool) {
    let effect = match protocol {
        Protocol::GitPush => return push::read(body),
        _ if body.len() > MAX_BODY => Err(too_large().into()),
        Protocol::LfsBatch => lfs::read(body),
        _ => graphql::read(body),
    };
    (effect.unwrap_or_else(|why| Effect::Unknown(why.into_owned())), Tool::of(protocol))
}

/// Finds what would let a server read the request as another one than we do.
fn check_head(protocol: Protocol, target: &Target, head: &HeaderMap) -> Result<(), &'static str> {
    if METHOD_OVERRIDES.iter().any(|name| head.contains_key(*name)) {
        return Err(OVERRIDDEN);
    }
    check_url(protocol, target)?;
    // A body that is labelled as a form can be JSON too, and hold other members as a form.
    let labels: Vec<_> = head.get_all(CONTENT_TYPE).iter().map(|it| it.to_str()).collect();
    let is_json = matches!(labels[..], [Ok(label)] if is_plain_json(label));
    match takes_json(protocol) && !is_json {
        true => Err("it is not labelled as JSON in UTF-8"),
        false => Ok(()),
    }
}

fn is_plain_json(label: &str) -> bool {
    let label = label.to_ascii_lowercase().replace([' ', '"'], "");
    let name = label.strip_suffix(";charset=utf-8").unwrap_or(&label);
    matches!(name, "application/json" | "application/vnd.git-lfs+json")
}

/// Frameworks merge a query string into the members of a body.
pub fn check_url(protocol: Protocol, target: &Target) -> Result<(), &'static str> {
    match takes_json(protocol) && !target.query().is_empty() {
        true => Err("it has a query string"),
        false => Ok(()),
    }
}

fn takes_json(protocol: Protocol) -> bool {
    matches!(protocol, Protocol::LfsBatch | Protocol::GraphQl)
}

/// The whole body, or more than `limit` bytes from its start.
async fn look_ahead(upload: &mut Upload, limit: usize, files: &Files) -> Result<Bytes, Refusal> {
    let (mut start, mut meter) = (Vec::new(), files.meter());
    let mut blocks = upload.blocks(files.config().default_settings());
    while start.len() <= limit
        && let Some(block) = blocks.try_next().await?
    {
        meter.allocate(block.len())?;
        start.extend_from_slice(&block);
    }
    drop(blocks);
    let start = match meter.into_claim() {
        Some(claim) => claim.attach(start),
        None => start.into(),
    };
    upload.put_back(start.clone());
    Ok(start)
}

/// `None` unless `body` is one object. A derived reader also takes an array, and refuses a repeated
/// member.
fn object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Option<T> {
    serde_json::from_slice(body).ok().filter(|_| body.trim_ascii_start().starts_with(b"{"))
}

fn too_large() -> String {
    format!("its body is over {}", Size(MAX_BODY as u64))
}

/// Why it is not known what a request does.
type Doubt = Cow<'static, str>;

const MAX_BODY: usize = 1 << 20;
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
const OVERRIDDEN: &str = "a header overrides its method";
const UNDECODED: &str = "its body cannot be decoded";
