//! Joins an artifact's chunks into one file.
//!
//! The document is rewritten so that the artifact has a single empty part in their place. The
//! rewriter then treats it like any other, and takes that part's bytes from here.

use std::collections::{HashMap, HashSet};

use super::artifact::{Finished, PartialArtifact};
use super::pieces::{FirstPiece, could_be_one, is_empty, raw_parts, states_length};
use super::waiting::{Key, Waiting, WaitingArtifacts};
use super::{Chunks, Sequel};
use crate::a2a::acquire::InlineFile;
use crate::a2a::wire::{Artifact, CONTEXT_ID, Dialect, Document, Part, Phase, TASK_ID, invalid};
use crate::budget::Meter;
use crate::config::Config;
use crate::files::{Checks, Spool, TakenFiles};
use crate::json::{Edit, Node, Object, splice};
use crate::refusal::Refusal;

/// Joins the chunks in one document.
pub struct Joiner<'a> {
    pub config: &'a Config,
    pub spool: &'a Spool,
    pub waiting: &'a WaitingArtifacts,
    pub client: Option<&'a str>,
    /// Keeps one peer's chunks out of another's artifact.
    pub sender: &'a str,
    /// Applied to each chunk as it is added.
    pub checks: Checks,
    pub chunks: Chunks,
    pub sequel: Sequel,
    /// Whether the agent takes bytes, and so can be given a piece.
    pub takes_pieces: bool,
    /// Whether `waiting` is one answer's own, and ends with it.
    pub is_answer: bool,
}

#[derive(Default)]
pub struct Joined {
    /// The rewritten document, if anything was joined.
    pub text: Option<String>,
    /// The joined files, by the JSON pointer of the empty part that stands for each.
    pub files: HashMap<String, JoinedFile>,
    /// The JSON pointers of the parts that may be pieces, and go to the agent as such.
    pub pieces: HashSet<String>,
    pub is_withholding: bool,
}

pub struct JoinedFile {
    pub file: Result<InlineFile, Refusal>,
    /// How many of its bytes the agent has already, as a piece.
    pub sent: Option<u64>,
    pub first: Option<FirstPiece>,
}

enum Step {
    Unchanged,
    /// Its raw parts are checked one by one, and not called whole.
    Pieces,
    /// Its chunks wait for the rest.
    Withheld,
    Whole(Box<PartialArtifact>),
}

impl Joiner<'_> {
    /// Events that end the artifacts which have to reach the agent before `document` does: those of a
    /// task that it ends or pauses, and one to which it appends another file.
    pub fn due_before(&self, document: &Document) -> Vec<String> {
        let mut due = Vec::new();
        for update in self.endings(document) {
            let outcome = match phase(update) {
                // In a request, a refusal would keep the agent from learning that the task stopped.
                Some(Phase::Stopped) if !self.is_answer => continue,
                Some(Phase::Stopped) => Err(invalid("its task stopped before its last chunk")),
                _ => Ok(()),
            };
            let ids = self.waiting.held_back(update, self, &outcome);
            due.extend(ids.iter().map(|id| closing(document.root, update, id)));
        }
        for artifact in document.artifacts.iter().filter(|artifact| artifact.is_appended()) {
            let raws = raw_parts(document, artifact);
            let id = self.waiting.peek(&Key::of(artifact, self), |partial| {
                partial.id_if_holding_back().filter(|_| !self.continues(partial, &raws))
            });
            due.extend(id.map(|id| closing(document.root, artifact.parent, &id)));
        }
        due
    }

    /// `parked` gains the key of each artifact that is left waiting.
    pub async fn join(
        &self,
        document: &Document<'_>,
        parked: &mut Vec<Key>,
        meter: &mut Meter,
    ) -> Result<Joined, Refusal> {
        let (root, mut joined, mut edits) = (document.root, Joined::default(), Vec::new());
        for artifact in &document.artifacts {
            meter.consume(artifact.update.unwrap_or(artifact.node).text().len())?;
            let parts = &document.parts[artifact.parts.clone()];
            let raws = raw_parts(document, artifact);
            let step = self.advance(artifact, parts, &raws, parked, meter).await?;
            joined.is_withholding |= matches!(step, Step::Withheld);
            match step {
                Step::Unchanged => {}
                Step::Pieces => joined.pieces.extend(raws.iter().map(|part| part.pointer.clone())),
                Step::Withheld if artifact.update.is_some() => {
                    edits.push((artifact.event.range_in(root), "null".to_owned()))
                }
                Step::Withheld => edits
                    .push((artifact.node.range_in(root), without_chunks(artifact, &raws, meter)?)),
                Step::Whole(partial) => {
                    let flags =
                        (partial.is_appended, partial.first.is_none() || !artifact.may_go_on());
                    let Finished { text, stand_in, file } =
                        partial.finish(&self.config.a2a, meter)?;
                    joined.files.insert(format!("{}/parts/{stand_in}", artifact.pointer), file);
                    edits.push(replace(artifact, text, flags, root, meter)?);
                }
            }
        }
        for update in self.endings(document).filter(|&it| phase(it) >= Some(Phase::Stopped)) {
            if self.waiting.end_task(update, self) && phase(update) == Some(Phase::Completed) {
                return Err(invalid(
                    "the task completed before the last chunk of one of its artifacts came",
                )
                .hint("The sender has to set lastChunk, or to state the file's sha256 and size."));
            }
        }
        if !edits.is_empty() {
            let removed: usize = edits.iter().map(|(range, _)| range.len()).sum();
            let added: usize = edits.iter().map(|(_, text)| text.len()).sum();
            meter.allocate(root.text().len().saturating_sub(removed) + added)?;
            joined.text = Some(splice(root.text(), edits));
        }
        Ok(joined)
    }

    /// What ends or pauses a task: a status update or, in a stream, the Task itself.
    fn endings<'d>(&self, document: &Document<'d>) -> impl Iterator<Item = Node<'d>> {
        let task = (self.sequel != Sequel::None).then(|| {
            let result = document.root.get("result").unwrap_or(document.root);
            result.get("task").unwrap_or(result)
        });
        let task = task.filter(|&it| it.get("id").is_some() && phase(it) > Some(Phase::Working));
        document.endings.iter().copied().chain(task)
    }

    async fn advance(
        &self,
        artifact: &Artifact<'_>,
        parts: &[Part<'_>],
        raws: &[&Part<'_>],
        parked: &mut Vec<Key>,
        meter: &mut Meter,
    ) -> Result<Step, Refusal> {
        let (key, is_append) = (Key::of(artifact, self), artifact.is_appended());
        let is_marked =
            (self.chunks == Chunks::All || artifact.is_concatenated()) && !raws.is_empty();
        let may_go_on = artifact.may_go_on() && self.sequel != Sequel::End;
        // A Task that holds the whole artifact must not disturb the chunks that are waiting from a
        // stream of the same task. Nor is anything ever appended to one that is not in a stream.
        let is_in_stream =
            artifact.update.is_some() || (may_go_on && (is_marked || self.sequel != Sequel::None));
        // An update without `append` starts the artifact again, and drops the earlier chunks.
        let waiting = is_in_stream.then(|| self.waiting.take(&key)).flatten().filter(|_| is_append);
        let mut keep = |waiting| {
            if is_in_stream {
                let idle_timeout = self.config.default_settings().idle_timeout;
                self.waiting.keep(key.clone(), waiting, (!self.is_answer).then_some(idle_timeout));
                parked.push(key.clone());
            }
        };
        let (mut partial, is_first) = match waiting {
            Some(Waiting::ForChunk(partial)) if partial.holds_nothing_back() && raws.is_empty() => {
                if may_go_on {
                    keep(Waiting::ForChunk(partial));
                }
                return Ok(Step::Unchanged);
            }
            Some(Waiting::ForChunk(partial)) if self.continues(&partial, raws) => (partial, false),
            Some(Waiting::Delivered { .. }) if !parts.is_empty() && parts.iter().all(is_empty) => {
                return Ok(Step::Withheld);
            }
            _ => match self.begin(artifact, raws, is_marked, may_go_on) {
                Ok(partial) => (partial, true),
                Err(step) => return Ok(step),
            },
        };
        partial.add(self, artifact, raws, meter).await?;
        // In a stream, the pieces after a bad one belong to the same failure.
        let defers_fault = partial.first.is_some() && self.sequel != Sequel::None;
        if may_go_on && (!partial.has_fault() || defers_fault) {
            // The Python SDK leaves `lastChunk` unset on an artifact that it sends in one piece.
            let may_be_whole =
                is_first && artifact.is_last_chunk().is_none() && !partial.has_fault();
            if !may_be_whole || !partial.is_complete().await? {
                let is_sent_on = may_be_whole && self.may_send_on(&partial, raws).await;
                if is_sent_on {
                    partial.send_on();
                }
                partial.park().await?;
                keep(Waiting::ForChunk(partial));
                return Ok(if is_sent_on { Step::Pieces } else { Step::Withheld });
            }
            if let Some(_memory) = self.spool.large_memory().try_claim(DELIVERED_COST) {
                keep(Waiting::Delivered { _memory });
            }
        }
        partial.note(partial.check_provable(artifact, is_append));
        Ok(Step::Whole(partial))
    }

    /// The start of a file in chunks, or what becomes of an artifact that is not one.
    fn begin(
        &self,
        artifact: &Artifact,
        raws: &[&Part],
        is_marked: bool,
        may_go_on: bool,
    ) -> Result<Box<PartialArtifact>, Step> {
        let (a2a, mut partial) = (&self.config.a2a, PartialArtifact::new(self.spool));
        if is_marked {
            partial.note(if artifact.is_appended() { Err(orphan()) } else { Ok(()) });
            return Ok(partial);
        }
        // Its earlier pieces may have gone another way, or expired.
        let may_be_tail = |part: &&Part| {
            !FirstPiece::of(part, a2a).has_signature(part, &TakenFiles::default())
                && !states_length(artifact, part, a2a)
        };
        let is_appended = self.chunks == Chunks::ByProtocol && artifact.is_appended();
        if is_appended && self.takes_pieces && raws.first().is_some_and(may_be_tail) {
            return Err(Step::Pieces);
        }
        let is_alone = raws.len() == 1 && !may_go_on;
        // Only `parts` can hold chunks: `content` is a message's.
        let has_parts =
            artifact.node.get("parts").is_some() && artifact.node.get("content").is_none();
        if self.chunks != Chunks::ByProtocol || is_alone || !has_parts || !could_be_one(raws, a2a) {
            return Err(Step::Unchanged);
        }
        let first = FirstPiece::of(raws[0], a2a);
        // Texts side by side may as well be files of their own, so they are not joined.
        let is_one = raws.len() == 1
            || first.has_signature(raws[0], &TakenFiles::default())
            || raws.iter().any(|part| states_length(artifact, part, a2a))
            || (may_go_on && (artifact.is_last_chunk().is_some() || self.sequel == Sequel::More));
        if !is_one {
            return Err(if self.takes_pieces { Step::Pieces } else { Step::Unchanged });
        }
        (partial.first, partial.is_appended) = (Some(first), artifact.is_appended());
        Ok(partial)
    }

    fn continues(&self, partial: &PartialArtifact, raws: &[&Part]) -> bool {
        let Some(first) = &partial.first else { return true };
        raws.iter()
            .all(|part| first.is_continued_by(part, &TakenFiles::default(), &self.config.a2a))
    }

    /// What may be a whole file is not kept from the agent until its task ends, unless a check on the
    /// whole has to come first.
    async fn may_send_on(&self, partial: &PartialArtifact, raws: &[&Part<'_>]) -> bool {
        let [only] = raws else { return false };
        let is_open =
            partial.first.is_some() && self.sequel != Sequel::More && !partial.states_length();
        // Bytes that may be encoded twice have no sure offset.
        is_open
            && self.takes_pieces
            && only.dialect != Dialect::V03Rest
            && partial.passes_alone(self, only).await
    }
}

fn phase(update: Node) -> Option<Phase> {
    update.get("status").map(Phase::of)
}

/// An event that adds nothing to the artifact `id`, in the form of `root` and its `update`.
fn closing(root: Node, update: Node, id: &str) -> String {
    let text = |names| update.get_any(names).map_or("null", Node::text);
    let closing = Object::default()
        .with("taskId", update.get_any(TASK_ID).map_or(text(&["id"]), Node::text))
        .with("contextId", text(CONTEXT_ID))
        .with("artifact", Object::default().with("artifactId", id).with("parts", "[]"))
        .with("append", true);
    let event =
        if update.get("kind").is_some() { Dialect::V03 } else { Dialect::V1 }.event(closing);
    if root.get("result").is_some() { Object::like(root).with("result", event) } else { event }
        .to_string()
}

fn without_chunks(
    artifact: &Artifact,
    raws: &[&Part],
    meter: &mut Meter,
) -> Result<String, Refusal> {
    let mut chunks = raws.iter().peekable();
    let all = artifact.node.get("parts").into_iter().flat_map(Node::items).map(Node::text);
    let others: Vec<_> = all
        .filter(|text| chunks.next_if(|chunk| std::ptr::eq(chunk.node.text(), *text)).is_none())
        .collect();
    meter.write(&Object::like(artifact.node).with("parts", format!("[{}]", others.join(","))))
}

/// The edit that puts `whole` in the place of `artifact`, with these flags on an update that carries it.
fn replace(
    artifact: &Artifact,
    whole: String,
    (is_appended, is_last): (bool, bool),
    root: Node,
    meter: &mut Meter,
) -> Result<Edit, Refusal> {
    let Some(update) = artifact.update else { return Ok((artifact.node.range_in(root), whole)) };
    let bare = Object::like(update)
        .without(&["append", "lastChunk", "last_chunk"])
        .with_placeholder("artifact");
    let flags =
        [("append", is_appended), ("lastChunk", is_last)].into_iter().filter(|(_, is_set)| *is_set);
    let mut text = meter.write(&flags.fold(bare, |update, (flag, _)| update.with(flag, true)))?;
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

const DELIVERED_COST: usize = 512;
