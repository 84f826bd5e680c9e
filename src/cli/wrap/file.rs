//! Reads a configuration, and replaces it in one step.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::observe::cannot;

pub struct Snapshot<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Snapshot<'a> {
    pub fn read(path: &'a Path) -> io::Result<Self> {
        let text =
            fs::read_to_string(path).map_err(|error| cannot("read", path.display(), error))?;
        Ok(Self { path, text })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn replace(&self, text: &str) -> io::Result<()> {
        self.rename_over(text).map_err(|error| cannot("write", self.path.display(), error))
    }

    fn rename_over(&self, text: &str) -> io::Result<()> {
        // A symbolic link stays, and the file that it leads to is replaced.
        let target = self.path.canonicalize()?;
        let old = target.metadata()?;
        if !old.is_file() || old.permissions().readonly() {
            return Err(io::Error::other("it is read-only, or not a regular file"));
        }
        let mut new = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        new.write_all(text.as_bytes())?;
        fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        new.as_file().set_permissions(old.permissions())?;
        new.as_file().sync_all()?;
        // A running client may write to its own configuration at any time.
        if fs::read(&target)? != self.text.as_bytes() {
            return Err(io::Error::other("it changed meanwhile; close the client and try again"));
        }
        new.persist(target)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changed_since_it_was_read_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mcp.json");
        fs::write(&path, "first").unwrap();
        let snapshot = Snapshot::read(&path).unwrap();
        fs::write(&path, "other").unwrap();
        assert!(snapshot.replace("ours").unwrap_err().to_string().contains("changed meanwhile"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "other");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
