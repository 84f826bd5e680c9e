//! The steps that only a process with a single thread can take. fetchgate runs its own binary again
//! for each.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use clap::{Args, Subcommand};

use super::system;

#[derive(Subcommand)]
pub enum Stage {
    /// Make the namespaces, and then sockets in them, as asked on stdin
    Keep { folder: PathBuf },
    /// Be the first process of the PID namespace
    Init,
    /// Join the keeper's namespaces, give up every other way out, and run the command
    Enter(Entry),
    /// Join them only to cover the files again
    Protect(Entry),
}

#[derive(Args, Default)]
pub struct Entry {
    pub keeper: u32,
    /// The daemon's private folder.
    pub folder: PathBuf,
    #[arg(long)]
    pub nested: bool,
    #[arg(long)]
    pub socket: Vec<PathBuf>,
    #[arg(long)]
    pub read_only: Vec<PathBuf>,
    #[arg(long)]
    pub hidden: Vec<PathBuf>,
    #[arg(long)]
    pub private: Vec<PathBuf>,
    /// What may not be renamed or deleted.
    #[arg(long)]
    pub pinned: Vec<PathBuf>,
    #[arg(long)]
    pub tripwire: Vec<PathBuf>,
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

impl Stage {
    /// The hidden subcommand that takes one.
    pub const COMMAND: &str = "isolate";

    pub(super) fn command(name: &str) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("fetchgate")
            .args([Self::COMMAND, name])
            .env(ALLOCATOR_OPTIONS, "background_thread:false");
        command
    }

    /// Gives the exit status.
    pub fn run(self) -> io::Result<u8> {
        match self {
            Self::Keep { folder } => system::keep(&folder),
            Self::Init => system::init(),
            Self::Enter(entry) => system::enter(&entry),
            Self::Protect(entry) => system::protect_again(&entry),
        }
    }
}

impl Entry {
    pub fn to_command(&self, stage: &str) -> Command {
        let mut command = Stage::command(stage);
        command
            .arg(self.keeper.to_string())
            .arg(&self.folder)
            .args(self.nested.then_some("--nested"));
        let lists = [
            ("--socket", &self.socket),
            ("--read-only", &self.read_only),
            ("--hidden", &self.hidden),
            ("--private", &self.private),
            ("--pinned", &self.pinned),
            ("--tripwire", &self.tripwire),
        ];
        for (flag, paths) in lists {
            paths.iter().for_each(|path| _ = command.arg(flag).arg(path));
        }
        command.arg("--").args(&self.command);
        command
    }
}

/// Unless told not to, jemalloc starts a thread before `main`.
pub const ALLOCATOR_OPTIONS: &str = "_RJEM_MALLOC_CONF";
