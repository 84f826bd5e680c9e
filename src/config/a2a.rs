//! `[a2a]`: how files and callers are treated. Where the relay listens is in `relay.rs`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::file;
use super::values::{Text, all, or};
use crate::policy::{MediaType, PathPattern, Policy, Size};

#[derive(Debug, PartialEq)]
pub struct A2a {
    pub max_inline: Size,
    pub link_above: Size,
    pub links: LinkAccess,
    pub auth: Auth,
    pub trusted_proxies: Vec<IpNet>,
    pub pass: Vec<PathPattern>,
    /// In lower case.
    pub pass_schemes: Vec<String>,
    pub sha256_key: String,
    pub size_key: String,
    pub deliver: Deliver,
    pub send: Outbound,
    /// Whether `fileWithBytes` is written as the Python SDKs read it.
    pub encode_twice: bool,
}

/// Who admits a caller before work is done for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Auth {
    Agent,
    None,
}

/// What a link to one of the agent's files needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkAccess {
    Signed,
    /// Also credentials with which the agent lets the file's task be read.
    Authenticated,
}

/// How a checked file is handed to the agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deliver {
    Inline,
    Link,
    Handle,
    /// Inline, with a handle for its bytes. A `model` rule puts the file in its place.
    Deferred,
}

/// How a file over `link_above` goes to a peer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outbound {
    Link,
    Inline,
}

impl A2a {
    pub(super) fn new(table: file::A2a) -> Self {
        Self {
            link_above: or(table.link_above.or(table.max_inline.clone()), Size::kib(512)),
            max_inline: or(table.max_inline, Size::mib(20)),
            links: or(table.links, LinkAccess::Signed),
            auth: or(table.auth, Auth::Agent),
            trusted_proxies: all(table.trusted_proxies),
            pass: all(table.pass),
            pass_schemes: table.pass_schemes.into_iter().map(|Text(scheme)| scheme.0).collect(),
            sha256_key: table.sha256_key.unwrap_or_else(|| "sha256".to_owned()),
            size_key: table.size_key.unwrap_or_else(|| "size".to_owned()),
            deliver: or(table.deliver, Deliver::Inline),
            send: or(table.send, Outbound::Link),
            encode_twice: table.encode_twice,
        }
    }

    pub fn trusts(&self, proxy: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&proxy.to_canonical()))
    }
}

impl Deliver {
    pub fn check(self, policy: &Policy) -> Result<(), &'static str> {
        match self == Self::Deferred && !policy.guards_a_model() {
            true => Err(
                "deliver = \"deferred\" needs the model's host: pass --model HOST, or add a rule with action = \"model\"",
            ),
            false => Ok(()),
        }
    }

    /// Frameworks read any other file themselves, and put its text in the prompt.
    pub fn for_type(self, media_type: &MediaType) -> Self {
        if self == Self::Deferred && !media_type.is_for_models() { Self::Inline } else { self }
    }
}

impl Default for A2a {
    fn default() -> Self {
        Self::new(file::A2a::default())
    }
}
