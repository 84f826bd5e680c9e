//! The files of fetchgate's that an isolated command may not change, or may not read.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Entry;
use crate::config::Config;

/// As they are at one moment. A mount covers a file and not its path, so one that is replaced, as an
/// editor does on saving, has to be covered again.
#[derive(Clone, PartialEq)]
pub struct Protected {
    read_only: Vec<PathBuf>,
    hidden: Vec<PathBuf>,
    /// Folders that it must not see into.
    private: Vec<PathBuf>,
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

    /// The files that have been replaced since.
    pub fn replaced(&self) -> impl Iterator<Item = &PathBuf> {
        let files = self.read_only.iter().chain(&self.hidden).zip(&self.identities);
        files.filter(|(path, was)| identity(path) != **was).map(|(path, _)| path)
    }

    /// Links are followed here, since inside, one that is in a private folder cannot be seen.
    pub(super) fn into_entry(self) -> Entry {
        let mut way = BTreeSet::new();
        let mut resolve = |paths: Vec<PathBuf>| {
            // A log may be a terminal, and a policy or a secret may have come through a pipe.
            let is_stream = |path: &PathBuf| path.exists() && !path.is_file() && !path.is_dir();
            let paths = paths.into_iter().filter(|path| !is_stream(path));
            let paths = paths.inspect(|path| note_way_to(path, &mut way));
            paths.map(|path| fs::canonicalize(&path).unwrap_or(path)).collect()
        };
        let [read_only, hidden, private] =
            [self.read_only, self.hidden, self.private].map(&mut resolve);
        Entry { read_only, hidden, private, pinned: Vec::from_iter(way), ..Entry::default() }
    }
}

/// Notes `path`, and each folder and link that it leads through. A mount moves with a folder that is
/// renamed, and leaves its path free for another file.
fn note_way_to(path: &Path, way: &mut BTreeSet<PathBuf>) {
    for step in std::path::absolute(path).unwrap_or_default().ancestors() {
        let Some((Ok(parent), name)) = step.parent().map(fs::canonicalize).zip(step.file_name())
        else {
            continue;
        };
        let step = parent.join(name);
        if way.insert(step.clone())
            && let Ok(target) = fs::read_link(step)
        {
            note_way_to(&parent.join(target), way);
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}
