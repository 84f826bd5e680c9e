//! Which store a command uses, and as whom.

use std::sync::Arc;

use clap::Args;

use super::Failure;
use super::env::{TOKEN_VARIABLE, URL_VARIABLE};
use crate::budget::Budget;
use crate::config::{Config, Log, LogFormat, parse_origin};
use crate::fetch::Fetcher;
use crate::file::Spool;
use crate::gateway::{Gateway, GatewayClient, Remote};
use crate::observe::{Audience, Observer};
use crate::policy::Secret;
use crate::refusal::{Code, Refusal};
use crate::store::Store;
use crate::upstream::Roots;

#[derive(Args)]
pub struct StoreFlags {
    /// Keep files in this running daemon's store, not in the configured one
    #[arg(long, env = URL_VARIABLE, value_name = "URL")]
    daemon: Option<String>,
}

impl StoreFlags {
    pub fn open(
        &self,
        config: &Arc<Config>,
        roots: &Roots,
        budget: &Budget,
    ) -> Result<GatewayClient, Failure> {
        if let Some(url) = self.daemon.as_deref().filter(|url| !url.is_empty()) {
            let url = parse_origin(url)
                .map_err(|why| Failure::Usage(format!("--daemon or {URL_VARIABLE}: {why}")))?;
            return Ok(GatewayClient::Daemon(Remote::new(
                url,
                token(),
                config.clone(),
                roots,
                budget.clone(),
            )?));
        }
        let fetcher = Fetcher::new(config.clone(), roots, Spool::new(config, budget))?;
        let no_log = Log { format: LogFormat::Auto, file: None };
        Ok(GatewayClient::Local {
            gateway: Gateway::new(fetcher, Store::new(config, roots, budget)?),
            client: client(config)?.map(str::to_owned),
            observer: Arc::new(Observer::new(Audience::Command, &no_log)?),
        })
    }
}

/// The client whose token is in the environment. With none, a command is anonymous: whoever can
/// run it can read the store's folder anyway.
pub fn client(config: &Config) -> Result<Option<&str>, Refusal> {
    let Some(token) = token().filter(|_| !config.clients.is_empty()) else { return Ok(None) };
    let unknown = || {
        Refusal::new(Code::Unauthenticated, format!("{TOKEN_VARIABLE} is no [[client]]'s token"))
            .hint("Correct it, or unset it.")
    };
    config.client_with(&token).map(|client| Some(client.name.as_str())).ok_or_else(unknown)
}

fn token() -> Option<Secret> {
    std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()).map(Secret::new)
}
