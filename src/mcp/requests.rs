//! What the client sends. Its handles become files: in a tool's arguments, and in answers to a
//! server's questions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::io::AsyncBufRead;
use tokio::sync::mpsc;

use super::calls::{self, Fault};
use super::catalog::Tool;
use super::copies::Copy;
use super::frame::Broken;
use super::handles::{Recipient, expand_in, may_hold_handle};
use super::questions::asking;
use super::{Relay, ToServer, batch, not_called, root};
use crate::files::store::{FileId, Record};
use crate::json::{Node, Spliced, splice_with};
use crate::refusal::Refusal;
use crate::sync::lock;

/// The tool, or the server, that one input is for.
struct Addressee<'a> {
    relay: &'a Relay,
    tool: Option<Tool>,
    copies: Mutex<HashMap<FileId, Arc<Copy>>>,
}

impl Relay {
    /// Relays the client's messages until it closes its end.
    pub async fn read_client(self: Arc<Self>, mut input: impl AsyncBufRead + Unpin) {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let (relay, mut backlog) = (&self, self.backlog.subscribe());
        let read = async move {
            while backlog.wait_for(|it| it.calls == 0 || it.is_asking).await.is_ok()
                && let Ok(Some(line)) = relay.from_client.read_line(&mut input).await
            {
                match line.finish().await {
                    Ok(message) if overtakes(&message) => {
                        relay.relay_request(message).await;
                    }
                    Ok(message) => {
                        relay.backlog.send_modify(|backlog| backlog.calls += 1);
                        _ = queue.send(message);
                    }
                    Err(broken) => relay.refuse_broken(broken).await,
                }
            }
        };
        let send = async {
            while let Some(message) = queued.recv().await {
                let (relay, size) = (self.clone(), message.len());
                let work = async move { relay.relay_request(message).await };
                self.files.budget().pool.offload_if_large(size, work).await;
                self.backlog.send_modify(|backlog| backlog.calls -= 1);
            }
        };
        tokio::join!(read, send);
    }

    async fn refuse_broken(self: &Arc<Self>, Broken { outline, why, .. }: Broken) {
        let error = Fault::Unreadable(format!("the client's message {why}"))
            .to_error(outline.id().unwrap_or("null"));
        // If the client was answering a request of the server's, the error goes to the server.
        match outline.id().filter(|_| !outline.is_request()) {
            Some(_) => self.send_server(error.into()).await,
            None => self.send_client(vec![error.into()]).await,
        }
    }

    async fn relay_request(self: &Arc<Self>, original: Bytes) {
        let requests = || batch(root(&original));
        if requests().filter(|&message| self.client_facts.note(message)).count() == 0
            && root(&original).is_object()
        {
            return;
        }
        let note = |request| self.calls.note(request, || self.subject_of(request));
        let tickets: Vec<_> = requests().filter_map(note).collect();
        match self.expand(&original).await {
            // The client has cancelled it meanwhile.
            Ok(_) if !tickets.is_empty() && !self.calls.is_any_waiting(&tickets) => {}
            Ok(pieces) => self.send_server(ToServer { original, pieces }).await,
            Err(refusal) => {
                self.close(&tickets, &not_called(&refusal)).await;
                // If the client was answering requests of the server's, the server gets an error
                // for each.
                let fault = Fault::Tool(format!("{}. {}", refusal.message, refusal.hint));
                let errors: Vec<_> = requests()
                    .filter(|&message| is_answer(message))
                    .filter_map(|answer| Some(fault.to_error(answer.get("id")?.text())))
                    .collect();
                for error in errors {
                    self.send_server(error.into()).await;
                }
            }
        }
    }

    /// The message in pieces, with each handle replaced.
    async fn expand(self: &Arc<Self>, message: &Bytes) -> Result<Vec<Bytes>, Refusal> {
        let (root, mut edits) = (root(message), Vec::new());
        // A tool's definition also says whether its result is for an app.
        let needs_tool =
            |it: &Node| may_hold_handle(it.text()) || self.client_facts.shows_apps(*it);
        let requests: Vec<_> = batch(root).filter(needs_tool).collect();
        for request in requests {
            let tool = self.tool_for(request).await;
            if tool.as_ref().is_some_and(Tool::knows_handles) {
                continue;
            }
            let mut addressee = Addressee { relay: self, tool: None, copies: Mutex::default() };
            for (input, is_arguments) in inputs(request) {
                addressee.tool = tool.clone().filter(|_| is_arguments);
                let json = message.slice_ref(input.text().as_bytes());
                let pieces = expand_in(&self.files, &self.store, &json, &addressee).await?;
                edits.push((input.range_in(root), pieces));
            }
            if let Some(key) = calls::request_key(request).filter(|_| !edits.is_empty()) {
                self.calls.lend(&key, lock(&addressee.copies).values().cloned().collect());
            }
        }
        let pieces =
            splice_with(message.len(), edits).into_iter().flat_map(|stretch| match stretch {
                Spliced::Kept(range) => vec![message.slice(range)],
                Spliced::New(pieces) => pieces,
            });
        Ok(pieces.collect())
    }

    async fn tool_for(self: &Arc<Self>, request: Node<'_>) -> Option<Tool> {
        let name = calls::tool_call(request)?.get_str("name")?;
        if self.tools.should_list_for(&name) {
            asking(&self.backlog, self.list_tools(request)).await;
        }
        self.tools.get(&name)
    }
}

impl Recipient for Addressee<'_> {
    fn tool(&self) -> Option<Node<'_>> {
        self.tool.as_ref().map(Tool::definition)
    }

    fn copy<'a>(&'a self, record: &'a Record) -> BoxFuture<'a, Result<String, Refusal>> {
        let Some(copies) = &self.relay.options.copies else { return ().copy(record) };
        Box::pin(async move {
            if let Some(copy) = lock(&self.copies).get(&record.id) {
                return Ok(copy.path.clone());
            }
            let copy = copies.make(record, &self.relay.store, self.relay.first_root()).await?;
            lock(&self.copies).insert(record.id, copy.clone());
            Ok(copy.path.clone())
        })
    }
}

/// The values that may hold a handle, and whether each is a tool's arguments.
fn inputs(message: Node<'_>) -> Vec<(Node<'_>, bool)> {
    let arguments = calls::tool_call(message).and_then(|call| call.get("arguments"));
    let forms = calls::answers_in(message)
        .filter_map(|answer| answer.get("action").and(answer.get("content")));
    let inputs = arguments.map(|it| (it, true)).into_iter().chain(forms.map(|it| (it, false)));
    inputs.filter(|(input, _)| may_hold_handle(input.text())).collect()
}

/// A call that waits for the server must not hold up the answer or cancellation that would free it.
fn overtakes(message: &Bytes) -> bool {
    let is_urgent = |it| is_answer(it) || calls::cancelled_key(it).is_some();
    message.len() <= SHORT && is_urgent(root(message)) && !may_hold_handle(root(message).text())
}

fn is_answer(message: Node) -> bool {
    message.is_object() && message.get("method").is_none()
}

const SHORT: usize = 64 << 10;
