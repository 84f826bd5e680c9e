//! The proxy's first step: who is calling, and which way each request goes.
//!
//! A request is read by `net`, judged here, and handed to `deliver` (the `fetch` action), the
//! forwarder (`browse`, `api`, `a2a` and `model`), `connect` (CONNECT and tunnels) or the API.

mod authority;
mod connect;
mod deliver;
mod distrust;
mod hello;
mod login;
mod reissue;
mod transparent;
mod trust;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, CONNECTION, HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Method, Request};
use tokio::sync::watch;

use crate::a2a::{self, PeerFilter};
use crate::budget::{Holder, RateLimiter};
use crate::config::Config;
use crate::files::download::Fetcher;
use crate::files::store::Serving;
use crate::files::{Caller, Files};
use crate::forge::{self, OfferFilter, Tool, Uploads};
use crate::forward::{Browse, Exchange, Unfiltered, is_websocket};
use crate::model;
use crate::net::{Activity, IdleTimer, Io, Reply, Server, Socket, Upload};
use crate::observe::Audit;
use crate::policy::{
    Action, Ask, Decision, Effect, Expectation, Extra, Host, Origin, Permit, Policy, Protocol,
    Purpose, Scheme, Target,
};
use crate::refusal::{Code, Refusal};
pub use authority::Authority;
use login::{Credentials, Login};
pub use transparent::NoTunnel;
pub use trust::{TrustFile, TrustFiles};

pub struct Proxy {
    server: Server,
    current: watch::Receiver<Arc<Generation>>,
    api: Box<dyn Api>,
    rate: RateLimiter,
    /// Requests so far, other than CONNECT.
    requests: AtomicU64,
    /// For each origin, whether a command has shown that it trusts our certificate.
    trusted: Mutex<HashMap<Origin, bool>>,
    pub own_servers: OnceLock<Box<dyn OwnServers>>,
    uploads: Arc<Uploads>,
}

/// Everything that a reload replaces. Each request is judged by the newest one.
pub struct Generation {
    pub files: Files,
    /// For what peers cause: the same store, with a budget, connections and lookups of their own.
    pub peers: Files,
    pub a2a: Arc<a2a::State>,
    pub authority: Arc<Authority>,
    pub trust: TrustFiles,
    pub links_tls: Option<Arc<rustls::ServerConfig>>,
    pub a2a_tls: Option<Arc<rustls::ServerConfig>>,
    pub _serving_links: Option<Serving>,
}

/// The service that answers requests for the proxy itself.
pub trait Api: Send + Sync {
    fn call(
        &self,
        request: Request<Upload>,
        call: ApiCall,
    ) -> BoxFuture<'_, Result<Reply, Refusal>>;
}

/// The servers that the command of a `run` has started.
pub trait OwnServers: Send + Sync {
    /// Whether `origin` is one, which the same port of this machine's loopback leads to.
    fn has<'a>(&'a self, origin: &'a Origin, policy: &'a Policy) -> BoxFuture<'a, bool>;
}

pub struct ApiCall {
    pub generation: Arc<Generation>,
    pub audit: Audit,
    /// Who is calling, or why they are turned away from any route that needs a token.
    pub client: Result<Option<String>, Refusal>,
}

/// What is known of the connection that a request came on.
#[derive(Clone)]
struct Channel {
    login: Login,
    remote_ip: IpAddr,
    /// The CONNECT that the request is inside, if any.
    inside: Option<Origin>,
    /// Where the client meant to connect, if it speaks plain HTTP and knows of no proxy.
    dialled: Option<SocketAddr>,
    /// A reason to refuse every request on this connection.
    objection: Option<Refusal>,
    /// The CONNECT said so.
    is_git: bool,
}

/// A request for an origin, once the policy has let it through.
struct Admitted<'a> {
    target: Target,
    method: Method,
    effect: Option<Effect>,
    extra: Option<Extra>,
    login: &'a Login,
    client: Option<&'a str>,
    permit: Permit,
    audit: Audit,
}

impl Proxy {
    pub fn new(
        server: Server,
        current: watch::Receiver<Arc<Generation>>,
        api: Box<dyn Api>,
    ) -> Arc<Self> {
        Arc::new(Self {
            server,
            current,
            api,
            rate: RateLimiter::default(),
            requests: AtomicU64::new(0),
            trusted: Mutex::default(),
            own_servers: OnceLock::new(),
            uploads: Arc::default(),
        })
    }

    /// Serves a connection to the proxy port.
    pub async fn serve(self: Arc<Self>, socket: Socket) {
        let (activity, channel) = (socket.activity(), Channel::new(&socket));
        self.serve_http(socket, activity, false, channel).await;
    }

    /// The same, for one whose every request is refused.
    pub async fn turn_away(self: Arc<Self>, socket: Socket, refusal: Refusal) {
        let channel = Channel { objection: Some(refusal), ..Channel::new(&socket) };
        let activity = socket.activity();
        self.serve_http(socket, activity, false, channel).await;
    }

    fn serve_http<S: Io>(
        self: Arc<Self>,
        io: S,
        activity: Arc<Activity>,
        is_h2: bool,
        channel: Channel,
    ) -> BoxFuture<'static, ()> {
        // One HTTP/2 connection can carry a hundred requests, so `connections` does not bound them.
        let holder =
            if is_h2 { channel.holder(self.generation().files.config()) } else { Holder::NONE };
        let server = Server { holder, ..self.server.clone() };
        let shared = Arc::new((self, channel));
        server.serve(io, activity, is_h2, move |request, audit| {
            let shared = shared.clone();
            async move { shared.0.handle(request, &shared.1, audit).await }
        })
    }

    async fn handle(
        self: &Arc<Self>,
        mut request: Request<Upload>,
        channel: &Channel,
        audit: Audit,
    ) -> Result<Reply, Refusal> {
        let generation = self.generation();
        let mut login = std::borrow::Cow::Borrowed(&channel.login);
        if let (None, Some(header)) = (&channel.inside, request.headers().get(PROXY_AUTHORIZATION))
        {
            login.to_mut().credentials = Some(Credentials::parse(header));
        }
        if request.method() == Method::CONNECT {
            let channel = Channel { login: login.into_owned(), ..channel.clone() };
            return Box::pin(self.connect(request, channel, generation, audit)).await;
        }

        self.requests.fetch_add(1, Relaxed);
        channel.inside.iter().for_each(|origin| self.note_trust(origin));
        let config = generation.files.config();
        let named = named_origin(&request, channel)?;
        let origin = match named {
            Some(origin) if !config.listen.is_reached_at(&origin) => origin,
            _ => {
                return self
                    .call_api(request, channel, login.into_owned(), generation, audit)
                    .await;
            }
        };
        let target = Target::within(origin, request.uri())?;
        audit.target(&target);
        let client = login.identify(config).map_err(login::challenge)?;
        audit.client(client);
        self.admit(channel, client, &generation)?;
        check_host(&request, &target.origin)?;

        let expect = Expectation::from_headers(request.headers())?;
        let purpose = if expect.is_empty() { Purpose::Service } else { Purpose::PeerFile };
        let method = request.method().clone();
        let mut decision = config.policy.decide(&target, &method, client, purpose);
        let is_objected = !decision.verdict.as_ref().is_ok_and(Vec::is_empty);
        if is_objected && method == Method::POST && config.relay_serves(client) {
            let Generation { peers, a2a, .. } = &*generation;
            if let Some(grant) = Box::pin(a2a.grants(peers).find(&target)).await? {
                return Box::pin(a2a::notify(request, &target, grant, (peers, a2a), &audit)).await;
            }
        }

        let (files, caller) = (&generation.files, &Caller::new(client, &audit));
        let (mut effect, mut tool) = (None, Tool::of_other(&method, &target));
        let mut may_carry_credential = true;
        if let (Some(protocol), Purpose::Service) = (Protocol::of(&method, &target), purpose) {
            // A service gets its bytes as they were sent. They are read only for the audit line.
            let may_decode = !decision.rule.is_service();
            let read = forge::read(&mut request, (protocol, &target), may_decode, (files, caller));
            (effect, tool) = Box::pin(read).await.map(|(effect, tool)| (Some(effect), tool))?;
        } else if is_objected
            && purpose == Purpose::Service
            && let Some(upload) =
                Box::pin(self.uploads.find(&mut request, &target, client, files)).await?
        {
            (effect, may_carry_credential) = (Some(Effect::Upload), upload.may_carry_credential);
        }
        let (doubt, extra) = look_past_method(&mut request, &target, &decision).await;
        let effect = effect.or(doubt);
        if effect.is_some() || extra.is_some() {
            let ask = Ask::new(&target, &method, client, purpose);
            decision = config.policy.judge(&Ask { effect: effect.as_ref(), extra, ..ask });
        }
        effect.iter().for_each(|effect| audit.effect(effect));
        if purpose == Purpose::Service {
            decision =
                self.own_server(config, &target.origin, Action::Api).await.unwrap_or(decision);
        }

        let permit = match decision.enforce(&audit) {
            Ok(permit) if may_carry_credential => permit,
            Ok(permit) => permit.without_credential(),
            Err(refusal) => {
                let (upload, settings) = (request.into_body(), config.default_settings());
                return Box::pin(tool.decline(refusal, upload, settings, &audit)).await;
            }
        };
        let admitted =
            Admitted { target, method, effect, extra, login: &login, client, permit, audit };
        let answer = match admitted.permit.action() {
            Action::Fetch => {
                self.deliver(request.into_parts().0, expect, admitted, &files.fetcher).await
            }
            _ => Box::pin(self.forward(request, &admitted, &generation)).await,
        };
        answer.or_else(|refusal| tool.tell(refusal, &caller.audit))
    }

    /// Each action is boxed, so that a request carries the room for only one of them.
    async fn forward(
        &self,
        request: Request<Upload>,
        admitted: &Admitted<'_>,
        Generation { files, a2a, .. }: &Generation,
    ) -> Result<Reply, Refusal> {
        let Admitted { target, method, effect, client, permit, audit, .. } = admitted;
        let caller = &Caller::new(*client, audit);
        let ending = |idle: &IdleTimer, address| self.stream_end(admitted, idle, address);
        let exchange =
            Exchange { files, caller, permit, target, purpose: Purpose::Service, ending };
        let is_offer = matches!(effect, Some(Effect::Push(_)))
            && Protocol::of(method, target) == Some(Protocol::LfsBatch);
        match permit.action() {
            Action::Browse | Action::Api if is_offer && !permit.rule().is_service() => {
                let filter = OfferFilter::new(permit, &self.uploads, files, caller);
                Box::pin(exchange.forward(request, filter)).await
            }
            Action::Browse => Box::pin(exchange.forward(request, Browse::new(permit, audit))).await,
            Action::A2a => {
                let (head, body) = request.into_parts();
                let filter = PeerFilter::new(&head, target, (files, a2a), caller);
                Box::pin(exchange.forward(Request::from_parts(head, body), filter)).await
            }
            Action::Model => Box::pin(model::forward(exchange, request)).await,
            _ => Box::pin(exchange.forward(request, Unfiltered)).await,
        }
    }

    async fn own_server(
        &self,
        config: &Config,
        origin: &Origin,
        action: Action,
    ) -> Option<Decision> {
        // The usual request need not wait for a look.
        let servers =
            self.own_servers.get().filter(|_| origin.port != Scheme::Https.default_port())?;
        servers
            .has(origin, &config.policy)
            .await
            .then(|| config.policy.own_server(origin, action))?
    }

    fn call_api(
        &self,
        request: Request<Upload>,
        channel: &Channel,
        mut login: Login,
        generation: Arc<Generation>,
        audit: Audit,
    ) -> BoxFuture<'_, Result<Reply, Refusal>> {
        if let Some(header) = request.headers().get(AUTHORIZATION) {
            login.credentials = Some(Credentials::parse(header));
        }
        let client = login.identify(generation.files.config()).and_then(|client| {
            audit.client(client);
            self.admit(channel, client, &generation).map(|()| client.map(str::to_owned))
        });
        self.api.call(request, ApiCall { generation, audit, client })
    }

    fn admit(
        &self,
        channel: &Channel,
        client: Option<&str>,
        generation: &Generation,
    ) -> Result<(), Refusal> {
        if let Some(objection) = &channel.objection {
            return Err(objection.clone().header(CONNECTION, HeaderValue::from_static("close")));
        }
        let limit = generation.files.config().limits.requests_per_second;
        limit.map_or(Ok(()), |limit| self.rate.admit(Holder::of(client), limit))
    }

    fn generation(&self) -> Arc<Generation> {
        self.current.borrow().clone()
    }

    /// Resolves once a stream with no end in sight has been silent for too long, or a reload would
    /// hold its request to more checks.
    fn stream_end(
        &self,
        admitted: &Admitted,
        idle: &IdleTimer,
        address: Option<IpAddr>,
    ) -> impl Future<Output = Refusal> + use<> {
        let Admitted { target, method, effect, extra, login, permit, .. } = admitted;
        let silence = idle.clone().expired(permit.rule().clone(), target.origin.clone());
        let (url, method, effect) = (target.clone(), method.clone(), effect.clone());
        let (extra, action) = (*extra, permit.action());
        let standing = permit.standing();
        let revoked = self.revocation(login, &target.origin, address, move |policy, client| {
            if standing.is_some() {
                return standing.clone();
            }
            let ask = Ask::new(&url, &method, client, Purpose::Service);
            let new = policy.judge(&Ask { effect: effect.as_ref(), extra, ..ask });
            let is_as_open =
                new.action == action || new.action == Action::Api || action == Action::Fetch;
            (is_as_open || new.verdict.is_err()).then_some(new)
        });
        async move {
            tokio::select! { refusal = silence => refusal, refusal = revoked => refusal }
        }
    }

    /// Resolves once a reload would refuse a stream that is open to `address`. `decide` gives the
    /// new decision, if that is still of the stream's kind.
    fn revocation<D>(
        &self,
        login: &Login,
        origin: &Origin,
        address: Option<IpAddr>,
        decide: D,
    ) -> impl Future<Output = Refusal> + use<D>
    where
        D: Fn(&Policy, Option<&str>) -> Option<Decision>,
    {
        let (mut current, login, origin) = (self.current.clone(), login.clone(), origin.clone());
        let judge = move |fetcher: &Fetcher| {
            let withdrawn = || {
                Refusal::new(
                    Code::HostDenied,
                    format!("a reload withdrew the rule for {}", origin.host),
                )
            };
            let client = login.identify(&fetcher.config)?;
            let decision = decide(&fetcher.config.policy, client).ok_or_else(withdrawn)?;
            decision.verdict?;
            address.map_or(Ok(()), |address| {
                fetcher.upstream.vet_again(&decision.rule, &origin, address)
            })
        };
        async move {
            loop {
                if let Err(refusal) = judge(&current.borrow_and_update().files.fetcher) {
                    return refusal;
                }
                if current.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        }
    }
}

impl Channel {
    fn new(socket: &Socket) -> Self {
        let login = Login { is_local: socket.is_local(), credentials: None };
        let (remote_ip, objection) = (socket.remote_ip(), socket.objection());
        Self { login, remote_ip, inside: None, dialled: None, objection, is_git: false }
    }

    /// Its client, or with none its address.
    fn holder(&self, config: &Config) -> Holder {
        let client = self.login.identify(config).ok().flatten();
        client.map_or_else(|| Holder::of(self.remote_ip), Holder::of)
    }
}

/// What makes a GET or HEAD more than a request for a file.
async fn look_past_method(
    request: &mut Request<Upload>,
    target: &Target,
    decision: &Decision,
) -> (Option<Effect>, Option<Extra>) {
    if is_websocket(request.headers()) {
        return (None, Some(Extra::WebSocket));
    }
    let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
    if is_get
        && !decision.rule.is_service()
        && let Some(effect) = forge::read_get(request, target).await
    {
        return (Some(effect), None);
    }
    let is_fetched = is_get && decision.action == Action::Fetch && decision.verdict.is_ok();
    (None, (is_fetched && !request.body_mut().is_empty().await).then_some(Extra::Body))
}

/// The origin that a request is for. `None` if it names none, and so is for the proxy itself.
fn named_origin(request: &Request<Upload>, channel: &Channel) -> Result<Option<Origin>, Refusal> {
    let uri = request.uri();
    match (&channel.inside, uri.scheme_str().zip(uri.authority())) {
        (Some(origin), _) => Ok(Some(origin.clone())),
        (None, Some((scheme, authority))) => {
            Origin::parse(Scheme::parse(scheme)?, authority.as_str()).map(Some)
        }
        (None, None) => Ok(channel.dialled.map(|dialled| {
            let header = request.headers().get(HOST).and_then(|host| host.to_str().ok());
            let named = header.and_then(Host::parse_with_port);
            let host = named.map_or(Host::Ip(dialled.ip()), |(host, _)| host);
            Origin { scheme: Scheme::Http, host, port: dialled.port() }
        })),
    }
}

/// Shared hosting routes on these names, so a false one would reach a site that no rule allowed.
fn check_host(request: &Request<Upload>, origin: &Origin) -> Result<(), Refusal> {
    let hosts =
        request.headers().get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let mut names = hosts.chain(request.uri().authority().map(|authority| authority.as_str()));
    if names.all(|name| origin.is_named_by(name)) {
        Ok(())
    } else {
        Err(host_mismatch("the Host header", &origin.host))
    }
}

fn host_mismatch(what: &str, host: &Host) -> Refusal {
    Refusal::new(
        Code::HostMismatch,
        format!("{what} does not name {host}, which this connection is for"),
    )
}
