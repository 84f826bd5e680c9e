//! The audit lines that `run` keeps in the state folder, for `fetchgate log`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

/// One run's lines. Once its file is full, that becomes the [`Self::earlier`] one.
pub struct KeptLog {
    path: PathBuf,
    file: File,
    size: usize,
}

impl KeptLog {
    /// In `state_dir`.
    pub const FOLDER: &str = "runs";

    /// It also removes what is too old, or too much.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let mut room = MOST_IN_ALL;
        for (nth, path) in files_in(folder).into_iter().rev().enumerate() {
            let Ok(file) = path.metadata() else { continue };
            room = room.saturating_sub(file.len());
            let is_old = file.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR);
            if is_old || room == 0 || nth >= MOST_FILES {
                // Another run may have been quicker.
                _ = fs::remove_file(path);
            }
        }
        let start = Timestamp::now().strftime("%Y%m%dT%H%M%S%.6f");
        let path = folder.join(format!("{start}-{:04x}.jsonl", rand::random::<u16>()));
        Ok(Self { file: new_file(&path)?, path, size: 0 })
    }

    pub fn newest(folder: &Path) -> Option<PathBuf> {
        files_in(folder).into_iter().rfind(|path| path.extension().is_some_and(|it| it == "jsonl"))
    }

    pub fn earlier(path: &Path) -> PathBuf {
        path.with_extension("jsonl-earlier")
    }
}

/// It is given whole lines.
impl Write for KeptLog {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if self.size >= LARGEST_FILE {
            // The file is gone if a later run has needed its room.
            _ = fs::rename(&self.path, Self::earlier(&self.path));
            (self.file, self.size) = (new_file(&self.path)?, 0);
        }
        self.size += lines.len();
        self.file.write_all(lines).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn new_file(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).mode(0o600).open(path)
}

/// Oldest first.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_ours =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "jsonl" || it == "jsonl-earlier");
    let mut files: Vec<_> = entries.filter(is_ours).collect();
    files.sort();
    files
}

const KEPT_FOR: Duration = Duration::from_hours(7 * 24);
/// About 35,000 lines.
const LARGEST_FILE: usize = 16 << 20;
const MOST_IN_ALL: u64 = 256 << 20;
const MOST_FILES: usize = 1000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_keeps_two_files_at_most_and_a_later_one_removes_them_after_a_week() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = KeptLog::create(folder.path()).unwrap();
        for letter in *b"abc" {
            log.write_all(&vec![letter; LARGEST_FILE]).unwrap();
        }
        let first = |path| fs::read(path).unwrap()[0];
        assert_eq!(files_in(folder.path()).into_iter().map(first).collect::<Vec<_>>(), b"cb");

        let long_ago = std::time::SystemTime::now() - KEPT_FOR - Duration::from_secs(1);
        log.file.set_modified(long_ago).unwrap();
        let later = KeptLog::create(folder.path()).unwrap();
        assert_eq!(files_in(folder.path()), [KeptLog::earlier(&log.path), later.path]);
    }
}
