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
    /// Of both lists, in order.
    identities: Vec<Option<(u64, u64)>>,
}

impl Protected {
    pub fn now(config: &Config) -> Self {
        let read_only: Vec<_> =
            config.files.public.iter().chain(&config.log.file).cloned().collect();
        let hidden = Vec::from_iter(config.files.secret.iter().cloned());
        let identities = read_only.iter().chain(&hidden).map(|path| identity(path)).collect();
        Self { read_only, hidden, identities }
    }

    /// The read-only files that have been replaced since.
    pub fn replaced(&self) -> impl Iterator<Item = &PathBuf> {
        let files = self.read_only.iter().zip(&self.identities);
        files.filter(|(path, was)| identity(path) != **was).map(|(path, _)| path)
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}
