//! Puts files back in place of their handles.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::form::{Form, TextForm, not_text};
use super::{Reference, Swapped};
use crate::budget::Meter;
use crate::files::store::{FileId, Inline, Output, Record};
use crate::files::{Allowance, Files, StoreClient};
use crate::json::{Node, escape};
use crate::policy::{SNIFF_LEN, is_text};
use crate::refusal::{Code, Refusal};

/// Whoever gets the expanded document. By default, nothing is known of it.
pub trait Recipient: Sync {
    /// The definition of the tool that is called.
    fn tool(&self) -> Option<Node<'_>> {
        None
    }

    /// The path of a copy of the file that the recipient can read.
    fn copy<'a>(&'a self, _: &'a Record) -> BoxFuture<'a, Result<String, Refusal>> {
        let refusal =
            Refusal::new(Code::InvalidRequest, "only a server on this machine can be given a path");
        Box::pin(async { Err(refusal.hint("Add #base64, #text or #url to the handle.")) })
    }
}

impl Recipient for () {}

struct Expanding<'a> {
    store: &'a StoreClient,
    recipient: &'a dyn Recipient,
    meter: Meter,
    texts: HashMap<(FileId, TextForm), Bytes>,
}

/// The files come from `store`, and the limits from `files`.
pub async fn expand(
    files: &Files,
    store: &StoreClient,
    body: &Bytes,
    recipient: &dyn Recipient,
) -> Result<Swapped, Refusal> {
    let (root, limits) = (Node::parse(body)?, &files.config().limits);
    let mut expanding = Expanding { store, recipient, meter: files.meter(), texts: HashMap::new() };
    let allowance = Allowance::new(limits);
    let (mut edits, mut records): (_, Vec<Arc<Record>>) = (Vec::new(), Vec::new());
    for reference in Reference::all_in(root, recipient.tool(), &mut expanding.meter)? {
        let unknown = |refusal| about_handle(refusal, &reference.id.handle());
        let known = records.iter().find(|record| record.id == reference.id).cloned();
        let record = match known.clone() {
            Some(record) => record,
            None => {
                Arc::new(expanding.meter.pause(store.find(reference.id)).await.map_err(unknown)?)
            }
        };
        let form = Form::of(&reference, &record)?;
        let Some(content) = expanding.write(form, &record).await.map_err(unknown)? else {
            continue;
        };
        let is_original = matches!(form, Form::Original(_));
        edits.push((if is_original { reference.handle } else { reference.range }, content));
        if known.is_none() {
            allowance.check_count(records.len() + 1)?;
            records.push(record);
        }
    }
    let output = Output::spliced(&body.slice_ref(root.text().as_bytes()), edits, expanding.meter);
    Ok((output.within(limits.json_body)?, records))
}

impl Expanding<'_> {
    /// `None` where the handle stays.
    async fn write(&mut self, form: Form, record: &Record) -> Result<Option<Output>, Refusal> {
        Ok(Some(match form {
            Form::Mention => return Ok(None),
            Form::Base64 | Form::Original(None) => self.base64(record),
            Form::DataUrl => Output::from(format!("data:{};base64,", record.media_type))
                .then(self.base64(record)),
            Form::Original(Some(id)) => self.text(id, TextForm::default()).await?,
            Form::Text(id, form) => self.text(id, form).await?,
            Form::Path => escape(&self.meter.pause(self.recipient.copy(record)).await?).into(),
            Form::Link => escape(&self.store.link(record.id).await?.url).into(),
        }))
    }

    /// The file is not opened until it is sent.
    fn base64(&self, record: &Record) -> Output {
        let (store, id) = (self.store.clone(), record.id);
        let file = stream::once(async move { store.read(id).await.map(|file| file.content) });
        Output::default().file(Inline::streamed(file.try_flatten().boxed(), record.size))
    }

    async fn text(&mut self, id: FileId, form: TextForm) -> Result<Output, Refusal> {
        let place = match self.texts.entry((id, form)) {
            Entry::Occupied(text) => return Ok(Output::default().text(text.get().clone())),
            Entry::Vacant(place) => place,
        };
        let record = self.store.find(id).await?;
        self.meter.allocate(record.size as usize)?;
        let mut stored = Vec::with_capacity(record.size as usize);
        let mut blocks = self.store.read(id).await?.content;
        while let Some(block) = blocks.try_next().await? {
            stored.extend_from_slice(&block);
        }
        let is_text =
            record.media_type.is_text() || is_text(&stored[..stored.len().min(SNIFF_LEN)]);
        let text =
            str::from_utf8(&stored).ok().filter(|_| is_text).ok_or_else(|| not_text(&record))?;
        let text = form.write(text, |size| self.meter.allocate(size))?;
        self.meter.free(stored.len());
        Ok(Output::default().text(place.insert(text.into()).clone()))
    }
}

pub fn about_handle(refusal: Refusal, handle: &str) -> Refusal {
    if refusal.code == Code::NotFound { unknown_handle(handle) } else { refusal }
}

/// A model reads this refusal, so the hint is one that a model can follow.
pub fn unknown_handle(handle: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("the file handle {handle:.48} is unknown or has expired"))
        .hint(
            "Call the tool that returned the file again, and pass its new handle exactly as given.",
        )
}
