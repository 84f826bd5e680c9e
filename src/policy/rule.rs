//! A rule: which requests it selects, and the settings it gives them.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method};
use ipnet::IpNet;

use super::{Effect, HostPattern, Origin, PathPattern, Protocol, RefPattern, Size, TypeSet};

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// `None` for `[policy]`, which takes what no rule selects.
    pub name: Option<String>,
    pub hosts: Vec<HostPattern>,
    /// For these three, an empty list selects everything.
    pub methods: Vec<Method>,
    pub paths: Vec<PathPattern>,
    pub clients: Vec<String>,
    /// The refs that a git push may create or move.
    pub push: Vec<RefPattern>,
    pub credential: Option<Credential>,
    pub forward_authorization: bool,
    pub settings: Settings,
    /// Those of `[policy]`, once this rule is part of a policy.
    pub inherited: Option<Arc<Settings>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    pub header: HeaderName,
    /// Marked sensitive, so that it is neither printed nor indexed by HPACK.
    pub value: HeaderValue,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub action: Action,
    pub mode: Mode,
    pub allow_http: bool,
    pub ports: Vec<u16>,
    /// These lists can be long, so rules share those of `[policy]`.
    pub allow_networks: Arc<[IpNet]>,
    /// The list of `[policy]`, then the rule's own.
    pub deny_networks: Vec<Arc<[IpNet]>>,
    pub max_redirects: u8,
    pub max_size: Size,
    /// In place of `max_size` for the agent's own traffic, and not for a file that a peer chose.
    pub own_max_size: Option<Size>,
    pub types: TypeSet,
    pub require_digest: bool,
    /// Whether `run` leaves its refusals off stderr.
    pub quiet: bool,
    pub hold_for: Duration,
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    pub timeout: Duration,
    pub idle_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Fetch,
    Browse,
    Api,
    A2a,
    Model,
    Tunnel,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    Report,
}

impl Rule {
    /// A rule that selects every request.
    pub fn new(name: Option<String>, settings: Settings) -> Self {
        Self {
            name,
            hosts: vec![HostPattern::ANY],
            methods: Vec::new(),
            paths: Vec::new(),
            clients: Vec::new(),
            push: Vec::new(),
            credential: None,
            forward_authorization: false,
            settings,
            inherited: None,
        }
    }

    /// A block list can have a million hosts.
    pub(super) fn without_hosts(&self) -> Self {
        Self {
            name: self.name.clone(),
            hosts: Vec::new(),
            methods: self.methods.clone(),
            paths: self.paths.clone(),
            clients: self.clients.clone(),
            push: self.push.clone(),
            credential: self.credential.clone(),
            forward_authorization: self.forward_authorization,
            settings: self.settings.clone(),
            inherited: self.inherited.clone(),
        }
    }

    pub(super) fn for_own_traffic(self: &Arc<Self>) -> Arc<Self> {
        let Some(max_size) = self.settings.own_max_size else { return self.clone() };
        Arc::new(Self {
            settings: Settings { max_size, ..self.settings.clone() },
            ..(**self).clone()
        })
    }

    /// The name in audit lines.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or("policy")
    }

    /// Whether choosing this rule takes a look inside TLS.
    pub fn needs_request(&self) -> bool {
        !self.methods.is_empty() || !self.paths.is_empty()
    }

    pub fn is_service(&self) -> bool {
        matches!(self.settings.action, Action::Api | Action::A2a | Action::Model | Action::Tunnel)
    }

    pub(super) fn selects_client(&self, client: Option<&str>) -> bool {
        self.clients.is_empty() || self.clients.iter().any(|name| Some(&**name) == client)
    }

    pub(super) fn selects_method(&self, method: &Method) -> bool {
        self.methods.is_empty() || self.methods.contains(method)
    }

    pub(super) fn selects_path(&self, raw: &str, decoded: &[u8]) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|pattern| pattern.matches(raw, decoded))
    }

    pub(super) fn surely_selects(&self, raw: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|pattern| pattern.surely_matches(raw))
    }

    /// Whether a `fetch` or `browse` rule admits a request that is no GET or HEAD.
    pub(super) fn admits(&self, protocol: Option<Protocol>, effect: &Effect) -> bool {
        let Settings { action, .. } = self.settings;
        let is_listed = |name: &String| self.push.iter().any(|pattern| pattern.matches(name));
        match effect {
            Effect::Read if protocol == Some(Protocol::LfsLocks) && !self.push.is_empty() => true,
            // Nothing would check the answer's type or digest.
            Effect::Read => action == Action::Browse && !self.settings.needs_whole_file(),
            Effect::Push(refs) => !self.push.is_empty() && refs.iter().all(is_listed),
            Effect::Upload => true,
            Effect::UnfitPush(..) | Effect::Write | Effect::Unknown(_) => false,
        }
    }

    /// Whether an ambiguous `path` could get round this rule, or into it. A rule for every host
    /// counts only if one of its patterns might match. Otherwise it would forbid encoded slashes on
    /// every host.
    pub(super) fn cares_about(&self, raw: &str, path: &[u8]) -> bool {
        let names_hosts = self.hosts != [HostPattern::ANY];
        let mut patterns = self.paths.iter().filter(|pattern| !pattern.is_exact());
        patterns
            .any(|pattern| names_hosts || pattern.matches(raw, path) || pattern.might_match(path))
    }

    /// Whether `--allow` made it.
    pub fn is_local_service(&self) -> bool {
        self.label().starts_with("--allow ")
    }

    pub(super) fn permits_port(&self, origin: &Origin) -> bool {
        let names_port = |p: &HostPattern| p.port.is_some() && p.matches(&origin.host, origin.port);
        self.settings.ports.contains(&origin.port)
            || (self.settings.allow_http && origin.port == 80)
            || self.hosts.iter().any(names_port)
    }
}

impl Settings {
    /// Whether a check has to see a file from its first byte to its last.
    pub fn needs_whole_file(&self) -> bool {
        self.require_digest || !self.types.is_open()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            action: Action::Fetch,
            mode: Mode::Enforce,
            allow_http: false,
            ports: vec![443],
            allow_networks: Arc::default(),
            deny_networks: Vec::new(),
            max_redirects: 0,
            max_size: Size::mib(50),
            own_max_size: None,
            types: TypeSet::any(),
            require_digest: false,
            quiet: false,
            hold_for: Duration::from_secs(3),
            connect_timeout: Duration::from_secs(10),
            read_timeout: Duration::from_secs(30),
            timeout: Duration::from_mins(5),
            idle_timeout: Duration::from_mins(15),
        }
    }
}

impl Action {
    pub const ALL: [Self; 7] =
        [Self::Fetch, Self::Browse, Self::Api, Self::A2a, Self::Model, Self::Tunnel, Self::Deny];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fetch => "fetch",
            Self::Browse => "browse",
            Self::Api => "api",
            Self::A2a => "a2a",
            Self::Model => "model",
            Self::Tunnel => "tunnel",
            Self::Deny => "deny",
        }
    }
}

impl Mode {
    pub const ALL: [Self; 2] = [Self::Enforce, Self::Report];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Report => "report",
        }
    }
}
