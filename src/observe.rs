//! What an operator sees: audit lines, metrics, notices and diagnostics.

mod audit;
mod diagnostics;
mod metrics;
mod refusals;
mod sink;
mod terminal;

use std::fmt::{self, Write as _};
use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};

use crate::config::{Log, LogFormat};
use crate::policy::Origin;
use crate::refusal::Refusal;
use crate::sync::lock;
pub use audit::Audit;
pub use diagnostics::start_diagnostics;
pub use metrics::Metrics;
use refusals::RefusalNotices;
use sink::Sink;
pub use terminal::SharedTerminal;

pub struct Observer {
    pub metrics: Metrics,
    pub audience: Audience,
    refusals: Mutex<RefusalNotices>,
    lines: Sink,
    is_text: AtomicBool,
}

pub struct AuditLog {
    destination: Box<dyn Write + Send>,
    is_text: bool,
}

/// Who is watching this process.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// A log collector: audit lines go to stdout unless a file is named.
    Daemon,
    /// A person running a command behind the proxy: refusals go to stderr.
    Wrapper,
    /// A command that reports its own result, or a person who asked for quiet.
    Command,
}

impl Observer {
    pub fn new(audience: Audience, log: &Log) -> io::Result<Self> {
        let metrics = Metrics::new();
        let lines = Sink::new(Box::new(io::sink()), metrics.dropped_lines.clone());
        let observer = Self {
            metrics,
            audience,
            refusals: Mutex::default(),
            lines,
            is_text: AtomicBool::new(false),
        };
        observer.switch_to(observer.open(log)?);
        Ok(observer)
    }

    /// Opens the audit destination afresh. No line goes there until [`Self::switch_to`].
    pub fn open(&self, log: &Log) -> io::Result<AuditLog> {
        let destination: Box<dyn Write + Send> = match &log.file {
            Some(path) => {
                let file = OpenOptions::new().append(true).create(true).mode(0o640).open(path);
                Box::new(file.map_err(|error| cannot("open the audit log", path.display(), error))?)
            }
            None if self.audience == Audience::Daemon => Box::new(io::stdout()),
            None => Box::new(io::sink()),
        };
        let is_text = match log.format {
            LogFormat::Auto => log.file.is_none() && io::stdout().is_terminal(),
            format => format == LogFormat::Text,
        };
        Ok(AuditLog { destination, is_text })
    }

    /// This also closes the old file, which is how a rotated one is let go.
    pub fn switch_to(&self, log: AuditLog) {
        self.is_text.store(log.is_text, Ordering::Relaxed);
        self.lines.redirect(log.destination);
    }

    pub fn warn(&self, refusal: &Refusal) {
        if self.audience != Audience::Command {
            lock(&self.refusals).print_now_and_then(refusal);
        }
    }

    /// Prints `message`, unless it has been printed before.
    pub fn tell_once(&self, message: &str) {
        if self.audience != Audience::Command {
            lock(&self.refusals).print_once(message, message);
        }
    }

    /// Prints a guess at why a connection to `origin` went unused, for a person who is running a
    /// command. A daemon prints nothing.
    pub fn suspect(&self, origin: &Origin, refusal: &Refusal) {
        if self.audience == Audience::Wrapper {
            lock(&self.refusals)
                .print_once(origin, format_args!("{}. {}", refusal.message, refusal.hint));
        }
    }

    /// Call this when the last request has ended.
    pub fn finish(&self) {
        lock(&self.refusals).print_count();
        self.lines.flush();
    }
}

/// Writes one line to stderr, without ever blocking on it.
pub fn notice(message: impl fmt::Display) {
    let line = format!("fetchgate: {}\n", Printable(&message.to_string()));
    NOTICES.push(|buffer| buffer.extend_from_slice(line.as_bytes()));
}

pub fn warning(message: impl fmt::Display) {
    notice(format_args!("warning: {message}"));
}

/// It starts no thread, which a step of isolating a command could not.
pub fn flush_notices() {
    LazyLock::get(&NOTICES).inspect(|notices| notices.flush());
}

static NOTICES: LazyLock<Sink> =
    LazyLock::new(|| Sink::new(Box::new(terminal::Stderr), Default::default()));

/// An error that reads as one sentence: "cannot listen on 127.0.0.1:3128: address in use".
pub fn cannot(verb: &str, object: impl fmt::Display, cause: impl fmt::Display) -> io::Error {
    io::Error::other(format!("cannot {verb} {object}: {cause}"))
}

/// Other people's text, with whatever could steer a terminal or forge a line escaped.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match is_unprintable(c) {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

/// Controls, line separators, and the marks that reorder text.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
