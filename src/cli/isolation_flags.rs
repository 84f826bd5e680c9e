//! The flags that add to `[run]`.

use std::path::PathBuf;

use clap::Args;

use crate::config::{Forward, Published, Run};

// A doc comment here would replace the description of each command that has them.
#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Isolation")]
pub struct IsolationFlags {
    /// Fail if the command cannot be cut off from the network. By default it is cut off where the
    /// system allows that, as Linux does
    #[arg(long, overrides_with = "no_isolate")]
    isolate: bool,

    /// Set only the proxy variables, which a program can ignore
    #[arg(long, conflicts_with_all = ["nested", "forward", "publish", "socket"])]
    no_isolate: bool,

    /// Let the command mount, so that its own sandbox works. Unix sockets that are made outside
    /// later are then open to it
    #[arg(long)]
    nested: bool,

    /// Let the command reach one TCP service, with any protocol and unchecked. By default HOST is
    /// this machine's loopback; may be repeated
    #[arg(long, value_name = "[HOST:]PORT", value_delimiter = ',')]
    forward: Vec<Forward>,

    /// Listen on PORT, and pass connections to the command's port INNER. By default ADDR is loopback
    /// and INNER is PORT; may be repeated
    #[arg(long, value_name = "[ADDR:]PORT[:INNER]")]
    publish: Vec<Published>,

    /// Let the command reach the Unix socket at PATH, or every socket in that folder; may be repeated
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
}

impl From<IsolationFlags> for Run {
    fn from(flags: IsolationFlags) -> Self {
        let IsolationFlags { isolate, no_isolate, nested, forward, publish, socket } = flags;
        let isolate = (isolate || no_isolate).then_some(isolate);
        Self { isolate, nested, forward, publish, sockets: socket, command: Vec::new() }
    }
}
