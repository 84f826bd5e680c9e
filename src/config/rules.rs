//! Builds the policy from `[policy]`, each `[[rule]]` and the policy flags.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::ops::Range;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use toml::Spanned;

use super::error::Problem;
use super::referenced::Reader;
use super::sections::check_client;
use super::values::{HumanDuration, SecretTable, all, or};
use super::{Forward, Source, file};
use crate::policy::{
    Action, Credential, Host, HostPattern, Mode, Origin, PathPattern, Policy, Rule, Scheme,
    Settings, Size,
};

pub struct Tables {
    pub policy: file::Rule,
    pub rules: Vec<Spanned<file::Rule>>,
    pub preset: Vec<file::Rule>,
}

pub fn build(
    Tables { policy: defaults, rules: tables, preset }: Tables,
    forward: &[Forward],
    clients: &BTreeSet<&str>,
    source: &Source,
    reader: &mut Reader,
) -> Result<Policy, Problem> {
    let selectors = [
        defaults.name.as_ref().map(Spanned::span),
        defaults.hosts.as_ref().map(Spanned::span),
        defaults.methods.as_ref().map(Spanned::span),
        defaults.paths.as_ref().map(Spanned::span),
        defaults.clients.as_ref().map(Spanned::span),
        defaults.push.as_ref().map(Spanned::span),
        defaults.credential.as_ref().map(Spanned::span),
        defaults.forward_authorization.as_ref().map(Spanned::span),
    ];
    if let span @ Some(_) = selectors.into_iter().flatten().next() {
        return Err(Problem {
            span,
            message: "this key belongs in a [[rule]], not in [policy]".to_owned(),
        });
    }
    let base = base(defaults, source)?;

    let (mut rules, mut spans) = (Vec::new(), Vec::new());
    let mut add = |rule: Rule, span: Option<Range<usize>>| {
        check(&rule).map_err(|message| Problem { span: span.clone(), message })?;
        rules.push(rule);
        spans.push(span);
        Ok::<_, Problem>(())
    };
    let mut written = Vec::new();
    for (index, table) in tables.into_iter().enumerate() {
        let span = table.span();
        written.push((rule(table.into_inner(), index + 1, &base, clients, reader)?, span));
    }
    // Rules at the end of the file for paths on every host go after the rules from flags.
    // Otherwise they would take requests for a host that a flag names.
    let is_catch_all = |rule: &Rule| {
        rule.hosts == [HostPattern::ANY]
            && !rule.paths.is_empty()
            && rule.settings.action == Action::Api
    };
    let last = written.split_off(
        written.iter().rposition(|(rule, _)| !is_catch_all(rule)).map_or(0, |at| at + 1),
    );
    written.into_iter().try_for_each(|(rule, span)| add(rule, Some(span)))?;
    let filtered =
        [("--model", &source.model, Action::Model), ("--peer", &source.peer, Action::A2a)];
    for origin in &source.allow {
        let mut rule = allow_flag(origin, &base);
        // This rule comes before theirs. As an `api` rule, it would leave the traffic unchecked.
        let names =
            |hosts: &[HostPattern]| hosts.iter().any(|it| it.matches(&origin.host, origin.port));
        if source.allow_as_fetch {
            rule.settings.action = Action::Fetch;
        } else if let Some(&(.., action)) = filtered.iter().find(|(_, hosts, _)| names(hosts)) {
            rule.settings.action = action;
        }
        add(rule, None)?;
    }
    let is_allowed = |host: &&HostPattern| {
        source
            .allow
            .iter()
            .any(|origin| **host == HostPattern::exactly(origin.host.clone(), origin.port))
    };
    for (flag, hosts, action) in filtered {
        let hosts: Vec<_> = hosts.iter().filter(|host| !is_allowed(host)).cloned().collect();
        if !hosts.is_empty() {
            let settings = Settings { action, ..base.clone() };
            add(Rule { hosts, ..Rule::new(Some(flag.to_owned()), settings) }, None)?;
        }
    }
    if !source.tunnel.is_empty() {
        let settings = Settings { action: Action::Tunnel, ..base.clone() };
        add(
            Rule {
                hosts: source.tunnel.clone(),
                ..Rule::new(Some("--tunnel".to_owned()), settings)
            },
            None,
        )?;
    }
    for Forward { host, port } in forward {
        if let Some(host) = host {
            add(forward_flag(host, *port, &base), None)?;
        }
    }
    for table in preset {
        add(rule(table, 0, &base, clients, reader)?, None)?;
    }
    last.into_iter().try_for_each(|(rule, span)| add(rule, Some(span)))?;
    let policy = Policy::new(rules, Rule::new(None, base));
    if let Some((tunnel, shadow)) = policy.shadowed_tunnel() {
        let message = format!(
            "the tunnel {:?} is shadowed by {:?}, which has to see methods or paths on the same hosts; \
             put the tunnel first, or use action = \"api\"",
            policy.rules()[tunnel].label(),
            shadow.label()
        );
        return Err(Problem { span: spans.swap_remove(tunnel), message });
    }
    Ok(policy)
}

/// `[policy]`, with what the flags replace.
fn base(defaults: file::Rule, source: &Source) -> Result<Settings, Problem> {
    let mut built_in = Settings::default();
    match (source.browse, source.allow_as_fetch) {
        (true, true) => built_in.max_size = BROWSE_MAX_SIZE,
        (true, false) => built_in.own_max_size = Some(BROWSE_MAX_SIZE),
        (false, _) => {}
    }
    let mut base = overlay(built_in, defaults);
    base.max_redirects = source.max_redirects.unwrap_or(base.max_redirects);
    base.max_size = source.max_size.unwrap_or(base.max_size);
    base.own_max_size.take_if(|_| source.max_size.is_some());
    base.allow_http |= source.allow_http;
    if source.report {
        base.mode = Mode::Report;
    }
    if source.browse && std::mem::replace(&mut base.action, Action::Browse) == Action::Deny {
        let message = "--browse would open every host, but [policy] says action = \"deny\"; \
                       drop the flag, and set action = \"browse\" in the rules that need it";
        return Err(Problem::unplaced(message));
    }
    Ok(base)
}

fn rule(
    mut table: file::Rule,
    number: usize,
    base: &Settings,
    clients: &BTreeSet<&str>,
    reader: &mut Reader,
) -> Result<Rule, Problem> {
    let selected = selector(table.clients.take())?;
    selected.iter().try_for_each(|name| check_client(name, clients))?;
    // Audit lines and hints would take it for `[policy]`, or for a rule that a flag made.
    let is_confusing = |name: &str| matches!(name.trim(), "" | "policy") || name.starts_with("--");
    if let Some(name) = table.name.as_ref().filter(|name| is_confusing(name.get_ref())) {
        let message = "a rule's name cannot be empty, be \"policy\" or start with --";
        return Err(Problem::at(name, message));
    }
    let hosts: Vec<_> = all(selector(table.hosts.take())?);
    let push: Vec<_> = table.push.take().map(|refs| all(refs.into_inner())).unwrap_or_default();
    let mut base = base.clone();
    if !push.is_empty() && base.action != Action::Fetch {
        base.action = Action::Browse;
    }
    Ok(Rule {
        name: Some(table.name.take().map_or(format!("rule {number}"), Spanned::into_inner)),
        hosts: if hosts.is_empty() { vec![HostPattern::ANY] } else { hosts },
        methods: all(selector(table.methods.take())?),
        paths: all(selector(table.paths.take())?),
        clients: selected.into_iter().map(Spanned::into_inner).collect(),
        push,
        credential: table.credential.take().map(|table| credential(&table, reader)).transpose()?,
        forward_authorization: table.forward_authorization.take().is_some_and(Spanned::into_inner),
        settings: overlay(base, table),
        inherited: None,
        once: None,
        is_for_own_traffic: false,
    })
}

/// An empty list could be meant as nothing or as everything, so it is an error.
fn selector<T>(key: Option<Spanned<Vec<T>>>) -> Result<Vec<T>, Problem> {
    match key {
        Some(list) if list.get_ref().is_empty() => Err(Problem::at(
            &list,
            "an empty list selects nothing; leave the key out to select everything",
        )),
        key => Ok(key.map(Spanned::into_inner).unwrap_or_default()),
    }
}

fn credential(
    table: &Spanned<SecretTable<file::Credential>>,
    reader: &mut Reader,
) -> Result<Credential, Problem> {
    let file::Credential { header, prefix, placeholder, env, file } = &table.get_ref().0;
    let keys = file::SecretKeys { env: env.clone(), file: file.clone() };
    let secret = reader.secret_from(&keys).map_err(|message| Problem::at(table, message))?;
    if let Some(text) = placeholder {
        let variable = env.clone().filter(|_| !text.contains('\0')).ok_or_else(|| {
            Problem::at(
                table,
                "a placeholder replaces the secret in its environment variable, so it needs env = \"NAME\"",
            )
        })?;
        reader.secret_variables.insert(variable, Some(text.clone()));
    }
    let mut value =
        HeaderValue::try_from(format!("{prefix}{}", secret.expose())).map_err(|_| {
            Problem::at(table, "the prefix holds a character that a header cannot carry")
        })?;
    value.set_sensitive(true);
    Ok(Credential { header: or(header.clone(), AUTHORIZATION), value })
}

fn overlay(base: Settings, table: file::Rule) -> Settings {
    let denied = Some(table.deny_networks).filter(|list| !list.is_empty()).map(all);
    Settings {
        action: or(table.action, base.action),
        mode: or(table.mode, base.mode),
        allow_http: table.allow_http.unwrap_or(base.allow_http),
        ports: table
            .ports
            .map_or(base.ports, |ports| ports.into_iter().map(NonZeroU16::get).collect()),
        allow_networks: table.allow_networks.map_or(base.allow_networks, all),
        deny_networks: base.deny_networks.into_iter().chain(denied).collect(),
        max_redirects: table.max_redirects.unwrap_or(base.max_redirects),
        own_max_size: base.own_max_size.filter(|_| table.max_size.is_none()),
        max_size: or(table.max_size, base.max_size),
        types: table.types.map_or(base.types, all),
        require_digest: table.require_digest.unwrap_or(base.require_digest),
        quiet: table.quiet.unwrap_or(base.quiet),
        hold_for: or(table.hold_for, HumanDuration(base.hold_for)).0,
        connect_timeout: or(table.connect_timeout, base.connect_timeout),
        read_timeout: or(table.read_timeout, base.read_timeout),
        timeout: or(table.timeout, base.timeout),
        idle_timeout: or(table.idle_timeout, base.idle_timeout),
    }
}

/// `--allow ORIGIN`: one private service, at whatever address its name has.
fn allow_flag(origin: &Origin, base: &Settings) -> Rule {
    let allow_networks = match origin.host {
        Host::Ip(ip) => [ip.into()].into(),
        Host::Name(_) => [IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())].into(),
    };
    let allow_http = origin.scheme == Scheme::Http;
    let settings = Settings { action: Action::Api, allow_http, allow_networks, ..base.clone() };
    let hosts = vec![HostPattern::exactly(origin.host.clone(), origin.port)];
    Rule { hosts, ..Rule::new(Some(format!("--allow {origin}")), settings) }
}

/// `--forward HOST:PORT`: any protocol, however long it is silent.
fn forward_flag(host: &Host, port: u16, base: &Settings) -> Rule {
    let mut rule = allow_flag(&Origin { scheme: Scheme::Http, host: host.clone(), port }, base);
    (rule.settings.action, rule.settings.idle_timeout) = (Action::Tunnel, HumanDuration::MAX);
    Rule { name: Some(format!("--forward {host}:{port}")), ..rule }
}

fn check(rule: &Rule) -> Result<(), String> {
    let sends_secret = rule.credential.is_some() || rule.forward_authorization;
    if sends_secret && rule.hosts.iter().any(HostPattern::is_any_host) {
        return Err(
            "a rule with a credential or forward_authorization must name its hosts, not \"*\""
                .to_owned(),
        );
    }
    if rule.settings.action == Action::Tunnel && (rule.needs_request() || sends_secret) {
        let message = "a tunnel cannot see requests, so it takes no methods, paths or credential; use action = \"api\"";
        return Err(message.to_owned());
    }
    if !rule.push.is_empty() && !matches!(rule.settings.action, Action::Fetch | Action::Browse) {
        return Err("push has no effect under this action; use action = \"browse\"".to_owned());
    }
    if rule.settings.action == Action::Deny && rule.paths.iter().any(PathPattern::is_exact) {
        return Err("a path with = matches one spelling only, so it cannot deny; drop the =".into());
    }
    Ok(())
}

const BROWSE_MAX_SIZE: Size = Size::mib(10 * 1024);
