//! `fetchgate mcp`

use std::ffi::OsString;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::BufReader;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::child::{self, Signals};
use super::store_flags::StoreFlags;
use super::{Done, Failure};
use crate::budget::Budget;
use crate::config::Source;
use crate::gateway::GatewayClient;
use crate::mcp::{Endpoint, Relay, Transport};
use crate::observe::notice;
use crate::upstream::{Roots, named_endpoint_client};

/// Wrap an MCP server, so that the model sees short handles instead of files
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate mcp -- npx -y @modelcontextprotocol/server-filesystem ~/Documents
  fetchgate mcp --url https://mcp.example.com/mcp --header \"Authorization: Bearer $TOKEN\"")]
pub struct Mcp {
    /// A Streamable HTTP server, in place of a command
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,

    /// A header for --url, as "Name: value"; may be repeated
    #[arg(long, value_name = "HEADER", requires = "url", conflicts_with = "command")]
    header: Vec<String>,

    #[command(flatten)]
    store: StoreFlags,

    /// The server's command and its arguments
    #[arg(required_unless_present = "url", trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Mcp {
    pub(super) async fn run(self, source: &Source) -> Result<Done, Failure> {
        let config = Arc::new(source.load()?);
        let roots = Roots::load(&config);
        let budget = Budget::new(&config.limits);
        let gateway = self.store.open(&config, &roots, &budget)?;
        // MCP clients strip the environment, so this may not be the store that the user expects.
        match &gateway {
            GatewayClient::Daemon(daemon) => {
                notice(format_args!("keeping files in the store of the daemon at {}", daemon.url()))
            }
            GatewayClient::Local { gateway, .. } => {
                notice(format_args!("keeping files in the store at {}", config.store.location));
                gateway.start_sweeping();
            }
        }
        let signals = Signals::catch()?;
        let relay = |server| Relay::new(gateway, server, &config, budget);
        let status = match &self.url {
            None => relay_child(&self.command, relay, signals).await?,
            Some(url) => {
                let endpoint = Endpoint::new(
                    named_endpoint_client(&roots, None)?,
                    parse_url(url)?,
                    parse_headers(&self.header)?,
                );
                relay_http(relay(Transport::Http(Arc::new(endpoint))), signals).await
            }
        };
        Ok(Done { status, observer: None })
    }
}

async fn relay_http(relay: Arc<Relay>, mut signals: Signals) -> u8 {
    let client = async {
        read_client(&relay).await;
        _ = timeout(LAST_ANSWERS, relay.settled()).await;
    };
    let status = tokio::select! {
        () = client => 0,
        signal = signals.next() => 128 + signal as u8,
    };
    relay.hang_up().await;
    status
}

async fn relay_child(
    words: &[OsString],
    relay: impl FnOnce(Transport) -> Arc<Relay>,
    mut signals: Signals,
) -> Result<u8, Failure> {
    // A group of its own, so that what a launcher such as npx starts is stopped with it.
    let mut child = child::spawn(
        child::command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0),
    )?;
    let group = child.id().map(|id| Pid::from_raw(id as i32));
    // An error means that the group is gone already.
    let signal_group = |signal| group.inspect(|&group| _ = killpg(group, signal));
    let relay = relay(Transport::child(child.stdin.take()));
    let (reader, output) = (relay.clone(), child.stdout.take());
    let output_end = CancellationToken::new();
    let at_end = output_end.clone().drop_guard();
    tokio::spawn(async move {
        if let Some(output) = output {
            reader.read_server(BufReader::with_capacity(BUFFER, output)).await;
        }
        drop(at_end);
    });
    let output_ended = || output_end.cancelled();

    let wind_down = async {
        tokio::select! {
            () = read_client(&relay) => {}
            () = output_ended() => {}
        }
        // The write that holds its input may be stuck.
        _ = timeout(GRACE, relay.hang_up()).await;
        tokio::select! {
            _ = timeout(LAST_ANSWERS, relay.settled()) => {}
            () = output_ended() => {}
        }
        sleep(OWN_EXIT).await;
        Signal::SIGTERM
    };
    let stop = async {
        let pass_signals = async {
            loop {
                match signals.next().await {
                    signal @ (Signal::SIGUSR1 | Signal::SIGUSR2) => _ = signal_group(signal),
                    signal => return signal,
                }
            }
        };
        signal_group(
            tokio::select! { signal = wind_down => signal, signal = pass_signals => signal },
        );
        sleep(GRACE).await;
        signal_group(Signal::SIGKILL);
        std::future::pending().await
    };
    let status = tokio::select! { status = child.wait() => status?, never = stop => never };
    signal_group(Signal::SIGKILL);

    // What it wrote before it exited is still owed to the client.
    tokio::select! {
        () = output_ended() => {}
        () = async { sleep(GRACE).await; relay.settled().await } => {}
        () = sleep(LAST_ANSWERS) => {}
    }
    _ = timeout(GRACE, relay.abandon(&format!("the MCP server exited ({status})"))).await;
    Ok(child::exit_code(status))
}

async fn read_client(relay: &Arc<Relay>) {
    // In a task, so that it runs on the same thread as the rest of the relay.
    _ = tokio::spawn(
        relay.clone().read_client(BufReader::with_capacity(BUFFER, tokio::io::stdin())),
    )
    .await;
}

/// Neither error repeats its input, which may hold a key.
fn parse_url(url: &str) -> Result<reqwest::Url, Failure> {
    let url = reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Failure::Usage("--url takes an http or https URL".to_owned()))
}

fn parse_headers(lines: &[String]) -> Result<HeaderMap, Failure> {
    let parse = |line: &String| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
    };
    lines
        .iter()
        .map(parse)
        .collect::<Option<_>>()
        .ok_or_else(|| Failure::Usage("--header takes \"Name: value\"".to_owned()))
}

const BUFFER: usize = 64 << 10;
/// Shorter than the two seconds that MCP clients give us between their own steps.
const GRACE: Duration = Duration::from_secs(1);
/// How long calls in flight may take once the client has closed its end.
const LAST_ANSWERS: Duration = Duration::from_secs(10);
/// How long a server may take to exit by itself. A client with less patience signals us.
const OWN_EXIT: Duration = Duration::from_secs(5);
