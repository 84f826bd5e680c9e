//! Other systems have no such namespaces.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use super::{Entry, SocketEntry, SocketKind};

pub enum Keeper {}

pub struct SocketTable;

pub struct Resets;

impl Keeper {
    pub fn start(_: Command) -> io::Result<Self> {
        Err(unsupported())
    }

    pub fn id(&self) -> u32 {
        match *self {}
    }

    pub fn socket(&self, _: SocketKind, _: bool) -> io::Result<OwnedFd> {
        match *self {}
    }

    pub fn end(&mut self) {}
}

impl SocketTable {
    pub fn of_this_machine() -> io::Result<Self> {
        Err(unsupported())
    }

    pub fn listeners(&self) -> io::Result<Vec<SocketEntry>> {
        Err(unsupported())
    }

    pub fn peer(&self, _: SocketAddr, _: SocketAddr) -> io::Result<Option<SocketEntry>> {
        Err(unsupported())
    }
}

impl From<OwnedFd> for SocketTable {
    fn from(_: OwnedFd) -> Self {
        Self
    }
}

impl Resets {
    pub fn new(_: OwnedFd, _: bool) -> io::Result<Self> {
        Err(unsupported())
    }

    pub async fn next(&self) -> Option<SocketAddr> {
        None
    }
}

pub fn keep(_: &Path) -> io::Result<u8> {
    Err(unsupported())
}

pub fn init() -> io::Result<u8> {
    Err(unsupported())
}

pub fn enter(_: &Entry) -> io::Result<u8> {
    Err(unsupported())
}

pub fn protect_again(_: &Entry) -> io::Result<u8> {
    Err(unsupported())
}

fn unsupported() -> io::Error {
    io::Error::other("isolation needs Linux, which a virtual machine can give")
}
