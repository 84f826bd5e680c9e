//! Built-in policy files, each for one coding agent.

use std::str::FromStr;

use super::error::{Problem, suggest};
use super::file::File;
use super::values::Text;
use crate::policy::Action;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
}

impl Preset {
    pub const ALL: [Self; 4] = [
        Self { name: "claude", text: include_str!("../../config/presets/claude.toml") },
        Self { name: "codex", text: include_str!("../../config/presets/codex.toml") },
        Self { name: "gemini", text: include_str!("../../config/presets/gemini.toml") },
        Self { name: "opencode", text: include_str!("../../config/presets/opencode.toml") },
    ];

    /// Adds it to the user's file. Its rules are returned, since they come after all others.
    pub(super) fn add_to(self, file: &mut File) -> Result<Vec<super::file::Rule>, Problem> {
        let File { policy, rule, run, .. } = toml::from_str(self.text)?;
        // A file from `init` says "fetch" without meaning to close anything.
        if !matches!(file.policy.action, Some(Text(Action::Deny))) {
            file.policy.action = policy.action;
        }
        file.policy.max_size = file.policy.max_size.take().or(policy.max_size);
        file.run.nested |= run.nested;
        if file.run.command.is_empty() {
            file.run.command = run.command;
        }
        Ok(rule.into_iter().map(toml::Spanned::into_inner).collect())
    }

    /// Its first comment, which says what it opens.
    pub fn summary(self) -> String {
        let comment = self.text.lines().map_while(|line| line.strip_prefix("# "));
        comment.collect::<Vec<_>>().join(" ")
    }
}

impl FromStr for Preset {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|preset| preset.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| suggest(name, &Self::ALL.map(|preset| preset.name)))
    }
}
