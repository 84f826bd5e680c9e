//! The MCP relay: stdio towards the client, a child or Streamable HTTP towards the server.
//! Files in results become handles, handles in calls become files, and all else passes as it is.

mod answers;
mod calls;
mod catalog;
mod copies;
mod folders;
mod frame;
pub mod handles;
mod http;
mod inbox;
mod outline;
mod questions;
mod requests;
mod schema;
mod tools;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::process::ChildStdin;
use tokio::sync::{Mutex, watch};

pub use self::http::Endpoint;
use crate::files::{Files, StoreClient};
use crate::json::Node;
use crate::refusal::Refusal;
use calls::{Call, Calls, Fault, Ticket};
use catalog::Catalog;
pub use copies::Copies;
pub use folders::Folders;
#[cfg(any(test, fuzzing))]
pub use frame::Frame;
use handles::StowOptions;
pub use inbox::Inbox;
pub use outline::Outline;
use questions::{Backlog, ClientFacts};
pub use tools::{Toolbox, WORKER_COMMAND, work};

pub struct Relay {
    /// For their config and budget. Files go to `store`, which may be a daemon's.
    files: Files,
    store: StoreClient,
    options: RelayOptions,
    server: Transport,
    from_client: Inbox,
    from_server: Inbox,
    calls: Calls,
    backlog: watch::Sender<Backlog>,
    tools: Catalog,
    client_facts: ClientFacts,
    client: Arc<Mutex<BufWriter<tokio::io::Stdout>>>,
}

/// What the command line says.
pub struct RelayOptions {
    pub stow: StowOptions,
    pub embedded: bool,
    /// `None` for a remote server.
    pub copies: Option<Copies>,
}

pub enum Transport {
    /// `None` once closed.
    Child(Mutex<Option<BufWriter<ChildStdin>>>),
    Http(Arc<Endpoint>),
}

/// A message for the server.
struct ToServer {
    /// As the client wrote it.
    original: Bytes,
    /// With its handles expanded.
    pieces: Vec<Bytes>,
}

impl Transport {
    pub fn child(stdin: Option<ChildStdin>) -> Self {
        Self::Child(Mutex::new(stdin.map(BufWriter::new)))
    }
}

impl Relay {
    pub fn new(
        files: Files,
        store: StoreClient,
        options: RelayOptions,
        server: Transport,
    ) -> Arc<Self> {
        let (config, budget) = (files.config(), files.budget());
        let inbox = |side| Inbox::new(side, config.limits.json_body, config.timeout(), budget);
        Arc::new(Self {
            store,
            options,
            server,
            from_client: inbox("client"),
            from_server: inbox("server"),
            calls: Calls::default(),
            backlog: watch::Sender::default(),
            tools: Catalog::default(),
            client_facts: ClientFacts::default(),
            client: Arc::new(Mutex::new(BufWriter::new(tokio::io::stdout()))),
            files,
        })
    }

    /// Resolves once no call is waiting for an answer.
    pub async fn settled(&self) {
        self.calls.settled().await;
    }

    /// Tells the server that nothing more will come.
    pub async fn hang_up(&self) {
        match &self.server {
            Transport::Child(stdin) => drop(stdin.lock().await.take()),
            Transport::Http(endpoint) => endpoint.end_session().await,
        }
    }

    /// Answers every call that the server never will.
    pub async fn abandon(&self, why: &str) {
        for ticket in self.calls.waiting() {
            self.fail(&ticket, &Fault::Transport(why.to_owned())).await;
        }
    }

    /// Answers a call in the server's place, if it is still waiting. A later answer is dropped.
    async fn fail(&self, ticket: &Ticket, fault: &Fault) {
        self.answer(self.calls.fail(ticket), fault).await;
    }

    /// The same, for calls that no later answer can come to.
    async fn close(&self, tickets: &[Ticket], fault: &Fault) {
        for ticket in tickets {
            self.answer(self.calls.close(ticket), fault).await;
        }
    }

    async fn answer(&self, call: Option<Call>, fault: &Fault) {
        if let Some(call) = call.filter(|call| call.asker.is_none()) {
            self.send_client(vec![call.answer_with(fault).into()]).await;
        }
        self.calls.changed();
    }

    async fn send_client(&self, pieces: Vec<Bytes>) {
        let mut client = self.client.clone().lock_owned().await;
        // In a task, so that a caller who is cancelled cannot leave half a line behind.
        // A client that has gone closes our stdin too, which ends the relay.
        _ = tokio::spawn(async move { write_line(&mut *client, &pieces).await }).await;
    }

    async fn send_server(self: &Arc<Self>, message: ToServer) {
        let stdin = match &self.server {
            Transport::Http(endpoint) => return endpoint.send(self, message).await,
            Transport::Child(stdin) => stdin,
        };
        let written = match &mut *stdin.lock().await {
            Some(stdin) => write_line(stdin, &message.pieces).await,
            None => Err(io::ErrorKind::BrokenPipe.into()),
        };
        if written.is_err() {
            let fault = Fault::Transport("the MCP server no longer reads its input".to_owned());
            self.close(&self.calls.tickets(&message.keys()), &fault).await;
        }
    }
}

impl ToServer {
    /// The calls that it makes.
    fn keys(&self) -> Vec<String> {
        batch(root(&self.original)).filter_map(calls::request_key).collect()
    }
}

impl<T: Into<Bytes>> From<T> for ToServer {
    fn from(message: T) -> Self {
        let original: Bytes = message.into();
        Self { pieces: vec![original.clone()], original }
    }
}

/// For what [`frame::Frame::parse`] gave, or we wrote.
fn root(message: &Bytes) -> Node<'_> {
    Node::trusted(str::from_utf8(message).unwrap_or("null"))
}

fn not_called(refusal: &Refusal) -> Fault {
    Fault::Tool(format!("The tool was not called: {}. {}", refusal.message, refusal.hint))
}

fn is_json_rpc(root: Node) -> bool {
    batch(root).any(|message| message.members().any(|(name, _)| name == "jsonrpc"))
}

/// A message, or each one of a JSON-RPC batch.
fn batch(root: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    root.items().chain(root.is_object().then_some(root))
}

async fn write_line(to: &mut (impl AsyncWriteExt + Unpin), pieces: &[Bytes]) -> io::Result<()> {
    for piece in pieces {
        to.write_all(piece).await?;
    }
    to.write_all(b"\n").await?;
    to.flush().await
}
