//! The client's calls that are waiting for an answer, so that none waits for ever.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;

use super::copies::Copy;
use super::handles::{Document, text_block};
use crate::json::{Node, Object, quote};
use crate::sync::lock;

#[derive(Default)]
pub struct Calls {
    by_key: Mutex<HashMap<String, Call>>,
    /// The latest tasks, by id, each with the subject of the call that began it.
    tasks: Mutex<VecDeque<(String, Subject)>>,
    changed: Notify,
    count: AtomicU64,
}

/// Names one call for work that may outlast it. A key would not: once the call is answered, its client
/// may use the id again.
pub struct Ticket {
    key: String,
    number: u64,
}

#[derive(Clone)]
pub struct Call {
    /// As the client wrote it.
    id: String,
    number: u64,
    pub method: String,
    pub subject: Subject,
    /// Gets the answer to a call that the relay made for itself.
    pub asker: Option<mpsc::Sender<Bytes>>,
    /// It asks for a task, so a tool's result would be the wrong kind of answer.
    wants_task: bool,
    /// Whether it uses MCP 2026-07-28 or later, which has no sessions and needs `resultType` in a
    /// result.
    is_modern: bool,
    /// We have answered it ourselves, so a late answer from the server is dropped.
    pub has_failed: bool,
    /// The server's answer is on its way to the client.
    is_answered: bool,
    is_suspect: bool,
    cancellation: CancellationToken,
}

/// What decides how a call's result is treated.
#[derive(Clone, Default)]
pub struct Subject {
    pub tool: Option<String>,
    pub document: Option<Document>,
    /// Whether its client shows MCP Apps.
    pub shows_apps: bool,
    pub was_given_files: bool,
    /// Those that it may change.
    pub copies: Vec<Arc<Copy>>,
}

/// Why we answer in the server's place.
pub enum Fault {
    /// Something that a model can act on. A tool call gets it as a result with `isError`.
    Tool(String),
    Transport(String),
    Unreadable(String),
    /// The server's own `error`, which came without the call's id.
    Server(String),
}

impl Calls {
    /// Notes a message from the client, and returns a ticket if it is a call.
    pub fn note(&self, message: Node, subject: impl FnOnce() -> Subject) -> Option<Ticket> {
        if let Some(cancelled) = cancelled_key(message) {
            lock(&self.by_key).remove(&cancelled).inspect(|call| call.cancellation.cancel());
            self.changed();
        }
        let key = request_key(message)?;
        let (method, is_modern) =
            (message.get("method")?.prefix(64), modern_version(message).is_some());
        let call = Call {
            id: message.get("id")?.text().to_owned(),
            number: self.count.fetch_add(1, Ordering::Relaxed),
            subject: subject(),
            asker: None,
            wants_task: !is_modern
                && tool_call(message).is_some_and(|call| call.get("task").is_some()),
            method,
            is_modern,
            has_failed: false,
            is_answered: false,
            is_suspect: false,
            cancellation: CancellationToken::new(),
        };
        let ticket = call.ticket(&key);
        lock(&self.by_key).insert(key, call);
        Some(ticket)
    }

    /// For a call of the relay's own. If it fails, the receiver gets nothing.
    pub fn note_own(&self, message: Node) -> Option<(Ticket, mpsc::Receiver<Bytes>)> {
        let ((asker, answer), ticket) = (mpsc::channel(1), self.note(message, Subject::default)?);
        lock(&self.by_key).get_mut(&ticket.key)?.asker = Some(asker);
        Some((ticket, answer))
    }

    /// The call has been given files, and among them the paths of `copies`.
    pub fn lend(&self, key: &str, copies: Vec<Arc<Copy>>) {
        if let Some(call) = lock(&self.by_key).get_mut(key) {
            call.subject.was_given_files = true;
            call.subject.copies.extend(copies);
        }
    }

    /// If `result` is a task, the tool's own result will come under that task's id.
    pub fn note_task(&self, result: Node, subject: &Subject) {
        if let Some(id) = result.get("task").unwrap_or(result).get_str("taskId") {
            let mut tasks = lock(&self.tasks);
            tasks.push_front((id.into_owned(), subject.clone()));
            tasks.truncate(MAX_TASKS);
        }
    }

    /// The subject of the task that `params` are about.
    pub fn task(&self, params: Node) -> Option<Subject> {
        let id = params.get_str("taskId")?;
        lock(&self.tasks).iter().find(|(known, _)| *known == id).map(|(_, subject)| subject.clone())
    }

    /// Fires when the client cancels the call.
    pub fn cancellation(&self, key: &str) -> CancellationToken {
        lock(&self.by_key).get(key).map(|call| call.cancellation.clone()).unwrap_or_default()
    }

    pub fn answer(&self, key: &str) -> Option<Call> {
        let mut calls = lock(&self.by_key);
        let call = calls.get_mut(key)?;
        call.is_answered = true;
        Some(call.clone())
    }

    /// Gives the call if it is still waiting, and keeps it so that a late answer can be dropped.
    pub fn fail(&self, ticket: &Ticket) -> Option<Call> {
        let mut calls = lock(&self.by_key);
        let call = calls.get_mut(&ticket.key).filter(|call| call.waits_as(ticket))?;
        call.has_failed = true;
        Some(Call { asker: call.asker.take(), ..call.clone() })
    }

    /// Gives the call if it is still waiting, and forgets it.
    pub fn close(&self, ticket: &Ticket) -> Option<Call> {
        self.remove_if(&ticket.key, |call| call.waits_as(ticket))
    }

    /// A client that has its answer may have used the id again already.
    pub fn forget_answered(&self, key: &str) {
        self.remove_if(key, |call| !call.is_waiting());
        self.changed();
    }

    fn remove_if(&self, key: &str, test: impl FnOnce(&Call) -> bool) -> Option<Call> {
        let mut calls = lock(&self.by_key);
        calls.get(key).is_some_and(test).then(|| calls.remove(key))?
    }

    pub fn tickets(&self, keys: &[String]) -> Vec<Ticket> {
        let calls = lock(&self.by_key);
        keys.iter().filter_map(|key| Some(calls.get(key)?.ticket(key))).collect()
    }

    pub fn is_any_waiting(&self, tickets: &[Ticket]) -> bool {
        let calls = lock(&self.by_key);
        tickets
            .iter()
            .any(|ticket| calls.get(&ticket.key).is_some_and(|call| call.waits_as(ticket)))
    }

    pub fn waiting(&self) -> Vec<Ticket> {
        let calls = lock(&self.by_key);
        calls
            .iter()
            .filter(|(_, call)| call.is_waiting())
            .map(|(key, call)| call.ticket(key))
            .collect()
    }

    /// The calls that an unreadable line may have been the answer to, and how long each may still take.
    pub fn suspect(&self, only: Option<String>, is_likely: bool) -> Vec<(Ticket, Duration)> {
        let mut calls = lock(&self.by_key);
        let named =
            calls.iter_mut().filter(|(key, _)| only.as_ref().is_none_or(|only| only == *key));
        let fresh = named.filter(|(_, call)| !call.is_suspect && call.method != SUBSCRIBE);
        let grace = |(key, call): (&String, &mut Call)| {
            call.is_suspect = true;
            // A server may be long in starting.
            let is_first = matches!(call.method.as_str(), "initialize" | "server/discover");
            (call.ticket(key), Duration::from_secs(if is_likely && !is_first { 3 } else { 60 }))
        };
        fresh.map(grace).collect()
    }

    pub fn changed(&self) {
        self.changed.notify_waiters();
    }

    pub async fn settled(&self) {
        self.until_none(|call| call.method != SUBSCRIBE).await;
    }

    pub async fn finished(&self, method: &str) {
        self.until_none(|call| call.method == method).await;
    }

    async fn until_none(&self, is_awaited: impl Fn(&Call) -> bool) {
        loop {
            let changed = self.changed.notified();
            if !lock(&self.by_key).values().any(|call| !call.has_failed && is_awaited(call)) {
                return;
            }
            changed.await;
        }
    }
}

impl Subject {
    /// One message answers all of `calls`, so it is treated as the most careful of them needs.
    pub fn of_batch<'a>(calls: impl Iterator<Item = &'a Call>) -> Self {
        calls.fold(Self::default(), |mut all, Call { subject, .. }| {
            all.copies.extend(subject.copies.iter().cloned());
            Self { document: all.document.or(subject.document), ..all }
        })
    }
}

impl Call {
    pub fn may_return_files(&self) -> bool {
        ["tools/call", "resources/read", "prompts/get", "tasks/result", "tasks/get"]
            .contains(&self.method.as_str())
    }

    fn ticket(&self, key: &str) -> Ticket {
        Ticket { key: key.to_owned(), number: self.number }
    }

    fn is_waiting(&self) -> bool {
        !self.has_failed && !self.is_answered
    }

    fn waits_as(&self, ticket: &Ticket) -> bool {
        self.number == ticket.number && self.is_waiting()
    }

    pub fn answer_with(&self, fault: &Fault) -> String {
        let (Fault::Tool(text), "tools/call", false) =
            (fault, self.method.as_str(), self.wants_task)
        else {
            return fault.to_error(&self.id);
        };
        let block = text_block(text);
        let result = Object::default().with("content", format!("[{block}]")).with("isError", true);
        envelope(&self.id)
            .with("result", result.with_some("resultType", self.is_modern.then_some("complete")))
            .to_string()
    }
}

impl Fault {
    pub fn to_error(&self, id: &str) -> String {
        let error = |code: i32, text: &str| {
            Object::default()
                .with("code", code)
                .with_str("message", format!("fetchgate: {text}"))
                .to_string()
        };
        let error = match self {
            Self::Tool(text) | Self::Transport(text) => error(INTERNAL_ERROR, text),
            Self::Unreadable(text) => error(PARSE_ERROR, text),
            Self::Server(error) => error.clone(),
        };
        envelope(id).with("error", error).to_string()
    }
}

fn envelope(id: &str) -> Object<'static> {
    Object::default().with_str("jsonrpc", "2.0").with("id", id)
}

/// One spelling for an id, however the other side writes it back.
pub fn key(id: &str) -> String {
    Node::trusted(id)
        .as_str()
        .map_or_else(|| id.strip_suffix(".0").unwrap_or(id).to_owned(), |text| quote(&text))
}

pub fn request_key(message: Node) -> Option<String> {
    message.get("method").and(message.get("id")).map(|id| key(id.text()))
}

pub fn is_method(message: Node, name: &str) -> bool {
    message.get("method").is_some_and(|method| method.is(name))
}

/// The `params` of a `tools/call`.
pub fn tool_call(message: Node) -> Option<Node> {
    message.get("params").filter(|_| is_method(message, "tools/call"))
}

/// A server's question is answered by a response, or without sessions by repeating the request.
pub fn answers_in(message: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let repeated = message.pointer("/params/inputResponses").into_iter().flat_map(Node::entries);
    message.get("result").into_iter().chain(repeated.map(|(_, answer)| answer))
}

pub fn cancelled_key(message: Node) -> Option<String> {
    if !is_method(message, "notifications/cancelled") {
        return None;
    }
    Some(key(message.get("params")?.get("requestId")?.text()))
}

/// From 2026-07-28 on, each request states its protocol version.
pub fn modern_version(message: Node) -> Option<String> {
    let meta = message.get("params")?.get("_meta")?;
    Some(meta.get("io.modelcontextprotocol/protocolVersion")?.prefix(64))
}

/// A call that stays open for as long as the client listens.
const SUBSCRIBE: &str = "subscriptions/listen";
const MAX_TASKS: usize = 1000;
const PARSE_ERROR: i32 = -32700;
const INTERNAL_ERROR: i32 = -32603;
