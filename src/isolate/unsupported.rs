//! Other systems have no such namespaces.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::SocketKind;

pub enum Keeper {}

impl Keeper {
    pub fn start(_: Command) -> io::Result<Self> {
        Err(unsupported())
    }

    pub fn id(&self) -> u32 {
        match *self {}
    }

    pub fn socket(&self, _: SocketKind) -> io::Result<OwnedFd> {
        match *self {}
    }
}

pub fn keep(_: &Path) -> io::Result<()> {
    Err(unsupported())
}

pub fn enter(_: u32, _: &Path, _: &[PathBuf], _: &[OsString]) -> io::Error {
    unsupported()
}

fn unsupported() -> io::Error {
    io::Error::other(
        "--isolate needs Linux. Use a Linux virtual machine, or leave the flag out: \
         then only programs that obey the proxy variables are guarded",
    )
}
