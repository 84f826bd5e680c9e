//! A stored file's bytes, in and out.

use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Context, answer};
use crate::config::Config;
use crate::files::store::{FileId, Record};
use crate::files::{FileStream, Files};
use crate::json::to_json;
use crate::net::{Payload, Reply, Upload, WantedRange, base_name, describe_part};
use crate::observe::{Audit, is_unprintable};
use crate::policy::{Expectation, Label};
use crate::refusal::Refusal;

impl Context<'_> {
    pub(super) async fn put(&self, body: Upload, expect: Expectation) -> Result<Reply, Refusal> {
        let file = new_file(self.headers, body, expect, self.files.config());
        let (files, caller) = (self.files, &self.caller);
        let filename = Record::check_filename(self.query.filename.clone())?;
        let record = match self.query.once {
            true => files.put_once(caller, files.receive(caller, file).await?, filename).await?,
            false => files.put(caller, file, filename).await?,
        };
        Ok(answer::json(
            StatusCode::CREATED,
            to_json(&record.describe(&self.files.config().listen, None)),
        ))
    }

    pub(super) async fn get(
        &self,
        id: FileId,
        method: &Method,
        expect: Expectation,
    ) -> Result<Reply, Refusal> {
        // An agent may fetch an ingested part's URL as it would any other, with its expectations.
        let record = self.files.store.find(id, self.caller.client()).await?;
        send(self.files, &record, method, self.headers, expect, &self.caller.audit).await
    }

    pub(super) async fn delete(&self, id: FileId) -> Result<Reply, Refusal> {
        self.files.delete(&self.caller, id).await?;
        let mut reply = Response::new(Payload::EMPTY);
        *reply.status_mut() = StatusCode::NO_CONTENT;
        Ok(reply)
    }
}

pub fn new_file(
    headers: &HeaderMap,
    body: Upload,
    expect: Expectation,
    config: &Config,
) -> FileStream {
    FileStream {
        length: body.length(),
        content: body.into_blocks(config.default_settings()),
        label: Label::from_headers(headers),
        expect,
    }
}

pub async fn send(
    files: &Files,
    record: &Record,
    method: &Method,
    asked: &HeaderMap,
    expect: Expectation,
    audit: &Audit,
) -> Result<Reply, Refusal> {
    let tag = value(format!("\"{}\"", record.sha256));
    let wanted =
        WantedRange::of(asked).map_or(Ok(None), |wanted| wanted.within(record.size, [&tag]))?;
    let range = wanted.clone().unwrap_or(0..record.size);
    let payload = if method == Method::HEAD {
        record.check(expect).map(|()| Payload::EMPTY)?
    } else {
        Payload::within(files.read(record, range.clone(), expect).await?, files.config().timeout())
    };
    audit.file(record.sha256, &record.media_type);
    let mut reply = Response::new(payload);
    if wanted.is_some() {
        describe_part(&mut reply, &range, record.size);
    }
    let headers = reply.headers_mut();
    attach(headers, record.filename.as_deref());
    headers.insert(header::CONTENT_TYPE, record.facts().content_type.to_header());
    headers.insert(header::CONTENT_LENGTH, (range.end - range.start).into());
    headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    headers.insert(header::ETAG, tag);
    headers.insert("repr-digest", value(record.sha256.to_field()));
    Ok(reply)
}

/// Marks an answer as a download that no browser may render or cache.
pub fn attach(headers: &mut HeaderMap, filename: Option<&str>) {
    headers.insert(header::CONTENT_DISPOSITION, value(disposition(filename.unwrap_or_default())));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
}

/// RFC 6266. Clients save under this name, so it keeps no folder, leading dot or control.
fn disposition(filename: &str) -> String {
    let last = base_name(filename).unwrap_or_default().replace(is_unprintable, "_");
    let name = last.trim_start_matches(['.', ' ', '-']).trim_end();
    if name.is_empty() {
        return "attachment".to_owned();
    }
    let ascii = name.replace(|c: char| !c.is_ascii_alphanumeric() && !" ()+,-._".contains(c), "_");
    let exact = (ascii != name)
        .then(|| format!("; filename*=UTF-8''{}", utf8_percent_encode(name, NOT_ATTR_CHAR)));
    format!("attachment; filename=\"{ascii}\"{}", exact.unwrap_or_default())
}

/// For text that is visible ASCII by construction.
fn value(text: String) -> HeaderValue {
    text.try_into().unwrap_or(HeaderValue::from_static(""))
}

const NOT_ATTR_CHAR: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
