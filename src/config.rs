//! From TOML and flags to validated values.

mod a2a;
mod add_rule;
mod error;
mod file;
mod preset;
mod referenced;
mod relay;
mod rules;
mod run;
mod sections;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::{IpNet, Ipv6Net};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::policy::{
    Host, HostPattern, Origin, Policy, Scheme, Secret, Settings, Size, Target, TypeSet,
};
pub use a2a::{A2a, Auth, Deliver, LinkAccess, Outbound};
pub use add_rule::with_rule;
pub use error::ConfigError;
pub use preset::Preset;
pub use referenced::OwnFiles;
pub use relay::{Relay, RelayFlag};
pub use run::{Forward, Published, Run};
pub use sections::default_state_dir;
pub use values::{HumanDuration, parse_base_url, parse_listen_address, parse_origin};

/// The annotated default, which `init` prints.
pub const DEFAULT_FILE: &str = include_str!("../config/fetchgate.toml");

/// Everything a config is made from. A reload reads it again.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub max_redirects: Option<u8>,
    pub max_size: Option<Size>,
    pub tunnel: Vec<HostPattern>,
    pub allow: Vec<Origin>,
    /// Makes `allow` give `fetch` rules. A command that only downloads would skip its usual `api`
    /// rules.
    pub allow_as_fetch: bool,
    pub peer: Vec<HostPattern>,
    pub model: Vec<HostPattern>,
    pub a2a: Option<RelayFlag>,
    pub a2a_url: Option<Target>,
    pub browse: bool,
    pub report: bool,
    pub allow_http: bool,
    pub preset: Option<Preset>,
    pub log_file: Option<PathBuf>,
    /// `None` for a command that runs no other.
    pub run: Option<Run>,
    /// Files of roots that the user's variables name, to be trusted like `extra_roots`.
    pub root_files: Vec<PathBuf>,
}

#[derive(Debug, PartialEq)]
pub struct Config {
    /// The policy file's, as it was read.
    pub text: String,
    pub state_dir: PathBuf,
    pub listen: Listen,
    pub policy: Policy,
    pub clients: Vec<Client>,
    pub dns: Dns,
    pub tls: Tls,
    pub upstream: Option<UpstreamProxy>,
    pub limits: Limits,
    pub store: Store,
    pub links: Links,
    pub a2a: A2a,
    pub relay: Option<Relay>,
    pub handles: Handles,
    pub log: Log,
    pub run: Run,
    pub files: OwnFiles,
    /// The variables that secrets were read from, each with the placeholder that `run` gives its
    /// command instead.
    pub secret_variables: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listen {
    pub proxy: SocketAddr,
    pub url: Option<Origin>,
    pub admin: Option<SocketAddr>,
    pub transparent: Option<SocketAddr>,
    pub links: Option<SocketAddr>,
    pub a2a: Option<SocketAddr>,
    pub allow_anonymous: bool,
}

#[derive(Debug, PartialEq)]
pub struct Client {
    pub name: String,
    pub token: Secret,
}

#[derive(Debug, PartialEq)]
pub struct Dns {
    /// Empty for the system's.
    pub servers: Vec<SocketAddr>,
    pub nat64_prefixes: Vec<Ipv6Net>,
}

#[derive(Debug, PartialEq)]
pub struct Tls {
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub ca: Option<Identity>,
    pub publish_dir: PathBuf,
}

/// A certificate, the chain above it, and its key.
#[derive(Debug, PartialEq)]
pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UpstreamProxy {
    pub origin: Origin,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<Secret>,
    pub bypass: Vec<Bypass>,
    pub connect_by_name: bool,
}

/// What is dialled directly, and not through the upstream proxy.
#[derive(Clone, Debug, PartialEq)]
pub enum Bypass {
    Hosts(HostPattern),
    Network(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub connections: usize,
    pub threads: usize,
    pub memory: Size,
    pub spool: Size,
    pub json_body: Size,
    pub files_per_document: usize,
    pub bytes_per_document: Size,
    pub drain: Duration,
    pub requests_per_second: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub location: Location,
    pub retention: Duration,
    pub max_retention: Duration,
    pub quota: Size,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

#[derive(Debug, PartialEq)]
pub struct Links {
    pub base_url: Option<Target>,
    pub tls: Option<Identity>,
    pub key: Option<Secret>,
}

#[derive(Debug, PartialEq)]
pub struct Handles {
    pub min_size: Size,
    pub keep_types: TypeSet,
    /// `None` for the pictures that models can see, in image blocks.
    pub show_types: Option<TypeSet>,
    pub max_text: Option<Size>,
    /// Whether a document that a call names loses its embedded files too.
    pub embedded: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    pub format: LogFormat,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Auto,
    Json,
    Text,
}

impl Source {
    pub fn load(&self) -> Result<Config, ConfigError> {
        self.parse(&self.read()?)
    }

    /// For a command that needs nothing else, and so none of the policy's secrets.
    pub fn find_state_dir(&self) -> Result<PathBuf, ConfigError> {
        self.interpret(&self.read()?, |file, folder| {
            sections::state_dir(file.state_dir, self, folder)
        })
    }

    pub fn read(&self) -> Result<String, ConfigError> {
        let Some(path) = &self.file else { return Ok(String::new()) };
        let name = path.display();
        let text = std::fs::read_to_string(path)
            .map_err(|error| ConfigError(format!("cannot read {name}: {error}")))?;
        // A failed `> file` or a save in progress leaves this, and it would open every public host.
        if text.trim_start_matches('\u{feff}').trim().is_empty() {
            return Err(ConfigError(format!(
                "the policy file {name} is empty; restore it, or if you want the built-in policy, \
                 fill it from `fetchgate init`"
            )));
        }
        Ok(text)
    }

    pub fn parse(&self, text: &str) -> Result<Config, ConfigError> {
        let config = self.interpret(text, |file, folder| sections::build(file, self, folder))?;
        Ok(Config { text: text.to_owned(), ..config })
    }

    fn interpret<T>(
        &self,
        text: &str,
        build: impl FnOnce(file::File, &Path) -> Result<T, error::Problem>,
    ) -> Result<T, ConfigError> {
        let path = self.file.as_deref().unwrap_or(Path::new("fetchgate.toml"));
        let folder = path.parent().unwrap_or(Path::new(""));
        let file = toml::from_str(text).map_err(error::Problem::from);
        file.and_then(|file| build(file, folder)).map_err(|problem| problem.locate(path, text))
    }

    /// Which policy is in force, for a person to read.
    pub fn describe(&self) -> String {
        match (&self.file, self.preset) {
            (Some(path), _) => format!("the policy in {}", path.display()),
            (None, Some(preset)) => format!("the {} preset", preset.name),
            (None, None) => "the built-in policy".to_owned(),
        }
    }
}

impl Config {
    /// The settings in `[policy]`.
    pub fn default_settings(&self) -> &Settings {
        &self.policy.fallback().settings
    }

    /// For work that no rule governs, such as a document's or the store's.
    pub fn timeout(&self) -> Duration {
        self.default_settings().timeout
    }

    pub fn serves_links(&self) -> bool {
        self.links.base_url.is_some() || self.relay.is_some()
    }

    /// What is valid, but may not be what the operator wants.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.policy.unreachable_rules();
        if self.upstream.as_ref().is_some_and(|proxy| proxy.connect_by_name) {
            warnings.push(
                "connect_by_name is on: the upstream proxy resolves names, so only it can stop a name that points at a private address"
                    .to_owned(),
            );
        }
        warnings
    }

    /// The client that `token` belongs to. Every token is compared, so timing does not say whose.
    pub fn client_with(&self, token: &Secret) -> Option<&Client> {
        self.clients
            .iter()
            .fold(None, |found, client| if client.token == *token { Some(client) } else { found })
    }
}

impl Limits {
    /// For the listeners that anyone may reach.
    pub fn peer_connections(&self) -> usize {
        self.connections.min(1000)
    }
}

impl Listen {
    pub fn faces_peers(&self) -> bool {
        self.links.is_some() || self.a2a.is_some()
    }

    /// For one command: a free port on loopback, and the listeners that face its peers. Java
    /// cannot send a proxy password, so none is asked for.
    pub fn private(&self) -> Self {
        let proxy = SocketAddr::from(([127, 0, 0, 1], 0));
        Self {
            proxy,
            url: None,
            admin: None,
            transparent: None,
            links: self.links,
            a2a: self.a2a,
            allow_anonymous: true,
        }
    }

    /// How agents reach the proxy.
    pub fn url(&self) -> Origin {
        self.url.clone().unwrap_or(Origin {
            scheme: Scheme::Http,
            host: Host::Ip(self.proxy.ip()),
            port: self.proxy.port(),
        })
    }

    /// Whether a request for `origin` is for fetchgate itself, to be answered and never dialled.
    pub fn is_reached_at(&self, origin: &Origin) -> bool {
        let bound = self.proxy.ip();
        let is_bound = match origin.host {
            Host::Ip(ip) if !bound.is_unspecified() => ip == bound,
            _ => origin.host.is_loopback() && (bound.is_loopback() || bound.is_unspecified()),
        };
        self.url.as_ref() == Some(origin)
            || (origin.scheme == Scheme::Http && origin.port == self.proxy.port() && is_bound)
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        [Some(self.proxy), self.admin, self.transparent, self.links, self.a2a].into_iter().flatten()
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}
