//! One artifact while its chunks are joined: the file so far, and its other parts and metadata.

use std::collections::BTreeMap;

use super::pieces::FirstPiece;
use super::{JoinedFile, Joiner};
use crate::a2a::acquire::InlineFile;
use crate::a2a::wire::{Artifact, Part, expectation, invalid, stamped};
use crate::budget::{Claim, Meter};
use crate::config::A2a;
use crate::files::{Checks, Spool, Verified};
use crate::json::{Node, Object, quote};
use crate::policy::Expectation;
use crate::refusal::{Code, Refusal};

pub struct PartialArtifact {
    spool: Spool,
    /// `None` for an artifact that says, or whose caller says, that it is one file.
    pub first: Option<FirstPiece>,
    /// Whether the agent has some of the artifact already, so that this has to be appended.
    pub is_appended: bool,
    /// How many of the file's bytes the agent has, as a piece.
    sent: Option<u64>,
    /// Made by the first chunk.
    file: Option<InlineFile>,
    chunks: usize,
    expect: Expectation,
    /// Why the file is refused. The artifact can still be written, so that the refusal has a part.
    fault: Option<Refusal>,
    /// The artifact's parts so far, with one in place of all the chunks.
    parts: Vec<String>,
    stand_in: Option<usize>,
    /// Its other members, and its metadata, with the latest value of each.
    members: BTreeMap<String, String>,
    metadata: BTreeMap<String, String>,
    /// The metadata of its chunks.
    part_metadata: BTreeMap<String, String>,
    /// The memory that `parts`, `members`, `metadata` and `part_metadata` take.
    kept: usize,
    memory: Claim,
}

/// An artifact that is complete.
pub struct Finished {
    /// As JSON, with one empty part in place of its chunks.
    pub text: String,
    /// That part's index.
    pub stand_in: usize,
    pub file: JoinedFile,
}

impl PartialArtifact {
    pub fn new(spool: &Spool) -> Box<Self> {
        Box::new(Self {
            spool: spool.clone(),
            first: None,
            is_appended: false,
            sent: None,
            file: None,
            chunks: 0,
            expect: Expectation::default(),
            fault: None,
            parts: Vec::new(),
            stand_in: None,
            members: BTreeMap::new(),
            metadata: BTreeMap::new(),
            part_metadata: BTreeMap::new(),
            kept: 0,
            memory: spool.large_memory().claim(),
        })
    }

    /// Fails only if the artifact cannot be kept. What is wrong with its file is noted as a fault.
    pub async fn add(
        &mut self,
        joiner: &Joiner<'_>,
        artifact: &Artifact<'_>,
        raws: &[&Part<'_>],
        meter: &mut Meter,
    ) -> Result<(), Refusal> {
        let metadata = artifact.node.get("metadata");
        let declared =
            expectation(metadata, &joiner.config.a2a).and_then(|expect| self.declare(&expect));
        self.note(declared);
        let is_other = |(key, _): &(Node, Node)| {
            !["parts", "content", "metadata"].iter().any(|name| key.is(name))
        };
        for entry in artifact.node.entries().filter(is_other) {
            self.keep_entry(entry, |this| &mut this.members, meter)?;
        }
        for entry in metadata.into_iter().flat_map(Node::entries) {
            self.keep_entry(entry, |this| &mut this.metadata, meter)?;
        }

        let mut chunks = raws.iter().peekable();
        for node in artifact.node.get("parts").into_iter().flat_map(Node::items) {
            meter.consume(node.text().len())?;
            let Some(part) = chunks.next_if(|part| std::ptr::eq(part.node.text(), node.text()))
            else {
                self.keep_part(node.text())?;
                continue;
            };
            let added = self.add_chunk(joiner, part).await;
            self.note(added);
            for entry in part.node.get("metadata").into_iter().flat_map(Node::entries) {
                self.keep_entry(entry, |this| &mut this.part_metadata, meter)?;
            }
            if self.stand_in.is_none() {
                self.keep_part(&meter.write(&part.emptied(Object::default()))?)?;
                self.stand_in = Some(self.parts.len() - 1);
            }
        }
        Ok(())
    }

    /// Notes an error as the fault, unless there is one already.
    pub fn note(&mut self, outcome: Result<(), Refusal>) {
        self.fault = self.fault.take().or(outcome.err());
    }

    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// Whether the chunks so far are the file that they declare.
    pub async fn is_complete(&self) -> Result<bool, Refusal> {
        match &self.file {
            Some(file) => file.is_complete(&self.expect).await,
            None => Ok(false),
        }
    }

    pub fn states_length(&self) -> bool {
        self.expect.proves_length()
    }

    /// Whether the bytes so far would pass as a file. `part` says what they should be.
    pub async fn passes_alone(&self, joiner: &Joiner<'_>, part: &Part<'_>) -> bool {
        let (Some(file), Ok(declared)) = (&self.file, part.declared(&joiner.config.a2a)) else {
            return false;
        };
        let checks =
            Checks { label: declared.label, expect: declared.expect, ..joiner.checks.clone() };
        Verified::check(file.bytes().share(), checks).await.is_ok()
    }

    /// The agent is given what has come so far. The bytes stay, for the checks on the whole.
    pub fn send_on(&mut self) {
        self.sent = Some(self.file.as_ref().map_or(0, |file| file.bytes().len()));
        (self.is_appended, self.stand_in) = (true, None);
        self.parts.clear();
    }

    pub fn holds_nothing_back(&self) -> bool {
        self.sent.is_some() && self.stand_in.is_none()
    }

    /// Its id as JSON, if it holds back bytes that the end of its task releases. An artifact that is
    /// marked as one file is ended only by its own last chunk.
    pub fn id_if_holding_back(&self) -> Option<String> {
        let id =
            ["\"artifactId\"", "\"artifact_id\""].iter().find_map(|key| self.members.get(*key));
        (self.first.is_some() && !self.holds_nothing_back())
            .then(|| id.map_or("null", |id| id).to_owned())
    }

    /// Gets ready to wait for the next chunk.
    pub async fn park(&mut self) -> Result<(), Refusal> {
        let bytes = match &mut self.file {
            Some(file) => file.park().await?,
            None => 0,
        };
        self.memory.resize(PARKED_COST + self.kept + bytes)
    }

    pub fn finish(self, a2a: &A2a, meter: &mut Meter) -> Result<Finished, Refusal> {
        let Self { file: Some(file), stand_in: Some(stand_in), mut parts, .. } = self else {
            return Err(invalid("an artifact's chunks belong in its parts"));
        };
        if let Some(part) = Part::read(Node::trusted(&parts[stand_in]), String::new) {
            let entries: Vec<_> =
                self.part_metadata.iter().map(|(key, value)| format!("{key}:{value}")).collect();
            let metadata = format!("{{{}}}", entries.join(","));
            meter.allocate(2 * metadata.len())?;
            let metadata = stamped(Object::like(Node::trusted(&metadata)), &self.expect, a2a);
            parts[stand_in] = meter.write(&part.emptied(metadata))?;
        }
        let entries = |map: &BTreeMap<String, String>| {
            map.iter().map(|(key, value)| key.len() + value.len() + 2).sum::<usize>()
        };
        let length = entries(&self.members)
            + entries(&self.metadata)
            + parts.iter().map(|part| part.len() + 1).sum::<usize>();
        let punctuation = r#"{"metadata":{},"parts":[]}"#.len();
        meter.allocate(length + punctuation)?;
        let mut text = String::with_capacity(length + punctuation);
        text.push('{');
        text.extend(self.members.iter().flat_map(|(key, value)| [key, ":", value, ","]));
        if !self.metadata.is_empty() {
            text.push_str("\"metadata\":{");
            text.extend(self.metadata.iter().flat_map(|(key, value)| [key, ":", value, ","]));
            text.pop();
            text.push_str("},");
        }
        text.push_str("\"parts\":[");
        text.extend(parts.iter().flat_map(|part| [part, ","]));
        text.pop();
        text.push_str("]}");
        let file = JoinedFile {
            file: self.fault.map_or(Ok(file), Err),
            sent: self.sent,
            first: self.first,
        };
        Ok(Finished { text, stand_in, file })
    }

    async fn add_chunk(&mut self, joiner: &Joiner<'_>, part: &Part<'_>) -> Result<(), Refusal> {
        let a2a = &joiner.config.a2a;
        let declared = part.declared(a2a).and_then(|declared| self.declare(&declared.expect));
        let file = self.file.get_or_insert_with(|| {
            InlineFile::new(part.dialect, Some(a2a.max_inline), &self.spool)
        });
        self.chunks += 1;
        declared?;
        match part.inline() {
            Some(bytes) if self.fault.is_none() => file.push(bytes, &joiner.checks).await,
            _ => Ok(()),
        }
    }

    fn keep_part(&mut self, text: &str) -> Result<(), Refusal> {
        self.make_room(text.len())?;
        self.parts.push(text.to_owned());
        Ok(())
    }

    fn keep_entry(
        &mut self,
        (key, value): (Node, Node),
        map: fn(&mut Self) -> &mut BTreeMap<String, String>,
        meter: &mut Meter,
    ) -> Result<(), Refusal> {
        let length = key.text().len() + value.text().len();
        meter.consume(length)?;
        self.make_room(length)?;
        // One spelling for each key, however it was escaped.
        let key = quote(&key.as_str().unwrap_or_default());
        let key_length = key.len();
        if let Some(replaced) = map(self).insert(key, value.text().to_owned()) {
            let freed = ENTRY_COST + key_length + replaced.len();
            self.kept = self.kept.saturating_sub(freed);
            self.memory.shrink(freed);
        }
        Ok(())
    }

    fn make_room(&mut self, length: usize) -> Result<(), Refusal> {
        if self.parts.len() + self.members.len() + self.metadata.len() + self.part_metadata.len()
            >= MAX_ENTRIES
        {
            let message =
                format!("an artifact in chunks has over {MAX_ENTRIES} other parts and members");
            return Err(Refusal::new(Code::RequestTooLarge, message)
                .hint("Send the file as an artifact of its own."));
        }
        self.kept += ENTRY_COST + length;
        self.memory.try_grow(ENTRY_COST + length)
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
    pub fn check_provable(&self, artifact: &Artifact, is_append: bool) -> Result<(), Refusal> {
        let is_stream = artifact.update.is_some()
            && self.first.is_none()
            && (is_append || self.chunks > 1 || self.metadata.contains_key("\"concatenate\""));
        if is_stream && !self.expect.proves_length() {
            let message =
                "the chunks declare neither a digest nor a size, so a lost one would go unnoticed";
            return Err(invalid(message).hint(
                "Put the whole file's sha256 and size in a chunk's or the artifact's metadata.",
            ));
        }
        Ok(())
    }
}

/// What keeping one more string costs beyond its length.
const ENTRY_COST: usize = 128;
/// The struct itself, its place in the table, and the first node of each map.
const PARKED_COST: usize = size_of::<PartialArtifact>() + 1536;
const MAX_ENTRIES: usize = 10_000;
