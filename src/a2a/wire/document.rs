//! Finds the file parts of any A2A JSON.
//!
//! Only the places where the protocol puts parts are searched, so a `url` inside a data part or
//! metadata is never taken for one.

use super::part::{Part, invalid};
use super::{ARTIFACTS, CONTEXT_ID, MAX_ID, PART_LISTS, TASK_ID, strict};
use crate::budget::Meter;
use crate::config::Limits;
use crate::files::too_many;
use crate::json::Node;
use crate::refusal::{Code, Refusal};

pub struct Document<'a> {
    pub root: Node<'a>,
    /// In document order.
    pub parts: Vec<Part<'a>>,
    pub artifacts: Vec<Artifact<'a>>,
    /// The status updates that end or pause a task.
    pub endings: Vec<Node<'a>>,
    pub context_id: Option<Node<'a>>,
    max_parts: usize,
}

pub struct Artifact<'a> {
    pub node: Node<'a>,
    pub pointer: String,
    /// The update that carries it, if it is not part of a Task.
    pub update: Option<Node<'a>>,
    /// The update or the Task that it is a member of.
    pub parent: Node<'a>,
    /// The outermost object around it: the document, or one item of a batch.
    pub event: Node<'a>,
    /// Its file parts, as indexes into the document's.
    pub parts: std::ops::Range<usize>,
}

impl<'a> Document<'a> {
    pub fn parse_root(body: &'a [u8]) -> Result<Node<'a>, Refusal> {
        let root = Node::parse(body)?;
        if !root.is_object() && !root.is_array() && !root.is_null() {
            return Err(Refusal::new(Code::InvalidRequest, "an A2A document is a JSON object"));
        }
        Ok(root)
    }

    /// For what a peer sent. It refuses JSON that another parser might read differently.
    pub fn parse_strictly(body: &'a [u8], meter: &mut Meter) -> Result<Node<'a>, Refusal> {
        let root = Self::parse_root(body)?;
        strict::check(root, false, meter).map(|()| root)
    }

    /// The most file parts in a document. Chunks count as one file once they are joined, so until
    /// then there may be more than `files_per_document`.
    pub fn max_parts(limits: &Limits) -> usize {
        Meter::MAX_EDITS.max(limits.files_per_document)
    }

    /// Gives up once it has seen more than `max_parts` file parts.
    pub fn read(root: Node<'a>, max_parts: usize, meter: &mut Meter) -> Result<Self, Refusal> {
        Self::read_as(root, true, max_parts, meter)
    }

    /// Like [`Self::read`], for what travels between agents. There, a top-level object with a `url`
    /// is an Agent Card or a webhook, and never a part.
    pub fn read_message(
        root: Node<'a>,
        max_parts: usize,
        meter: &mut Meter,
    ) -> Result<Self, Refusal> {
        Self::read_as(root, false, max_parts, meter)
    }

    /// The id of the outermost task that holds `part`, or that a holder of it names.
    pub fn task_of(&self, part: &Part) -> Option<String> {
        let mut node = self.root;
        for step in part.pointer.split('/').skip(1) {
            let is_task = node.get_any(&["status", "artifacts", "history"]).is_some();
            if let Some(id) = node.get_any(TASK_ID).or(node.get("id").filter(|_| is_task)) {
                return Some(id.prefix(MAX_ID)).filter(|id| !id.is_empty());
            }
            node = node.pointer(&format!("/{step}"))?;
        }
        None
    }

    fn read_as(
        root: Node<'a>,
        may_be_part: bool,
        max_parts: usize,
        meter: &mut Meter,
    ) -> Result<Self, Refusal> {
        let (parts, artifacts, endings) = Default::default();
        let mut document = Self { root, parts, artifacts, endings, context_id: None, max_parts };
        let items = root.items().enumerate().map(|(index, item)| (item, format!("/{index}")));
        for (event, pointer) in items.chain([(root, String::new())]) {
            let known = document.parts.len();
            document.visit(event, &pointer, event, meter)?;
            match may_be_part.then(|| Part::read(event, || pointer.clone())).flatten() {
                // Read as a part, its inner files would pass unchecked. Read as a message, its own
                // file would.
                Some(_) if document.parts.len() > known => {
                    return Err(invalid("the document is a file part, and holds others too"));
                }
                Some(part) => document.add(part, meter)?,
                None => {}
            }
        }
        Ok(document)
    }

    fn visit(
        &mut self,
        node: Node<'a>,
        pointer: &str,
        event: Node<'a>,
        meter: &mut Meter,
    ) -> Result<(), Refusal> {
        meter.consume(node.text().len())?;
        if pointer.matches('/').count() > MAX_LEVELS {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "the document nests deeper than any A2A message does",
            ));
        }
        let (mut entered, mut has_task_id, mut status) = (Vec::new(), false, None);
        for (key, value) in node.members() {
            match &*key {
                name if TASK_ID.contains(&name) => has_task_id = true,
                name if CONTEXT_ID.contains(&name) => _ = self.context_id.get_or_insert(value),
                "status" => status = Some(value),
                _ => {}
            }
            // Two members with one name would have the same JSON pointer, and each would make us
            // read their parent again.
            if CONTAINERS.contains(&&*key) || ARTIFACTS.contains(&&*key) {
                if entered.contains(&key) {
                    return Err(Refusal::new(
                        Code::InvalidRequest,
                        format!("an object holds {key:?} twice"),
                    ));
                }
                entered.push(key.clone());
            }
            let item = |index| format!("{pointer}/{key}/{index}");
            match &*key {
                name if PART_LISTS.contains(&name) => {
                    for (index, part) in value.items().enumerate() {
                        meter.consume(part.text().len())?;
                        if let Some(part) = Part::read(part, || item(index)) {
                            self.add(part, meter)?;
                        }
                    }
                }
                "artifact" => self.visit_artifact(
                    value,
                    format!("{pointer}/{key}"),
                    (node, true),
                    event,
                    meter,
                )?,
                "artifacts" => {
                    for (index, artifact) in value.items().enumerate() {
                        self.visit_artifact(artifact, item(index), (node, false), event, meter)?;
                    }
                }
                name if CONTAINERS.contains(&name) => {
                    self.visit(value, &format!("{pointer}/{key}"), event, meter)?;
                    for (index, inner) in value.items().enumerate() {
                        self.visit(inner, &item(index), event, meter)?;
                    }
                }
                _ => {}
            }
        }
        if has_task_id && status.is_some_and(|status| Phase::of(status) != Phase::Working) {
            meter.count_edit()?;
            self.endings.push(node);
        }
        Ok(())
    }

    fn visit_artifact(
        &mut self,
        node: Node<'a>,
        pointer: String,
        (parent, is_update): (Node<'a>, bool),
        event: Node<'a>,
        meter: &mut Meter,
    ) -> Result<(), Refusal> {
        let (first, known, update) =
            (self.parts.len(), self.artifacts.len(), is_update.then_some(parent));
        self.visit(node, &pointer, event, meter)?;
        if self.artifacts.len() > known {
            return Err(Refusal::new(Code::InvalidRequest, "an artifact holds another"));
        }
        // The last update of a stream may have no parts.
        if self.parts.len() > first || update.is_some() {
            meter.allocate(ENTRY_COST)?;
            self.artifacts.push(Artifact {
                node,
                pointer,
                update,
                parent,
                event,
                parts: first..self.parts.len(),
            });
        }
        if self.artifacts.len() > self.max_parts { Err(too_many(self.max_parts)) } else { Ok(()) }
    }

    fn add(&mut self, part: Part<'a>, meter: &mut Meter) -> Result<(), Refusal> {
        meter.allocate(ENTRY_COST)?;
        self.parts.push(part);
        if self.parts.len() > self.max_parts { Err(too_many(self.max_parts)) } else { Ok(()) }
    }
}

/// How far a task has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Working,
    /// It waits for its caller, or its state is missing or unknown.
    Paused,
    Stopped,
    Completed,
}

impl Phase {
    pub fn of(status: Node) -> Self {
        match &*state(status) {
            "submitted" | "working" => Self::Working,
            "failed" | "canceled" | "cancelled" | "rejected" => Self::Stopped,
            "completed" => Self::Completed,
            _ => Self::Paused,
        }
    }
}

/// In lower case, and without the prefix that version 1.0 gives it.
pub(super) fn state(status: Node) -> String {
    let state = status.get("state").map(|state| state.prefix(32).to_ascii_lowercase());
    state.unwrap_or_default().trim_start_matches("task_state_").to_owned()
}

impl<'a> Artifact<'a> {
    pub fn id(&self) -> Option<Node<'a>> {
        self.node.get_any(&["artifactId", "artifact_id"])
    }

    pub fn task(&self) -> Option<Node<'a>> {
        self.parent.get_any(if self.update.is_some() { TASK_ID } else { &["id"] })
    }

    pub fn is_appended(&self) -> bool {
        self.update.and_then(|update| update.get("append")).is_some_and(Node::is_true)
    }

    /// `None` where its sender does not say.
    pub fn is_last_chunk(&self) -> Option<bool> {
        self.update?.get_any(&["lastChunk", "last_chunk"]).map(Node::is_true)
    }

    /// Whether more of it may come, as far as its own document says.
    pub fn may_go_on(&self) -> bool {
        match self.update {
            Some(_) => self.is_last_chunk() != Some(true),
            // A subscription opens with the task as it stands, perhaps in the middle of a file.
            None => self.parent.get("status").map(Phase::of) == Some(Phase::Working),
        }
    }

    /// Whether its sender says that its raw parts are one file.
    pub fn is_concatenated(&self) -> bool {
        self.node
            .get("metadata")
            .and_then(|metadata| metadata.get("concatenate"))
            .is_some_and(Node::is_true)
    }
}

/// Members that hold a Message, a Task or an event, or a list of them.
pub(super) const CONTAINERS: [&str; 15] = [
    "params",
    "result",
    "message",
    "history",
    "timeline",
    "status",
    "task",
    "tasks",
    "statusUpdate",
    "status_update",
    "artifactUpdate",
    "artifact_update",
    // The 0.3 protobuf's own field names, which its JSON parsers also take.
    "request",
    "msg",
    "update",
];
const MAX_LEVELS: usize = 12;
/// What a part or an artifact takes in its list, with its pointer and its edit.
const ENTRY_COST: usize = 512;
