//! Refusals on stderr. `run` prints each distinct one once, and a count at the end.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, Hash};

use std::time::{Duration, Instant};

use super::notice;
use crate::refusal::{Code, Refusal};

#[derive(Default)]
pub struct RefusalNotices {
    /// Hashes of what has been printed.
    printed: HashSet<u64>,
    /// When each code was last printed as a warning.
    warned: BTreeMap<&'static str, Instant>,
    /// Requests, by outcome and code.
    counts: BTreeMap<(&'static str, &'static str), u64>,
}

impl RefusalNotices {
    /// Counts a refusal, and prints the first of each `kind`. Requests that need the same remedy
    /// are of one kind.
    pub fn record(
        &mut self,
        outcome: &'static str,
        request: &str,
        kind: impl Hash,
        refusal: &Refusal,
        allow: Option<&str>,
    ) {
        // Programs ask for things that may not be there, and deal with the answer.
        if refusal.code == Code::UpstreamStatus && refusal.status.is_client_error() {
            return;
        }
        let code = refusal.code.as_str();
        *self.counts.entry((outcome, code)).or_default() += 1;
        let allow = allow.map(|command| format!(" Or run `{command}` in another terminal."));
        self.print_once(
            (outcome, code, kind),
            format_args!(
                "{outcome} {request}: {refusal}. {}{}",
                refusal.logged_hint(),
                allow.unwrap_or_default()
            ),
        );
    }

    pub fn print_once(&mut self, kind: impl Hash, message: impl std::fmt::Display) {
        let key = self.printed.hasher().hash_one(kind);
        if self.printed.len() < MAX_PRINTED && self.printed.insert(key) {
            notice(message);
        }
    }

    /// Prints each code at most once in [`BETWEEN_WARNINGS`], so that whoever causes these cannot
    /// flood the terminal.
    pub fn print_now_and_then(&mut self, refusal: &Refusal) {
        let code = refusal.code.as_str();
        if self.warned.get(code).is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS) {
            self.warned.insert(code, Instant::now());
            notice(format_args!("{refusal}. {}", refusal.logged_hint()));
        }
    }

    pub fn print_count(&self) {
        let each = self
            .counts
            .iter()
            .map(|((outcome, code), count)| format!("{count} {outcome} ({code})"));
        if let Some(all) = each.reduce(|all, next| all + ", " + &next) {
            notice(format_args!("in all: {all}"));
        }
    }
}

const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);
const MAX_PRINTED: usize = 1000;
