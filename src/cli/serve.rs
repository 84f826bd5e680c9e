//! `fetchgate serve`

use std::net::SocketAddr;

use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::control::Control;
use super::relay_flags::RelayFlags;
use super::{Done, Failure, PolicyFlags, on_runtime};
use crate::config::{Config, HumanDuration, Listen, Source};
use crate::daemon::Daemon;
use crate::observe::notice;
use crate::proxy::{Generation, TrustFile};

/// Run the proxy as a daemon
///
/// It writes a line for each request to stdout, and `fetchgate env` prints the settings for its
/// clients. SIGHUP or `fetchgate reload` reloads the policy. SIGTERM stops it once the requests in
/// progress have ended, or the drain time is up.
#[derive(Args)]
#[command(after_help = "\
Examples:
  fetchgate serve
  fetchgate serve --listen 127.0.0.1:8080 --model api.example.com
  fetchgate serve --config fetchgate.toml >> audit.jsonl")]
pub struct Serve {
    /// The address of the proxy and the API [default: 127.0.0.1:3128]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    policy: PolicyFlags,

    #[command(flatten)]
    relay: RelayFlags,
}

impl Serve {
    pub(super) fn run(self, source: Source) -> Result<Done, Failure> {
        let source = Source { listen: self.listen, ..self.relay.apply(self.policy.apply(source)) };
        let config = source.load()?;
        on_runtime(config.limits.threads, Self::serve(source, config))
    }

    async fn serve(source: Source, config: Config) -> Result<Done, Failure> {
        let mut hangup = signal(SignalKind::hangup())?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut stop =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        raise_descriptor_limit();

        let daemon = Daemon::shared(source.clone(), config)?;
        let control = Control::open(&daemon);
        announce(&source, &daemon.generation());
        tell_systemd(&[NotifyState::Ready]);
        loop {
            tokio::select! {
                () = stop() => break,
                _ = hangup.recv() => { reload(&daemon); }
                never = control.serve(&daemon, reload) => match never {},
            }
        }

        drop(control);
        tell_systemd(&[NotifyState::Stopping]);
        let limit = daemon.generation().files.config().limits.drain;
        let drained = daemon.drain();
        notice(format_args!(
            "draining for up to {}; signal again to stop at once",
            HumanDuration(limit)
        ));
        tokio::select! {
            () = drained => {}
            () = stop() => {}
            () = sleep(limit) => notice("the drain ran out of time; closing what is still open"),
        }
        Ok(Done { status: 0, observer: Some(daemon.observer().clone()) })
    }
}

/// False if the old policy stays in force.
fn reload(daemon: &Daemon) -> bool {
    let now = NotifyState::monotonic_usec_now().into_iter();
    tell_systemd(&now.chain([NotifyState::Reloading]).collect::<Vec<_>>());
    let has_reloaded = daemon.reload();
    // Ready either way: the daemon is still serving, and systemd waits for this message.
    let status =
        if has_reloaded { "" } else { "the last reload failed; the old policy is in force" };
    tell_systemd(&[NotifyState::Ready, NotifyState::Status(status)]);
    has_reloaded
}

/// The usual soft limit of 1,024 is far below `connections`.
pub fn raise_descriptor_limit() {
    _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

fn announce(source: &Source, generation: &Generation) {
    let config = generation.files.config();
    let listen = &config.listen;
    notice(format_args!("using {}", source.describe()));
    let bundle = generation.trust.path(TrustFile::Bundle);
    notice(format_args!(
        "clients must trust {}; `fetchgate env` prints their settings",
        bundle.display()
    ));
    if !listen.proxy.ip().is_loopback() && config.clients.is_empty() && !listen.allow_anonymous {
        notice(
            "callers beyond loopback will be refused: add a [[client]], or set allow_anonymous = true under [listen]",
        );
    }
    announce_listeners(listen);
    notice(format_args!("listening on http://{}", listen.proxy));
}

pub fn announce_listeners(&Listen { admin, transparent, links, a2a, .. }: &Listen) {
    let all = [("admin", admin), ("transparent", transparent), ("links", links), ("a2a", a2a)];
    for (name, address) in all {
        address.inspect(|address| notice(format_args!("{name} listener on {address}")));
    }
}

/// Does nothing outside systemd.
fn tell_systemd(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        notice(format_args!("cannot notify systemd: {error}"));
    }
}
