//! Signed links: each lets its holder use one method on one file until the file expires.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::{FileId, Store};
use crate::config::Config;
use crate::policy::Target;
use crate::refusal::{Code, Refusal};

pub struct Links<'a> {
    base: &'a Target,
    signer: Hmac<Sha256>,
}

/// What a link allows.
pub struct Grant {
    pub method: Method,
    pub id: FileId,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct StoredKey {
    key: String,
}

impl<'a> Links<'a> {
    pub async fn new(config: &'a Config, store: &Store) -> Result<Self, Refusal> {
        let missing = || {
            Refusal::new(
                Code::LinksNotConfigured,
                "this needs a signed link, and fetchgate is not set up to serve any",
            )
        };
        let base = config.links.base_url.as_ref().ok_or_else(missing)?;
        let key = match &config.links.key {
            Some(key) => key.expose().as_bytes(),
            None => store.link_key.get_or_try_init(|| stored_key(store)).await?,
        };
        Ok(Self { base, signer: Hmac::new_from_slice(key).map_err(|_| missing())? })
    }

    /// Whether `url` is under `links.base_url` and has a link's path. The signature is not checked.
    pub fn is_ours(config: &Config, url: &Target) -> bool {
        let is_under = |base: &Target| {
            url.path().strip_prefix(prefix(base)).is_some_and(|rest| rest.starts_with(ROUTE))
        };
        config
            .links
            .base_url
            .as_ref()
            .is_some_and(|base| base.origin == url.origin && is_under(base))
    }

    pub fn sign(&self, grant: &Grant) -> String {
        format!(
            "{}{}{ROUTE}{}?{}",
            self.base.origin,
            prefix(self.base),
            grant.id,
            self.query(grant)
        )
    }

    /// The file that a request for `path` and `query` may use.
    pub fn verify(&self, method: &Method, path: &str, query: &str) -> Result<FileId, Refusal> {
        let read = || {
            // A reverse proxy in front may or may not have taken the prefix off.
            let mut routed =
                [path.strip_prefix(prefix(self.base)), Some(path)].into_iter().flatten();
            let id = routed.find_map(|path| FileId::parse(path.strip_prefix(ROUTE)?))?;
            let seconds = query.strip_prefix("Expires=")?.split('&').next()?.parse().ok()?;
            Some(Grant {
                method: method.clone(),
                id,
                expires_at: Timestamp::from_second(seconds).ok()?,
            })
        };
        let grant =
            read().filter(|grant| self.query(grant).as_bytes().ct_eq(query.as_bytes()).into());
        let grant = grant.ok_or_else(|| {
            Refusal::new(Code::InvalidLink, "the link is not valid for this request")
        })?;
        if grant.expires_at <= Timestamp::now() {
            return Err(Refusal::new(
                Code::LinkExpired,
                format!("the link expired at {}", grant.expires_at),
            ));
        }
        Ok(grant.id)
    }

    fn query(&self, grant: &Grant) -> String {
        let expires = grant.expires_at.as_second();
        let signed =
            self.signer.clone().chain_update(format!("{}\n{}\n{expires}", grant.method, grant.id));
        format!(
            "Expires={expires}&Signature={}",
            URL_SAFE_NO_PAD.encode(signed.finalize().into_bytes())
        )
    }
}

/// The key in the store. The first process that needs one creates it, and the others read that.
async fn stored_key(store: &Store) -> Result<Vec<u8>, Refusal> {
    loop {
        if let Some(StoredKey { key }) = store.backend.get_json(KEY).await? {
            return Ok(key.into_bytes());
        }
        let key = hex::encode(rand::random::<[u8; 32]>());
        if store.backend.create_json(KEY, &StoredKey { key: key.clone() }).await? {
            return Ok(key.into_bytes());
        }
    }
}

fn prefix(base: &Target) -> &str {
    base.path().trim_end_matches('/')
}

const ROUTE: &str = "/files/";
const KEY: &str = "link-key.json";
