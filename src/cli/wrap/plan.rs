//! What to do with each entry of a configuration.
//!
//! `--undo` has only the text to go by, and must tell a list or table that `wrap` made from one that
//! was there and empty. So one that `wrap` makes has a space inside each bracket, and one that it
//! fills has none after the first.

use std::ops::Range;

use super::clients::{USUAL_KEY, VS_CODE_KEY};
use super::document::{Document, Member, Node, Syntax};
use super::editor::Editor;
use super::entry::{Entry, Kind, TOOLS_FLAGS};
use super::launcher::Launcher;
use crate::json::quote;

pub struct Plan<'a> {
    document: &'a Document<'a>,
    launcher: &'a Launcher,
    goal: Goal,
    editor: Editor<'a>,
    report: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Wrap,
    Undo,
}

/// What was done with an entry, or why it was left alone.
type Outcome = Result<String, String>;

impl<'a> Plan<'a> {
    pub fn new(document: &'a Document, launcher: &'a Launcher, goal: Goal) -> Self {
        Self { document, launcher, goal, editor: Editor::new(document), report: Vec::new() }
    }

    /// The new text, and a line about each entry. `key` names the table of servers.
    pub fn make(mut self, key: &str) -> Result<(String, Vec<String>), String> {
        let root = &self.document.root;
        let servers = root.get(key)?;
        if let Some(servers) = servers {
            self.check_table(servers)?;
            self.visit(servers, "");
        }
        // Claude Code keeps each project's own servers in the user's file.
        for project in root.get("projects")?.map_or(&[][..], |it| it.node.members()) {
            if let Some(servers) = project.node.get(USUAL_KEY)? {
                self.visit(servers, &format!(" (in {})", project.name));
            }
        }
        if self.goal == Goal::Wrap {
            self.add_tools(key, servers.map(|servers| &servers.node));
        }
        Ok((self.editor.finish(), self.report))
    }

    fn check_table(&self, servers: &Member) -> Result<(), String> {
        let Member { name, node, .. } = servers;
        let is_dotted = |it: &Member| it.node.is_table() && !self.editor.has_braces(&it.node);
        if !node.is_table() {
            Err(format!("{name} is not a table of servers"))
        } else if self.editor.has_braces(node) && node.members().iter().any(is_dotted) {
            Err(format!("{name} has dotted keys inside braces; give each server its own braces"))
        } else {
            Ok(())
        }
    }

    fn visit(&mut self, servers: &Member, place: &str) {
        for server in servers.node.members() {
            let entry = servers.node.get(&server.name).and_then(|_| Entry::read(&server.node));
            let outcome = entry.and_then(|entry| match (self.goal, entry.kind()) {
                (Goal::Wrap, Kind::Server) => self.wrap(&entry),
                (Goal::Wrap, _) => Ok(self.mend(&entry)),
                (Goal::Undo, Kind::Server) => Ok("not wrapped".to_owned()),
                (Goal::Undo, Kind::Relay(command)) => self.unwrap(&entry, command),
                (Goal::Undo, Kind::Tools) if server.name == TOOLS_NAME && place.is_empty() => {
                    self.remove_tools(&entry, server, servers)
                }
                (Goal::Undo, _) => Err(BY_HAND.to_owned()),
            });
            let outcome = outcome.unwrap_or_else(|why| format!("left alone: {why}"));
            self.report.push(format!("{}{place}: {outcome}", server.name));
        }
    }

    fn wrap(&mut self, entry: &Entry) -> Outcome {
        entry.check_wrappable()?;
        let mut words = self.launcher.args("mcp", &["--"]);
        // Moved as it is written, so that it comes back with the same quotes and escapes.
        words.push(self.editor.source(&entry.command.node.span).to_owned());
        if let Some(args) = entry.args {
            self.editor.add_first_items(&args.node, entry.items, &words);
        } else {
            let list = format!("[ {} ]", words.join(", "));
            self.editor.add_member(entry.table, Some(entry.command), "args", &list);
        }
        self.editor.replace(&entry.command.node, quote(&self.launcher.program));
        Ok("wrapped".to_owned())
    }

    /// `index` is that of the server's own command among the items.
    fn unwrap(&mut self, entry: &Entry, index: usize) -> Outcome {
        let (args, command) = entry.args.zip(entry.items.get(index)).ok_or(BY_HAND)?;
        let added = self.editor.span_of_first_items(entry.items, index + 1);
        self.check_no_comment(entry, &added)?;
        if self.is_made_around(&args.node, &added) {
            self.editor.remove_member(entry.table, args);
        } else {
            self.editor.remove(added);
        }
        self.editor.replace(&entry.command.node, self.editor.source(&command.span));
        Ok(format!("unwrapped{}", lost_flags(entry)))
    }

    /// Brings an entry that runs fetchgate up to date with this binary's path and the given flags.
    fn mend(&mut self, entry: &Entry) -> String {
        let mut notes = Vec::new();
        if entry.has_path_of_fetchgate() && entry.program != self.launcher.program {
            self.editor.replace(&entry.command.node, quote(&self.launcher.program));
            notes.push("updated fetchgate's path".to_owned());
        }
        let mut added = Vec::new();
        for (flag, value) in &self.launcher.flags {
            let present = entry.value_of(flag);
            if present.and_then(Node::text) == Some(value) {
                continue;
            }
            if entry.kind() == Kind::Custom {
                notes.push(format!("did not set {flag}, since {BY_HAND}"));
                continue;
            }
            match present {
                Some(present) => self.editor.replace(present, quote(value)),
                None => added.extend([quote(flag), quote(value)]),
            }
            notes.push(format!("set {flag}"));
        }
        if let Some(after_subcommand) = entry.items.get(1).filter(|_| !added.is_empty()) {
            self.editor.add_items_before(after_subcommand, &added);
        }
        if notes.is_empty() { "already runs fetchgate".to_owned() } else { notes.join("; ") }
    }

    fn add_tools(&mut self, key: &str, servers: Option<&Node>) {
        let present = servers.map_or(&[][..], Node::members);
        if present.iter().any(|it| Entry::read(&it.node).is_ok_and(|entry| entry.runs("tools"))) {
            return;
        }
        if servers.is_some_and(|servers| servers.has(TOOLS_NAME)) {
            let line = format!("`fetchgate tools` was not added: the name {TOOLS_NAME} is taken");
            return self.report.push(line);
        }
        let (editor, root) = (&mut self.editor, &self.document.root);
        let args = format!("[{}]", self.launcher.args("tools", &TOOLS_FLAGS).join(", "));
        let mut members = Vec::new();
        if key == VS_CODE_KEY {
            members.push(editor.member("type", &quote("stdio")));
        }
        members.push(editor.member("command", &quote(&self.launcher.program)));
        members.push(editor.member("args", &args));
        let entry = format!("{{ {} }}", members.join(", "));
        match servers {
            Some(servers) if editor.has_braces(servers) => {
                editor.add_member(servers, present.last(), TOOLS_NAME, &entry);
            }
            None if self.document.syntax == Syntax::Json => {
                let table = format!("{{ {} }}", editor.member(TOOLS_NAME, &entry));
                editor.add_member(root, root.members().last(), key, &table);
            }
            _ => editor.add_section(&format!("{key}.{TOOLS_NAME}"), &members),
        }
        self.report.push(format!(
            "{TOOLS_NAME}: added; to let the model save files, add \"--dir\", \"FOLDER\" to its args"
        ));
    }

    fn remove_tools(&mut self, entry: &Entry, server: &Member, servers: &Member) -> Outcome {
        let is_ours = |member: &Member| matches!(&*member.name, "type" | "command" | "args");
        if !entry.table.members().iter().all(is_ours) {
            return Err(BY_HAND.to_owned());
        }
        self.check_no_comment(entry, &self.editor.span_of_table(entry.table))?;
        if self.editor.has_header(entry.table) {
            self.editor.remove_section(entry.table);
        } else if !self.editor.has_braces(entry.table) {
            return Err(BY_HAND.to_owned());
        } else if self.is_made_around(&servers.node, &(server.start..server.node.span.end)) {
            self.editor.remove_member(&self.document.root, servers);
        } else {
            self.editor.remove_member(&servers.node, server);
        }
        Ok(format!("removed{}", lost_flags(entry)))
    }

    /// Whether `wrap` made this list or table, and it holds nothing but `content`.
    fn is_made_around(&self, node: &Node, content: &Range<usize>) -> bool {
        let inside = self.editor.source(&(node.span.start + 1..node.span.end - 1));
        inside == format!(" {} ", self.editor.source(content))
    }

    /// Fails if removing `span` from the entry would remove a comment.
    fn check_no_comment(&self, entry: &Entry, span: &Range<usize>) -> Result<(), String> {
        let strings = entry.items.iter().chain([&entry.command.node]);
        let is_in_string = |at| strings.clone().any(|string| string.span.contains(&at));
        let mut marks = self.editor.source(span).match_indices(['/', '#']);
        if marks.all(|(offset, _)| is_in_string(span.start + offset)) {
            return Ok(());
        }
        Err("a comment stands in what would be removed".to_owned())
    }
}

/// Names the flags that go with the entry's fetchgate, since a person may have written them.
fn lost_flags(entry: &Entry) -> String {
    let flags = entry.words.iter().take(entry.flags_end()).skip(1).step_by(2);
    flags.map(|flag| format!("; dropped {flag}")).collect()
}

const TOOLS_NAME: &str = "fetchgate";

const BY_HAND: &str = "it was written or changed by hand";
