//! The edit of the policy that lifts a failed check of a file, as a clause for its hint.

use super::{Action, Opening, Origin, Rule};

impl Rule {
    /// The edit that applies `setting` to requests for `origin`.
    pub fn remedy(&self, origin: &Origin, setting: &str) -> String {
        let add = format!("add a [[rule]] with hosts = [\"{}\"]", origin.authority());
        match self.name_in_file() {
            Some(name) => format!("set {setting} in the rule {name:?}"),
            None if !self.is_service() => format!("{add} and {setting}"),
            None if self.name.is_some() && !self.is_local_service() => {
                format!("{add}, action = \"{}\" and {setting}", self.settings.action.as_str())
            }
            // A new rule would inherit the action, so a peer's file would skip it.
            None => format!("set {setting} under [policy]"),
        }
    }

    /// The edit that lets a program's GET and HEAD pass unchanged.
    pub fn passthrough_remedy(&self, origin: &Origin) -> String {
        format!("{}{}", Opening::for_browsing(self, origin), self.or_browse_flag())
    }

    /// The end of a clause, where `--browse` would do as well.
    pub(super) fn or_browse_flag(&self) -> &'static str {
        let is_enough = self.name.is_none()
            && self.settings.action == Action::Fetch
            && !self.settings.needs_whole_file();
        if is_enough { ", or pass --browse" } else { "" }
    }

    /// A rule that a flag made is named after the flag, and has no table to edit.
    pub(super) fn name_in_file(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.starts_with("--"))
    }
}
