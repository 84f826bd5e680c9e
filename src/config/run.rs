//! `[run]`: how `run` and `mcp --guard` hold their command.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use super::referenced::{Reader, absolute};
use super::values::{Text, all};
use super::{file, parse_listen_address};
use crate::policy::Host;

/// From the file, or from flags, which add to the file's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// `None` to isolate where the system can.
    pub isolate: Option<bool>,
    pub nested: bool,
    pub forward: Vec<Forward>,
    pub publish: Vec<Published>,
    pub sockets: Vec<PathBuf>,
    /// Folders that the command gets empty, and for itself.
    pub private: Vec<PathBuf>,
    /// For when `run` is given none.
    pub command: Vec<String>,
}

/// The key `isolate`.
#[derive(Clone, Copy)]
pub(super) struct Isolate(pub Option<bool>);

/// `[HOST:]PORT`
#[derive(Clone, Debug, PartialEq)]
pub struct Forward {
    /// `None` for this machine's loopback.
    pub host: Option<Host>,
    pub port: u16,
}

/// `[ADDR:]PORT[:INNER]`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Published {
    pub listen: SocketAddr,
    pub inner: u16,
}

impl Run {
    pub(super) fn new(table: file::Run, flags: &Self, reader: &Reader) -> Self {
        let sockets = table.sockets.iter().map(|path| reader.path(path));
        Self {
            isolate: flags.isolate.or(table.isolate.and_then(|Text(Isolate(chosen))| chosen)),
            nested: flags.nested || table.nested,
            forward: [all(table.forward), flags.forward.clone()].concat(),
            publish: [all(table.publish), flags.publish.clone()].concat(),
            sockets: sockets.chain(flags.sockets.iter().map(|path| absolute(path))).collect(),
            private: table.private.iter().map(|path| reader.path(expand(path))).collect(),
            command: table.command,
        }
    }

    pub fn forwarded_on_loopback(&self) -> impl Iterator<Item = u16> {
        self.forward.iter().filter(|forward| forward.host.is_none()).map(|forward| forward.port)
    }
}

/// A preset has to name the folders of any user.
fn expand(path: &str) -> PathBuf {
    let path = path.replace("{uid}", &rustix::process::getuid().as_raw().to_string());
    let at_home = path.strip_prefix("~/").zip(std::env::home_dir());
    at_home.map_or(PathBuf::from(&path), |(rest, home)| home.join(rest))
}

impl FromStr for Forward {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let with_host = || {
            let (host, port) = Host::parse_with_port(text)?;
            Some(Self { host: Some(host).filter(|host| !host.is_loopback()), port: port? })
        };
        let forward = text.parse().ok().map(|port| Self { host: None, port }).or_else(with_host);
        forward
            .filter(|forward| forward.port != 0)
            .ok_or_else(|| "write PORT or HOST:PORT, as in 5432 or db.example.com:5432".to_owned())
    }
}

impl FromStr for Published {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let same_port =
            parse_listen_address(text).map(|listen| Self { listen, inner: listen.port() });
        let published = same_port.or_else(|| {
            let (listen, inner) = text.rsplit_once(':')?;
            Some(Self { listen: parse_listen_address(listen)?, inner: inner.parse().ok()? })
        });
        published
            .filter(|published| published.inner != 0 && published.listen.port() != 0)
            .ok_or_else(|| {
                "write PORT, PORT:INNER or ADDR:PORT:INNER, as in 3000 or 0.0.0.0:80:3000"
                    .to_owned()
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_publish_is_read() {
        for (text, listen, inner) in [
            ("3000", "127.0.0.1:3000", 3000),
            ("80:3000", "127.0.0.1:80", 3000),
            ("0.0.0.0:80", "0.0.0.0:80", 80),
            ("[::]:80:3000", "[::]:80", 3000),
        ] {
            assert_eq!(text.parse(), Ok(Published { listen: listen.parse().unwrap(), inner }));
        }
        for text in ["", "0", "80:0", "0:80", "host:80", "80:80:80", "70000"] {
            assert!(text.parse::<Published>().is_err(), "{text}");
        }
    }
}
