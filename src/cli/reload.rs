//! `fetchgate reload`

use std::io;

use super::control::{Answer, Request, Sockets, run_prefix};
use super::{Done, Failure, print};
use crate::config::Source;

pub fn run(source: &Source) -> Result<Done, Failure> {
    let state_dir = source.load()?.state_dir;
    let mut has_reloaded = false;
    for (_, answer) in
        Sockets::ask_all(&state_dir, &run_prefix(source.file.as_deref()), &Request::Reload)?
    {
        match answer {
            Answer::Ok(_) => has_reloaded = true,
            Answer::Failed(why) if why.is_empty() => {
                return Err(io::Error::other(NOT_RELOADED).into());
            }
            Answer::Failed(why) => return Err(io::Error::other(why).into()),
            Answer::NotMine => {}
        }
    }
    if has_reloaded {
        return print("ok: the daemon has reloaded its policy.\n");
    }
    let why = format!(
        "no daemon is running with the state folder {}; pass the --config and --state-dir that \
         `serve` or `run` has",
        state_dir.display()
    );
    Err(io::Error::other(why).into())
}

const NOT_RELOADED: &str = "the daemon did not reload, so its old policy stays in force; its log says why. \
    A secret from a new environment variable takes a restart";
