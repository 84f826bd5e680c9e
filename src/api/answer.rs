//! Small answers.

use std::path::Path;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};

use crate::config::Config;
use crate::file::{Checks, Inspector};
use crate::http::{Payload, Reply};
use crate::policy::{Expectation, Label};
use crate::refusal::{Code, Refusal};

pub const JSON: &str = "application/json";

pub fn typed(content_type: &'static str, payload: Payload) -> Reply {
    let mut reply = Response::new(payload);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub fn plain(text: impl Into<Bytes>) -> Reply {
    typed("text/plain; charset=utf-8", Payload::Bytes(text.into()))
}

pub fn json(status: StatusCode, json: String) -> Reply {
    let mut reply = typed(JSON, Payload::Bytes((json + "\n").into()));
    *reply.status_mut() = status;
    reply
}

pub async fn trust_file(path: &Path, expect: Expectation) -> Result<Reply, Refusal> {
    let gone = |error| {
        Refusal::new(Code::NotFound, format!("the trust file cannot be read: {error}"))
            .hint("Reload fetchgate, which writes it again.")
    };
    let (content_type, pem) =
        ("application/x-pem-file", tokio::fs::read(path).await.map_err(gone)?);
    let mut inspector =
        Inspector::new(Checks { label: Label::parse(content_type), ..Checks::of_caller(expect) });
    inspector.feed(&pem)?;
    inspector.finish()?;
    Ok(typed(content_type, Payload::Bytes(pem.into())))
}

/// What a peer needs to know before it sends a file. Sizes are bytes.
pub fn limits(config: &Config) -> Reply {
    let settings = &config.policy.fallback().settings;
    let limits = serde_json::json!({
        "maxSize": settings.max_size.0,
        "maxInline": config.a2a.max_inline.0,
        "maxDocumentSize": config.limits.json_body.0,
        "filesPerDocument": config.limits.files_per_document,
        "bytesPerDocument": config.limits.bytes_per_document.0,
        "types": settings.types,
        "requireDigest": settings.require_digest,
        "maxRedirects": settings.max_redirects,
        "sha256Key": config.a2a.sha256_key,
        "sizeKey": config.a2a.size_key,
        "retentionSeconds": config.store.retention.as_secs(),
        "maxRetentionSeconds": config.store.max_retention.as_secs(),
        "links": config.links.base_url.is_some(),
        "handleMinSize": config.handles.min_size.0,
    });
    json(StatusCode::OK, limits.to_string())
}
