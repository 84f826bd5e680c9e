//! Where each MCP client keeps its servers.

use std::env;
use std::path::{self, Path, PathBuf};

use super::document::{Document, Syntax};
use crate::observe::Printable;

struct Client {
    name: &'static str,
    /// The top-level key of its table of servers.
    key: &'static str,
    user_file: Option<PathBuf>,
    project_file: Option<&'static str>,
}

/// The configurations of this user, and of the project in the working folder.
pub fn list() -> String {
    let mut list = String::new();
    for client in clients() {
        let mut files: Vec<_> =
            client.files().filter_map(|file| path::absolute(file).ok()).collect();
        // In the home folder, a project's file is the user's file.
        files.dedup();
        for file in files.iter().filter(|file| file.is_file()) {
            list += &format!("{:<16}{}\n", client.name, Printable(&file.to_string_lossy()));
        }
    }
    if list.is_empty() {
        list += "No MCP client's configuration was found.\n";
    }
    list + "To wrap the servers in a file, run: fetchgate wrap FILE\n"
}

/// The key that the file uses for its servers. Where its text does not tell, its path must.
pub fn servers_key(path: &Path, document: &Document) -> Result<&'static str, String> {
    let keys = match document.syntax {
        Syntax::Json => &[USUAL_KEY, VS_CODE_KEY][..],
        Syntax::Toml => &[CODEX_KEY],
    };
    let present: Vec<_> = keys.iter().filter(|key| document.root.has(key)).collect();
    if let [key] = present[..] {
        return Ok(key);
    }
    let path = path::absolute(path).map_err(|error| error.to_string())?;
    let owner = clients().into_iter().find(|it| it.files().any(|file| path.ends_with(file)));
    owner.map(|client| client.key).ok_or_else(|| {
        format!("no known client keeps a file here, so it needs one table {}", keys.join(" or "))
    })
}

impl Client {
    fn files(&self) -> impl Iterator<Item = &Path> {
        self.user_file.as_deref().into_iter().chain(self.project_file.map(Path::new))
    }
}

fn clients() -> [Client; 6] {
    let home = |folder| Some(env::home_dir()?.join(folder));
    let named = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    let applications = if cfg!(target_os = "macos") {
        home("Library/Application Support")
    } else {
        named("XDG_CONFIG_HOME").or(home(".config"))
    };
    let within = |folder: Option<PathBuf>, file| folder.map(|folder| folder.join(file));
    [
        Client {
            name: "Claude Desktop",
            key: USUAL_KEY,
            user_file: within(applications.clone(), "Claude/claude_desktop_config.json"),
            project_file: None,
        },
        Client {
            name: "Claude Code",
            key: USUAL_KEY,
            user_file: within(named("CLAUDE_CONFIG_DIR").or(env::home_dir()), ".claude.json"),
            project_file: Some(".mcp.json"),
        },
        Client {
            name: "Cursor",
            key: USUAL_KEY,
            user_file: home(".cursor/mcp.json"),
            project_file: Some(".cursor/mcp.json"),
        },
        Client {
            name: "VS Code",
            key: VS_CODE_KEY,
            user_file: within(applications, "Code/User/mcp.json"),
            project_file: Some(".vscode/mcp.json"),
        },
        Client {
            name: "Codex",
            key: CODEX_KEY,
            user_file: within(named("CODEX_HOME").or(home(".codex")), "config.toml"),
            project_file: Some(".codex/config.toml"),
        },
        Client {
            name: "Gemini CLI",
            key: USUAL_KEY,
            user_file: within(
                named("GEMINI_CLI_HOME").or(env::home_dir()),
                ".gemini/settings.json",
            ),
            project_file: Some(".gemini/settings.json"),
        },
    ]
}

pub const USUAL_KEY: &str = "mcpServers";
pub const VS_CODE_KEY: &str = "servers";
const CODEX_KEY: &str = "mcp_servers";
