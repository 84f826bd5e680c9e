//! The routes that take JSON: A2A parts and documents, and handles.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};

use super::Context;
use super::answer::{self, JSON, to_json};
use super::files::attach;
use crate::a2a::{Chunking, Desk, Ingested, Options, Rejection};
use crate::budget::offload_if_large;
use crate::handles::Handles;
use crate::http::{Payload, Reply, Upload};
use crate::json::{Node, Object, read_as};
use crate::policy::{Expectation, Size};
use crate::refusal::{Code, Refusal};
use crate::store::{Description, FileId, Output, Record, StoreOptions};

impl Context<'_> {
    pub(super) async fn fetch(&self, body: Upload) -> Result<Reply, Refusal> {
        let (desk, body) = (self.desk()?, self.read_document(body).await?);
        let (file, filename) =
            desk.fetch(offload_if_large(body.len(), || Node::parse(&body))?).await?;
        let mut reply = Response::new(Payload::EMPTY);
        attach(reply.headers_mut(), filename.as_deref());
        self.audit.file(file.facts().sha256, &file.facts().content_type.media_type);
        *reply.body_mut() = file.into_payload(reply.headers_mut(), self.timeout());
        Ok(reply)
    }

    pub(super) async fn ingest(&self, body: Upload) -> Result<Reply, Refusal> {
        let (desk, body) = (self.desk()?, self.read_document(body).await?);
        let (id, options) =
            (self.audit.id(), Options { partial: self.query.partial, join: self.query.join });
        match desk.ingest(&body, &self.api.streams, options).await {
            Ok(Ingested { document, files, rejections }) => {
                let errors: Vec<_> =
                    rejections.iter().map(|rejection| rejection.refusal.to_json(id)).collect();
                let mut more = if options.partial {
                    format!(",\"errors\":{}", to_json(&errors))
                } else {
                    String::new()
                };
                more.extend(
                    Rejection::task_status(&rejections, id)
                        .map(|status| format!(",\"taskStatus\":{status}")),
                );
                Ok(self.document(document, &files, &more))
            }
            Err(rejection) => {
                let refusal = rejection.refusal.clone();
                let status =
                    Rejection::task_status(&[rejection], id).ok_or_else(|| refusal.clone())?;
                self.audit.end(Err(&refusal));
                let body = Object::default()
                    .with("error", to_json(&refusal.to_json(id)))
                    .with("taskStatus", status);
                Ok(refusal.to_response(id).map(|_| Payload::Bytes(format!("{body}\n").into())))
            }
        }
    }

    pub(super) async fn publish(&self, body: Upload) -> Result<Reply, Refusal> {
        let (document, files) = self.desk()?.publish(&self.read_document(body).await?).await?;
        Ok(self.document(document, &files, ""))
    }

    pub(super) async fn stow(&self, body: Upload) -> Result<Reply, Refusal> {
        Ok(self.swapped(self.handles()?.stow(&self.read_document(body).await?).await?))
    }

    pub(super) async fn expand(&self, body: Upload) -> Result<Reply, Refusal> {
        Ok(self.swapped(self.handles()?.expand(&self.read_document(body).await?).await?))
    }

    pub(super) async fn offer_upload(&self, body: Upload) -> Result<Reply, Refusal> {
        let offer = self.desk()?.offer_upload(&self.read(body, SMALL_BODY).await?).await?;
        Ok(answer::json(StatusCode::CREATED, offer))
    }

    pub(super) async fn chunks(&self, id: FileId, body: Upload) -> Result<Reply, Refusal> {
        let record = self.api.store.find(id, self.client).await?;
        let chunking: Chunking = read_as(&self.read(body, SMALL_BODY).await?)?;
        let content = self.api.store.read(&record, 0..record.size).await?;
        let lines = chunking.cut(
            record,
            content,
            self.fetcher.config.clone(),
            &self.fetcher.spool,
            self.query.encode_twice,
        )?;
        Ok(answer::typed("application/jsonl", Payload::within(lines, self.timeout())))
    }

    pub(super) fn options(&self) -> Result<StoreOptions, Refusal> {
        self.api.store.options(self.client, self.query.retention)
    }

    fn desk(&self) -> Result<Desk<'_>, Refusal> {
        if !Expectation::from_headers(self.headers)?.is_empty() {
            return Err(Refusal::new(Code::InvalidRequest, "this route does not read Fetchgate-Sha256, -Size or -Type")
                .hint("State them in the JSON: as sha256 and size in a part's metadata, and as its media type."));
        }
        let mut authorization = self.headers.get("fetchgate-authorization").cloned();
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let accept = self.query.accept.clone();
        Ok(Desk {
            fetcher: self.fetcher,
            store: &self.api.store,
            audit: self.audit,
            terms: self.options()?,
            accept,
            encode_twice: self.query.encode_twice,
            authorization,
        })
    }

    fn handles(&self) -> Result<Handles<'_>, Refusal> {
        Ok(Handles {
            config: &self.fetcher.config,
            store: &self.api.store,
            spool: &self.fetcher.spool,
            terms: self.options()?,
        })
    }

    async fn read_document(&self, body: Upload) -> Result<Bytes, Refusal> {
        self.read(body, self.fetcher.config.limits.json_body).await
    }

    fn swapped(&self, (document, records): (Output, Vec<Record>)) -> Reply {
        let files: Vec<_> = records
            .iter()
            .map(|record| record.describe(&self.fetcher.config.listen, None))
            .collect();
        self.document(document, &files, "")
    }

    /// `more` is further members, each after a comma.
    fn document(&self, document: Output, files: &[Description], more: &str) -> Reply {
        let output = Output::default()
            .text("{\"document\":")
            .then(document)
            .text(format!(",\"files\":{}{more}}}\n", to_json(&files)));
        let length = output.len();
        let mut reply = answer::typed(
            JSON,
            Payload::within(output.into_blocks(&self.api.store), self.timeout()),
        );
        reply.headers_mut().insert(CONTENT_LENGTH, length.into());
        reply
    }
}

const SMALL_BODY: Size = Size::kib(64);
