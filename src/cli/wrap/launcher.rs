//! How an entry starts this fetchgate. A client has its own `PATH` and working folder, and strips
//! the environment, so every path is a full one.

use std::path::{self, Path, PathBuf};
use std::{env, io};

use crate::config::Source;
use crate::json::quote;
use crate::observe::cannot;

pub struct Launcher {
    pub program: String,
    /// Each flag that was given, with its value.
    pub flags: Vec<(&'static str, String)>,
}

impl Launcher {
    pub fn new(source: &Source) -> io::Result<Self> {
        let given = [(CONFIG_FLAG, &source.file), (STATE_DIR_FLAG, &source.state_dir)];
        let given = given.into_iter().filter_map(|(flag, path)| Some((flag, path.as_ref()?)));
        let flags = given.map(|(flag, path)| Ok((flag, full(path)?))).collect::<io::Result<_>>()?;
        let program = full(&own_path()?)?;
        // The name is how a later run knows that an entry is wrapped.
        if !is_fetchgate(&program) {
            return Err(cannot("wrap with", program, "rename it to fetchgate"));
        }
        Ok(Self { program, flags })
    }

    /// The quoted arguments for `subcommand`. JSON's escapes are TOML's too.
    pub fn args(&self, subcommand: &str, rest: &[&str]) -> Vec<String> {
        let flags = self.flags.iter().flat_map(|(flag, value)| [*flag, value]);
        [subcommand].into_iter().chain(flags).chain(rest.iter().copied()).map(quote).collect()
    }
}

/// A download or a package may have a version or a platform after the name.
pub fn is_fetchgate(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    name.split(['-', '@']).next() == Some("fetchgate")
}

/// Prefers a link to this binary: one on `PATH`, or the one that started it. Package managers keep
/// such a link across upgrades, and remove the versioned file that it leads to.
fn own_path() -> io::Result<PathBuf> {
    let binary = env::current_exe()?.canonicalize()?;
    let search_path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&search_path).map(|folder| folder.join("fetchgate"));
    let mut names = on_path.chain(env::args_os().next().map(PathBuf::from));
    Ok(names.find(|name| name.canonicalize().is_ok_and(|it| it == binary)).unwrap_or(binary))
}

fn full(path: &Path) -> io::Result<String> {
    let full = path::absolute(path)?.into_os_string().into_string();
    full.map_err(|_| cannot("name", path.display(), "a configuration holds only UTF-8"))
}

pub const CONFIG_FLAG: &str = "--config";
pub const STATE_DIR_FLAG: &str = "--state-dir";
