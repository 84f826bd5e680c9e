//! Gives each section its defaults, and checks the keys that depend on one another.

use std::collections::{BTreeSet, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use toml::Spanned;

use super::error::{Problem, suggest};
use super::referenced::{Reader, absolute, roots_in};
use super::values::{Text, all, or};
use super::{
    A2a, Client, Config, Dns, Handles, HumanDuration, Limits, Links, Listen, Location, Log,
    LogFormat, Run, Source, Store, Tls, UpstreamProxy, file, relay, rules,
};
use crate::policy::{Origin, Policy, Scheme, Secret, Size};

pub fn build(mut file: file::File, source: &Source, folder: &Path) -> Result<Config, Problem> {
    let mut reader =
        Reader { folder, secret_variables: Default::default(), files: Default::default() };
    reader.files.get_mut().public.extend(source.file.as_deref().map(absolute));
    let preset = source.preset.map(|preset| preset.add_to(&mut file)).transpose()?;
    let run = Run::new(file.run, &source.run.clone().unwrap_or_default(), &reader);
    let state_dir = state_dir(file.state_dir, source, folder)?;
    let clients = clients(file.client, &mut reader)?;
    let names = clients.iter().map(|client| client.name.as_str()).collect();
    let listen = listen(file.listen, source, &file.links)?;
    let forward = if source.run.is_some() { &run.forward[..] } else { &[] };
    let tables =
        rules::Tables { policy: file.policy, rules: file.rule, preset: preset.unwrap_or_default() };
    let policy = rules::build(tables, forward, &names, source, &mut reader)?;
    let mut tls = tls(file.tls, &state_dir, &reader)?;
    tls.extra_roots.extend(roots_in(&source.root_files));
    if let Some(Text(deliver)) = &file.a2a.deliver {
        deliver.check(&policy).map_err(Problem::unplaced)?;
    }
    Ok(Config {
        text: String::new(),
        relay: relay::build(&mut file.a2a, listen.a2a, &names, source, &reader)?,
        listen,
        limits: limits(file.limits, &policy)?,
        policy,
        clients,
        dns: Dns {
            servers: file.dns.servers.into_iter().map(|Text(server)| server.0).collect(),
            nat64_prefixes: all(file.dns.nat64_prefixes),
        },
        tls,
        upstream: upstream(file.upstream, &mut reader)?,
        store: store(file.store, &state_dir, &reader)?,
        links: Links {
            base_url: file.links.base_url.map(|Text(url)| url),
            tls: reader.identity(
                file.links.tls_cert,
                file.links.tls_key,
                "tls_cert and tls_key",
            )?,
            key: file.links.key.map(|key| reader.secret(&key)).transpose()?,
        },
        a2a: A2a::new(file.a2a),
        handles: Handles {
            min_size: or(file.handles.min_size, Size::kib(1)),
            keep_types: all(file.handles.keep_types),
            show_types: file.handles.show_types.map(all),
            embedded: file.handles.embedded,
            max_text: file.handles.max_text.map(|Text(size)| size),
        },
        log: Log {
            format: or(file.log.format, LogFormat::Auto),
            file: source
                .log_file
                .as_deref()
                .map(absolute)
                .or(file.log.file.map(|path| reader.path(path))),
        },
        run,
        state_dir,
        files: reader.files.into_inner(),
        secret_variables: reader.secret_variables,
    })
}

pub fn state_dir(key: Option<PathBuf>, source: &Source, folder: &Path) -> Result<PathBuf, Problem> {
    let named = source.state_dir.clone().or(key.map(|key| folder.join(key)));
    let message = "there is no home folder to keep state in; pass --state-dir";
    named
        .as_deref()
        .map(absolute)
        .or_else(default_state_dir)
        .ok_or_else(|| Problem::unplaced(message))
}

pub fn default_state_dir() -> Option<PathBuf> {
    let named =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("fetchgate"))
}

fn listen(table: file::Listen, source: &Source, links: &file::Links) -> Result<Listen, Problem> {
    let (proxy, span) = match (source.listen, table.proxy) {
        (Some(flag), _) => (flag, None),
        (None, Some(key)) => (key.get_ref().0, Some(key.span())),
        (None, None) => (SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 3128), None),
    };
    if proxy.ip().is_unspecified() && table.url.is_none() {
        let message = format!(
            "{proxy} is every address, so say how agents reach it: \
             set url = \"http://<host>:{}\" under [listen]",
            proxy.port()
        );
        return Err(Problem { span, message });
    }
    if let (Some(key), None) = (&table.links, &links.base_url) {
        return Err(Problem::at(
            key,
            "say how peers reach this listener: set base_url under [links]",
        ));
    }
    Ok(Listen {
        proxy,
        url: table.url.map(plain_http).transpose()?,
        admin: table.admin.map(|Text(address)| address),
        transparent: table.transparent.map(|Text(address)| address),
        links: table.links.map(|key| key.get_ref().0),
        a2a: source.a2a.map(|flag| flag.listen).or(table.a2a.map(|Text(address)| address)),
        allow_anonymous: table.allow_anonymous,
    })
}

/// By default `memory` grows with `json_body`, and `bytes_per_document` with the largest
/// `max_size`, so that raising one limit is enough.
fn limits(table: file::Limits, policy: &Policy) -> Result<Limits, Problem> {
    let json_body = or(table.json_body, Size::mib(256));
    let memory = match table.memory {
        Some(key) if key.get_ref().0 < MIN_MEMORY => {
            return Err(Problem::at(&key, format!("memory must be at least {MIN_MEMORY}")));
        }
        Some(key) => key.get_ref().0,
        None => Size::mib(512).max(Size(json_body.0 * 2)),
    };
    let threads = match table.threads {
        Some(key) if !(1..=MAX_THREADS).contains(key.get_ref()) => {
            return Err(Problem::at(&key, format!("threads must be from 1 to {MAX_THREADS}")));
        }
        // Wake-ups between threads are costly beside a small request.
        key => key.map_or(1, Spanned::into_inner),
    };
    Ok(Limits {
        connections: table.connections.map_or(10_000, NonZeroUsize::get),
        threads,
        memory,
        spool: or(table.spool, Size::mib(1024)),
        json_body,
        files_per_document: table.files_per_document.unwrap_or(100),
        bytes_per_document: or(
            table.bytes_per_document,
            Size::mib(1024).max(policy.largest_file()),
        ),
        drain: or(table.drain, HumanDuration(Duration::from_secs(20))).0,
        requests_per_second: table.requests_per_second.map(NonZeroU32::get),
    })
}

fn plain_http(url: Spanned<Text<Origin>>) -> Result<Origin, Problem> {
    match url.get_ref().0.scheme {
        Scheme::Http => Ok(url.into_inner().0),
        Scheme::Https => {
            Err(Problem::at(&url, "a proxy is reached over plain HTTP; write http://"))
        }
    }
}

fn clients(
    tables: Vec<Spanned<file::Client>>,
    reader: &mut Reader,
) -> Result<Vec<Client>, Problem> {
    let (mut clients, mut names, mut tokens) = (Vec::new(), HashSet::new(), HashSet::new());
    for table in tables {
        let file::Client { name: Some(name), token: Some(source) } = table.get_ref() else {
            return Err(Problem::at(&table, "a [[client]] needs a name and a token"));
        };
        let client = Client { name: name.get_ref().clone(), token: reader.secret(source)? };
        if client.name.is_empty() || client.name.contains(|c: char| c == ':' || c.is_control()) {
            return Err(Problem::at(name, "a client's name cannot be empty or hold a colon"));
        }
        if !names.insert(client.name.clone()) {
            return Err(Problem::at(name, "another [[client]] has this name"));
        }
        if !tokens.insert(client.token.expose().to_owned()) {
            return Err(Problem::at(source, "another [[client]] has the same token"));
        }
        clients.push(client);
    }
    Ok(clients)
}

/// Refuses a reference to a `[[client]]` that is not defined.
pub fn check_client(name: &Spanned<String>, clients: &BTreeSet<&str>) -> Result<(), Problem> {
    if clients.contains(name.get_ref().as_str()) {
        return Ok(());
    }
    let known: Vec<_> = clients.iter().copied().collect();
    let message = format!("no [[client]] has this name; {}", suggest(name.get_ref(), &known));
    Err(Problem::at(name, message))
}

fn tls(table: file::Tls, state_dir: &Path, reader: &Reader) -> Result<Tls, Problem> {
    let mut extra_roots = Vec::new();
    for path in &table.extra_roots {
        extra_roots.extend(reader.certificates(path)?);
    }
    Ok(Tls {
        extra_roots,
        ca: reader.authority(table.ca_cert, table.ca_key)?,
        publish_dir: table.publish_dir.map_or(state_dir.join("public"), |path| reader.path(path)),
    })
}

fn upstream(table: file::Upstream, reader: &mut Reader) -> Result<Option<UpstreamProxy>, Problem> {
    let authorization = match (&table.username, &table.password) {
        (None, None) => None,
        (Some(name), _) if table.proxy.is_none() => return Err(Problem::at(name, "set proxy too")),
        (Some(name), None) => return Err(Problem::at(name, "set password too")),
        (None, Some(password)) => return Err(Problem::at(password, "set username too")),
        (Some(name), Some(password)) => {
            let pair = format!("{}:{}", name.get_ref(), reader.secret(password)?.expose());
            Some(Secret::new(format!("Basic {}", STANDARD.encode(pair))))
        }
    };
    let Some(origin) = table.proxy.map(plain_http).transpose()? else {
        let bypass = table.bypass.filter(|list| !list.get_ref().is_empty()).map(|key| key.span());
        return match bypass
            .or(table.connect_by_name.filter(|on| *on.get_ref()).map(|key| key.span()))
        {
            None => Ok(None),
            span => Err(Problem { span, message: "set proxy too".to_owned() }),
        };
    };
    Ok(Some(UpstreamProxy {
        origin,
        authorization,
        bypass: table.bypass.map(|list| all(list.into_inner())).unwrap_or_default(),
        connect_by_name: table.connect_by_name.is_some_and(Spanned::into_inner),
    }))
}

fn store(table: file::Store, state_dir: &Path, reader: &Reader) -> Result<Store, Problem> {
    let location = match &table.location {
        None => Location::Folder(state_dir.join("files")),
        Some(key) => match key.get_ref().split_once("://") {
            None => Location::Folder(reader.path(key.get_ref())),
            Some((scheme, rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if !scheme.eq_ignore_ascii_case("s3") || bucket.is_empty() {
                    return Err(Problem::at(key, "write a folder, or \"s3://bucket/prefix\""));
                }
                Location::S3 {
                    bucket: bucket.to_owned(),
                    prefix: prefix.trim_matches('/').to_owned(),
                }
            }
        },
    };
    let max_retention = or(table.max_retention, Duration::from_hours(30 * 24));
    let retention = match &table.retention {
        Some(key) if key.get_ref().0 > max_retention => {
            let message = format!(
                "this is above max_retention ({}); raise that too",
                HumanDuration(max_retention)
            );
            return Err(Problem::at(key, message));
        }
        Some(key) => key.get_ref().0,
        None => Duration::from_hours(24).min(max_retention),
    };
    Ok(Store { location, retention, max_retention, quota: or(table.quota, Size::mib(5 * 1024)) })
}

const MIN_MEMORY: Size = Size::mib(16);
const MAX_THREADS: usize = 256;
