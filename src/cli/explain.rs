//! `fetchgate explain`

use std::net::IpAddr;

use clap::Args;
use http::Method;
use serde::Serialize;

use super::env::client_named;
use super::failure::status_of;
use super::{Done, Failure, PolicyFlags, print};
use crate::config::{Config, Source};
use crate::files::download::FetchRequest;
use crate::forge;
use crate::json::to_json;
use crate::net::{Route, Router};
use crate::observe::Printable;
use crate::policy::{
    Action, Ask, Decision, Effect, Expectation, Mode, Opening, Protocol, Purpose, Scheme, Target,
    is_ref,
};
use crate::refusal::Refusal;

/// Say whether a request would be allowed and why, without sending it
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate explain https://files.example.com/report.pdf
  fetchgate explain https://api.example.com/v1/orders --method POST
  fetchgate explain https://minio.internal/a --address 10.0.0.7 --json")]
pub struct Explain {
    /// The URL of the request
    url: String,

    /// Assume that the host has this address, instead of asking DNS; may be repeated
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,

    /// The HTTP method of the request
    #[arg(long, default_value = "GET", value_parser = |text: &str| text.to_ascii_uppercase().parse::<Method>())]
    method: Method,

    /// For a POST that is a git push: a ref that it moves, such as refs/heads/main; may be repeated
    #[arg(long = "ref", value_name = "REF", value_parser = parse_ref)]
    refs: Vec<String>,

    /// Ask as the [[client]] with this name in the policy file
    #[arg(long, value_name = "NAME")]
    client: Option<String>,

    /// Answer in JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Default, Serialize)]
struct Explanation {
    allowed: bool,
    /// Set on an allowed request if only report mode lets it through.
    code: Option<&'static str>,
    rule: Option<String>,
    action: Option<&'static str>,
    host: Option<String>,
    port: Option<u16>,
    /// Those that may be dialled, or the one that was refused.
    addresses: Vec<IpAddr>,
    message: Option<String>,
    hint: Option<String>,
    #[serde(skip)]
    route: Option<&'static str>,
    #[serde(skip)]
    checks: Option<String>,
    #[serde(skip)]
    opens: Option<&'static str>,
}

impl Explain {
    pub(super) async fn run(mut self, source: Source) -> Result<Done, Failure> {
        let config = std::mem::take(&mut self.policy).apply(source).load()?;
        self.client.as_deref().map(|name| client_named(&config, name)).transpose()?;
        let mut explanation = Explanation::default();
        let router = Router::new(&config)?.assuming(&self.address);
        let verdict = self.judge(&config, &router, &mut explanation).await;
        explanation.allowed = verdict.is_ok();
        if let Ok(Some(refusal)) | Err(refusal) = &verdict {
            explanation.code = Some(refusal.code.as_str());
            explanation.addresses.extend(refusal.address);
            explanation.opens = refusal.opening().and_then(opens);
            (explanation.message, explanation.hint) =
                (Some(refusal.message.clone()), Some(refusal.hint.clone()));
        }
        print(match self.json {
            true => to_json(&explanation) + "\n",
            false => explanation.to_text(),
        })?;
        Ok(Done {
            status: verdict.map_or_else(|refusal| status_of(&refusal), |_| 0),
            observer: None,
        })
    }

    /// Calls what the proxy calls, up to the dial.
    async fn judge(
        &self,
        config: &Config,
        router: &Router,
        explanation: &mut Explanation,
    ) -> Result<Option<Refusal>, Refusal> {
        let target = Target::parse(&self.url)?;
        let (origin, client) = (&target.origin, self.client.as_deref());
        (explanation.host, explanation.port) = (Some(origin.host.to_string()), Some(origin.port));
        let tunnel =
            config.policy.decide_tunnel(origin, client).filter(|_| origin.scheme == Scheme::Https);
        let protocol = Protocol::of(&self.method, &target);
        let effect = match self.method {
            Method::GET | Method::HEAD => forge::read_get_url(&target),
            _ => protocol.map(|protocol| self.assumed_effect(protocol, &target)),
        };
        let ask = Ask::new(&target, &self.method, client, Purpose::Service);
        let Decision { rule, action, verdict, .. } =
            tunnel.unwrap_or_else(|| config.policy.judge(&Ask { effect: effect.as_ref(), ..ask }));
        (explanation.rule, explanation.action) =
            (Some(rule.label().to_owned()), Some(action.as_str()));
        let waived = verdict?.into_iter().next();

        let settings = &rule.settings;
        let only = if settings.mode == Mode::Report { " (reported only)" } else { "" };
        if action == Action::Browse {
            let body = match (protocol, effect) {
                (_, Some(Effect::Push(_))) => {
                    let refs: Vec<_> = rule.push.iter().map(ToString::to_string).collect();
                    format!("push = {refs:?}, with no delete and no push options; ")
                }
                (Some(Protocol::GraphQl | Protocol::LfsBatch), _) => "its body only reads; ".into(),
                _ => String::new(),
            };
            explanation.checks = Some(format!("{body}max_size = \"{}\"{only}", settings.max_size));
        }
        if action == Action::Model {
            explanation.checks = Some(format!("the URLs and hosted tools in its requests{only}"));
        }
        if action == Action::Fetch {
            let request = FetchRequest::get(target.clone(), Expectation::default());
            FetchRequest { method: self.method.clone(), ..request }.admit(&rule, None)?;
            let (size, redirects, types) =
                (settings.max_size, settings.max_redirects, &settings.types);
            explanation.checks = Some(format!(
                "max_size = \"{size}\", max_redirects = {redirects}, types = {types}{only}"
            ));
        }
        let routes = router.route(&rule, origin, settings.connect_timeout).await?.known;
        explanation.addresses = routes.iter().filter_map(|route| route.address()).collect();
        explanation.route =
            routes.first().filter(|_| config.upstream.is_some()).map(|route| match route {
                Route::Direct(_) | Route::Agent => "direct",
                Route::Proxied(_) => "through the upstream proxy, by address",
                Route::ByName => "through the upstream proxy, by name",
            });
        Ok(waived)
    }

    /// There is no body to read, so a request that could be a read is taken for one.
    fn assumed_effect(&self, protocol: Protocol, target: &Target) -> Effect {
        let is_offer = protocol == Protocol::LfsBatch && !self.refs.is_empty();
        match forge::check_url(protocol, target) {
            Err(why) => Effect::Unknown(why.to_owned()),
            Ok(()) if is_offer || protocol == Protocol::GitPush => Effect::Push(self.refs.clone()),
            Ok(()) => Effect::Read,
        }
    }
}

fn parse_ref(name: &str) -> Result<String, &'static str> {
    is_ref(name).then(|| name.to_owned()).ok_or("write a ref's full name, such as refs/heads/main")
}

/// What following the hint opens, if that is more than a read of the public web.
fn opens(opening: &Opening) -> Option<&'static str> {
    match (opening.opens_a_write(), opening.opens_a_private_address()) {
        (true, true) => Some("writes, at a private address"),
        (true, false) => Some("writes"),
        (false, true) => Some("a private address"),
        (false, false) => None,
    }
}

impl Explanation {
    fn to_text(&self) -> String {
        let verdict = match (self.allowed, self.code) {
            (true, None) => "allowed".to_owned(),
            (true, Some(code)) => format!("allowed by report mode; would be refused with {code}"),
            (false, code) => format!("refused with {}", code.unwrap_or_default()),
        };
        let addresses =
            self.addresses.iter().map(IpAddr::to_string).reduce(|all, next| all + ", " + &next);
        let rule = self
            .rule
            .as_deref()
            .map(|name| if name == "policy" { "[policy], as no rule matches" } else { name });
        let rows = [
            ("verdict", Some(verdict)),
            ("why", self.message.clone()),
            (
                "host",
                self.host.as_ref().zip(self.port).map(|(host, port)| format!("{host}:{port}")),
            ),
            ("address", addresses),
            ("route", self.route.map(str::to_owned)),
            ("rule", rule.map(str::to_owned)),
            ("action", self.action.map(str::to_owned)),
            ("checks", self.checks.clone().filter(|_| self.allowed)),
            ("hint", self.hint.clone()),
            ("opens", self.opens.map(str::to_owned)),
        ];
        rows.iter()
            .filter_map(|(name, value)| Some(format!("{name:<8} {}\n", Printable(value.as_ref()?))))
            .collect()
    }
}
