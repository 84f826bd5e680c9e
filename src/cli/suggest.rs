//! `fetchgate suggest`

mod policy;
mod traffic;

use std::path::PathBuf;

use clap::Args;

use super::{Done, Failure, audit_lines, print};
use crate::observe::notice;
use traffic::Traffic;

/// Print a policy that allows the traffic in an audit log, and denies the rest
#[derive(Args)]
#[command(after_help = "\
Example:
  fetchgate run --report --log audit.jsonl -- ./build.sh
  fetchgate suggest audit.jsonl > fetchgate.toml")]
pub struct Suggest {
    /// Audit logs in JSON, from `run --log` or `serve` [default: stdin]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Suggest {
    pub(super) fn run(mut self) -> Result<Done, Failure> {
        if self.files.is_empty() {
            self.files.push("-".into());
        }
        let mut traffic = Traffic::default();
        for path in &self.files {
            audit_lines::read_file(path, |line| traffic.add(line))?;
        }
        if traffic.origins.is_empty() {
            notice("no request for an origin was found, so this policy allows nothing");
        }
        print(policy::write(&traffic))
    }
}
