//! A private proxy for one command, as `run` and `mcp --guard` have it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clap::Args;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::control::Control;
use super::env::{self, TOKEN_VARIABLE};
use super::isolation_flags::IsolationFlags;
use super::relay_flags::RelayFlags;
use super::serve::{announce_listeners, raise_descriptor_limit};
use super::{Failure, PolicyFlags, child, control};
use crate::config::{Config, Source};
use crate::daemon::{Daemon, Inside};
use crate::files::private_folder;
use crate::isolate::{Protected, openings};
use crate::net::{own_addresses, own_names};
use crate::observe::{Audience, KeptLog, Observer, cannot, notice, warning};
use crate::policy::{Host, Origin, Secret};
use crate::proxy::Authority;

#[derive(Args, Clone, Default, PartialEq)]
pub struct GuardFlags {
    /// Hosts for NO_PROXY, separated by commas. Only with --no-isolate are they reached directly
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    no_proxy: String,

    /// Append a line of JSON for each request to FILE. `fetchgate suggest` can read it
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Do not print refusals on stderr
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    policy: PolicyFlags,

    #[command(flatten)]
    relay: RelayFlags,

    #[command(flatten)]
    isolation: IsolationFlags,
}

pub struct Guard {
    pub daemon: Daemon,
    flags: GuardFlags,
    control: Control,
    inside: OnceLock<Arc<Inside>>,
    /// At the command's start.
    protected: OnceLock<Protected>,
    drain_deadline: OnceLock<Instant>,
}

impl GuardFlags {
    pub fn apply(&self, source: Source) -> Source {
        let Self { log, policy, relay, isolation, .. } = self.clone();
        let (run, root_files) = (Some(isolation.into()), env::root_files());
        Source { log_file: log, run, root_files, ..policy.apply(relay.apply(source)) }
    }

    /// Whether a flag is given that has no effect without a proxy. Only `--log` has one.
    pub fn need_proxy(&self) -> bool {
        Self { log: None, ..self.clone() } != Self::default()
    }
}

impl Guard {
    /// `source` has had the flags applied.
    pub fn start(flags: GuardFlags, source: Source, config: Config) -> Result<Self, Failure> {
        let audience = if flags.quiet { Audience::Command } else { Audience::Wrapper };
        let policy = source.file.is_some().then(|| format!("using {}", source.describe()));
        let preset = source.preset.map(|preset| preset.summary());
        openings::check(&config).map_err(Failure::Usage)?;
        let daemon = Daemon::private(source, config, audience)?;
        let control = Control::open(&daemon);
        let guard = Self {
            control,
            daemon,
            flags,
            protected: OnceLock::new(),
            inside: OnceLock::new(),
            drain_deadline: OnceLock::new(),
        };
        if !guard.flags.quiet {
            policy.iter().chain(&preset).for_each(notice);
            guard.announce();
        }
        Ok(guard)
    }

    fn announce(&self) {
        let generation = self.daemon.generation();
        let (config, is_isolated) = (generation.files.config(), self.daemon.sandbox.is_some());
        announce_listeners(&config.listen);
        for host in config.policy.tunnelled_at(22) {
            notice(format_args!("the tunnel to {host}:22 also lets pushes through"));
        }
        let mut direct = self.flags.no_proxy.split(',').filter(|host| !host.trim().is_empty());
        if is_isolated
            && direct.any(|host| !Host::parse(host.trim()).is_some_and(|it| it.is_loopback()))
        {
            warning(
                "an isolated command reaches no host of --no-proxy directly. For that, pass --no-isolate",
            );
        }
        if !is_isolated && !config.run.publish.is_empty() {
            warning("without isolation no port is published: the command listens where it says");
        }
    }

    /// Starts the command behind the proxy. `prepare` may change it just before it starts.
    ///
    /// `has_own_servers` is false for a command that fetches what others name, since they could name
    /// its servers too.
    pub async fn spawn(
        &self,
        words: &[OsString],
        has_own_servers: bool,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Child, Failure> {
        let generation = self.daemon.generation();
        let config = generation.files.config();
        let token = std::env::var(TOKEN_VARIABLE).ok();
        let client = token.and_then(|token| config.client_with(&Secret::new(token)));

        let (mut command, mut no_proxy) = (child::command(words), self.flags.no_proxy.clone());
        let own_servers = &self.daemon.proxy.own_servers;
        if let Some(sandbox) = &self.daemon.sandbox {
            let inside = self.daemon.serve_inside(sandbox, client, has_own_servers).await?;
            let files = Protected::now(config, private_folders(config)?);
            _ = self.protected.set(files.clone());
            command = sandbox.command(words, config, files, &inside.tripwires);
            if has_own_servers {
                // Inside, all of these lead to the command itself.
                no_proxy = own_hosts().chain([no_proxy]).collect::<Vec<_>>().join(",");
                no_proxy = no_proxy.trim_end_matches(',').to_owned();
                _ = own_servers.set(Box::new(inside.clone()));
            }
            _ = self.inside.set(inside);
        } else if let Some(owner) = self.daemon.owner.clone().filter(|_| has_own_servers) {
            _ = own_servers.set(Box::new(owner));
        }
        // The point of a credential in the policy is that the agent never holds it.
        for (name, placeholder) in &config.secret_variables {
            match placeholder {
                Some(text) => command.env(name, text),
                None => command.env_remove(name),
            };
        }
        let (url, sandbox) = (config.listen.url(), self.daemon.sandbox.as_ref());
        let proxy = sandbox.map_or(config.listen.proxy, |_| openings::proxy(config));
        let proxy = Origin { host: Host::Ip(proxy.ip()), ..url.clone() };
        for (name, mut value) in
            env::variables([&url, &proxy], client, &generation.trust, &no_proxy)
        {
            if let ("JAVA_TOOL_OPTIONS", Ok(present)) = (name, std::env::var(name)) {
                value = format!("{present} {value}");
            }
            command.env(name, value);
        }
        prepare(&mut command);
        let child = child::spawn(&mut command)?;
        // Only now, so that the command keeps the limit that it would have had.
        raise_descriptor_limit();
        Ok(child)
    }

    /// Answers `reload` and `allow` until `work` is done.
    pub async fn attend<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            done = work => done,
            never = self.control.serve(&self.daemon, Daemon::reload) => match never {},
            never = self.keep_protected() => match never {},
        }
    }

    async fn keep_protected(&self) -> Infallible {
        let (Some(sandbox), Some(mut covered)) =
            (&self.daemon.sandbox, self.protected.get().cloned())
        else {
            return std::future::pending().await;
        };
        loop {
            sleep(LOOK_AGAIN).await;
            let files = covered.again(self.daemon.generation().files.config());
            if std::mem::replace(&mut covered, files.clone()) != files {
                let outcome = sandbox.protect(files).await;
                if !outcome.is_ok_and(|status| status.success()) {
                    warning(
                        "one of fetchgate's files was replaced, and the command can now reach it",
                    );
                }
            }
        }
    }

    /// Takes no more calls from peers, and waits for those in flight: for `drain` in all, however
    /// often it is called.
    pub async fn drain_peers(&self) {
        let limit = self.daemon.generation().files.config().limits.drain;
        let deadline = *self.drain_deadline.get_or_init(|| Instant::now() + limit);
        if timeout_at(deadline, self.daemon.drain_peers()).await.is_err() {
            self.daemon
                .observer()
                .tell_once("the drain ran out of time; closing what is still open");
        }
    }

    /// Call this once the command has exited with `status`.
    pub async fn finish(self, status: u8) -> Arc<Observer> {
        let observer = self.daemon.observer().clone();
        if let Some(inside) = self.inside.get() {
            inside.tripwires.look();
            inside.sandbox.end().await;
            child::take_terminal_back();
            for path in self.protected.get().into_iter().flat_map(Protected::replaced) {
                let path = path.display();
                warning(format_args!(
                    "{path} was replaced during the run, so the command may have reached it"
                ));
            }
        } else if let left @ [_, ..] = &self.daemon.family.describe()[..] {
            observer
                .tell_once(&format!("still running, and now with no proxy: {}", left.join(", ")));
        }
        // The command's connections closed when it exited. Wait briefly for their audit lines.
        _ = timeout(LAST_CONNECTIONS, self.daemon.drain()).await;
        if status != 0 {
            self.daemon.proxy.report_doubts();
            if status < 128 && self.inside.get().is_some() && rustix::process::geteuid().is_root() {
                observer.tell_once(ROOT);
            }
        }
        observer
    }
}

/// They are made now, so that there is something to mount over.
fn private_folders(config: &Config) -> io::Result<Vec<PathBuf>> {
    let own = [Authority::FOLDER, KeptLog::FOLDER, control::FOLDER]
        .map(|name| config.state_dir.join(name));
    let make = |folder: PathBuf| match private_folder(&folder) {
        Ok(()) => Ok(folder),
        Err(error) => Err(cannot("make", folder.display(), error)),
    };
    config.run.private.iter().cloned().chain(own).map(make).collect()
}

fn own_hosts() -> impl Iterator<Item = String> {
    let others = own_names().chain(own_addresses()).filter(|host| !host.is_loopback());
    let usual = ["localhost", "127.0.0.1", "::1", "0.0.0.0", ".localhost"].map(str::to_owned);
    // Several clients fail on most ways to write an IPv6 address here.
    usual.into_iter().chain(others.map(|host| host.bare()).filter(|host| !host.contains(':')))
}

const ROOT: &str = "the command ran without root's privileges. If it needs them, pass --no-isolate";
const LAST_CONNECTIONS: Duration = Duration::from_millis(200);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
