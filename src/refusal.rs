//! A refusal: why a request was stopped, and what would let it through.

mod code;

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Extensions, Response, StatusCode};
use hyper::ext::ReasonPhrase;
use serde::{Deserialize, Serialize};

pub use code::Code;

/// Holds the code, on every answer that is a refusal.
pub static ERROR_HEADER: HeaderName = HeaderName::from_static("fetchgate-error");

/// Boxed, so that a `Result` on the happy path stays small.
#[derive(Clone, Debug)]
pub struct Refusal(Box<Details>);

#[derive(Clone, Debug)]
pub struct Details {
    pub code: Code,
    pub status: StatusCode,
    /// Safe to repeat to the peer: it holds no query, secret or resolved address.
    pub message: String,
    /// For the operator.
    pub hint: String,
    pub retryable: bool,
    /// For the log only: the caller may repeat what it is told to the peer.
    pub address: Option<IpAddr>,
    /// The part of a document that was refused.
    pub pointer: Option<String>,
    pub filename: Option<String>,
    /// For a stream that it ends: whether the client's connection is closed, and not reset.
    pub is_without_reset: bool,
    /// Whether a connection to the origin ended before its answer did.
    pub is_cut: bool,
    headers: HeaderMap,
    /// In place of `hint`, where that holds a secret.
    logged_hint: Option<String>,
    /// Values whose types belong to later modules.
    attached: Extensions,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let status = code.status();
        Self(Box::new(Details {
            code,
            status,
            message: message.into(),
            hint: code.hint().to_owned(),
            retryable: matches!(status.as_u16(), 429 | 503 | 504) || code == Code::ConnectFailed,
            address: None,
            pointer: None,
            filename: None,
            is_without_reset: false,
            is_cut: false,
            headers: HeaderMap::new(),
            logged_hint: None,
            attached: Extensions::new(),
        }))
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        (self.0.hint, self.0.logged_hint) = (hint.into(), None);
        self
    }

    /// Adds a sentence to the hint, for the caller alone.
    pub fn also(mut self, sentence: impl fmt::Display) -> Self {
        self.0.logged_hint = Some(self.logged_hint().to_owned());
        self.0.hint = format!("{} {sentence}", self.hint);
        self
    }

    /// Keeps a `secret` of the hint out of logs. The caller, who sent it, still reads it.
    pub fn logged_as(mut self, secret: &str, placeholder: &str) -> Self {
        self.0.logged_hint = Some(self.hint.replace(secret, placeholder));
        self
    }

    pub fn logged_hint(&self) -> &str {
        self.logged_hint.as_ref().unwrap_or(&self.hint)
    }

    pub fn attach(mut self, value: impl Clone + Send + Sync + 'static) -> Self {
        self.0.attached.insert(value);
        self
    }

    pub fn attached<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.attached.get()
    }

    pub fn status(mut self, status: StatusCode) -> Self {
        self.0.status = status;
        self
    }

    pub fn retryable(mut self, retryable: bool) -> Self {
        self.0.retryable = retryable;
        self
    }

    pub fn without_reset(mut self, is_without_reset: bool) -> Self {
        self.0.is_without_reset = is_without_reset;
        self
    }

    pub fn cut(mut self, is_cut: bool) -> Self {
        self.0.is_cut = is_cut;
        self
    }

    pub fn address(mut self, address: IpAddr) -> Self {
        self.0.address = Some(address);
        self
    }

    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers.append(name, value);
        self
    }

    /// In place of any that it has.
    pub fn headers(mut self, headers: HeaderMap) -> Self {
        self.0.headers = headers;
        self
    }

    pub fn in_part(mut self, pointer: &str, filename: Option<&str>) -> Self {
        self.0.pointer = Some(pointer.to_owned());
        self.0.filename = filename.map(str::to_owned);
        self
    }

    /// The value of `error` in a refusal's body.
    pub fn to_json<'a>(&'a self, request_id: &'a str) -> ErrorJson<'a> {
        ErrorJson {
            code: self.code.as_str(),
            message: &self.message,
            hint: &self.hint,
            retryable: self.retryable,
            request_id,
            pointer: self.pointer.as_deref(),
            filename: self.filename.as_deref(),
        }
    }

    pub fn to_response(&self, request_id: &str) -> Response<Bytes> {
        #[derive(Serialize)]
        struct Body<'a> {
            error: ErrorJson<'a>,
        }
        let error = self.to_json(request_id);
        let mut body = serde_json::to_vec(&Body { error }).unwrap_or_default();
        body.push(b'\n');

        let code = self.code.as_str();
        let mut response = Response::new(Bytes::from(body));
        *response.status_mut() = self.status;
        // Many clients show only the status line.
        let reason = ReasonPhrase::from_static(code.as_bytes());
        response.extensions_mut().insert(reason);
        let headers = response.headers_mut();
        headers.clone_from(&self.headers);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(&ERROR_HEADER, HeaderValue::from_static(code));
        if let Ok(value) = HeaderValue::try_from(self.proxy_status()) {
            headers.insert("proxy-status", value);
        }
        response
    }

    /// Reads back the body that [`Self::to_response`] wrote. `None` for any other body.
    pub fn from_body(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Body {
            error: Error,
        }
        #[derive(Deserialize)]
        struct Error {
            code: String,
            message: String,
            hint: String,
            retryable: bool,
        }

        let Body { error } = serde_json::from_slice(body).ok()?;
        let refusal = Self::new(Code::from_name(&error.code)?, error.message);
        Some(refusal.hint(error.hint).retryable(error.retryable))
    }

    /// RFC 9209.
    fn proxy_status(&self) -> String {
        let code = self.code.as_str();
        match self.code.proxy_error() {
            Some(error) => format!("fetchgate; error={error}; details=\"{code}\""),
            None => {
                let status = self.status.as_u16();
                format!("fetchgate; received-status={status}; details=\"{code}\"")
            }
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorJson<'a> {
    code: &'static str,
    message: &'a str,
    hint: &'a str,
    retryable: bool,
    request_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pointer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    filename: Option<&'a str>,
}

impl Deref for Refusal {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code.as_str(), self.message)
    }
}

impl std::error::Error for Refusal {}

/// The innermost cause of an error, which is the one that says what happened.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
