//! `fetchgate wrap`

mod clients;
mod document;
mod editor;
mod entry;
mod file;
mod launcher;
mod plan;

use std::path::{Path, PathBuf};

use clap::Args;

use super::{Done, Failure, print};
use crate::config::Source;
use crate::observe::Printable;
use document::{Document, Syntax};
use file::Snapshot;
use launcher::Launcher;
use plan::{Goal, Plan};

/// Put `fetchgate mcp` in front of each server in an MCP client's configuration
///
/// It also adds the server `fetchgate tools`, and keeps the file's comments and layout. The entries
/// carry --config and --state-dir, if those are given. With no FILE, it lists the configurations
/// that it finds for Claude Desktop, Claude Code, Cursor, VS Code, Codex and Gemini CLI.
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate wrap
  fetchgate wrap ~/.cursor/mcp.json
  fetchgate wrap --undo ~/.cursor/mcp.json")]
pub struct Wrap {
    /// The configurations to change
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Say what would change, and write nothing
    #[arg(long, requires = "files")]
    dry_run: bool,

    /// Take out what `wrap` put in. An entry with flags of your own stays
    #[arg(long, requires = "files")]
    undo: bool,
}

impl Wrap {
    pub(super) fn run(self, source: &Source) -> Result<Done, Failure> {
        if self.files.is_empty() {
            return print(clients::list());
        }
        // A policy with a mistake would keep every wrapped server from starting.
        if source.file.is_some() && !self.undo {
            source.load()?;
        }
        let launcher = Launcher::new(source)?;
        let mut status = 0;
        for path in &self.files {
            match self.change(path, &launcher) {
                Ok(report) => _ = print(report)?,
                Err(failure) => status = failure.report().max(status),
            }
        }
        Ok(Done { status, observer: None })
    }

    /// Returns the report to print.
    fn change(&self, path: &Path, launcher: &Launcher) -> Result<String, Failure> {
        let unusable = |why| Failure::Usage(format!("{}: {why}", path.display()));
        let (file, syntax) = (Snapshot::read(path)?, Syntax::of(path));
        let document = Document::parse(file.text(), syntax).map_err(unusable)?;
        let key = clients::servers_key(path, &document).map_err(unusable)?;
        let goal = if self.undo { Goal::Undo } else { Goal::Wrap };
        let (text, lines) = Plan::new(&document, launcher, goal).make(key).map_err(unusable)?;
        // A layout that the editor gets wrong must not cost the user their configuration.
        Document::parse(&text, syntax)
            .map_err(|_| unusable("its layout cannot be edited safely".to_owned()))?;

        let outcome = if text == file.text() {
            "nothing to change"
        } else if self.dry_run {
            "not written, because of --dry-run"
        } else {
            file.replace(&text)?;
            "written; restart the client"
        };
        let head = format!("{}: {outcome}\n", Printable(&path.to_string_lossy()));
        Ok(lines.iter().fold(head, |report, line| report + &format!("  {}\n", Printable(line))))
    }
}
