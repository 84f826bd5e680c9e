//! What the relay asks for itself: the server's tools, and the client's roots.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::copies::Copies;
use super::{Relay, calls, root};
use crate::json::{Node, Object};
use crate::sync::lock;

/// What the client has said about itself.
#[derive(Default)]
pub struct ClientFacts {
    /// As its `initialize` gave them.
    capabilities: Mutex<String>,
    /// The first folder among its roots, while those are known.
    roots: Mutex<Option<Option<PathBuf>>>,
    /// Told when the client has answered our own `roots/list`.
    asker: Mutex<Option<oneshot::Sender<()>>>,
}

/// How far the relay is with the client's calls, which it sends on in their order.
#[derive(Default)]
pub struct Backlog {
    pub calls: usize,
    /// The first of them waits for an answer, which may need more of what the client writes.
    pub is_asking: bool,
}

impl ClientFacts {
    /// Notes a message from the client. False if it is for the relay alone.
    pub fn note(&self, message: Node) -> bool {
        match message.get_str("method").as_deref() {
            Some("initialize") => {
                let capabilities = message.pointer("/params/capabilities");
                *lock(&self.capabilities) = capabilities.map_or("", Node::text).to_owned();
            }
            Some("notifications/roots/list_changed") => *lock(&self.roots) = None,
            _ => {}
        }
        if let Some(roots) = calls::answers_in(message).find_map(|answer| answer.get("roots")) {
            let first = first_folder(roots).inspect(|root| Copies::sweep_under(root));
            *lock(&self.roots) = Some(first);
        }
        let is_ours = message.get("id").is_some_and(|id| id.is(ROOTS_ID));
        if let Some(asker) = lock(&self.asker).take_if(|_| is_ours) {
            _ = asker.send(());
        }
        !is_ours
    }

    /// Whether the client that made `call` shows MCP Apps.
    pub fn shows_apps(&self, call: Node) -> bool {
        let stated = call.pointer("/params/_meta/io.modelcontextprotocol~1clientCapabilities");
        let at_start = lock(&self.capabilities);
        let capabilities = stated.unwrap_or(Node::trusted(&at_start));
        capabilities.pointer("/extensions/io.modelcontextprotocol~1ui").is_some()
    }
}

impl Relay {
    /// Lists the tools as the client of `call` would. If that fails, the call goes on without.
    pub(super) async fn list_tools(self: &Arc<Self>, call: Node<'_>) {
        let meta = call.pointer("/params/_meta").filter(|_| calls::modern_version(call).is_some());
        let meta = meta.map(|meta| Object::like(meta).without(&["progressToken"]).to_string());
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let params = Object::default().with_some("cursor", cursor);
            let params = meta.iter().fold(params, |params, meta| params.with("_meta", meta));
            let id = format!("fetchgate-{:016x}", rand::random::<u64>());
            let list = Bytes::from(request(&id, "tools/list").with("params", params).to_string());
            let Some((ticket, mut answer)) = self.calls.note_own(root(&list)) else { return };
            self.send_server(list.into()).await;
            let Some(page) = self.patiently(&mut answer).await else {
                self.calls.fail(&ticket);
                return;
            };
            let next = root(&page).pointer("/result/nextCursor").and_then(Node::as_str);
            let Some(next) = next else { return };
            cursor = Some(next.into_owned());
        }
    }

    /// A server that does one thing at a time answers only after the calls that it has already.
    async fn patiently(&self, answer: &mut mpsc::Receiver<Bytes>) -> Option<Bytes> {
        let deadline = Instant::now() + self.files.config().timeout();
        loop {
            // Our own question is one, and the call that it is for another.
            let is_busy = self.calls.waiting().len() > 2 && Instant::now() < deadline;
            match timeout(PATIENCE, answer.recv()).await {
                Err(_) if is_busy => {}
                answer => return answer.ok()?,
            }
        }
    }

    /// The first of the client's roots that is a folder of this machine.
    pub(super) async fn first_root(&self) -> Option<PathBuf> {
        let ClientFacts { capabilities, roots, asker } = &self.client_facts;
        let has_roots = Node::trusted(&lock(capabilities)).get("roots").is_some();
        if has_roots && lock(roots).is_none() {
            let (answered, answer) = oneshot::channel();
            *lock(asker) = Some(answered);
            self.send_client(vec![request(ROOTS_ID, "roots/list").to_string().into()]).await;
            _ = asking(&self.backlog, timeout(PATIENCE, answer)).await;
        }
        lock(roots).get_or_insert_default().clone()
    }
}

fn first_folder(roots: Node) -> Option<PathBuf> {
    let folder = |root: Node| url::Url::parse(&root.get_str("uri")?).ok()?.to_file_path().ok();
    roots.items().filter_map(folder).find(|path| path.is_dir())
}

/// Lets the relay read on while `question` is open. A server may ask the client for something before
/// it answers.
pub async fn asking<T>(backlog: &watch::Sender<Backlog>, question: impl Future<Output = T>) -> T {
    backlog.send_modify(|backlog| backlog.is_asking = true);
    let answer = question.await;
    backlog.send_modify(|backlog| backlog.is_asking = false);
    answer
}

fn request(id: &str, method: &str) -> Object<'static> {
    Object::default().with_str("jsonrpc", "2.0").with_str("id", id).with_str("method", method)
}

const ROOTS_ID: &str = "fetchgate-roots";
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_PAGES: usize = 100;
