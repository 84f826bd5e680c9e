//! `fetchgate reload`

use std::io;

use super::control::request_reload;
use super::{Done, Failure, print};
use crate::config::Source;
use crate::observe::cannot;

pub fn run(source: &Source) -> Result<Done, Failure> {
    let state_dir = source.load()?.state_dir;
    let folder = state_dir.display();
    let results = request_reload(&state_dir)
        .map_err(|error| cannot("reach the daemon whose state folder is", &folder, error))?;
    let why = if results.is_empty() {
        format!(
            "no daemon is running with the state folder {folder}; \
             pass the --config and --state-dir that `serve` has"
        )
    } else if results.contains(&false) {
        "the daemon did not reload, so its old policy stays in force; its log says why. \
         A secret from a new environment variable takes a restart"
            .to_owned()
    } else {
        return print("ok: the daemon has reloaded its policy.\n");
    };
    Err(io::Error::other(why).into())
}
