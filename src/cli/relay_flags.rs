//! The flags that put the A2A relay in front of an agent.

use clap::Args;

use crate::config::{RelayFlag, Source, parse_base_url};
use crate::policy::Target;

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "A2A relay")]
pub struct RelayFlags {
    /// Listen on PORT for A2A requests from peers (other agents), check their files, and pass them
    /// to the agent on AGENT_PORT. By default ADDR is loopback
    #[arg(long, value_name = "[ADDR:]PORT:AGENT_PORT")]
    a2a: Option<RelayFlag>,

    /// The URL at which peers reach the --a2a port. It goes in the Agent Card and in links to files
    #[arg(long, value_name = "URL", value_parser = parse_base_url)]
    a2a_url: Option<Target>,
}

impl RelayFlags {
    pub fn apply(self, source: Source) -> Source {
        Source { a2a: self.a2a, a2a_url: self.a2a_url, ..source }
    }
}
