//! What `fetchgate allow` does in a running daemon.

use std::error::Error;
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Daemon;
use crate::config::with_rule;
use crate::observe::{Offer, Printable, cannot, notice};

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
        let mut openings: Vec<_> = offers.iter().map(|offer| offer.opening.clone()).collect();
        if openings.iter().any(|opening| running.policy.overtaken_by(opening).is_none()) {
            return Err(
                "the policy has changed since that refusal; have the agent try again".into()
            );
        }
        let mut text = running.text.clone();
        match term {
            Term::Once => {
                openings = openings.into_iter().map(|opening| opening.for_one_use()).collect()
            }
            Term::Run => {}
            Term::Always => {
                let path = self.source.file.as_deref().ok_or(NO_FILE)?;
                if self.source.read()? != text {
                    return Err(CHANGED.into());
                }
                for opening in openings.drain(..) {
                    if opening.has_credential() {
                        return Err(
                            "this rule needs a credential, so add it to the policy file yourself"
                                .into(),
                        );
                    }
                    // Each new rule shifts the numbers by which others are named.
                    let written = self.source.parse(&text)?.policy;
                    let overtaken =
                        written.overtaken_by(&opening).or(running.policy.overtaken_by(&opening));
                    let above = overtaken.and_then(|(_, rule)| rule.name.as_deref());
                    text = with_rule(&text, &opening.to_toml(), above)
                        .ok_or("cannot edit the policy file")?;
                }
                self.source.parse(&text)?;
                grow(path, running.text.len(), &text)
                    .map_err(|error| cannot("write", path.display(), error))?;
            }
        }
        self.install(self.source.parse(&text)?, &openings)?;
        for offer in offers {
            notice(format_args!(
                "allowed {:.6}: {}",
                offer.request_id,
                offer.opening.to_toml().trim_end().replace('\n', ", ")
            ));
        }
        Ok(())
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
