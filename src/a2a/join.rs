//! Joins an artifact's chunks into one file.
//!
//! The document is rewritten so that the artifact has a single empty part in their place. Ingest
//! then treats it like any other, and takes that part's bytes from here.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Dialect;
use super::assembly::Assembly;
use super::document::{Artifact, Document};
use super::part::{Part, expectation, invalid, stamped};
use crate::budget::Claim;
use crate::config::Config;
use crate::file::{Checks, Spool};
use crate::json::{Node, Object, quote, splice};
use crate::policy::Expectation;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

/// The artifacts whose last chunk has not come yet.
#[derive(Default)]
pub struct PartialArtifacts(Mutex<HashMap<Key, (Instant, Joining)>>);

/// Client, task and artifact. An artifact's id is unique only within its task.
type Key = (Option<String>, String, String);

#[derive(Default)]
pub struct Joined {
    /// The rewritten document, if anything was joined.
    pub text: Option<String>,
    /// By the pointer of the part that stands for each.
    pub files: HashMap<String, Result<Assembly, Refusal>>,
}

struct Joining {
    /// Made by the first chunk.
    file: Option<Assembly>,
    chunks: usize,
    expect: Expectation,
    /// The artifact's parts so far, with one in place of all the chunks.
    parts: Vec<String>,
    stand_in: Option<usize>,
    /// Its other members, and its metadata, with the latest value of each.
    members: BTreeMap<String, String>,
    metadata: BTreeMap<String, String>,
    claim: Claim,
}

impl PartialArtifacts {
    pub fn forget_expired(&self) {
        lock(&self.0).retain(|_, (expires_at, _)| *expires_at > Instant::now());
    }

    fn take(&self, key: &Key) -> Option<Joining> {
        lock(&self.0)
            .remove(key)
            .filter(|(expires_at, _)| *expires_at > Instant::now())
            .map(|(_, joining)| joining)
    }

    fn keep(&self, key: Key, joining: Joining, idle_timeout: Duration) {
        lock(&self.0).insert(key, (Instant::now() + idle_timeout, joining));
    }
}

/// Joins the chunks in one caller's documents.
pub struct Joiner<'a> {
    pub config: &'a Config,
    pub spool: &'a Spool,
    pub partial: &'a PartialArtifacts,
    pub client: Option<&'a str>,
    /// For each chunk as it is added.
    pub checks: Checks,
}

impl Joiner<'_> {
    /// `is_asked` is the caller's `join=true`.
    pub async fn join(&self, document: &Document<'_>, is_asked: bool) -> Result<Joined, Refusal> {
        let mut files = HashMap::new();
        let mut edits: Vec<(Range<usize>, String)> = Vec::new();
        for artifact in &document.artifacts {
            let parts = &document.parts[artifact.parts.clone()];
            let flag = |names| {
                artifact.update.and_then(|update| update.get_any(names)).is_some_and(Node::is_true)
            };
            let (is_append, is_last) = (
                flag(&["append"]),
                artifact.update.is_none() || flag(&["lastChunk", "last_chunk"]),
            );
            let key = self.key(artifact);
            // An update that does not append starts over, so it drops what came before.
            let earlier = key.as_ref().and_then(|key| self.partial.take(key)).filter(|_| is_append);
            let is_declared = (is_asked || artifact.is_concatenated())
                && parts.iter().any(|part| part.inline().is_some());
            if earlier.is_none() && !is_declared {
                continue;
            }

            let is_orphan = is_append && earlier.is_none();
            let mut joining = earlier.unwrap_or_else(|| Joining::new(self));
            let mut added = joining.add(self, artifact, parts).await;
            if is_orphan {
                added = Err(invalid(
                    "this chunk appends to an artifact that was never started, or has expired",
                )
                .hint("Send the artifact again from its first chunk."));
            }
            match (key, added) {
                (Some(key), Ok(())) if !is_last => {
                    joining.claim.try_grow(key.1.len() + key.2.len())?;
                    self.partial.keep(
                        key,
                        joining,
                        self.config.policy.fallback().settings.idle_timeout,
                    );
                    edits.push((artifact.event.range_in(document.root), "null".to_owned()));
                }
                (_, added) => {
                    let added = added.and_then(|()| joining.check_provable(artifact, is_append));
                    let whole = joining.to_artifact(self);
                    edits.push(match artifact.update {
                        None => (artifact.node.range_in(document.root), whole),
                        Some(update) => {
                            let whole = Object::like(update)
                                .without(&["append", "last_chunk"])
                                .with("artifact", whole);
                            (
                                update.range_in(document.root),
                                whole.with("lastChunk", true).to_string(),
                            )
                        }
                    });
                    let (Some(index), Some(file)) = (joining.stand_in, joining.file) else {
                        return Err(invalid("an artifact's chunks belong in its parts"));
                    };
                    files.insert(
                        format!("{}/parts/{index}", artifact.pointer),
                        added.map(|()| file),
                    );
                }
            }
        }
        Ok(Joined { text: (!edits.is_empty()).then(|| splice(document.root.text(), edits)), files })
    }

    /// `None` for a Task's artifact, which is joined by itself.
    fn key(&self, artifact: &Artifact) -> Option<Key> {
        let id = |node: Node, names| {
            node.get_any(names).and_then(Node::as_str).unwrap_or_default().into_owned()
        };
        let task = id(artifact.update?, &["taskId", "task_id"]);
        Some((
            self.client.map(str::to_owned),
            task,
            id(artifact.node, &["artifactId", "artifact_id"]),
        ))
    }
}

impl Joining {
    fn new(joiner: &Joiner) -> Self {
        Self {
            file: None,
            chunks: 0,
            expect: Expectation::default(),
            parts: Vec::new(),
            stand_in: None,
            members: BTreeMap::new(),
            metadata: BTreeMap::new(),
            claim: joiner.spool.claim(),
        }
    }

    /// After an error the bytes are of no use, but the artifact can still be written.
    async fn add(
        &mut self,
        joiner: &Joiner<'_>,
        artifact: &Artifact<'_>,
        parts: &[Part<'_>],
    ) -> Result<(), Refusal> {
        let metadata = artifact.node.get("metadata");
        let mut added =
            expectation(metadata, &joiner.config.a2a).and_then(|expect| self.declare(&expect));
        for (is_metadata, node) in [(false, Some(artifact.node)), (true, metadata)] {
            for (key, value) in node.into_iter().flat_map(Node::members) {
                if is_metadata || !["parts", "content", "metadata"].contains(&&*key) {
                    self.claim.try_grow(ENTRY_COST + key.len() + value.text().len())?;
                    let kept = if is_metadata { &mut self.metadata } else { &mut self.members };
                    kept.insert(key.into_owned(), value.text().to_owned());
                }
            }
        }
        let chunks: Vec<_> = parts.iter().filter_map(|part| Some((part, part.inline()?))).collect();
        let mut chunks = chunks.into_iter().peekable();
        for node in artifact.node.get("parts").into_iter().flat_map(Node::items) {
            let text = match chunks.next_if(|(part, _)| std::ptr::eq(part.node.text(), node.text()))
            {
                None => node.text().to_owned(),
                Some((part, bytes)) => {
                    self.start(joiner, part.dialect);
                    if added.is_ok() {
                        added = self.add_chunk(joiner, part, bytes).await;
                    }
                    if self.stand_in.is_some() {
                        continue;
                    }
                    self.stand_in = Some(self.parts.len());
                    part.emptied(part.metadata())
                }
            };
            self.claim.try_grow(ENTRY_COST + text.len())?;
            self.parts.push(text);
        }
        added
    }

    fn start(&mut self, joiner: &Joiner, dialect: Dialect) {
        let max_inline = Some(joiner.config.a2a.max_inline);
        self.file.get_or_insert_with(|| Assembly::new(dialect, max_inline, joiner.spool));
    }

    async fn add_chunk(
        &mut self,
        joiner: &Joiner<'_>,
        part: &Part<'_>,
        bytes: Node<'_>,
    ) -> Result<(), Refusal> {
        self.chunks += 1;
        self.declare(&part.declared(&joiner.config.a2a)?.expect)?;
        match &mut self.file {
            Some(file) => file.push(bytes, &joiner.checks).await,
            None => Ok(()),
        }
    }

    /// Every digest and size that any chunk declares is that of the whole file.
    fn declare(&mut self, new: &Expectation) -> Result<(), Refusal> {
        let Expectation { sha256, size, .. } = &mut self.expect;
        if new.sha256.is_some_and(|new| *sha256.get_or_insert(new) != new) {
            return Err(Refusal::new(
                Code::DigestMismatch,
                "the chunks declare different digests for the file",
            ));
        }
        if new.size.is_some_and(|new| *size.get_or_insert(new) != new) {
            return Err(Refusal::new(
                Code::SizeMismatch,
                "the chunks declare different sizes for the file",
            ));
        }
        Ok(())
    }

    /// A stream can lose a chunk on the way, and only a digest or a size would show it.
    fn check_provable(&self, artifact: &Artifact, is_append: bool) -> Result<(), Refusal> {
        let is_stream = artifact.update.is_some()
            && (is_append || self.chunks > 1 || self.metadata.contains_key("concatenate"));
        if is_stream && !self.expect.proves_length() {
            let message =
                "the chunks declare neither a digest nor a size, so a lost one would go unnoticed";
            return Err(invalid(message).hint(
                "Put the whole file's sha256 and size in a chunk's or the artifact's metadata.",
            ));
        }
        Ok(())
    }

    fn to_artifact(&self, joiner: &Joiner) -> String {
        let stamp = |text: &str| {
            let part = Part::read(Node::parse(text.as_bytes()).ok()?, String::new)?;
            Some(part.emptied(stamped(part.metadata(), &self.expect, &joiner.config.a2a)))
        };
        let parts = self.parts.iter().enumerate().map(|(index, text)| {
            Some(text)
                .filter(|_| Some(index) == self.stand_in)
                .and_then(|text| stamp(text))
                .unwrap_or_else(|| text.clone())
        });
        let entries = |map: &BTreeMap<String, String>| {
            map.iter().map(|(key, value)| format!("{}:{value}", quote(key))).collect::<Vec<_>>()
        };
        let mut members = entries(&self.members);
        members.extend(
            (!self.metadata.is_empty())
                .then(|| format!("\"metadata\":{{{}}}", entries(&self.metadata).join(","))),
        );
        members.push(format!("\"parts\":[{}]", parts.collect::<Vec<_>>().join(",")));
        format!("{{{}}}", members.join(","))
    }
}

/// What keeping one more string costs beyond its length.
const ENTRY_COST: usize = 128;
