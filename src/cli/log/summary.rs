//! A day's audit lines on one screen.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use indicatif::BinaryBytes;
use jiff::Timestamp;
use serde::Deserialize;

use crate::observe::Printable;
use crate::policy::Target;

#[derive(Deserialize)]
pub struct Line {
    time: Timestamp,
    method: String,
    url: Option<String>,
    outcome: String,
    code: Option<String>,
    status: Option<u16>,
    bytes: u64,
    #[serde(default)]
    sent: u64,
    refs: Option<Vec<String>>,
    hint: Option<String>,
    allow: Option<String>,
}

#[derive(Default)]
pub struct Summary {
    times: Option<(Timestamp, Timestamp)>,
    hosts: BTreeMap<String, Host>,
    /// How many are alike, and the latest of them.
    refusals: BTreeMap<String, (u64, Line)>,
}

#[derive(Default)]
struct Host {
    requests: u64,
    refused: u64,
    failed: u64,
    sent: u64,
    received: u64,
}

impl Summary {
    pub fn add(&mut self, line: Line) {
        let (first, last) = self.times.unwrap_or((line.time, line.time));
        self.times = Some((first.min(line.time), last.max(line.time)));
        let target = line.url.as_deref().and_then(|url| Target::parse(url).ok());
        let name = target.map_or("-".to_owned(), |target| target.origin.authority().to_string());
        let is_refused = matches!(&*line.outcome, "refused" | "would_refuse");
        let host = self.hosts.entry(name.clone()).or_default();
        host.requests += 1;
        host.refused += u64::from(is_refused);
        host.failed += u64::from(line.outcome == "failed");
        host.sent = host.sent.saturating_add(line.sent);
        host.received = host.received.saturating_add(line.bytes);
        if is_refused {
            // Refusals that one approval lifts have the same command.
            let Line { outcome, method, code, refs, allow, .. } = &line;
            let kind =
                allow.clone().unwrap_or(format!("{name} {outcome} {method} {code:?} {refs:?}"));
            let count = self.refusals.get(&kind).map_or(0, |(count, _)| *count);
            self.refusals.insert(kind, (count + 1, line));
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, last)) = self.times else { return writeln!(f, "No request was made.") };
        let requests: u64 = self.hosts.values().map(|host| host.requests).sum();
        let [first, last] = [first, last].map(|time| time.strftime("%Y-%m-%d %H:%M"));
        writeln!(
            f,
            "From {first} to {last} UTC. Requests: {requests}. Hosts: {}.",
            self.hosts.len()
        )?;

        let mut refusals: Vec<_> = self.refusals.values().collect();
        refusals.sort_by_key(|(_, line)| (line.allow.is_none(), Reverse(line.time)));
        if !refusals.is_empty() {
            writeln!(f, "\nRefused")?;
        }
        for (count, line) in refusals.iter().take(MOST_REFUSALS) {
            writeln!(f, "{count:>6} x {}\n         {}", line.request(), line.remedy())?;
        }
        more(f, refusals.len(), MOST_REFUSALS)?;

        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_by_key(|(_, host)| Reverse((host.sent, host.requests)));
        writeln!(f, "\nrequests  refused  failed        sent    received  host")?;
        for (name, Host { requests, refused, failed, sent, received }) in
            hosts.iter().take(MOST_HOSTS)
        {
            let [sent, received] = [sent, received].map(|bytes| BinaryBytes(*bytes).to_string());
            writeln!(
                f,
                "{requests:>8}  {refused:>7}  {failed:>6}  {sent:>10}  {received:>10}  {name}"
            )?;
        }
        more(f, hosts.len(), MOST_HOSTS)
    }
}

fn more(f: &mut fmt::Formatter<'_>, count: usize, shown: usize) -> fmt::Result {
    match count.saturating_sub(shown) {
        0 => Ok(()),
        more => writeln!(f, "         and {more} more, which --follow lists"),
    }
}

impl Line {
    fn request(&self) -> String {
        let url = self.url.as_deref().unwrap_or("-");
        let refs = self.refs.iter().flatten().map(|name| format!(" {name}")).collect::<String>();
        let code = self.code.as_ref().map(|code| format!(": {code}")).unwrap_or_default();
        let waived = if self.outcome == "would_refuse" { " (only reported)" } else { "" };
        Printable(&format!("{:.16} {url:.100}{refs:.100}{code:.40}{waived}", self.method))
            .to_string()
    }

    fn remedy(&self) -> String {
        let remedy = self.allow.as_ref().or(self.hint.as_ref()).map_or("", String::as_str);
        Printable(&format!("{remedy:.300}")).to_string()
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.status.map_or("-".to_owned(), |status| status.to_string());
        let [sent, received] = [self.sent, self.bytes].map(BinaryBytes);
        let (time, outcome) = (self.time.strftime("%H:%M:%S"), Printable(&self.outcome));
        write!(
            f,
            "{time} {outcome} {status} {} (sent {sent}, received {received})",
            self.request()
        )?;
        self.allow.iter().try_for_each(|command| write!(f, " {}", Printable(command)))
    }
}

const MOST_REFUSALS: usize = 12;
const MOST_HOSTS: usize = 16;
