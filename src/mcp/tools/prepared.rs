//! The text that a model reads of a stored file. It is made once, and stored for the later pages.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;

use super::Toolbox;
use super::text::Text;
use super::worker::Job;
use crate::files::store::FileId;
use crate::files::{Checks, Intake};
use crate::json::{Node, quote};
use crate::mcp::handles::{Document, EMBEDDED_FILES, StowOptions, stow_in};
use crate::policy::{Expectation, Label, Size};
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// With the document that its URL names, if any.
    Raw(Option<Document>),
    Markdown,
    PdfText,
}

/// The latest texts, newest first.
#[derive(Default)]
pub struct Prepared(VecDeque<Entry>);

#[derive(Clone)]
struct Entry {
    file: FileId,
    form: Form,
    text: FileId,
    warning: String,
}

impl Toolbox {
    pub(super) async fn prepared(&self, file: FileId, form: Form) -> Result<Text, Refusal> {
        let is_wanted = |entry: &&Entry| entry.file == file && entry.form == form;
        let known = lock(&self.prepared).0.iter().find(is_wanted).cloned();
        if let Some(Entry { text, warning, .. }) = known {
            match self.store.read(text).await {
                Err(expired) if expired.code == Code::NotFound => {}
                stored => {
                    let stored = stored?;
                    let bytes: BytesMut = stored.content.try_collect().await?;
                    return Ok(Text { warning, ..Text::decode(&bytes, &stored.label) });
                }
            }
        }
        self.prepare(file, form).await
    }

    async fn prepare(&self, file: FileId, form: Form) -> Result<Text, Refusal> {
        let original = self.store.read(file).await?;
        let bytes: BytesMut = original.content.try_collect().await?;
        let mut text = self.convert(bytes, &original.label, form).await?;
        let document = if let Form::Raw(document) = form { document } else { None };
        let whole =
            StowOptions { max_text: Some(Size(u64::MAX)), document, ..StowOptions::default() };
        // Files inside the text become handles. If that fails, the text is still of use as it is.
        if let Ok(stowed) = stow_in(&self.store, Bytes::from(quote(&text.content)), whole).await {
            let stowed = Node::parse(&stowed.concat())?.as_str().unwrap_or_default().into_owned();
            if stowed != text.content {
                text.warning += &format!(" {EMBEDDED_FILES}");
            }
            text.content = stowed;
        }
        let checks = Checks {
            label: Label::parse("text/plain; charset=utf-8"),
            ..Checks::of_caller(Expectation::default())
        };
        let mut intake = Intake::trusting_label(checks, &self.fetcher.spool);
        intake.push_all(text.content.as_bytes()).await?;
        let copy = intake.finish().await?;
        let is_unchanged = Some(copy.facts().sha256) == original.expect.sha256;
        let id = if is_unchanged { file } else { self.store.keep(copy, None).await? };
        let entries = &mut lock(&self.prepared).0;
        entries.push_front(Entry { file, form, text: id, warning: text.warning.clone() });
        entries.truncate(MOST_TEXTS);
        Ok(text)
    }

    async fn convert(&self, bytes: BytesMut, label: &Label, form: Form) -> Result<Text, Refusal> {
        match form {
            Form::Raw(_) => Ok(Text::decode(&bytes, label)),
            Form::Markdown => {
                let html = Text::decode(&bytes, label);
                drop(bytes);
                let content = Job::Markdown.run(html.content.as_bytes(), self.config()).await?;
                Ok(Text { content, ..html })
            }
            Form::PdfText => {
                let content = Job::PdfText.run(&bytes, self.config()).await?;
                Ok(Text { content, warning: String::new() })
            }
        }
    }
}

const MOST_TEXTS: usize = 256;
