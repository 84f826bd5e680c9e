//! The Unix socket through which `reload` and `allow` reach a daemon or a run. Unlike a signal, it
//! brings an answer back.
//!
//! They may share a state folder, so each has a socket of its own in `<state_dir>/control`. A request
//! is one line. An answer is a word on a line, and then any text.

mod server;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::daemon::Term;
use crate::observe::cannot;
pub use server::Control;

pub enum Request {
    Reload,
    Allow(Approval),
}

#[derive(Serialize, Deserialize)]
pub struct Approval {
    /// The start of a refused request's id.
    pub id: String,
    /// With none, it only asks what would be opened.
    pub term: Option<Term>,
    /// The API that the caller's variables name.
    pub url: Option<String>,
}

pub enum Answer {
    Ok(String),
    Failed(String),
    /// The request is not for this one.
    NotMine,
}

/// The sockets of a state folder.
pub struct Sockets {
    folder: PathBuf,
    /// Keeps `folder` valid.
    _open: File,
}

impl Sockets {
    pub fn at(state_dir: &Path) -> io::Result<Self> {
        let (folder, open) = (state_dir.join(FOLDER), File::open(state_dir.join(FOLDER))?);
        // A socket's path may have only about 100 bytes.
        let short = PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd()));
        Ok(Self { folder: if short.exists() { short } else { folder }, _open: open })
    }

    /// Each answer, with the name of the socket that gave it. It asks every daemon, and the runs
    /// whose socket's name starts with `runs`.
    pub fn ask_all(
        state_dir: &Path,
        runs: &str,
        request: &Request,
    ) -> io::Result<Vec<(PathBuf, Answer)>> {
        let failed =
            |error| cannot("reach the daemon whose state folder is", state_dir.display(), error);
        let sockets = match Self::at(state_dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            sockets => sockets.map_err(failed)?,
        };
        // Each at once, since a run that is suspended does not answer.
        std::thread::scope(|threads| {
            let ask = |name: PathBuf| {
                threads.spawn(|| sockets.ask(&name, request).map(|answer| (name, answer)))
            };
            let is_meant = |name: &PathBuf| {
                let name = name.to_string_lossy();
                name.starts_with(runs) || !name.starts_with(ANY_RUN)
            };
            let names = sockets.names().map_err(failed)?.into_iter().filter(is_meant);
            let asked: Vec<_> = names.map(ask).collect();
            asked
                .into_iter()
                .filter_map(|thread| thread.join().ok())
                .map(|it| it.map_err(failed))
                .collect()
        })
    }

    pub fn ask(&self, name: &Path, request: &Request) -> io::Result<Answer> {
        let mut daemon = match UnixStream::connect(self.folder.join(name)) {
            Err(error) if is_stale(&error) => return Ok(Answer::NotMine),
            connected => connected?,
        };
        let (line, patience) = match request {
            Request::Reload => (RELOAD.to_owned(), TO_CHANGE),
            Request::Allow(approval) => (
                serde_json::to_string(approval)?,
                if approval.term.is_some() { TO_CHANGE } else { TO_SHOW },
            ),
        };
        daemon.set_read_timeout(Some(patience))?;
        writeln!(daemon, "{line}")?;
        let answer = match io::read_to_string(daemon.take(MAX_ANSWER)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && patience == TO_SHOW => {
                String::new()
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(io::Error::other("it does not answer; is it suspended?"));
            }
            answer => answer?,
        };
        Ok(match answer.split_once('\n') {
            Some((OK, text)) => Answer::Ok(text.to_owned()),
            Some((FAILED, text)) => Answer::Failed(text.to_owned()),
            _ => Answer::NotMine,
        })
    }

    fn names(&self) -> io::Result<Vec<PathBuf>> {
        std::fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.file_name().into())).collect()
    }
}

/// How the socket's name starts for a run with this policy file. `reload` leaves other runs alone,
/// since an agent that is not isolated may have edited its own file.
pub fn run_prefix(policy: Option<&Path>) -> String {
    let path = policy.and_then(|file| file.canonicalize().ok()).unwrap_or_default();
    format!("{ANY_RUN}{}-", hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..4]))
}

/// Whether a failure to connect means that the socket's daemon is gone.
fn is_stale(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound)
}

pub const ANY_RUN: &str = "run-";
pub const FOLDER: &str = "control";
const RELOAD: &str = "reload";
const OK: &str = "ok";
const FAILED: &str = "failed";
const MAX_ANSWER: u64 = 1 << 20;
const TO_SHOW: Duration = Duration::from_secs(3);
/// Less than the 90 seconds that systemd gives to `ExecReload`.
const TO_CHANGE: Duration = Duration::from_mins(1);
