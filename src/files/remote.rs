//! The store of a running daemon, called through its API.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::Method;
use http::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use url::form_urlencoded::Serializer;

use super::store::{FileId, Record};
use super::{FileStream, Link, Verified};
use crate::budget::{Budget, Buffer, Holder};
use crate::config::{Config, HumanDuration};
use crate::json::Node;
use crate::net::{Roots, named_endpoint_client};
use crate::policy::{Digest, Expectation, Label, Origin, Secret};
use crate::refusal::{Code, Refusal, root_cause};

#[derive(Clone)]
pub struct Remote {
    client: reqwest::Client,
    url: Origin,
    token: Option<Secret>,
    pub config: Arc<Config>,
    pub budget: Budget,
}

impl Remote {
    pub fn new(
        url: Origin,
        token: Option<Secret>,
        config: Arc<Config>,
        roots: &Roots,
        budget: Budget,
    ) -> io::Result<Self> {
        let client = named_endpoint_client(roots, Some(Duration::from_mins(5)))?;
        Ok(Self { client, url, token, config, budget })
    }

    pub fn url(&self) -> &Origin {
        &self.url
    }

    pub(super) async fn put(
        &self,
        file: FileStream,
        filename: Option<String>,
        retention: Option<Duration>,
        once: bool,
    ) -> Result<Bytes, Refusal> {
        let retention = retention.map(|duration| HumanDuration(duration).to_string());
        let query = [
            ("filename", filename),
            ("retention", retention),
            ("once", once.then(|| "true".to_owned())),
        ];
        let query = Serializer::new(String::new())
            .extend_pairs(query.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))))
            .finish();
        let request = self
            .request(Method::POST, &format!("/v1/files?{query}"))
            .header(CONTENT_TYPE, file.label.to_header())
            .body(reqwest::Body::wrap_stream(file.content));
        self.send(request).await?.bytes().await.map_err(|error| self.unavailable(&error))
    }

    pub(super) async fn read(&self, id: FileId) -> Result<FileStream, Refusal> {
        let response = self.send(self.request(Method::GET, &format!("/v1/files/{id}"))).await?;
        let field = response.headers().get("repr-digest").and_then(|field| field.to_str().ok());
        let sha256 = field.and_then(|field| Digest::in_field(field).next()?.ok());
        let daemon = self.clone();
        Ok(FileStream {
            length: response.content_length(),
            label: Label::from_headers(response.headers()),
            expect: Expectation { sha256, ..Expectation::default() },
            content: response.bytes_stream().map_err(move |error| daemon.broke_off(&error)).boxed(),
        })
    }

    pub(super) async fn keep(
        &self,
        file: Verified,
        filename: Option<String>,
    ) -> Result<FileId, Refusal> {
        #[derive(Deserialize)]
        struct Stored {
            id: FileId,
        }

        let (length, label) = (Some(file.facts().size), file.facts().content_type.clone());
        let content = file.into_content().into_blocks();
        let record = self
            .put(
                FileStream { content, length, label, expect: Expectation::default() },
                filename,
                None,
                true,
            )
            .await?;
        self.parse(&record).map(|Stored { id }| id)
    }

    pub(super) async fn find(&self, id: FileId) -> Result<Record, Refusal> {
        self.ask(Method::GET, &format!("/v1/files/{id}/record")).await
    }

    pub(super) async fn link(&self, id: FileId) -> Result<Link, Refusal> {
        self.ask(Method::POST, &format!("/v1/files/{id}/link")).await
    }

    async fn ask<T: DeserializeOwned>(&self, method: Method, route: &str) -> Result<T, Refusal> {
        let response = self.send(self.request(method, route)).await?;
        self.parse(&response.bytes().await.map_err(|error| self.unavailable(&error))?)
    }

    fn parse<T: DeserializeOwned>(&self, answer: &[u8]) -> Result<T, Refusal> {
        serde_json::from_slice(answer).map_err(|error| self.unavailable(&error))
    }

    /// Posts `json` to a route that answers with a document, and returns that document.
    pub async fn rewrite(&self, route: &str, query: &str, json: Bytes) -> Result<Bytes, Refusal> {
        let request = self
            .request(Method::POST, &format!("{route}?{query}"))
            .header(CONTENT_TYPE, "application/json");
        let mut response = self.send(request.body(json)).await?;
        let malformed = || self.unavailable(&io::Error::other("its answer holds no document"));
        let length = response.content_length().ok_or_else(malformed)? as usize;
        let deadline = Instant::now() + self.config.timeout();
        let claim = self.budget.large_memory(Holder::of(route)).wait(length, deadline).await?;
        let mut answer = Buffer::new(length);
        while let Some(block) = response.chunk().await.map_err(|error| self.broke_off(&error))? {
            answer.push(&block);
        }
        let answer = claim.attach(answer);
        let document = async move {
            Some(answer.slice_ref(Node::parse(&answer).ok()?.get("document")?.text().as_bytes()))
        };
        self.budget.pool.offload_if_large(length, document).await.ok_or_else(malformed)
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let request = self
            .client
            .request(method, format!("{}{route}", self.url))
            .header("fetchgate-api", "1");
        match &self.token {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        }
    }

    /// The daemon's answer, or its refusal as our own.
    async fn send(&self, request: RequestBuilder) -> Result<Response, Refusal> {
        let response = request.send().await.map_err(|error| self.unavailable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|error| self.unavailable(&error))?;
        Err(Refusal::from_body(&body).unwrap_or_else(|| {
            self.unavailable(&io::Error::other(format!("it answered with status {status}")))
        }))
    }

    fn broke_off(&self, error: &dyn std::error::Error) -> Refusal {
        self.unavailable(error)
            .hint("It broke off its answer, as it does for a damaged file. Its log has the cause.")
    }

    fn unavailable(&self, error: &dyn std::error::Error) -> Refusal {
        Refusal::new(
            Code::StoreUnavailable,
            format!("cannot use the daemon at {}: {}", self.url, root_cause(error)),
        )
        .hint("Start it, or unset FETCHGATE_URL to use the configured store directly.")
    }
}
