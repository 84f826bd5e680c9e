//! One server's entry: what it runs, and whether that is fetchgate already.

use std::path::Path;

use super::document::{Member, Node, Value};
use super::launcher::{CONFIG_FLAG, STATE_DIR_FLAG, is_fetchgate};

pub struct Entry<'a> {
    pub table: &'a Node,
    pub command: &'a Member,
    pub args: Option<&'a Member>,
    /// The value of `command`.
    pub program: &'a str,
    /// The items of `args`.
    pub items: &'a [Node],
    /// The value of each item.
    pub words: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// fetchgate has no part in it.
    Server,
    /// The relay, as `wrap` writes it. The server's own command is the item at this index.
    Relay(usize),
    /// `tools`, as `wrap` writes it.
    Tools,
    /// fetchgate, in a form that only a person writes.
    Custom,
}

impl<'a> Entry<'a> {
    /// The error says why the entry is left alone. It quotes no value, since any may be a secret.
    pub fn read(table: &'a Node) -> Result<Self, String> {
        let transport = table.get("type")?.map_or(Some("stdio"), |it| it.node.text());
        if table.has("url") || table.has("httpUrl") || matches!(transport, Some("http" | "sse")) {
            return Err("it is remote, and the relay does no OAuth".to_owned());
        }
        if transport != Some("stdio") {
            return Err("its type is not stdio".to_owned());
        }
        let command = table.get("command")?.ok_or("it has no command")?;
        let program = command.node.text().ok_or("its command is not a string")?;
        let args = table.get("args")?;
        let items = match args.map(|args| &args.node.value) {
            None => &[][..],
            Some(Value::List(items)) => items,
            Some(_) => return Err("its args are not a list".to_owned()),
        };
        let words = items.iter().map(Node::text).collect::<Option<_>>();
        let words = words.ok_or("its args are not all strings")?;
        Ok(Self { table, command, args, program, items, words })
    }

    pub fn kind(&self) -> Kind {
        let flags_end = self.flags_end();
        let rest = self.words.get(flags_end..).unwrap_or_default();
        match (self.words.first(), rest) {
            (Some(&"mcp"), ["--", _, ..]) if self.has_path_of_fetchgate() => {
                Kind::Relay(flags_end + 1)
            }
            (Some(&"tools"), _) if self.has_path_of_fetchgate() && rest == TOOLS_FLAGS => {
                Kind::Tools
            }
            _ if self.runs("mcp") || self.runs("tools") => Kind::Custom,
            _ => Kind::Server,
        }
    }

    /// Whether it runs this subcommand of fetchgate, if only through `env` or a shell.
    pub fn runs(&self, subcommand: &str) -> bool {
        let words = [self.program].into_iter().chain(self.words.iter().copied());
        let words: Vec<_> = words.flat_map(str::split_whitespace).collect();
        let mut names = words.iter().enumerate().filter(|(_, word)| is_fetchgate(word));
        names.any(|(index, _)| {
            let mut own_words = words[index + 1..].iter().take_while(|&&word| word != "--");
            // Flags may come first. Before any other word, "fetchgate" is some folder's name.
            match own_words.next() {
                Some(flag) if flag.starts_with("--") => own_words.any(|&word| word == subcommand),
                first => first == Some(&subcommand),
            }
        })
    }

    pub fn has_path_of_fetchgate(&self) -> bool {
        self.program.starts_with('/')
            && is_fetchgate(self.program)
            && (self.runs("mcp") || self.runs("tools"))
    }

    /// The item after one of fetchgate's own flags.
    pub fn value_of(&self, flag: &str) -> Option<&'a Node> {
        let mut own_words = self.words.iter().take_while(|&&word| word != "--");
        self.items.get(own_words.position(|&word| word == flag)? + 1)
    }

    /// The index after the subcommand and the flags that `wrap` passes on.
    pub fn flags_end(&self) -> usize {
        let pairs = self.words.get(1..).unwrap_or_default().chunks_exact(2);
        1 + 2 * pairs.take_while(|pair| matches!(pair, [CONFIG_FLAG | STATE_DIR_FLAG, _])).count()
    }

    /// Fails if the server might not start behind the relay as it does now.
    pub fn check_wrappable(&self) -> Result<(), String> {
        let value = |name| self.table.get(name).map(|it| it.map(|member| &member.node.value));
        // Some clients split a command at its spaces, or expand a `~`. The relay does neither.
        let is_line = self.program.contains(char::is_whitespace) || self.program.starts_with('~');
        if self.program.is_empty() || is_line && !Path::new(self.program).is_file() {
            Err("its command is not a program's name or path; put any arguments in args".to_owned())
        } else if matches!(value("sandboxEnabled")?, Some(Value::Boolean(true))) {
            Err("in VS Code's sandbox the relay could not write to its store".to_owned())
        } else if matches!(value("experimental_environment")?, Some(Value::Text(it)) if it != "local")
        {
            Err("Codex runs it on another machine".to_owned())
        } else {
            Ok(())
        }
    }
}

/// Many web pages redirect, and the default policy follows no redirect.
pub const TOOLS_FLAGS: [&str; 2] = ["--max-redirects", "5"];
