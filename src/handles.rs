//! Swaps the files in any JSON for short handles, and handles back for files.
//! The API's two routes and the MCP relay both come here.

mod find;
mod likeness;
mod nested;
#[cfg(test)]
mod tests;
mod vault;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::a2a::too_many;
use crate::budget::offload_if_large;
use crate::config::Config;
use crate::file::{Checks, Intake, Spool};
use crate::json::{Node, quote};
use crate::policy::Digest;
use crate::refusal::{Code, Refusal};
use crate::store::{Batch, FileId, Output, Record, Store, StoreOptions, not_found};
pub use find::{Scan, Swap};
pub use vault::Vault;

pub struct Handles<'a> {
    pub config: &'a Config,
    pub store: &'a Arc<Store>,
    pub spool: &'a Spool,
    pub terms: StoreOptions,
}

/// A string that stands for a file: a handle, alone or as the content of a data URL.
pub struct Reference<'a> {
    /// The `T` of `data:T;base64,<handle>`.
    data_url_type: Option<&'a str>,
    handle: &'a str,
}

impl Handles<'_> {
    pub async fn stow(&self, body: &Bytes) -> Result<(Output, Vec<Record>), Refusal> {
        let min_size = self.config.handles.min_size;
        let (root, scan) = offload_if_large(body.len(), || {
            Node::parse(body).map(|root| (root, Scan::new(root, min_size)))
        })?;
        let mut batch = Batch::new(self.store, self.terms.clone());
        let stowed = self.store_files(&scan, root, &mut batch).await;
        let (swaps, records) = batch.settle(stowed).await?;
        let edits = offload_if_large(body.len(), || scan.edits(root, &mut swaps.into_iter()));
        let edits = edits.into_iter().map(|(range, text)| (range, Output::from(text))).collect();
        Ok((Output::spliced(&body.slice_ref(root.text().as_bytes()), edits), records))
    }

    async fn store_files(
        &self,
        scan: &Scan,
        root: Node<'_>,
        batch: &mut Batch,
    ) -> Result<(Vec<Option<Swap>>, Vec<Record>), Refusal> {
        let mut files: Vec<_> = scan.files(root).into_iter().enumerate().collect();
        let mut swaps: Vec<Option<Swap>> = files.iter().map(|_| None).collect();
        // Of several copies, one that states its type is the one to store.
        files.sort_by_key(|(_, file)| file.label.media_type.is_generic());
        let mut seen: HashMap<Digest, Option<usize>> = HashMap::new();
        let mut records: Vec<Record> = Vec::new();
        for (index, found) in files {
            // A tool's result is only passing through, so `types` does not apply.
            let checks = Checks {
                label: found.label,
                applies_types: false,
                ..Checks::new(self.config.policy.fallback().clone(), None)
            };
            checks.within_limit(found.content.size(), true)?;
            let mut intake = Intake::new(checks, self.spool);
            for block in found.content.blocks() {
                intake.push(&block?).await?;
            }
            let file = intake.finish()?;
            let (sha256, is_kept) = (
                file.facts().sha256,
                self.config.handles.keep_types.contains(&file.facts().content_type.media_type),
            );
            let stored = match seen.get(&sha256) {
                Some(&stored) => stored,
                None if is_kept => None,
                None => {
                    self.check_count(records.len() + 1)?;
                    records.push(batch.put(file, None).await?);
                    Some(records.len() - 1)
                }
            };
            seen.insert(sha256, stored);
            swaps[index] = stored.map(|at| swap(&records[at]));
        }
        Ok((swaps, records))
    }

    pub async fn expand(&self, body: &Bytes) -> Result<(Output, Vec<Record>), Refusal> {
        let mut strings = Vec::new();
        let root = offload_if_large(body.len(), || {
            Node::parse(body).inspect(|root| {
                root.walk(&mut |_, node| {
                    strings.extend(Reference::text_of(node).map(|text| (node, text)))
                });
            })
        })?;
        let (mut edits, mut records): (_, Vec<Record>) = (Vec::new(), Vec::new());
        let mut claim = self.spool.claim();
        for (node, text) in &strings {
            claim.grow(EDIT_COST)?;
            let Some(Reference { data_url_type, handle }) = Reference::parse(text) else {
                continue;
            };
            let id = FileId::from_handle(handle);
            let at = match records.iter().position(|record| Some(record.id) == id) {
                Some(at) => at,
                None => {
                    self.check_count(records.len() + 1)?;
                    records.push(self.find(id, handle).await?);
                    records.len() - 1
                }
            };
            let record = &records[at];
            let header = data_url_type.map(|given| {
                format!(
                    "data:{};base64,",
                    if given.is_empty() { record.media_type.as_str() } else { given }
                )
            });
            let mut opening = quote(&header.unwrap_or_default());
            opening.pop();
            edits.push((
                node.range_in(root),
                Output::from(opening).base64(record, false).text("\""),
            ));
        }
        let output = Output::spliced(&body.slice_ref(root.text().as_bytes()), edits);
        Ok((output.within(self.config.limits.json_body)?, records))
    }

    /// The refusal is read by a model, so it says what a model can do.
    async fn find(&self, id: Option<FileId>, handle: &str) -> Result<Record, Refusal> {
        let found = match id {
            Some(id) => self.store.find(id, self.terms.owner.as_deref()).await,
            None => Err(not_found()),
        };
        found.map_err(|refusal| match refusal.code {
            Code::NotFound => {
                let message = format!("the file handle {handle} is unknown or has expired");
                Refusal::new(Code::NotFound, message).hint(
                    "Call the tool that returned the file again, \
                     and pass its new handle exactly as given.",
                )
            }
            _ => refusal,
        })
    }

    fn check_count(&self, count: usize) -> Result<(), Refusal> {
        let limit = self.config.limits.files_per_document;
        if count > limit { Err(too_many(limit)) } else { Ok(()) }
    }
}

impl<'a> Reference<'a> {
    /// The string that `node` is, if it is a reference.
    pub fn text_of(node: Node) -> Option<String> {
        let could_be = (30..=1024).contains(&node.text().len());
        let text = could_be.then(|| node.as_str())??;
        Reference::parse(&text).is_some().then(|| text.into_owned())
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let (data_url_type, handle) =
            match text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
                Some((media_type, handle)) => (Some(media_type), handle),
                None => (None, text),
            };
        FileId::resembles_handle(handle.trim())
            .then_some(Self { data_url_type, handle: handle.trim() })
    }

    pub fn is_bare(&self) -> bool {
        self.data_url_type.is_none()
    }
}

fn swap(record: &Record) -> Swap {
    let (media_type, size) = (&record.media_type, record.size);
    let caption = format!(
        "The text above is a handle for a file ({media_type}, {size} bytes). \
         Pass it unchanged wherever a tool takes the file's base64 or URL."
    );
    Swap { text: record.id.handle(), caption: Some(caption) }
}

/// The memory that each handle in a document takes while it is expanded, rounded up.
const EDIT_COST: usize = 1024;
