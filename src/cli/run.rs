//! `fetchgate run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::child::{self, Signals};
use super::env::{self, TOKEN_VARIABLE};
use super::relay_flags::RelayFlags;
use super::serve::raise_descriptor_limit;
use super::{Done, Failure, PolicyFlags, on_runtime};
use crate::config::{Config, Source};
use crate::daemon::Daemon;
use crate::observe::{Audience, notice};
use crate::policy::Secret;

/// Run a command behind a private proxy that lives as long as it does
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate run --tunnel api.example.com -- python agent.py
  fetchgate run --a2a 8080:8000 --peer billing.example.com -- python agent.py
  fetchgate run --browse --tunnel api.example.com -- coding-agent
  fetchgate run --allow http://localhost:11434 -- node agent.js
  fetchgate run --report --log audit.jsonl -- ./build.sh")]
pub struct Run {
    /// Hosts that the command should reach directly, separated by commas
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    no_proxy: String,

    /// Append audit lines to FILE, such as for `fetchgate suggest`
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Print no refusals
    #[arg(long, short)]
    quiet: bool,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,

    #[command(flatten)]
    policy: PolicyFlags,

    #[command(flatten)]
    relay: RelayFlags,
}

impl Run {
    pub(super) fn run(mut self, source: Source) -> Result<Done, Failure> {
        let source = std::mem::take(&mut self.relay).apply(source);
        let source =
            Source { log_file: self.log.take(), ..std::mem::take(&mut self.policy).apply(source) };
        let config = source.load()?;
        on_runtime(config.limits.threads, self.supervise(source, config))
    }

    async fn supervise(self, source: Source, config: Config) -> Result<Done, Failure> {
        let audience = if self.quiet { Audience::Command } else { Audience::Wrapper };
        let daemon = Daemon::private(source.clone(), config, audience)?;
        let generation = daemon.generation();
        let config = generation.gateway.config();
        if source.file.is_some() && !self.quiet {
            notice(format_args!("using {}", source.describe()));
        }
        for (name, address) in [("a2a", config.listen.a2a), ("links", config.listen.links)] {
            address
                .filter(|_| !self.quiet)
                .inspect(|address| notice(format_args!("{name} listener on {address}")));
        }
        let client = std::env::var(TOKEN_VARIABLE)
            .ok()
            .and_then(|token| config.client_with(&Secret::new(token)));

        let mut command = child::command(&self.command);
        // The point of a credential in the policy is that the agent never holds it.
        for name in &config.secret_variables {
            command.env_remove(name);
        }
        for (name, mut value) in
            env::variables(&config.listen.url(), client, &generation.trust, &self.no_proxy)
        {
            if let ("JAVA_TOOL_OPTIONS", Ok(present)) = (name, std::env::var(name)) {
                value = format!("{present} {value}");
            }
            command.env(name, value);
        }
        let signals = Signals::catch()?;
        let mut child = child::spawn(&mut command)?;
        // Only now, so that the command keeps the limit that it would have had.
        raise_descriptor_limit();
        let status = signals.supervise(&mut child).await?;
        // Its connections closed with it. What became of them has yet to be told.
        _ = tokio::time::timeout(LAST_CONNECTIONS, daemon.drain()).await;
        Ok(Done { status: child::exit_code(status), observer: Some(daemon.into_observer()) })
    }
}

const LAST_CONNECTIONS: Duration = Duration::from_millis(200);
