//! What `fetchgate allow` does in a running daemon.

use std::error::Error;
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Daemon;
use crate::config::{Config, with_rule};
use crate::observe::{Offer, Printable, cannot, notice};
use crate::policy::Opening;

/// How long an approval lasts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Term {
    Once,
    Run,
    Always,
}

impl Daemon {
    /// What allowing `offers` would open, for a person. All of it is other people's text.
    pub fn describe(&self, offers: &[Offer]) -> String {
        let mut text = String::new();
        for Offer { refused, opening, .. } in offers {
            _ = writeln!(text, "Refused: {}\n\nThis rule would allow it:\n", Printable(refused));
            opening.to_toml().lines().for_each(|key| _ = writeln!(text, "    {}", Printable(key)));
            let remarks = [
                (
                    opening.opens_a_write(),
                    "It OPENS A WRITE: the agent can send data and change things there.",
                ),
                (
                    opening.opens_a_private_address(),
                    "It OPENS A PRIVATE ADDRESS, inside your network.",
                ),
                (
                    opening.has_credential(),
                    "These requests get the credential of the rule that refused.",
                ),
                (!opening.opens_a_write(), "It opens no write."),
            ];
            for (_, remark) in remarks.iter().filter(|(applies, _)| *applies) {
                _ = write!(text, "\n{remark}");
            }
            text += "\n\n";
        }
        text
    }

    /// It starts from the text that is in force. The file may have been changed by the agent since.
    pub fn allow(&self, offers: &[Offer], term: Term) -> Result<(), Box<dyn Error>> {
        let generation = self.generation();
        let running = generation.files.config();
        let openings = offers.iter().map(|offer| offer.opening.clone());
        if openings.clone().any(|opening| running.policy.overtaken_by(&opening).is_none()) {
            return Err(STALE.into());
        }
        let (text, for_now) = match term {
            Term::Once if offers.iter().any(|offer| offer.has_sequels) => {
                return Err(SEQUELS.into());
            }
            Term::Once => (running.text.clone(), openings.map(Opening::for_one_use).collect()),
            Term::Run => (running.text.clone(), openings.collect()),
            Term::Always => (self.write_rules(running, openings)?, Vec::new()),
        };
        self.install(self.source.parse(&text)?, &for_now)?;
        for offer in offers {
            notice(format_args!(
                "allowed {:.6}: {}",
                offer.request_id,
                offer.opening.to_toml().trim_end().replace('\n', ", ")
            ));
        }
        Ok(())
    }

    /// Gives the policy file's new text.
    fn write_rules(
        &self,
        running: &Config,
        openings: impl Iterator<Item = Opening>,
    ) -> Result<String, Box<dyn Error>> {
        let (path, mut text) = (self.source.file.as_deref().ok_or(NO_FILE)?, self.source.read()?);
        if text != running.text {
            return Err(CHANGED.into());
        }
        for opening in openings {
            if opening.has_credential() {
                return Err(
                    "this rule needs a credential, so add it to the policy file yourself".into()
                );
            }
            // Each new rule shifts the numbers by which others are named.
            let before = self.source.parse(&text)?.policy;
            if before.position_of(&opening).is_some() {
                continue;
            }
            // The rule that refused may be an approval, which has the name of the rule below it.
            let overtaken = before.overtaken_by(&opening).or(running.policy.overtaken_by(&opening));
            let above = overtaken.and_then(|(_, rule)| rule.name.as_deref());
            text =
                with_rule(&text, &opening.to_toml(), above).ok_or("cannot edit the policy file")?;

            // The file's rules come before those of flags and presets.
            let meant =
                before.rules().iter().take_while(|rule| rule.name.as_deref() != above).count();
            let written = self.source.parse(&text)?.policy.position_of(&opening).unwrap_or(meant);
            if let Some(rule) = before.at_risk_from(&opening, written..meant) {
                let name = rule.label();
                return Err(format!("in the policy file it would come before {name:?}, and take its requests; leave out --always").into());
            }
        }
        grow(path, running.text.len(), &text)
            .map_err(|error| cannot("write", path.display(), error))?;
        Ok(text)
    }
}

/// In place, since a new file would not be read-only to an isolated command. The new end goes first,
/// so that a full disk leaves the file as it was.
fn grow(path: &Path, length: usize, text: &str) -> io::Result<()> {
    let (file, (start, end)) =
        (File::options().write(true).open(path)?, text.as_bytes().split_at(length));
    file.write_all_at(end, length as u64).inspect_err(|_| _ = file.set_len(length as u64))?;
    file.write_all_at(start, 0)?;
    file.sync_all()
}

const NO_FILE: &str = "--always needs a policy file, and this run has none; leave it out, or start the run with --config FILE";
const CHANGED: &str = "the policy file has changed since it was loaded; read it, run `fetchgate reload`, and try again";
pub(super) const STALE: &str =
    "the policy has changed since that refusal; have the agent try again";
const SEQUELS: &str =
    "git needs several requests for this, so one use would not do; leave out --once";
