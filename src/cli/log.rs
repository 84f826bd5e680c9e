//! `fetchgate log`

mod summary;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::{Done, Failure, audit_lines, print};
use crate::config::Source;
use crate::observe::{KeptLog, cannot};
use summary::{Line, Summary};

/// Show what an agent did: its refusals first, and then each host
///
/// `run` keeps its audit lines in the state folder for seven days.
#[derive(Args)]
#[command(after_help = "Examples:\n  fetchgate log\n  fetchgate log --follow")]
pub struct Log {
    /// An audit log in JSON [default: the newest run's]
    file: Option<PathBuf>,

    /// Print each request on a line, and wait for more
    #[arg(long, short)]
    follow: bool,
}

impl Log {
    pub(super) fn run(self, source: &Source) -> Result<Done, Failure> {
        let path = match self.file {
            Some(file) => file,
            None => {
                let folder = source.find_state_dir()?.join(KeptLog::FOLDER);
                let none = || {
                    io::Error::other(format!("no run has left its lines in {}", folder.display()))
                };
                KeptLog::newest(&folder).ok_or_else(none)?
            }
        };
        if self.follow {
            return follow(&path);
        }
        let (mut summary, earlier) = (Summary::default(), KeptLog::earlier(&path));
        for path in earlier.exists().then_some(&earlier).into_iter().chain([&path]) {
            audit_lines::read_file(path, |line| summary.add(line))?;
        }
        let rest = match earlier.exists() {
            true => "The run was long, so its first lines may be gone. The latest are in",
            false => "Every line is in",
        };
        print(format!("{summary}\n{rest} {}\n", path.display()))
    }
}

/// Until it is interrupted.
fn follow(path: &Path) -> Result<Done, Failure> {
    let open = || {
        File::open(path).map(BufReader::new).map_err(|error| cannot("read", path.display(), error))
    };
    let (mut file, mut line) = (open()?, Vec::new());
    loop {
        // Looked at first, so that the old file is read to its end.
        let inode = file.get_ref().metadata()?.ino();
        let is_replaced = path.metadata().is_ok_and(|named| named.ino() != inode);
        let mut text = String::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            audit_lines::read(&line[..], &path.display().to_string(), |it: Line| {
                text += &format!("{it}\n")
            })?;
            line.clear();
        }
        print(text)?;
        match is_replaced {
            true => (file, line) = (open()?, Vec::new()),
            false => std::thread::sleep(LOOK_AGAIN),
        }
    }
}

const LOOK_AGAIN: Duration = Duration::from_millis(100);
