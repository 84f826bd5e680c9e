//! The shape of the TOML file. A `Spanned` value is one that a later check may have to point at.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, Method};
use ipnet::{IpNet, Ipv6Net};
use serde::Deserialize;
use toml::Spanned;

use super::run::{Forward, Isolate, Published};
use super::values::{DnsServer, HumanDuration, PassedScheme, SecretTable, Text};
use super::{Auth, Bypass, Deliver, LinkAccess, LogFormat, Outbound};
use crate::policy::{
    Action, HostPattern, MediaType, Mode, Origin, PathPattern, RefPattern, Size, Target,
};

/// Declares tables in which every key is optional and no other key is allowed.
macro_rules! tables {
    ($($name:ident { $($key:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name { $(pub $key: $type,)* }
    )*};
}

pub type SecretSource = Spanned<SecretTable<SecretKeys>>;

tables! {
    File {
        state_dir: Option<PathBuf>,
        listen: Listen,
        policy: Rule,
        rule: Vec<Spanned<Rule>>,
        client: Vec<Spanned<Client>>,
        dns: Dns,
        tls: Tls,
        upstream: Upstream,
        limits: Limits,
        store: Store,
        links: Links,
        a2a: A2a,
        handles: Handles,
        log: Log,
        run: Run,
    }
    Listen {
        proxy: Option<Spanned<Text<SocketAddr>>>,
        url: Option<Spanned<Text<Origin>>>,
        admin: Option<Text<SocketAddr>>,
        transparent: Option<Text<SocketAddr>>,
        links: Option<Spanned<Text<SocketAddr>>>,
        a2a: Option<Text<SocketAddr>>,
        allow_anonymous: bool,
    }
    Rule {
        name: Option<Spanned<String>>,
        hosts: Option<Spanned<Vec<Text<HostPattern>>>>,
        methods: Option<Spanned<Vec<Text<Method>>>>,
        paths: Option<Spanned<Vec<Text<PathPattern>>>>,
        clients: Option<Spanned<Vec<Spanned<String>>>>,
        push: Option<Spanned<Vec<Text<RefPattern>>>>,
        credential: Option<Spanned<SecretTable<Credential>>>,
        forward_authorization: Option<Spanned<bool>>,
        action: Option<Text<Action>>,
        mode: Option<Text<Mode>>,
        allow_http: Option<bool>,
        ports: Option<Vec<NonZeroU16>>,
        allow_networks: Option<Vec<Text<IpNet>>>,
        deny_networks: Vec<Text<IpNet>>,
        max_redirects: Option<u8>,
        max_size: Option<Text<Size>>,
        types: Option<Vec<Text<MediaType>>>,
        require_digest: Option<bool>,
        quiet: Option<bool>,
        hold_for: Option<Text<HumanDuration>>,
        connect_timeout: Option<Text<Duration>>,
        read_timeout: Option<Text<Duration>>,
        timeout: Option<Text<Duration>>,
        idle_timeout: Option<Text<Duration>>,
    }
    Credential {
        header: Option<Text<HeaderName>>,
        prefix: String,
        placeholder: Option<String>,
        env: Option<String>,
        file: Option<PathBuf>,
    }
    SecretKeys {
        env: Option<String>,
        file: Option<PathBuf>,
    }
    Client {
        name: Option<Spanned<String>>,
        token: Option<SecretSource>,
    }
    Dns {
        servers: Vec<Text<DnsServer>>,
        nat64_prefixes: Vec<Text<Ipv6Net>>,
    }
    Tls {
        extra_roots: Vec<Spanned<PathBuf>>,
        ca_cert: Option<Spanned<PathBuf>>,
        ca_key: Option<Spanned<PathBuf>>,
        publish_dir: Option<PathBuf>,
    }
    Upstream {
        proxy: Option<Spanned<Text<Origin>>>,
        username: Option<Spanned<String>>,
        password: Option<SecretSource>,
        bypass: Option<Spanned<Vec<Text<Bypass>>>>,
        connect_by_name: Option<Spanned<bool>>,
    }
    Limits {
        connections: Option<NonZeroUsize>,
        threads: Option<Spanned<usize>>,
        memory: Option<Spanned<Text<Size>>>,
        spool: Option<Text<Size>>,
        json_body: Option<Text<Size>>,
        files_per_document: Option<usize>,
        bytes_per_document: Option<Text<Size>>,
        drain: Option<Text<HumanDuration>>,
        requests_per_second: Option<NonZeroU32>,
    }
    Store {
        location: Option<Spanned<String>>,
        retention: Option<Spanned<Text<Duration>>>,
        max_retention: Option<Text<Duration>>,
        quota: Option<Text<Size>>,
    }
    Links {
        base_url: Option<Text<Target>>,
        tls_cert: Option<Spanned<PathBuf>>,
        tls_key: Option<Spanned<PathBuf>>,
        key: Option<SecretSource>,
    }
    A2a {
        max_inline: Option<Text<Size>>,
        link_above: Option<Text<Size>>,
        links: Option<Text<LinkAccess>>,
        auth: Option<Text<Auth>>,
        trusted_proxies: Vec<Text<IpNet>>,
        pass: Vec<Text<PathPattern>>,
        pass_schemes: Vec<Text<PassedScheme>>,
        sha256_key: Option<String>,
        size_key: Option<String>,
        agent: Option<Spanned<Text<Origin>>>,
        url: Option<Text<Target>>,
        tls_cert: Option<Spanned<PathBuf>>,
        tls_key: Option<Spanned<PathBuf>>,
        deliver: Option<Text<Deliver>>,
        send: Option<Text<Outbound>>,
        encode_twice: bool,
        client: Option<Spanned<String>>,
    }
    Handles {
        min_size: Option<Text<Size>>,
        keep_types: Vec<Text<MediaType>>,
        show_types: Option<Vec<Text<MediaType>>>,
        embedded: bool,
        max_text: Option<Text<Size>>,
    }
    Run {
        isolate: Option<Text<Isolate>>,
        nested: bool,
        forward: Vec<Text<Forward>>,
        publish: Vec<Text<Published>>,
        sockets: Vec<PathBuf>,
        command: Vec<String>,
    }
    Log {
        format: Option<Text<LogFormat>>,
        file: Option<PathBuf>,
    }
}
