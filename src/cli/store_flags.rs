//! Which store a command uses, and as whom.

use std::io;
use std::sync::Arc;

use clap::Args;

use super::Failure;
use super::env::TOKEN_VARIABLE;
use crate::budget::Budget;
use crate::config::{Config, Log, LogFormat, parse_origin};
use crate::daemon::URL_VARIABLE;
use crate::files::{Files, LocalStore, Remote, StoreClient};
use crate::net::Roots;
use crate::observe::{Audience, Observer, notice};
use crate::policy::Secret;
use crate::refusal::{Code, Refusal};

#[derive(Args)]
pub struct StoreFlags {
    /// Use the file store of the running daemon at URL, instead of the configured store
    #[arg(long, env = URL_VARIABLE, value_name = "URL")]
    daemon: Option<String>,
}

impl StoreFlags {
    /// For a command that only passes one file, and keeps no log.
    pub fn open(
        &self,
        config: &Arc<Config>,
        roots: &Roots,
        budget: &Budget,
    ) -> Result<StoreClient, Failure> {
        let no_log = Log { format: LogFormat::Auto, file: None };
        let observer = Arc::new(Observer::new(Audience::Command, &no_log)?);
        self.choose(config, roots, budget, &observer, || Files::new(config, roots, budget))
    }

    /// For an MCP server or relay. It says on stderr which store it uses: MCP clients strip the
    /// environment, so that may not be the one that the user expects.
    pub fn open_for_mcp(
        &self,
        files: &Files,
        roots: &Roots,
        observer: &Arc<Observer>,
    ) -> Result<StoreClient, Failure> {
        let (config, budget) = (files.config(), files.budget());
        let chosen = self.choose(config, roots, budget, observer, || Ok(files.clone()))?;
        let place = match &chosen {
            StoreClient::Daemon(daemon) => format!("of the daemon at {}", daemon.url()),
            StoreClient::Local(_) => format!("at {}", config.store.location),
        };
        notice(format_args!("keeping files in the store {place}"));
        Ok(chosen)
    }

    fn choose(
        &self,
        config: &Arc<Config>,
        roots: &Roots,
        budget: &Budget,
        observer: &Arc<Observer>,
        local: impl FnOnce() -> io::Result<Files>,
    ) -> Result<StoreClient, Failure> {
        let Some(url) = self.daemon.as_deref().filter(|url| !url.is_empty()) else {
            let client = client(config)?.map(str::to_owned);
            let local = LocalStore { files: local()?, client, observer: observer.clone() };
            return Ok(StoreClient::Local(local));
        };
        let url = parse_origin(url)
            .map_err(|why| Failure::Usage(format!("--daemon or {URL_VARIABLE}: {why}")))?;
        Ok(StoreClient::Daemon(Remote::new(url, token(), config.clone(), roots, budget.clone())?))
    }
}

/// The client whose token is in the environment. With none, a command is anonymous: whoever can
/// run it can read the store's folder anyway.
pub fn client(config: &Config) -> Result<Option<&str>, Refusal> {
    let Some(token) = token().filter(|_| !config.clients.is_empty()) else { return Ok(None) };
    let unknown = || {
        Refusal::new(
            Code::Unauthenticated,
            format!("{TOKEN_VARIABLE} is not the token of any [[client]]"),
        )
        .hint("Correct it, or unset it.")
    };
    config.client_with(&token).map(|client| Some(client.name.as_str())).ok_or_else(unknown)
}

fn token() -> Option<Secret> {
    std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()).map(Secret::new)
}
