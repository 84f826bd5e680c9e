//! `fetchgate run`

use std::ffi::OsString;

use clap::Args;

use super::child::{self, Signals};
use super::guard::{Guard, GuardFlags};
use super::{Done, Failure, on_runtime};
use crate::config::Source;
use crate::files::private_folder;
use crate::observe::{KeptLog, SharedTerminal, cannot, flush_notices};

/// Run a command behind a proxy of its own
///
/// On Linux the command has no other way out. Elsewhere it gets only the proxy variables, which a
/// program can ignore. By default it can download files from public https hosts, and nothing else:
/// name its model's API with --model. Each refusal is printed with what would allow the request. The
/// exit status is the command's.
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate run --preset codex
  fetchgate run --browse --model api.example.com -- coding-agent
  fetchgate run --a2a 8080:8000 --peer billing.example.com -- python agent.py
  fetchgate run --allow http://localhost:11434 --forward 5432 -- node agent.js
  fetchgate run --report --log audit.jsonl -- ./build.sh")]
pub struct Run {
    /// The command and its arguments [default: the preset's agent]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,

    #[command(flatten)]
    guard: GuardFlags,
}

impl Run {
    pub(super) fn run(self, source: Source) -> Result<Done, Failure> {
        let source = self.guard.apply(source);
        let config = source.load()?;
        let usual = || config.run.command.iter().map(OsString::from).collect();
        let command = Some(self.command).filter(|words| !words.is_empty()).unwrap_or_else(usual);
        if command.is_empty() {
            return Err(Failure::Usage(
                "give the command after --, or name an agent with --preset".to_owned(),
            ));
        }
        on_runtime(config.limits.threads, async {
            let has_own_servers = config.relay.is_none();
            let runs = config.state_dir.join(KeptLog::FOLDER);
            let guard = Guard::start(self.guard, source, config)?;
            let kept = private_folder(&runs).and_then(|()| KeptLog::create(&runs));
            guard
                .daemon
                .observer()
                .keep_in(kept.map_err(|error| cannot("write to", runs.display(), error))?);
            let mut signals = Signals::catch()?;
            // What start-up says must be out before the command can take the screen.
            flush_notices();
            let shared = SharedTerminal::begin();
            let mut child = guard.spawn(&command, has_own_servers, |_| {}).await?;
            let status = child::exit_code(
                guard.attend(signals.supervise(&mut child, || guard.drain_peers())).await?,
            );
            drop(shared);
            // An answer that the command has finished may still be on its way to a peer.
            tokio::select! { () = guard.drain_peers() => {}, _ = signals.next() => {} }
            Ok(Done { status, observer: Some(guard.finish(status).await) })
        })
    }
}
