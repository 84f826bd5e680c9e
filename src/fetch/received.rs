//! A body as the origin sends it: its pace, its size on the wire, and the origin's own digest.

use std::error::Error;
use std::io;

use bytes::Bytes;
use http::StatusCode;
use http::header::{HeaderName, TRANSFER_ENCODING};
use http_body_util::BodyExt;
use hyper::body::Body;
use sha2::{Digest as _, Sha256};
use tokio::time::{Instant, timeout_at};

use crate::file::Checks;
use crate::http::headers;
use crate::policy::{Digest, Origin};
use crate::refusal::{Code, Refusal};
use crate::upstream::{OriginBody, broken, silent};

pub struct Received {
    body: OriginBody,
    origin: Origin,
    size: u64,
    /// When the present wait for the origin began. Time spent on a slow client does not count.
    waiting_since: Option<Instant>,
    is_close_delimited: bool,
    /// HTTP/2 can carry a body with status 204, which no client would be given.
    must_be_empty: bool,
    promised: Option<(Digest, Sha256)>,
}

impl Received {
    pub fn new(
        head: &http::response::Parts,
        body: OriginBody,
        origin: Origin,
    ) -> Result<Self, Refusal> {
        let (must_be_empty, head) = (head.status == StatusCode::NO_CONTENT, &head.headers);
        let unusable = |why: String| {
            Refusal::new(Code::UpstreamProtocol, format!("{} sent {why}", origin.host))
        };
        if !headers::words(head, &TRANSFER_ENCODING)
            .all(|word| word.eq_ignore_ascii_case("chunked"))
        {
            return Err(unusable("a transfer coding other than chunked".to_owned()));
        }
        let mut promised = None;
        for digest in
            DIGESTS.iter().flat_map(|name| headers::words(head, name)).flat_map(Digest::in_field)
        {
            let digest = digest.map_err(|why| unusable(format!("a digest that is {why}")))?;
            if promised.replace(digest).is_some_and(|other| other != digest) {
                return Err(origin_digest_mismatch());
            }
        }
        let is_close_delimited =
            body.size_hint().exact().is_none() && !head.contains_key(TRANSFER_ENCODING);
        let promised = promised.map(|digest| (digest, Sha256::new()));
        Ok(Self {
            body,
            origin,
            size: 0,
            waiting_since: None,
            is_close_delimited,
            must_be_empty,
            promised,
        })
    }

    /// The bytes still to come, where the origin gave a length.
    pub fn remaining(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    pub fn has_digest(&self) -> bool {
        self.promised.is_some()
    }

    /// Cancelling this loses nothing.
    pub async fn next(&mut self, checks: &Checks) -> Result<Option<Bytes>, Refusal> {
        while !self.body.is_end_stream() {
            let limit = *self.waiting_since.get_or_insert_with(Instant::now)
                + checks.rule.settings.read_timeout;
            let frame = timeout_at(limit, self.body.frame()).await;
            let block = match frame.map_err(|_| silent(&checks.rule, &self.origin))? {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(error)) if !self.is_excusable(&error, checks) => {
                    return Err(broken(&self.origin, &error));
                }
                _ => break,
            };
            if block.is_empty() {
                continue;
            }
            if self.must_be_empty {
                let message = format!("{} sent a body with status 204", self.origin.host);
                return Err(Refusal::new(Code::UpstreamProtocol, message));
            }
            self.waiting_since = None;
            self.size += block.len() as u64;
            checks.within_limit(self.size, false)?;
            if let Some((_, hasher)) = &mut self.promised {
                hasher.update(&block);
            }
            return Ok(Some(block));
        }
        match self.promised.take() {
            Some((promised, hasher)) if promised != Digest::from(hasher.clone()) => {
                Err(origin_digest_mismatch())
            }
            _ => Ok(None),
        }
    }

    /// Many origins close without ending TLS properly. That cannot be told from a cut, unless a
    /// digest or a declared size is about to prove the body whole.
    fn is_excusable(&self, error: &hyper::Error, checks: &Checks) -> bool {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        self.is_close_delimited
            && (self.has_digest() || checks.expect.proves_length())
            && cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
    }
}

fn origin_digest_mismatch() -> Refusal {
    Refusal::new(Code::DigestMismatch, "the file does not match the digest that its origin gave")
}

static DIGESTS: [HeaderName; 2] =
    [HeaderName::from_static("repr-digest"), HeaderName::from_static("content-digest")];
