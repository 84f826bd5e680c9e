//! The flags that leave a command no way round the proxy.

use std::path::PathBuf;

use clap::{Args, value_parser};

use super::Failure;
use crate::config::Config;
use crate::isolate::{Openings, Published};

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Isolation")]
pub struct IsolateFlags {
    /// Cut the command off from the network except through the proxy, even if it ignores proxy
    /// variables. Needs Linux, but not root
    #[arg(long)]
    isolate: bool,

    /// Let the isolated command reach PORT on this machine's loopback, unchecked; may be repeated
    #[arg(long, value_name = "PORT", requires = "isolate", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    forward: Vec<u16>,

    /// Listen on PORT, and pass connections to the isolated command's port INNER. By default ADDR
    /// is loopback and INNER is PORT; may be repeated
    #[arg(long, value_name = "[ADDR:]PORT[:INNER]", requires = "isolate")]
    publish: Vec<Published>,

    /// Let the isolated command reach the Unix socket at PATH, or every socket in that folder; may
    /// be repeated
    #[arg(long, value_name = "PATH", requires = "isolate")]
    socket: Vec<PathBuf>,
}

impl IsolateFlags {
    /// `None` without `--isolate`.
    pub fn openings(&self, config: &Config) -> Result<Option<Openings>, Failure> {
        let find = |path: &PathBuf| {
            let missing = |error| Failure::Usage(format!("--socket {}: {error}", path.display()));
            path.canonicalize().map_err(missing)
        };
        let sockets = self.socket.iter().map(find).collect::<Result<_, _>>()?;
        let openings =
            Openings { forwarded: self.forward.clone(), published: self.publish.clone(), sockets };
        openings.check(config).map_err(Failure::Usage)?;
        Ok(self.isolate.then_some(openings))
    }
}
