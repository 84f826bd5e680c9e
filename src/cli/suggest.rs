//! `fetchgate suggest`

mod policy;
mod traffic;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use clap::Args;

use super::{Done, Failure, print};
use crate::observe::{cannot, notice};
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
            if path == Path::new("-") {
                read(io::stdin().lock(), "stdin", &mut traffic)?;
            } else {
                let file =
                    File::open(path).map_err(|error| cannot("read", path.display(), error))?;
                read(BufReader::new(file), &path.display().to_string(), &mut traffic)?;
            }
        }
        if traffic.origins.is_empty() {
            notice("no request for an origin was found, so this policy allows nothing");
        }
        print(policy::write(&traffic))
    }
}

fn read(input: impl BufRead, name: &str, traffic: &mut Traffic) -> Result<(), Failure> {
    let mut lines = (1..).zip(input.split(b'\n')).peekable();
    while let Some((number, line)) = lines.next() {
        let line = line.map_err(|error| cannot("read", format!("{name}:{number}"), error))?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        // A container's log holds the notices too.
        if line.is_empty() || line.starts_with(b"fetchgate: ") {
            continue;
        }
        match serde_json::from_slice(line) {
            Ok(line) => traffic.add(line),
            // The log is still being written, or its writer was killed.
            Err(error) if error.is_eof() && lines.peek().is_none() => {
                notice(format_args!("{name}:{number} is cut short, and was left out"));
            }
            Err(error) => {
                return Err(Failure::Usage(format!(
                    "{name}:{number} is not an audit line in JSON ({error}); \
                     the log needs format = \"json\" or \"auto\" under [log]"
                )));
            }
        }
    }
    Ok(())
}
