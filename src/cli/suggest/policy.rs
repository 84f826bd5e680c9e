//! Writes the policy that some traffic needs.

use std::collections::HashSet;

use http::Method;
use ipnet::IpNet;

use super::traffic::{Downloads, Needs, Traffic};
use crate::policy::{
    Action, Ask, Effect, Opening, Origin, Purpose, Rule, Settings, Size, Target, Topology,
};

pub fn write(traffic: &Traffic) -> String {
    let origins = traffic.origins.values().map(|(origin, _)| origin);
    let on_other_ports: HashSet<_> =
        origins.filter(|origin| origin.port != 443).map(|origin| &origin.host).collect();
    let mut text = PREAMBLE.to_owned();
    for (origin, needs) in traffic.origins.values() {
        text += &rules_for(origin, needs, on_other_ports.contains(&origin.host));
    }
    text
}

const PREAMBLE: &str = r#"# Suggested by `fetchgate suggest`. Read it before you use it: it allows what the log shows, whether
# or not that was wanted. Credentials, clients, types and every other table are for you to add.

[policy]
action = "deny"
"#;

/// `names_port` is for a host that is used on a port other than 443. A pattern with no port would
/// match all its ports.
fn rules_for(origin: &Origin, needs: &Needs, names_port: bool) -> String {
    let Origin { host, port, .. } = origin;
    let pattern = if names_port { format!("{host}:{port}") } else { host.to_string() };
    let mut text = format!(
        "\n# {pattern}: {} request{}",
        needs.requests,
        if needs.requests == 1 { "" } else { "s" }
    );
    if needs.refused > 0 {
        text += &format!(", {} of them refused", needs.refused);
    }
    text += ".\n";
    let Some(closed) = still_closed(origin, needs) else {
        return text + "# No rule: no setting can open its address.\n";
    };
    if needs.was_distrusted && !needs.tunnel {
        text += "# A program broke off TLS with fetchgate. If it pins certificates, use action = \"tunnel\".\n";
    }

    if needs.unfit > 0 {
        text += "# No rule for its git, LFS or GraphQL requests that deleted a ref, or that are not known\n\
                 # well enough from the log. Only action = \"api\" admits those, with every other write.\n";
    }

    let (mut writes, mut bodies) = (Vec::new(), Vec::new());
    if needs.tunnel {
        // A tunnel covers every method, and is not valid after a rule with `methods` for the same
        // host.
        bodies.push("action = \"tunnel\"\n".to_owned());
    } else if needs.is_model {
        bodies.push("action = \"model\"\n".to_owned());
    } else if needs.is_peer {
        bodies.push("action = \"a2a\"\n".to_owned());
    } else {
        writes = known_writes(origin, needs);
        if !needs.methods.is_empty() {
            let methods = Vec::from_iter(&needs.methods);
            bodies.push(format!(
                "methods = {methods:?}\naction = \"api\"  # on every path: add paths, which are not logged\n"
            ));
        }
    }
    bodies.extend(needs.downloads.as_ref().map(downloads));
    let bodies = bodies.iter().map(|body| format!("hosts = [\"{pattern}\"]\n{body}"));
    let tables = writes.iter().map(Opening::to_toml).chain(bodies);
    text + &tables.map(|keys| format!("[[rule]]\n{keys}{closed}")).collect::<Vec<_>>().join("\n")
}

/// The rules that the hints for these requests would give under the suggested `[policy]`.
fn known_writes(origin: &Origin, needs: &Needs) -> Vec<Opening> {
    // With this, no opening sets `allow_http`. That is left to the operator.
    let settings = Settings { action: Action::Deny, allow_http: true, ..Settings::default() };
    let closed = Rule::new(None, settings);
    let pushes =
        needs.pushes.iter().map(|(at, refs)| (at, Effect::Push(Vec::from_iter(refs.clone()))));
    let writes = pushes.chain(needs.mutations.iter().map(|at| (at, Effect::Write)));
    let opening = |(path, effect): (&String, Effect)| {
        let target = Target::parse(&format!("{origin}{path}")).ok()?;
        let ask = Ask::new(&target, &Method::POST, None, Purpose::Service);
        Opening::for_request(&closed, &Ask { effect: Some(&effect), ..ask })
    };
    let mut openings: Vec<_> = writes.filter_map(opening).collect();
    // An LFS offer and its push need the same rule.
    openings.dedup();
    openings
}

fn downloads(needs: &Downloads) -> String {
    let mut text = match needs.needs_browse {
        Some(reason) => format!("action = \"browse\"  # {reason}\n"),
        None => "action = \"fetch\"\n".to_owned(),
    };
    if needs.most_redirects > 0 {
        let note = if needs.needs_browse.is_some() {
            "  # for a peer's URL, which is always fetched"
        } else {
            ""
        };
        text += &format!("max_redirects = {}{note}\n", needs.most_redirects.min(255));
    }
    if Size(needs.largest) > Settings::default().max_size {
        text += &format!("max_size = \"{}\"\n", Size(needs.largest).with_headroom());
    }
    text
}

/// Commented-out settings that only the operator should turn on. `None` if no setting could open
/// the origin.
fn still_closed(origin: &Origin, needs: &Needs) -> Option<String> {
    let passes = |ip, allowed: Vec<IpNet>| {
        let allow_networks = allowed.into();
        let rule = Rule::new(None, Settings { allow_networks, ..Settings::default() });
        Topology::default().vet(&rule, origin, &[ip]).is_ok()
    };
    let openable: Vec<_> =
        needs.addresses.iter().filter(|&&ip| passes(ip, vec![ip.into()])).collect();
    if openable.is_empty() && !needs.addresses.is_empty() {
        return None;
    }
    let private = openable.into_iter().filter(|&&ip| !passes(ip, Vec::new()));
    let networks: Vec<_> = private.map(|&ip| IpNet::from(ip).to_string()).collect();
    let mut text = String::new();
    if !networks.is_empty() {
        text += &format!(
            "# A request for it ended at an address that is not public. If that is its own, to open it:\n# allow_networks = {networks:?}\n"
        );
    }
    if needs.is_plain_http {
        text += "# It was asked for over plain http. To allow that:\n# allow_http = true\n";
    }
    Some(text)
}
