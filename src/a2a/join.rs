//! Joins an artifact's chunks into one file.
//!
//! The document is rewritten so that the artifact has a single empty part in their place. Ingest
//! then treats it like any other, and takes that part's bytes from here.

use std::collections::HashMap;

use super::document::Artifact;
use super::joining::{Finished, Joining};
use super::partial::Key;
use super::{Assembly, Document, PartialArtifacts, invalid};
use crate::budget::Meter;
use crate::config::Config;
use crate::file::{Checks, Spool};
use crate::json::{Edit, Node, Object, splice};
use crate::refusal::Refusal;

/// Joins the chunks in one caller's documents.
pub struct Joiner<'a> {
    pub config: &'a Config,
    pub spool: &'a Spool,
    pub partial: &'a PartialArtifacts,
    pub client: Option<&'a str>,
    /// For each chunk as it is added.
    pub checks: Checks,
}

#[derive(Default)]
pub struct Joined {
    /// The rewritten document, if anything was joined.
    pub text: Option<String>,
    /// By the pointer of the part that stands for each.
    pub files: HashMap<String, Result<Assembly, Refusal>>,
}

impl Joiner<'_> {
    /// `is_asked` is the caller's `join=true`.
    pub async fn join(
        &self,
        document: &Document<'_>,
        is_asked: bool,
        meter: &mut Meter,
    ) -> Result<Joined, Refusal> {
        let (root, mut files, mut edits) = (document.root, HashMap::new(), Vec::new());
        for artifact in &document.artifacts {
            meter.consume(artifact.update.unwrap_or(artifact.node).text().len())?;
            let parts = &document.parts[artifact.parts.clone()];
            let flag = |names| {
                artifact.update.and_then(|update| update.get_any(names)).is_some_and(Node::is_true)
            };
            let (key, is_append) = (Key::of(artifact, self.client), flag(&["append"]));
            // An update that does not append starts over, so it drops what came before.
            let earlier = key.as_ref().and_then(|key| self.partial.take(key)).filter(|_| is_append);
            let is_declared = (is_asked || artifact.is_concatenated())
                && parts.iter().any(|part| part.inline().is_some());
            if earlier.is_none() && !is_declared {
                continue;
            }

            let waits_as = key.filter(|_| !flag(&["lastChunk", "last_chunk"]));
            let mut joining = earlier.unwrap_or_else(|| {
                let mut joining = Joining::new(self.spool, waits_as.is_some());
                joining.note(if is_append { Err(orphan()) } else { Ok(()) });
                joining
            });
            joining.add(self, artifact, parts, meter).await?;
            if let Some(key) = waits_as.filter(|_| !joining.has_fault()) {
                joining.park().await?;
                self.partial.keep(
                    key,
                    joining,
                    self.config.policy.fallback().settings.idle_timeout,
                );
                edits.push((artifact.event.range_in(root), "null".to_owned()));
                continue;
            }
            joining.note(joining.check_provable(artifact, is_append));
            let Finished { text, stand_in, file } = joining.finish(&self.config.a2a, meter)?;
            files.insert(format!("{}/parts/{stand_in}", artifact.pointer), file);
            edits.push(replace(artifact, text, root, meter)?);
        }
        if edits.is_empty() {
            return Ok(Joined::default());
        }
        let removed: usize = edits.iter().map(|(range, _)| range.len()).sum();
        let added: usize = edits.iter().map(|(_, text)| text.len()).sum();
        meter.allocate(root.text().len().saturating_sub(removed) + added)?;
        Ok(Joined { text: Some(splice(root.text(), edits)), files })
    }
}

/// The edit that puts `whole` in `artifact`'s place. An update becomes the first and last of its stream.
fn replace(
    artifact: &Artifact,
    whole: String,
    root: Node,
    meter: &mut Meter,
) -> Result<Edit, Refusal> {
    let Some(update) = artifact.update else { return Ok((artifact.node.range_in(root), whole)) };
    let only = Object::like(update).without(&["append", "last_chunk"]).with_placeholder("artifact");
    let mut text = meter.write(&only.with("lastChunk", true))?;
    // The placeholder stands between quotes.
    let at = text.find(Object::PLACEHOLDER).unwrap_or(1);
    meter.allocate(whole.len())?;
    text.replace_range(at - 1..at + 2, &whole);
    meter.free(whole.len());
    Ok((update.range_in(root), text))
}

fn orphan() -> Refusal {
    invalid("this chunk appends to an artifact that was never started, has expired, or lost an earlier chunk to a refusal")
        .hint("Send the artifact again from its first chunk.")
}
