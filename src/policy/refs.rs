//! The names of git's refs, and the patterns in a rule's `push`.

use std::fmt;
use std::str::FromStr;

/// A ref's full name. As in a refspec, one `*` may stand for any text, slashes included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefPattern(String);

impl RefPattern {
    pub fn matches(&self, name: &str) -> bool {
        match self.0.split_once('*') {
            Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => self.0 == name,
        }
    }

    /// `None` unless `name` is a ref's, so a `*` in it never becomes a wildcard.
    pub(super) fn exactly(name: &str) -> Option<Self> {
        is_ref(name).then(|| Self(name.to_owned()))
    }
}

impl FromStr for RefPattern {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        is_ref(&text.replacen('*', "a", 1)).then(|| Self(text.to_owned())).ok_or(())
    }
}

impl fmt::Display for RefPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The rules of git-check-ref-format(1), for a name under `refs/`. Git allows spaces outside ASCII.
/// We do not, because a policy file trims them.
pub fn is_ref(name: &str) -> bool {
    let is_banned = |c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c);
    let is_component =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.split('/').all(is_component)
        && !(name.contains(is_banned) || name.contains("..") || name.contains("@{"))
        && !name.ends_with('.')
}
