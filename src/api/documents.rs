//! The routes that take JSON: A2A parts and documents, and handles.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};

use super::Context;
use super::answer::{self, JSON};
use super::files::attach;
use crate::a2a::{
    self, Chunking, Chunks, Failures, Inbound, InboundOptions, Ingested, LinkBase, Outbound,
    OutboundOptions, PartWriter, Rejection, Sequel, Webhooks,
};
use crate::config::Deliver;
use crate::files::StoreClient;
use crate::files::store::{Description, FileId, Output};
use crate::json::{Object, read_as, to_json};
use crate::mcp::handles;
use crate::net::{Payload, Reply, Upload};
use crate::policy::Size;
use crate::refusal::{Code, Refusal};

impl Context<'_> {
    pub(super) async fn fetch(&self, body: Upload) -> Result<Reply, Refusal> {
        let (file, filename) =
            a2a::fetch_part(self.files, &self.caller, self.read(body).await?).await?;
        let mut reply = Response::new(Payload::EMPTY);
        attach(reply.headers_mut(), filename.as_deref());
        self.caller.audit.file(file.facts().sha256, &file.facts().content_type.media_type);
        *reply.body_mut() = file.into_payload(reply.headers_mut(), self.files.config().timeout());
        Ok(reply)
    }

    pub(super) async fn ingest(
        &self,
        body: Upload,
        state: &Arc<a2a::State>,
    ) -> Result<Reply, Refusal> {
        let Self { files, caller, query, .. } = self;
        let deliver = query.deliver.unwrap_or(Deliver::Link);
        deliver
            .check(&files.config().policy)
            .map_err(|why| Refusal::new(Code::InvalidRequest, why))?;
        let options = InboundOptions {
            deliver,
            writer: self.writer(),
            failures: if query.partial { Failures::BecomeData } else { Failures::RefuseDocument },
            webhooks: Webhooks::Ignored,
            sender: "".into(),
            may_be_part: true,
            chunks: if query.join { Chunks::All } else { Chunks::Marked },
            retries: false,
            stores_all: true,
            names_files: false,
            reads_local_urls: true,
        };
        let inbound = Inbound {
            files: (*files).clone(),
            caller: caller.clone(),
            state: state.clone(),
            options,
            waiting: None,
            admission: None,
        };
        let id = caller.audit.id();
        match inbound.rewrite(self.read(body).await?, Sequel::None).await {
            Ok(Ingested { document, files, rejections, .. }) => {
                let mut more = String::new();
                if query.partial {
                    let refusals: Vec<_> = rejections.iter().map(with_hint).collect();
                    let errors: Vec<_> =
                        refusals.iter().map(|refusal| refusal.to_json(id)).collect();
                    more += &format!(",\"errors\":{}", to_json(&errors));
                }
                if let Some(status) = Rejection::task_status(&rejections, id) {
                    more += &format!(",\"taskStatus\":{status}");
                }
                Ok(self.document(document, &files, &more))
            }
            Err(rejection) => {
                let refusal = caller.audit.with_offer(with_hint(&rejection));
                let status =
                    Rejection::task_status(&[rejection], id).ok_or_else(|| refusal.clone())?;
                caller.audit.end(Err(&refusal));
                let body = Object::default()
                    .with("error", to_json(&refusal.to_json(id)))
                    .with("taskStatus", status);
                Ok(refusal.to_response(id).map(|_| Payload::Bytes(format!("{body}\n").into())))
            }
        }
    }

    pub(super) async fn publish(&self, body: Upload) -> Result<Reply, Refusal> {
        let options = OutboundOptions {
            links: Some(LinkBase::Configured),
            writer: self.writer(),
            chunks: Chunks::Marked,
            is_strict: true,
            stores_all: true,
            names_files: false,
        };
        let outbound = Outbound {
            files: self.files.clone(),
            caller: self.caller.clone(),
            options,
            endpoint: None,
        };
        let (document, files) = outbound.publish(self.read(body).await?).await?;
        Ok(self.document(document, &files, ""))
    }

    pub(super) async fn stow(&self, body: Upload) -> Result<Reply, Refusal> {
        let (body, options) = (self.read(body).await?, self.query.stow.clone());
        Ok(self.swapped(handles::stow(self.files, &self.caller, body, options).await?))
    }

    pub(super) async fn expand(&self, body: Upload) -> Result<Reply, Refusal> {
        let (body, files) = (self.read(body).await?, self.files.clone());
        let (size, store) = (body.len(), StoreClient::of(&files, &self.caller));
        let expand = async move {
            let (document, records) = handles::expand(&files, &store, &body, &()).await?;
            for record in &records {
                files.verify(record).await?;
            }
            Ok::<_, Refusal>((document, records))
        };
        Ok(self.swapped(self.files.budget().pool.offload_if_large(size, expand).await?))
    }

    pub(super) async fn offer_upload(&self, body: Upload) -> Result<Reply, Refusal> {
        let offer =
            a2a::offer_upload(self.files, &self.caller, &self.read_small(body).await?).await?;
        Ok(answer::json(StatusCode::CREATED, offer))
    }

    pub(super) async fn chunks(&self, id: FileId, body: Upload) -> Result<Reply, Refusal> {
        let (store, config) = (&self.files.store, self.files.config());
        let record = store.find(id, self.caller.client()).await?;
        let chunking: Chunking = read_as(&self.read_small(body).await?)?;
        let content = store.read(&record, 0..record.size).await?;
        let lines = chunking.cut(record, content, config.clone(), self.query.encode_twice)?;
        Ok(answer::typed("application/jsonl", Payload::within(lines, config.timeout())))
    }

    async fn read(&self, body: Upload) -> Result<Bytes, Refusal> {
        self.files.read_document(&self.caller, body).await
    }

    async fn read_small(&self, body: Upload) -> Result<Bytes, Refusal> {
        let (reader, length) = (self.files.documents(&self.caller), body.length());
        let content = body.into_blocks(self.files.config().default_settings());
        reader.with_limit(SMALL_BODY).read(content, length).await
    }

    fn writer(&self) -> PartWriter {
        PartWriter { encodes_twice: self.query.encode_twice, extends_every_part: true }
    }

    fn swapped(&self, (document, records): handles::Swapped) -> Reply {
        let listen = &self.files.config().listen;
        let files: Vec<_> = records.iter().map(|record| record.describe(listen, None)).collect();
        self.document(document, &files, "")
    }

    /// `more` is further members, each after a comma.
    fn document(&self, document: Output, files: &[Description], more: &str) -> Reply {
        let output = Output::default()
            .text("{\"document\":")
            .then(document)
            .text(format!(",\"files\":{}{more}}}\n", to_json(&files)));
        let (length, timeout) = (output.len(), self.files.config().timeout());
        let mut reply = answer::typed(JSON, Payload::within(self.files.render(output), timeout));
        reply.headers_mut().insert(CONTENT_LENGTH, length.into());
        reply
    }
}

fn with_hint(rejection: &Rejection) -> Refusal {
    let refusal = rejection.refusal.clone();
    match rejection.may_be_chunk {
        true => refusal.hint("If the artifact's parts are chunks of one file, pass ?join=true."),
        false => refusal,
    }
}

const SMALL_BODY: Size = Size::kib(64);
