//! The command line. Each subcommand has a file of its own.

mod allow;
mod audit_lines;
mod check;
mod child;
mod control;
mod env;
mod explain;
mod failure;
mod get;
mod guard;
mod isolation_flags;
mod log;
mod mcp;
mod put;
pub mod redact;
mod relay_flags;
mod reload;
mod run;
mod serve;
mod store_flags;
mod suggest;
mod tools;
mod wrap;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_mangen::Man;

use crate::budget::connection_threads;
use crate::config::{DEFAULT_FILE, Preset, Source, parse_origin};
use crate::isolate::Stage;
use crate::mcp::{WORKER_COMMAND, work};
use crate::observe::{Observer, flush_notices, start_diagnostics};
use crate::policy::{HostPattern, Origin, Size};
use failure::Failure;

/// An egress proxy for AI agents. It keeps them away from private addresses, checks the size, type
/// and digest of the files they receive, and says why it refuses.
#[derive(Parser)]
#[command(name = "fetchgate", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    /// The policy file. Without one, the built-in policy applies
    #[arg(long, global = true, env = "FETCHGATE_CONFIG", value_name = "FILE")]
    #[arg(help_heading = GLOBAL_HEADING)]
    config: Option<PathBuf>,

    /// The folder for the certificate authority, stored files and the logs of runs [default:
    /// $XDG_STATE_HOME/fetchgate, or ~/.local/state/fetchgate]
    #[arg(long, global = true, env = "FETCHGATE_STATE_DIR", value_name = "DIR")]
    #[arg(help_heading = GLOBAL_HEADING)]
    state_dir: Option<PathBuf>,

    /// Print diagnostics on stderr. For one module only, set a variable instead, such as
    /// FETCHGATE_LOG=fetchgate::net::upstream=debug
    #[arg(long, global = true, help_heading = GLOBAL_HEADING)]
    verbose: bool,

    #[command(subcommand)]
    command: Command,
}

const LOG_VARIABLE: &str = "FETCHGATE_LOG";

const GLOBAL_HEADING: &str = "Global options";

const EXAMPLES: &str = "\
Examples:
  Check the files that peers send to an A2A (Agent2Agent) agent:
    fetchgate run --a2a 8080:8000 --model api.example.com -- python agent.py
  Let a coding agent install and clone, but not push or reach private hosts:
    fetchgate run --preset codex
  Keep an MCP (Model Context Protocol) server's files out of the model:
    fetchgate mcp -- npx -y @modelcontextprotocol/server-filesystem .
  Download one file, and check that it is a PDF:
    fetchgate get https://example.com/a.pdf -o a.pdf --type application/pdf

Exit status: 0 done, 1 failed, 2 usage or config error, 3 refused by a check.";

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Run(run::Run),
    Allow(allow::Allow),
    Log(log::Log),
    Env(env::Env),
    Get(get::Get),
    Put(put::Put),
    Mcp(mcp::Mcp),
    Tools(tools::Tools),
    Wrap(wrap::Wrap),
    /// Remove file bytes and URL signatures from JSON, so that it can be logged
    ///
    /// It reads JSON or JSON Lines on stdin, and writes to stdout.
    #[command(after_help = "Example:\n  fetchgate redact < task.json")]
    Redact,
    Explain(explain::Explain),
    Suggest(suggest::Suggest),
    /// Validate the policy file, and warn of rules that can never match
    #[command(after_help = "Example:\n  fetchgate check --config fetchgate.toml")]
    Check,
    /// Make a running daemon or `run` read its policy file again
    ///
    /// If the file has a mistake, this fails and the old policy stays in force.
    #[command(after_help = "Example:\n  fetchgate reload --config fetchgate.toml")]
    Reload,
    /// Print the default policy file, with comments
    #[command(after_help = "Example:\n  fetchgate init > fetchgate.toml")]
    Init {
        /// Print this preset instead: claude, codex, gemini or opencode
        #[arg(long, value_name = "NAME")]
        preset: Option<Preset>,
    },
    /// Print shell completions
    #[command(
        after_help = "Example:\n  fetchgate completions fish > ~/.config/fish/completions/fetchgate.fish"
    )]
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
    /// Print the man page, for packaging
    #[command(hide = true)]
    Man,
    /// Convert or search the document on stdin, for `tools`
    #[command(hide = true, name = WORKER_COMMAND)]
    Worker {
        memory: u64,
    },
    /// A step of isolating a command
    #[command(hide = true, name = Stage::COMMAND, subcommand)]
    Isolate(Stage),
}

// The most common settings, for use without a policy file. A doc comment here would replace the
// description of each command that has them.
#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Policy")]
struct PolicyFlags {
    /// Open what one coding agent needs: claude, codex, gemini or opencode. Flags and --config add
    /// to it
    #[arg(long, value_name = "NAME")]
    preset: Option<Preset>,

    /// Allow plain http, on port 80
    #[arg(long)]
    allow_http: bool,

    /// Let programs read the web as they would without a proxy: install, clone and download, but
    /// not push
    #[arg(long)]
    browse: bool,

    /// Log what the policy would refuse, and let it through. Private addresses, plain http, other
    /// ports and files that are not as declared are still refused
    #[arg(long)]
    report: bool,

    /// Follow up to N redirects, checking each one [default: 0]
    #[arg(long, value_name = "N")]
    max_redirects: Option<u8>,

    /// Refuse a file larger than SIZE [default: 50MiB; with --browse, 10GiB unless a peer chose it]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,

    /// Let the agent call its model's API at HOST, and hold the URLs and hosted tools in those calls to
    /// the policy; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    model: Vec<HostPattern>,

    /// Pass HTTPS to HOST without decrypting or checking it, or ssh to HOST:22; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    tunnel: Vec<HostPattern>,

    /// Let the agent call the peer (another A2A agent) at HOST, and check the files in its answers;
    /// may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    peer: Vec<HostPattern>,

    /// Allow any request to one private service, such as http://localhost:11434; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = parse_origin)]
    allow: Vec<Origin>,
}

impl PolicyFlags {
    fn apply(self, source: Source) -> Source {
        Source {
            preset: self.preset,
            allow_http: self.allow_http,
            browse: self.browse,
            report: self.report,
            max_redirects: self.max_redirects,
            max_size: self.max_size,
            model: self.model,
            tunnel: self.tunnel,
            peer: self.peer,
            allow: self.allow,
            ..source
        }
    }
}

/// The result of a command that ran to its end.
#[derive(Default)]
struct Done {
    status: u8,
    /// Flushed last, once the requests that were cut off have written their lines.
    observer: Option<Arc<Observer>>,
}

/// Runs the `fetchgate` command with this process's arguments.
pub fn main() -> ExitCode {
    let Cli { config, state_dir, verbose, command } = Cli::parse();
    let source = Source { file: config, state_dir, ..Source::default() };
    let filter = std::env::var(LOG_VARIABLE).unwrap_or_default();
    let diagnostics = start_diagnostics(verbose, &filter)
        .map_err(|why| Failure::Usage(format!("{LOG_VARIABLE}: {why}")));
    let done = diagnostics.and_then(|()| command.run(source)).unwrap_or_else(|failure| {
        flush_notices();
        Done { status: failure.report(), observer: None }
    });
    done.observer.inspect(|observer| observer.finish());
    flush_notices();
    ExitCode::from(done.status)
}

impl Command {
    fn run(self, source: Source) -> Result<Done, Failure> {
        match self {
            Self::Serve(command) => command.run(source),
            Self::Run(command) => command.run(source),
            Self::Allow(command) => command.run(&source),
            Self::Log(command) => command.run(&source),
            Self::Env(command) => command.run(&source),
            Self::Get(command) => on_runtime(1, command.run(source)),
            Self::Explain(command) => on_runtime(1, command.run(source)),
            Self::Put(command) => on_runtime(1, command.run(&source)),
            Self::Mcp(command) => command.run(source),
            Self::Tools(command) => on_runtime(1, command.run(source)),
            Self::Wrap(command) => command.run(&source),
            Self::Worker { memory } => match work(memory)? {},
            Self::Isolate(stage) => Ok(Done { status: stage.run()?, observer: None }),
            Self::Redact => redact::run(&source),
            Self::Suggest(command) => command.run(),
            Self::Check => check::run(&source),
            Self::Reload => reload::run(&source),
            Self::Init { preset } => print(preset.map_or(DEFAULT_FILE, |preset| preset.text)),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "fetchgate", &mut script);
                print(script)
            }
            Self::Man => print(man_page()?),
        }
    }
}

/// One page, with a section for each subcommand.
fn man_page() -> io::Result<Vec<u8>> {
    let command = Cli::command();
    let (top, mut page) = (Man::new(command.clone()), Vec::new());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let man =
            Man::new(subcommand.clone().bin_name(format!("fetchgate {}", subcommand.get_name())));
        let mut sections = Vec::new();
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        writeln!(page, ".SH \"FETCHGATE {}\"", subcommand.get_name().to_uppercase())?;
        page.extend(String::from_utf8_lossy(&sections).replace(".SH ", ".SS ").bytes());
    }
    writeln!(page, ".SH EXAMPLES\n.nf\n{}\n.fi", EXAMPLES.trim_start_matches("Examples:\n"))?;
    Ok(page)
}

/// `threads` serve the connections. Disk work and long computations go to others.
fn on_runtime(
    threads: usize,
    command: impl Future<Output = Result<Done, Failure>>,
) -> Result<Done, Failure> {
    let runtime = connection_threads(threads)?;
    let done = runtime.block_on(command);
    // This drops the tasks that are left. A thread that is stuck on stdin is not waited for.
    runtime.shutdown_timeout(std::time::Duration::from_millis(250));
    done
}

/// Unlike `print!`, this does not panic when the reader has gone.
fn print(output: impl AsRef<[u8]>) -> Result<Done, Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(output.as_ref())?;
    stdout.flush()?;
    Ok(Done::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_argument_of_a_listed_command_is_described() {
        let top = Cli::command();
        for command in top.get_subcommands().filter(|it| !it.is_hide_set()).chain([&top]) {
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command}: {}", argument.get_id());
            }
        }
    }
}
