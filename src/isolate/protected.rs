//! The files of fetchgate's that an isolated command may not change, or may not read.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::Config;

/// As they are at one moment. A mount covers a file and not its path, so one that is replaced, as an
/// editor does on saving, has to be covered again.
#[derive(Clone, PartialEq)]
pub struct Protected {
    pub(super) read_only: Vec<PathBuf>,
    pub(super) hidden: Vec<PathBuf>,
    /// Folders that it must not see into.
    pub(super) private: Vec<PathBuf>,
    /// Of the files, in order.
    identities: Vec<Option<(u64, u64)>>,
}

impl Protected {
    pub fn now(config: &Config, private: Vec<PathBuf>) -> Self {
        let read_only: Vec<_> =
            config.files.public.iter().chain(&config.log.file).cloned().collect();
        let hidden = Vec::from_iter(config.files.secret.iter().cloned());
        let identities = read_only.iter().chain(&hidden).map(|path| identity(path)).collect();
        Self { read_only, hidden, private, identities }
    }

    pub fn again(&self, config: &Config) -> Self {
        Self::now(config, self.private.clone())
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}
