//! The tools' descriptions. They take up the model's context in every conversation, so they are
//! short.

use rmcp::model::{MetaObject, Tool, ToolAnnotations, object};
use serde_json::{Value, json};

use super::Toolbox;
use super::text::DEFAULT_PAGE;
use crate::files::StoreClient;
use crate::mcp::catalog;

impl Toolbox {
    pub(super) fn list(&self) -> Vec<Tool> {
        let (string, boolean, count) =
            (json!({"type": "string"}), json!({"type": "boolean"}), json!({"type": "integer"}));
        let page = json!({"type": "integer", "default": DEFAULT_PAGE});
        let described = |text: &str| json!({"type": "string", "description": text});
        let reads = || ToolAnnotations::new().read_only(true).open_world(false);
        let mut tools = vec![
            tool(
                "fetch",
                "Download a URL. Gives a file handle, and any text in pages. Unless raw, HTML becomes Markdown and a PDF text.",
                json!({"url": string, "max_length": page, "start_index": count, "raw": boolean,
                       "sha256": described("Expected digest"), "type": described("Expected media type")}),
                &["url"],
            )
            .annotate(reads().open_world(true)),
            tool(
                "read_handle",
                "Read or search the text or PDF behind a handle, or see its image. Counts are in characters.",
                json!({"handle": string, "offset": count, "limit": page,
                       "pattern": described("Regular expression"), "pointer": described("JSON Pointer")}),
                &["handle"],
            )
            .annotate(reads()),
        ];
        if let Some(folders) = self.folders.describe() {
            let properties = json!({"handle": string, "path": string, "overwrite": boolean});
            let save = tool(
                "save_handle",
                &format!("Save a handle's file in {folders}."),
                properties,
                &["handle", "path"],
            );
            let load = tool(
                "load_file",
                "Get a handle for a file there.",
                json!({"path": string}),
                &["path"],
            );
            tools.extend([save.annotate(reads().read_only(false)), load.annotate(reads())]);
        }
        // We cannot tell whether a daemon serves links. If it does not, the call says so.
        if self.config().serves_links() || matches!(self.store, StoreClient::Daemon(_)) {
            let description =
                "Get an expiring link with which anyone can download a handle's file.";
            tools.push(tool("link_handle", description, json!({"handle": string}), &["handle"]));
        }
        tools
    }
}

fn tool(name: &'static str, description: &str, properties: Value, required: &[&str]) -> Tool {
    let schema = json!({"type": "object", "properties": properties, "required": required});
    // A relay in front of this server then leaves the handles as they are.
    let meta = MetaObject(object(json!({catalog::Tool::HANDLES: true})));
    Tool::new(name, description.to_owned(), object(schema)).with_meta(meta)
}
