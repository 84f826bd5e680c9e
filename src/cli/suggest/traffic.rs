//! What audit lines show that each origin is needed for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use http::Method;
use serde::Deserialize;

use crate::policy::{Origin, Scheme, Target, can_be_named};

#[derive(Default)]
pub struct Traffic {
    /// By host and port.
    pub origins: BTreeMap<(String, u16), (Origin, Needs)>,
}

#[derive(Default)]
pub struct Needs {
    pub requests: u64,
    /// Of `requests`, those that did not pass.
    pub refused: u64,
    pub is_plain_http: bool,
    pub addresses: BTreeSet<IpAddr>,
    pub tunnel: bool,
    pub is_peer: bool,
    pub is_model: bool,
    /// A client broke off TLS with fetchgate.
    pub was_distrusted: bool,
    pub downloads: Option<Downloads>,
    /// The refs that were pushed, by the request's path.
    pub pushes: BTreeMap<String, BTreeSet<String>>,
    /// The paths of GraphQL mutations.
    pub mutations: BTreeSet<String>,
    /// The methods of calls whose paths are not logged.
    pub methods: BTreeSet<String>,
    /// POSTs that only a rule for other writes would admit.
    pub unfit: u64,
}

#[derive(Default)]
pub struct Downloads {
    /// Why `fetch` will not do, if it will not.
    pub needs_browse: Option<&'static str>,
    pub largest: u64,
    pub most_redirects: usize,
}

/// The fields of an audit line that bear on a policy.
#[derive(Deserialize)]
pub struct Line {
    method: String,
    outcome: String,
    url: Option<String>,
    action: Option<String>,
    address: Option<IpAddr>,
    code: Option<String>,
    status: Option<u16>,
    bytes: u64,
    file_size: Option<u64>,
    protocol: Option<String>,
    effect: Option<String>,
    refs: Option<Vec<String>>,
    objections: Vec<String>,
    redirects: Vec<String>,
}

impl Traffic {
    pub fn add(&mut self, line: Line) {
        let parse = |url: &String| Target::parse(url).ok();
        let Some(target) = line.url.as_ref().and_then(parse) else { return };
        let is_distrust = line.method == "CONNECT" && line.has("tls_error");
        // Without an action it was for fetchgate itself, or never reached the policy.
        if line.action.is_none() && !is_distrust {
            return;
        }
        for hop in line.redirects.iter().filter_map(parse) {
            self.needs(hop.origin, &line).download(&line, 0);
        }
        let path = Some(target.path().to_owned()).filter(|path| path != "/");
        let needs = self.needs(target.origin, &line);
        // A POST that `fetch` did not refuse is a notification, which is judged like a download.
        let is_notification =
            line.action.as_deref() == Some("fetch") && !line.has("method_not_allowed");
        let is_read = matches!(&*line.method, "GET" | "HEAD") || is_notification;
        match (line.action.as_deref(), line.effect.as_deref(), path) {
            (None, ..) => needs.was_distrusted = true,
            (Some("a2a"), ..) => needs.is_peer = true,
            (Some("model"), ..) => needs.is_model = true,
            (Some("tunnel"), ..) => needs.tunnel = true,
            // An LFS object may go to any host that is open for reading.
            (_, Some("read" | "upload"), _) => needs.download(&line, 0),
            (_, Some("push"), Some(path)) => {
                needs.pushes.entry(path).or_default().extend(line.refs.into_iter().flatten());
            }
            (_, Some("write"), Some(path)) if line.refs.is_none() => {
                needs.mutations.insert(path);
            }
            _ if line.protocol.is_some() || line.effect.is_some() => needs.unfit += 1,
            (Some(action), ..) if is_read && action != "api" => {
                needs.download(&line, line.redirects.len())
            }
            _ if line.method.parse().is_ok_and(|method: Method| can_be_named(&method)) => {
                needs.methods.insert(line.method);
            }
            _ => {}
        }
    }

    fn needs(&mut self, origin: Origin, line: &Line) -> &mut Needs {
        let key = (origin.host.to_string(), origin.port);
        let is_plain_http = origin.scheme == Scheme::Http;
        let (_, needs) = self.origins.entry(key).or_insert((origin, Needs::default()));
        needs.requests += 1;
        needs.refused += u64::from(line.outcome == "refused");
        needs.is_plain_http |= is_plain_http;
        // After redirects this is the last hop's. It is only ever suggested in a comment.
        needs.addresses.extend(line.address);
        needs
    }
}

impl Needs {
    fn download(&mut self, line: &Line, redirects: usize) {
        let downloads = self.downloads.get_or_insert_default();
        downloads.needs_browse = downloads.needs_browse.or(line.why_browse());
        downloads.largest = downloads.largest.max(line.bytes).max(line.file_size.unwrap_or(0));
        downloads.most_redirects = downloads.most_redirects.max(redirects);
    }
}

impl Line {
    fn has(&self, code: &str) -> bool {
        self.code.iter().chain(&self.objections).any(|own| own == code)
    }

    fn why_browse(&self) -> Option<&'static str> {
        let reasons = [
            (self.effect.as_deref() == Some("read"), "a program reads by POST"),
            (self.has("redirect_refused"), "a program may need to see its redirects"),
            (self.has("encoding_refused"), "a program needs its files undecoded"),
            (self.has("method_not_allowed") && self.effect.is_none(), "a GET carried a body"),
            (self.action.as_deref() == Some("browse"), "as it was when this was logged"),
            // In report mode an earlier objection takes the place of `upstream_status`.
            (
                self.outcome != "refused" && self.status >= Some(400),
                "a program may need its error pages",
            ),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}
