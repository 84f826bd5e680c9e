//! `fetchgate mcp`

mod lifetime;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::process::Command;

use super::child::{self, Signals};
use super::guard::{Guard, GuardFlags};
use super::store_flags::StoreFlags;
use super::{Done, Failure, on_runtime};
use crate::budget::Budget;
use crate::config::{Config, Source};
use crate::files::Files;
use crate::mcp::handles::StowOptions;
use crate::mcp::{Copies, Endpoint, Relay, RelayOptions, Transport};
use crate::net::{Roots, mcp_client};
use crate::observe::{Audience, Observer};
use crate::policy::{MediaType, Size};

/// Wrap an MCP server, so that the model sees short handles instead of files
///
/// Put `fetchgate mcp --` before the server's command in your MCP (Model Context Protocol) client's
/// settings. A file in a tool's result is stored, and replaced by a 40-character handle. A handle
/// in a tool call is replaced by its file.
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate mcp -- npx -y @modelcontextprotocol/server-filesystem ~/Documents
  fetchgate mcp --max-text 20KiB -- python server.py
  fetchgate mcp --guard --browse -- uvx mcp-server-fetch
  fetchgate mcp --url https://example.com/mcp --header-env Authorization=AUTH")]
pub struct Mcp {
    /// The server's command and its arguments
    #[arg(required_unless_present = "url", trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,

    /// Connect to the Streamable HTTP server at URL, instead of running a command
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,

    /// Send this header to --url, written as "Name: value"; may be repeated
    #[arg(long, value_name = "HEADER", requires = "url", conflicts_with = "command")]
    header: Vec<String>,

    /// Send the header NAME to --url, with the value of the environment variable VARIABLE; may be
    /// repeated
    #[arg(long, value_name = "NAME=VARIABLE", requires = "url", conflicts_with = "command")]
    header_env: Vec<String>,

    /// Let the model see files of this type, such as audio/*, beside their handles; may be repeated
    /// [default: PNG, JPEG, GIF and WebP pictures]
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    show: Vec<MediaType>,

    /// Replace a text longer than SIZE, such as 20KiB, by its start, its end and a handle
    #[arg(long, value_name = "SIZE")]
    max_text: Option<Size>,

    /// Take the files out of a notebook, page or other text document that a call names. Only a
    /// wrapped tool can then write it back whole
    #[arg(long)]
    embedded: bool,

    /// Put the copies for tools that want a path in DIR [default: .fetchgate in the client's first
    /// root, or else in a folder that CMD names, or the working folder]
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    copies: Option<PathBuf>,

    #[command(flatten)]
    store: StoreFlags,

    /// Run the server behind a proxy of its own, as `fetchgate run` does. --no-proxy, --quiet and
    /// the options under Policy, A2A relay and Isolation need this
    #[arg(long, conflicts_with = "url")]
    guard: bool,

    #[command(flatten)]
    guard_flags: GuardFlags,
}

impl Mcp {
    pub(super) fn run(self, source: Source) -> Result<Done, Failure> {
        if self.guard_flags.need_proxy() && !self.guard {
            return Err(Failure::Usage(
                "the flags of `fetchgate run` apply to a server only with --guard".to_owned(),
            ));
        }
        let source = self.guard_flags.apply(source);
        let config = source.load()?;
        on_runtime(config.limits.threads, self.relay(source, config))
    }

    async fn relay(self, source: Source, config: Config) -> Result<Done, Failure> {
        let roots = Roots::load(&config);
        let (guard, local, observer) = if self.guard {
            let guard = Guard::start(self.guard_flags.clone(), source, config)?;
            let (local, observer) =
                (guard.daemon.generation().files.clone(), guard.daemon.observer().clone());
            (Some(guard), local, observer)
        } else {
            let (observer, budget) =
                (Observer::new(Audience::Wrapper, &config.log)?, Budget::new(&config.limits));
            (None, Files::new(&config.into(), &roots, &budget)?, Arc::new(observer))
        };
        let (config, store) = (local.config(), self.store.open_for_mcp(&local, &roots, &observer)?);
        if guard.is_none() {
            store.start_sweeping();
        }
        let show = (!self.show.is_empty()).then(|| self.show.iter().cloned().collect());
        let stow = StowOptions { show, max_text: self.max_text, ..StowOptions::default() };
        let copies = self.url.is_none().then(|| Copies::new(self.copies.clone(), &self.command));
        let options = RelayOptions { stow, embedded: self.embedded, copies };
        let relay = |server| Relay::new(local.clone(), store, options, server);
        let signals = Signals::catch()?;

        let status = if let Some(url) = &self.url {
            let (url, headers) = (parse_url(url)?, self.headers()?);
            let endpoint = Endpoint::new(
                mcp_client(&url, config.upstream.as_ref(), &roots).await?,
                url,
                headers,
            );
            lifetime::relay_http(relay(Transport::Http(Arc::new(endpoint))), signals).await?
        } else {
            let child = match &guard {
                Some(guard) => {
                    guard.spawn(&self.command, false, |command| _ = as_server(command)).await?
                }
                None => child::spawn(as_server(&mut child::command(&self.command)))?,
            };
            lifetime::relay_child(child, relay, signals).await?
        };
        if let Some(guard) = guard {
            guard.finish(status).await;
        }
        Ok(Done { status, observer: Some(observer) })
    }

    /// No error repeats a value, which may be a key.
    fn headers(&self) -> Result<HeaderMap, Failure> {
        let usage = |text: &str| Failure::Usage(text.to_owned());
        let given = self.header.iter().map(|line| {
            line.split_once(':')
                .and_then(header)
                .ok_or_else(|| usage("--header takes \"Name: value\""))
        });
        let from_environment = self.header_env.iter().map(|pair| {
            let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let pair = pair.split_once('=').filter(|(_, variable)| is_name(variable));
            let (name, variable) = pair.ok_or_else(|| usage("--header-env takes NAME=VARIABLE"))?;
            let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
            let value = value.ok_or_else(|| {
                usage(&format!("--header-env: the variable for {name} is not set"))
            })?;
            header((name, &value)).ok_or_else(|| {
                usage(&format!("--header-env: {name} or its value is not valid in a header"))
            })
        });
        given.chain(from_environment).collect()
    }
}

/// A process group of its own, so that what a launcher such as npx starts is stopped with it.
fn as_server(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0)
}

/// The error does not repeat the URL, which may hold a key.
fn parse_url(url: &str) -> Result<reqwest::Url, Failure> {
    let url = reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Failure::Usage("--url takes an http or https URL".to_owned()))
}

fn header((name, value): (&str, &str)) -> Option<(HeaderName, HeaderValue)> {
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}
