//! What the server sends. The files in its results become handles.

use std::sync::Arc;

use bytes::Bytes;
use tokio::io::AsyncBufRead;

use super::calls::{self, Call, Fault, Subject, is_method};
use super::catalog::Tool;
use super::frame::{self, Broken, Doubt};
use super::handles::{Document, StowOptions, stow_in, with_note};
use super::{Relay, Transport, batch, is_json_rpc, root};
use crate::json::{Node, splice};
use crate::observe::notice;
use crate::policy::Size;

impl Relay {
    /// Relays a child's messages until it closes its end.
    pub async fn read_server(self: Arc<Self>, mut output: impl AsyncBufRead + Unpin) {
        while let Ok(Some(line)) = self.from_server.read_line(&mut output).await {
            self.take_message(line.finish().await).await;
        }
    }

    /// What a call says about the result that it will get.
    pub(super) fn subject_of(&self, call: Node) -> Subject {
        let params = call.get("params").unwrap_or(call);
        let is_read = is_method(call, "tools/call") || is_method(call, "resources/read");
        let copies = self.options.copies.iter();
        let named =
            params.get_any(&["arguments", "uri"]).filter(|_| is_read && !self.options.embedded);
        self.calls.task(params).unwrap_or_else(|| Subject {
            tool: calls::tool_call(call).and_then(|call| Some(call.get("name")?.prefix(MAX_NAME))),
            document: named.and_then(Document::named_in),
            was_given_files: false,
            shows_apps: self.client_facts.shows_apps(call),
            copies: copies.flat_map(|copies| copies.named_in(call.text())).collect(),
        })
    }

    pub(super) async fn take_message(self: &Arc<Self>, message: Result<Bytes, Broken>) {
        let (relay, message) = match message {
            Ok(message) => (self.clone(), message),
            Err(broken) => return self.take_broken(broken).await,
        };
        let size = message.len();
        let work = async move {
            match is_json_rpc(root(&message)) {
                true => relay.relay_answer(message).await,
                // A structured log that went to the wrong stream.
                false => {
                    notice(format_args!("the MCP server printed {}", frame::excerpt(&message)))
                }
            }
        };
        self.files.budget().pool.offload_if_large(size, work).await;
    }

    async fn take_broken(self: &Arc<Self>, Broken { outline, why, doubt }: Broken) {
        let why = format!("the MCP server's message {why}");
        notice(&why);
        match (doubt, outline.id()) {
            (Doubt::Stray, _) => {}
            (Doubt::None, Some(id)) if outline.is_request() => {
                self.send_server(Fault::Unreadable(why).to_error(id).into()).await
            }
            (Doubt::None, Some(id)) => {
                self.close(&self.calls.tickets(&[calls::key(id)]), &Fault::Tool(why)).await
            }
            _ if outline.is_request() => {}
            // It may have been the answer to its id, or with none, to any call. Each of those fails
            // unless its answer comes soon.
            (doubt, id) => {
                let is_likely = matches!(doubt, Doubt::None);
                for (ticket, grace) in self.calls.suspect(id.map(calls::key), is_likely) {
                    let why = format!("{why}. No answer followed; the call may have taken effect.");
                    let relay = self.clone();
                    tokio::spawn(async move {
                        tokio::time::sleep(grace).await;
                        relay.fail(&ticket, &Fault::Tool(why)).await;
                    });
                }
            }
        }
    }

    async fn relay_answer(&self, message: Bytes) {
        let root = root(&message);
        let answers: Vec<_> = batch(root)
            .filter(|answer| answer.get("method").is_none())
            .filter_map(|answer| {
                let key = calls::key(answer.get("id")?.text());
                let call = self.calls.answer(&key);
                if let (Some(call), Some(result)) = (&call, answer.get("result")) {
                    self.learn(call, result);
                }
                Some((key, call))
            })
            .collect();
        let calls = || answers.iter().map(|(_, call)| call.as_ref());
        let tells = |method| batch(root).find(|&it| is_method(it, method));
        if tells("notifications/tools/list_changed").is_some() {
            self.tools.doubt();
        }
        let task = tells("notifications/tasks").and_then(|notification| notification.get("params"));
        // A cancelled call has been forgotten, so its answer has no known method, and may hold
        // files.
        let may_hold_files =
            task.is_some() || calls().any(|call| call.is_none_or(Call::may_return_files));
        match (root.is_object(), calls().next().flatten()) {
            (true, Some(call)) if call.has_failed => {}
            (true, Some(Call { asker: Some(asker), .. })) => _ = asker.try_send(message.clone()),
            (_, first) if may_hold_files => {
                let subject = match (task, first) {
                    (Some(task), _) => self.calls.task(task).unwrap_or_default(),
                    (_, Some(call)) if answers.len() == 1 => call.subject.clone(),
                    _ => Subject::of_batch(calls().flatten()),
                };
                self.send_stowed(&message, &subject, calls().flatten().collect()).await;
            }
            _ => self.send_client(vec![message.clone()]).await,
        }
        answers.iter().for_each(|(key, _)| self.calls.forget_answered(key));
    }

    /// Keeps what later messages depend on.
    fn learn(&self, call: &Call, result: Node) {
        match (call.method.as_str(), &self.server) {
            ("tools/list", _) => self.tools.learn(result),
            ("tools/call", _) => self.calls.note_task(result, &call.subject),
            ("initialize", Transport::Http(endpoint)) => endpoint.note_version(result),
            _ => {}
        }
    }

    async fn send_stowed(&self, message: &Bytes, subject: &Subject, calls: Vec<&Call>) {
        let tool = subject.tool.as_deref().and_then(|name| self.tools.get(name));
        if tool.as_ref().is_some_and(|tool| tool.is_hidden_from_model() || tool.knows_handles()) {
            return self.send_client(vec![message.clone()]).await;
        }
        // An error may quote a file that the tool took for something else, and in any shape.
        let answer = root(message);
        let quotes = subject.was_given_files
            && (answer.get("error").is_some()
                || answer.pointer("/result/isError").is_some_and(Node::is_true));
        let options = StowOptions {
            max_text: if quotes { Some(LONGEST_ERROR) } else { self.options.stow.max_text },
            keep_structured: self.tools.constrains_output(subject.tool.as_deref()),
            is_for_app: subject.shows_apps && tool.as_ref().is_some_and(Tool::has_app),
            document: subject.document,
            ..self.options.stow.clone()
        };
        let message = self.with_changes(message.clone(), subject).await;
        let refusal = match stow_in(&self.store, message, options).await {
            Ok(pieces) => return self.send_client(pieces).await,
            Err(refusal) => refusal,
        };
        let why =
            format!("The tool ran, but its file could not be kept: {refusal}. {}", refusal.hint);
        notice(&why);
        let fault = Fault::Tool(why);
        for call in calls {
            self.send_client(vec![call.answer_with(&fault).into()]).await;
        }
    }

    /// With a new handle for each copy that the call has changed.
    async fn with_changes(&self, mut message: Bytes, subject: &Subject) -> Bytes {
        for copy in &subject.copies {
            let with = |note: &str| {
                let root = root(&message);
                batch(root).find_map(|answer| with_note(root, answer, note))
            };
            // A task that is still at work has no result to say it in.
            if with("").is_some()
                && let Some(note) = copy.change(&self.files, &self.store).await
            {
                message = splice(root(&message).text(), Vec::from_iter(with(&note))).into();
            }
        }
        message
    }
}

const LONGEST_ERROR: Size = Size::kib(4);
const MAX_NAME: usize = 1024;
