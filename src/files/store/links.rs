//! Signed links: each lets its holder use one method on one file until the file expires.
//!
//! A link may also state a condition, which whoever serves it has to check. Such a link hides the
//! file's id, since the id makes a handle, and a handle has no condition.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Method;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use subtle::ConstantTimeEq;

use super::{FileId, Record, Signer, Store};
use crate::config::Config;
use crate::net::base_name;
use crate::policy::Target;
use crate::refusal::{Code, Refusal};

pub struct Links {
    /// Links are made under the first, and accepted under any.
    bases: Vec<Target>,
    signer: Signer,
    /// Some frameworks tell a file's type only by how its URL's path ends.
    has_filenames: bool,
}

/// What a link allows.
pub struct Grant {
    pub method: Method,
    pub id: FileId,
    pub expires_at: Timestamp,
    pub condition: Option<String>,
}

impl Links {
    /// Under `links.base_url`, or else on the A2A relay.
    pub async fn new(config: &Config, store: &Store) -> Result<Self, Refusal> {
        Self::under(bases(config).collect(), config.links.base_url.is_none(), config, store).await
    }

    pub async fn on_relay(config: &Config, store: &Store) -> Result<Self, Refusal> {
        Self::under(config.relay_url().into_iter().collect(), true, config, store).await
    }

    async fn under(
        bases: Vec<Target>,
        has_filenames: bool,
        config: &Config,
        store: &Store,
    ) -> Result<Self, Refusal> {
        if bases.is_empty() {
            let message = "this needs a signed link, and fetchgate is not set up to serve any";
            return Err(Refusal::new(Code::LinksNotConfigured, message));
        }
        Ok(Self { bases, signer: Signer::new(config, store).await?, has_filenames })
    }

    /// Whether `url` is one that we could have made. The signature is not checked.
    pub fn is_ours(config: &Config, url: &Target) -> bool {
        let is_under = |base: &Target| {
            url.path().strip_prefix(prefix(base)).is_some_and(|rest| rest.starts_with(ROUTE))
        };
        bases(config).any(|base| base.origin == url.origin && is_under(&base))
    }

    /// Whether a request to the A2A relay is for a link, and not for the agent.
    pub fn is_asked_for(config: &Config, path: &str, query: &str) -> bool {
        (query.contains("Expires=") || query.contains("Signature="))
            && id_in(bases(config), path).is_some()
    }

    /// A link to read `record`.
    pub fn to(&self, record: &Record, condition: Option<String>) -> String {
        let (id, expires_at) = (record.id, record.expires_at);
        let grant = Grant { method: Method::GET, id, expires_at, condition };
        let name = record.filename.as_deref().and_then(base_name).filter(|_| self.has_filenames);
        self.with_name(&grant, name)
    }

    pub fn sign(&self, grant: &Grant) -> String {
        self.with_name(grant, None)
    }

    fn with_name(&self, grant: &Grant, name: Option<&str>) -> String {
        let ending = name
            .map(|name| format!("/{}", utf8_percent_encode(name, RESERVED)))
            .unwrap_or_default();
        let base = self.bases.first().map(|base| format!("{}{}", base.origin, prefix(base)));
        let query = self.query(grant, name);
        let id = self.shown(grant.id, grant.condition.is_some(), &query);
        format!("{}{ROUTE}{id}{ending}?{query}", base.unwrap_or_default())
    }

    /// What a request for `path` and `query` may do.
    pub fn verify(&self, method: &Method, path: &str, query: &str) -> Result<Grant, Refusal> {
        let read = || {
            let (id, name) = id_in(self.bases.iter().cloned(), path)?;
            let name = name.map(|name| percent_decode_str(name).decode_utf8_lossy());
            let value = |key| query.split('&').find_map(|pair| pair.strip_prefix(key));
            let condition = match value("Task=") {
                Some(text) => Some(String::from_utf8(URL_SAFE_NO_PAD.decode(text).ok()?).ok()?),
                None => None,
            };
            let grant = Grant {
                method: method.clone(),
                id: self.shown(id, condition.is_some(), query),
                expires_at: Timestamp::from_second(value("Expires=")?.parse().ok()?).ok()?,
                condition,
            };
            bool::from(self.query(&grant, name.as_deref()).as_bytes().ct_eq(query.as_bytes()))
                .then_some(grant)
        };
        let grant = read().ok_or_else(|| {
            Refusal::new(Code::InvalidLink, "the link is not valid for this request")
        })?;
        if grant.expires_at <= Timestamp::now() {
            return Err(Refusal::new(
                Code::LinkExpired,
                format!("the link expired at {}", grant.expires_at),
            ));
        }
        Ok(grant)
    }

    fn query(&self, grant: &Grant, name: Option<&str>) -> String {
        let Grant { method, id, condition, .. } = grant;
        let name = name.map(|name| format!("\n{name}")).unwrap_or_default();
        let task = condition.as_ref().map(|text| format!("&Task={}", URL_SAFE_NO_PAD.encode(text)));
        let terms = format!("{}{}", grant.expires_at.as_second(), task.unwrap_or_default());
        let signature = self.signer.sign_for_url(&format!("{method}\n{id}\n{terms}{name}"));
        format!("Expires={terms}&Signature={signature}")
    }

    /// The id as a link with this `query` shows it, or the other way round.
    fn shown(&self, id: FileId, is_hidden: bool, query: &str) -> FileId {
        if is_hidden { id.masked(&self.signer.sign(&format!("mask\n{query}"))) } else { id }
    }
}

pub(super) fn bases(config: &Config) -> impl Iterator<Item = Target> {
    config.links.base_url.clone().into_iter().chain(config.relay_url())
}

/// The id, and the filename if one follows it.
fn id_in(bases: impl Iterator<Item = Target>, path: &str) -> Option<(FileId, Option<&str>)> {
    // A reverse proxy in front may or may not have taken the prefix off.
    let mut routed = bases.filter_map(|base| path.strip_prefix(prefix(&base))).chain([path]);
    routed.find_map(|path| {
        let rest = path.strip_prefix(ROUTE)?;
        let (id, name) = rest.split_once('/').map_or((rest, None), |(id, name)| (id, Some(name)));
        Some((FileId::parse(id)?, name))
    })
}

fn prefix(base: &Target) -> &str {
    base.path().trim_end_matches('/')
}

const ROUTE: &str = "/files/";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
