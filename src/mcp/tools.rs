//! An MCP server whose tools let a model fetch, read and save files.

mod arguments;
mod fetch;
mod list;
mod prepared;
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
use arguments::parse;
use fetch::Pages;
use prepared::Prepared;
pub use worker::{WORKER_COMMAND, work};

pub struct Toolbox {
    store: StoreClient,
    fetcher: Arc<Fetcher>,
    /// The `[[client]]` whose rules apply.
    client: Option<String>,
    observer: Arc<Observer>,
    folders: Arc<Folders>,
    pages: Mutex<Pages>,
    prepared: Mutex<Prepared>,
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
        let (folders, (pages, prepared, reading)) = (folders.into(), Default::default());
        Self { store, fetcher, client, observer, folders, pages, prepared, reading }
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
        let Some(tool) = self.list().into_iter().find(|tool| tool.name == call.name) else {
            return Err(ErrorData::invalid_params(
                format!("there is no tool {:.64}", call.name),
                None,
            ));
        };
        let arguments = arguments::typed(call.arguments.unwrap_or_default(), &tool);
        let answer = self.call(&call.name, arguments);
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

const PDF: &str = "application/pdf";
const PASS_IT_ON: &str = "Pass its handle to a tool that can read it, or save it.";
