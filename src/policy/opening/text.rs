//! An opening as a table of the policy file, and as a clause of a hint.

use std::fmt;
use std::time::Duration;

use toml::Value;

use super::Opening;
use crate::policy::{Origin, Rule, Settings};

impl Opening {
    /// The keys of its `[[rule]]`, one a line. A credential is not among them.
    pub fn to_toml(&self) -> String {
        self.keys().into_iter().map(|key| key + "\n").collect()
    }

    /// The rule of the file that it goes just above. With none, it goes last.
    pub fn above(&self) -> Option<&str> {
        self.overtaken.name_in_file()
    }

    /// `paths`, as it stands in the text.
    pub(in crate::policy) fn paths(&self) -> String {
        list(&self.rule.paths)
    }

    /// The selectors and the action, then each setting that `[policy]` would not give it.
    fn keys(&self) -> Vec<String> {
        let (Origin { host, port, .. }, rule) = (&self.origin, &self.rule);
        let Rule { methods, paths, clients, push, settings: own, .. } = rule;
        let base = rule.inherited.as_deref().unwrap_or(&self.overtaken.settings);
        let denied = own.deny_networks.get(base.deny_networks.len()..).unwrap_or_default().concat();
        let time = |name, of: fn(&Settings) -> Duration| {
            (name, of(own) != of(base), format!("\"{}s\"", of(own).as_secs_f64()))
        };
        let keys = [
            ("hosts", true, list(&[format!("{host}:{port}")])),
            ("methods", !methods.is_empty(), list(methods)),
            ("paths", !paths.is_empty(), self.paths()),
            ("clients", !clients.is_empty(), list(clients)),
            ("push", !push.is_empty(), list(push)),
            ("action", true, quoted(own.action.as_str())),
            ("mode", own.mode != base.mode, quoted(own.mode.as_str())),
            ("allow_http", own.allow_http != base.allow_http, own.allow_http.to_string()),
            (
                "allow_networks",
                own.allow_networks != base.allow_networks,
                list(&own.allow_networks),
            ),
            ("deny_networks", !denied.is_empty(), list(&denied)),
            (
                "max_redirects",
                own.max_redirects != base.max_redirects,
                own.max_redirects.to_string(),
            ),
            (
                "max_size",
                (own.max_size, own.own_max_size) != (base.max_size, base.own_max_size),
                quoted(own.max_size),
            ),
            ("types", own.types != base.types, own.types.to_string()),
            (
                "require_digest",
                own.require_digest != base.require_digest,
                own.require_digest.to_string(),
            ),
            ("forward_authorization", rule.forward_authorization, true.to_string()),
            ("quiet", own.quiet != base.quiet, own.quiet.to_string()),
            time("hold_for", |it| it.hold_for),
            time("connect_timeout", |it| it.connect_timeout),
            time("read_timeout", |it| it.read_timeout),
            time("timeout", |it| it.timeout),
            time("idle_timeout", |it| it.idle_timeout),
        ];
        let needed = keys.into_iter().filter(|(_, is_needed, _)| *is_needed);
        needed.map(|(name, _, value)| format!("{name} = {value}")).collect()
    }
}

/// Follows "To allow it, ", and has no full stop.
impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut keys = self.keys();
        let last = keys.pop().unwrap_or_default();
        write!(f, "add a [[rule]] with {} and {last}", keys.join(", "))?;
        if let Some(name) = self.above() {
            write!(f, " above the rule {name:?}")?;
        }
        if self.rule.credential.is_some() {
            f.write_str(". Give it the credential of that rule too")?;
        }
        if self.overtaken.settings.needs_whole_file() && !self.rule.settings.needs_whole_file() {
            f.write_str(". That turns off the checks on type and digest there")?;
        }
        Ok(())
    }
}

fn quoted(text: impl ToString) -> String {
    Value::String(text.to_string()).to_string()
}

fn list(items: &[impl ToString]) -> String {
    Value::from(items.iter().map(ToString::to_string).collect::<Vec<_>>()).to_string()
}
