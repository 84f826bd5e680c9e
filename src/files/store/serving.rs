//! Tells the other processes on a state folder that links are being served, by a lock on a file
//! there. The lock ends with its process, however that ends.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;

use super::links::bases;
use crate::config::Config;
use crate::policy::Digest;
use crate::refusal::{Code, Refusal};

pub struct Serving {
    _lock: File,
}

impl Serving {
    /// `None` if `config` has no listener for links.
    pub fn announce(config: &Config) -> io::Result<Option<Self>> {
        let Some(path) = path(config).filter(|_| config.listen.faces_peers()) else {
            return Ok(None);
        };
        let lock = File::options().create(true).read(true).append(true).open(path)?;
        lock.lock_shared().map(|()| Some(Self { _lock: lock }))
    }

    pub fn check(config: &Config) -> Result<(), Refusal> {
        // Two that look at once would each take the other's lock for a daemon's.
        let _turn = File::open(&config.state_dir).and_then(|folder| folder.lock().map(|()| folder));
        let file = path(config).and_then(|path| File::open(path).ok());
        if file.is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
            return Ok(());
        }
        let message = "no running fetchgate serves links, so this one would not work";
        Err(Refusal::new(Code::LinksNotConfigured, message).hint(
            "Start `fetchgate serve` with this policy file and state folder, or name a daemon with --daemon.",
        ))
    }
}

/// Named for the links' URL and their store.
fn path(config: &Config) -> Option<PathBuf> {
    let links = format!("{} {}", bases(config).next()?, config.store.location);
    Some(
        config
            .state_dir
            .join(format!("links-{:.16}.lock", Digest::of(links.as_bytes()).to_string())),
    )
}
