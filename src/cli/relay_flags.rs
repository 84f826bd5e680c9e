//! The flags that put the A2A relay in front of an agent.

use clap::Args;

use crate::config::{RelayFlag, Source, parse_base_url};
use crate::policy::Target;

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "A2A relay")]
pub struct RelayFlags {
    /// Take A2A requests on PORT for the agent on AGENT_PORT, and check their files. ADDR is
    /// loopback unless given
    #[arg(long, value_name = "[ADDR:]PORT:AGENT_PORT")]
    a2a: Option<RelayFlag>,

    /// How peers reach that port, for the Agent Card and for links
    #[arg(long, value_name = "URL", value_parser = parse_base_url)]
    a2a_url: Option<Target>,
}

impl RelayFlags {
    pub fn apply(self, source: Source) -> Source {
        Source { a2a: self.a2a, a2a_url: self.a2a_url, ..source }
    }
}
