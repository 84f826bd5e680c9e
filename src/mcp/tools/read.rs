//! The `read_handle` tool.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BytesMut;
use futures_util::TryStreamExt;
use rmcp::model::ContentBlock;
use serde::Deserialize;

use super::fetch::marked;
use super::prepared::Form;
use super::text::{self, Text, Window};
use super::{Answer, PASS_IT_ON, PDF, Toolbox, wrong};
use crate::config::Config;
use crate::json::Node;
use crate::policy::{MediaType, SNIFF_LEN, Size, is_text};
use crate::refusal::Refusal;
use crate::sync::lock;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    handle: String,
    offset: Option<usize>,
    limit: Option<usize>,
    pattern: Option<String>,
    pointer: Option<String>,
}

impl Toolbox {
    pub(super) async fn read_handle(&self, arguments: Arguments) -> Answer {
        let _only_one = self.reading.lock().await;
        let (id, file) = self.open(&arguments.handle).await?;
        let (media_type, size) = (file.label.media_type.clone(), file.length.unwrap_or(u64::MAX));
        let unreadable =
            |why: &str| wrong(format!("the file ({media_type}, {size} bytes) {why}"), PASS_IT_ON);
        let is_image = media_type.is_visible();
        if Size(size)
            > if is_image { MediaType::LARGEST_VISIBLE } else { text::longest(self.config()) }
        {
            return Err(unreadable("is too large to show"));
        }
        let pool = &self.fetcher.spool.budget.pool;
        let text = if media_type.as_str() == PDF {
            self.prepared(id, Form::PdfText).await?
        } else {
            let bytes: BytesMut = file.content.try_collect().await?;
            if is_image {
                return Ok(vec![ContentBlock::image(STANDARD.encode(bytes), media_type.as_str())]);
            }
            let head = &bytes[..bytes.len().min(SNIFF_LEN)];
            if !(media_type.is_text() || (media_type.is_generic() && is_text(head))) {
                return Err(unreadable("is not text, a PDF or a picture"));
            }
            let decode = async move { Text::decode(&bytes, &file.label) };
            pool.offload_if_large(size as usize, decode).await
        };
        let (source, config) = (lock(&self.pages).source_of(id), self.fetcher.config.clone());
        let length = text.content.len();
        let read = async move {
            let (about, piece) = arguments.read(&text.content, &config).await?;
            Ok(vec![ContentBlock::text(marked(
                &(about + &text.warning),
                source.as_deref(),
                &piece,
            ))])
        };
        pool.offload_if_large(length, read).await
    }
}

impl Arguments {
    async fn read(&self, text: &str, config: &Config) -> Result<(String, String), Refusal> {
        let window = Window::new(self.offset, self.limit);
        let value = self
            .pointer
            .as_deref()
            .filter(|pointer| !pointer.is_empty())
            .map(|pointer| pointed_at(text, pointer))
            .transpose()?;
        let value = value.map(|value| value.as_str().unwrap_or(value.text().into()));
        let text = value.as_deref().unwrap_or(text);
        match self.pattern.as_deref().filter(|pattern| !pattern.is_empty()) {
            Some(pattern) => window.search(text, pattern, config).await,
            None => window.page(text, "offset").map(|(about, page)| (about, page.to_owned())),
        }
    }
}

fn pointed_at<'a>(text: &'a str, pointer: &str) -> Result<Node<'a>, Refusal> {
    let root = Node::parse(text.as_bytes()).map_err(|_| {
        wrong("the text is not JSON", "Leave out pointer, and use pattern or offset.")
    })?;
    root.pointer(pointer).ok_or_else(|| {
        // The nearest value that is there shows what would have worked.
        let mut parents =
            pointer.rmatch_indices('/').map(|(at, _)| &pointer[..at]).take(MOST_NAMES);
        let (path, parent) =
            parents.find_map(|path| Some((path, root.pointer(path)?))).unwrap_or(("", root));
        let names: Vec<_> =
            parent.entries().take(MOST_NAMES).map(|(key, _)| key.prefix(40)).collect();
        let holds = if parent.is_array() {
            format!("{} items", parent.items().count())
        } else {
            format!("the members {names:?}")
        };
        wrong(
            format!("there is no value at {pointer:.200}"),
            format!("A pointer starts with a slash. \"{path:.200}\" has {holds}."),
        )
    })
}

const MOST_NAMES: usize = 30;
