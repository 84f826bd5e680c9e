//! Which store a command uses, and as whom.

use std::sync::Arc;

use clap::Args;

use super::Failure;
use super::env::{TOKEN_VARIABLE, URL_VARIABLE};
use crate::config::{Config, parse_origin};
use crate::file::Spool;
use crate::handles::Vault;
use crate::policy::Secret;
use crate::refusal::{Code, Refusal};
use crate::store::{Remote, Store};
use crate::upstream::Roots;

#[derive(Args)]
pub struct VaultFlags {
    /// Keep files in this running daemon's store, not in the configured one
    #[arg(long, env = URL_VARIABLE, value_name = "URL")]
    daemon: Option<String>,
}

impl VaultFlags {
    pub fn open(&self, config: &Arc<Config>, roots: &Roots) -> Result<Vault, Failure> {
        if let Some(url) = self.daemon.as_deref().filter(|url| !url.is_empty()) {
            let url = parse_origin(url)
                .map_err(|why| Failure::Usage(format!("--daemon or {URL_VARIABLE}: {why}")))?;
            return Ok(Vault::Daemon(Remote::new(url, token(), roots)?));
        }
        let (store, spool) = (Store::new(config, roots)?, Spool::new(config, Default::default()));
        Ok(Vault::Local {
            config: config.clone(),
            store,
            spool,
            owner: client(config)?.map(str::to_owned),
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
