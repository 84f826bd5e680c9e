//! An MCP server whose tools let a model fetch, read and save files.

mod fetch;
mod list;
mod read;
mod save;
mod text;
mod worker;

use std::io;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Folders;
use crate::config::Config;
use crate::files::download::Fetcher;
use crate::files::store::FileId;
use crate::files::{FileStream, StoreClient};
use crate::mcp::handles::{about_handle, alone_in, caption, unknown_handle};
use crate::observe::Observer;
use crate::policy::MediaType;
use crate::refusal::{Code, Refusal};
use fetch::Pages;
pub use worker::{WORKER_COMMAND, work};

pub struct Toolbox {
    store: StoreClient,
    fetcher: Arc<Fetcher>,
    /// The `[[client]]` whose rules apply.
    client: Option<String>,
    observer: Arc<Observer>,
    folders: Arc<Folders>,
    pages: Mutex<Pages>,
    /// Held while a whole text is in memory, so that there is only one.
    reading: tokio::sync::Mutex<()>,
}

type Answer = Result<Vec<ContentBlock>, Refusal>;

impl Toolbox {
    pub fn new(
        store: StoreClient,
        fetcher: Arc<Fetcher>,
        client: Option<String>,
        observer: Arc<Observer>,
        folders: Folders,
    ) -> Self {
        let (folders, pages, reading) = (folders.into(), Mutex::default(), Default::default());
        Self { store, fetcher, client, observer, folders, pages, reading }
    }

    /// Until the client closes its end.
    pub async fn serve_stdio(self) -> io::Result<()> {
        match self.serve((tokio::io::stdin(), tokio::io::stdout())).await {
            Ok(running) => running.waiting().await.map(drop).map_err(io::Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(io::Error::other(format!(
                "the MCP client did not begin as the protocol says: {error}"
            ))),
        }
    }

    async fn call(&self, name: &str, arguments: Value) -> Answer {
        match name {
            "fetch" => self.fetch(parse(arguments)?).await,
            "read_handle" => self.read_handle(parse(arguments)?).await,
            "save_handle" => self.save_handle(parse(arguments)?).await,
            "load_file" => self.load_file(parse(arguments)?).await,
            _ => self.link_handle(parse(arguments)?).await,
        }
    }

    async fn open(&self, handle: &str) -> Result<(FileId, FileStream), Refusal> {
        let id = id_of(handle)?;
        Ok((id, self.store.read(id).await.map_err(|refusal| about_handle(refusal, handle))?))
    }

    fn config(&self) -> &Config {
        &self.fetcher.config
    }
}

impl ServerHandler for Toolbox {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("fetchgate", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.list()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !self.list().iter().any(|tool| tool.name == call.name) {
            return Err(ErrorData::invalid_params(
                format!("there is no tool {:.64}", call.name),
                None,
            ));
        }
        let answer = self.call(&call.name, call.arguments.unwrap_or_default().into());
        Ok(match context.ct.run_until_cancelled(answer).await {
            Some(Ok(blocks)) => CallToolResult::success(blocks),
            Some(Err(refusal)) => {
                CallToolResult::error(vec![ContentBlock::text(for_model(&refusal))])
            }
            None => return Err(ErrorData::internal_error("the call was cancelled", None)),
        }
        .into())
    }
}

/// A hint about the policy is for the user, and the model has to know that.
fn for_model(refusal: &Refusal) -> String {
    let advice = match refusal.code {
        Code::InvalidRequest | Code::InvalidUrl | Code::NotFound | Code::SchemeNotAllowed => "",
        Code::DigestMismatch | Code::TypeMismatch => {
            "This is not the file that you expected, and nothing of it was kept. "
        }
        _ if refusal.retryable => "Trying again may help. ",
        code if code.is_failure() => "",
        _ => "Trying again will not help. Use another source, or tell the user this: ",
    };
    format!("{refusal}. {advice}{}", refusal.hint)
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T, Refusal> {
    serde_json::from_value(arguments).map_err(|error| {
        wrong(
            format!("the arguments are wrong: {:.200}", error.to_string()),
            "Correct them, and call again.",
        )
    })
}

/// A mistake of the model's.
fn wrong(message: impl Into<String>, hint: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidRequest, message).hint(hint)
}

fn id_of(handle: &str) -> Result<FileId, Refusal> {
    alone_in(handle).ok_or_else(|| unknown_handle(handle))
}

/// As the relay gives one.
fn handle_blocks(id: FileId, media_type: &MediaType, size: u64) -> Vec<ContentBlock> {
    vec![ContentBlock::text(id.handle()), ContentBlock::text(caption(media_type, size))]
}
