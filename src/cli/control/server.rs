//! The daemon's side of the control socket.

use std::convert::Infallible;
use std::io;
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::{Answer, Approval, FAILED, FOLDER, OK, RELOAD, Sockets, is_stale, run_prefix};
use crate::cli::env::shell_word;
use crate::config::default_state_dir;
use crate::daemon::{Daemon, URL_VARIABLE};
use crate::files::private_folder;
use crate::observe::{Offers, notice};

/// The socket's file is removed on drop, while its folder is still open.
pub struct Control(Option<(NamedTempFile<UnixListener>, Sockets)>);

impl Control {
    /// If there can be no socket, this says so, and takes no requests.
    pub fn open(daemon: &Daemon) -> Self {
        let state_dir = daemon.generation().files.config().state_dir.clone();
        let prefix = daemon.is_private().then(|| run_prefix(daemon.source.file.as_deref()));
        let bound = bind(&state_dir, &prefix.unwrap_or_default()).inspect_err(|error| {
            notice(format_args!(
                "`fetchgate reload` and `allow` will not work: cannot make a socket in {}: {error}",
                state_dir.join(FOLDER).display()
            ));
        });
        if bound.is_ok() {
            let is_usual = default_state_dir().is_some_and(|usual| usual == state_dir);
            let flag = format!(" --state-dir {}", shell_word(&state_dir.to_string_lossy()));
            daemon
                .observer()
                .offers
                .get_or_init(|| Offers::new(if is_usual { String::new() } else { flag }));
        }
        Self(bound.ok())
    }

    /// `reload` gives false if the old policy stays in force.
    pub async fn serve(&self, daemon: &Daemon, reload: impl Fn(&Daemon) -> bool) -> Infallible {
        let Some((socket, _)) = &self.0 else { return std::future::pending().await };
        loop {
            let Ok((mut caller, _)) = socket.as_file().accept().await else {
                // Most likely the process is out of descriptors.
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (mut line, mut reader) =
                (String::new(), BufReader::new((&mut caller).take(MAX_REQUEST)));
            // Another daemon that only tests whether we are alive sends nothing.
            _ = timeout(REQUEST_TIMEOUT, reader.read_line(&mut line)).await;
            let answer = match serde_json::from_str(&line) {
                Ok(approval) => allow(daemon, approval, &caller),
                Err(_) if line.trim_end() != RELOAD => Answer::NotMine,
                Err(_) if daemon.is_private() && daemon.source.file.is_none() => Answer::NotMine,
                // A run's command could otherwise edit the policy, and put that in force.
                Err(_) if daemon.is_private() && is_agent(daemon, &caller) => {
                    Answer::Failed(NOT_THE_AGENT.into())
                }
                Err(_) if reload(daemon) => Answer::Ok(String::new()),
                Err(_) => Answer::Failed(String::new()),
            };
            let answer = match answer {
                Answer::Ok(text) => format!("{OK}\n{text}"),
                Answer::Failed(text) => format!("{FAILED}\n{text}"),
                Answer::NotMine => continue,
            };
            // The command may have been interrupted, which changes nothing here.
            _ = timeout(REQUEST_TIMEOUT, caller.write_all(answer.as_bytes())).await;
        }
    }
}

fn allow(daemon: &Daemon, Approval { id, term, url }: Approval, caller: &UnixStream) -> Answer {
    let offers =
        daemon.observer().offers.get().map(|all| all.starting_with(&id)).unwrap_or_default();
    let Some(first) = offers.first() else { return Answer::NotMine };
    if is_agent(daemon, caller)
        || url == Some(daemon.generation().files.config().listen.url().to_string())
    {
        return Answer::Failed(format!("{NOT_THE_AGENT}, where {URL_VARIABLE} is not set"));
    }
    if offers.iter().any(|offer| offer.request_id != first.request_id) {
        return Answer::Failed(
            "several refusals have an id that starts so; give more of it".to_owned(),
        );
    }
    match term.map(|term| daemon.allow(&offers, term)) {
        None => Answer::Ok(daemon.describe(&offers)),
        Some(Ok(())) => Answer::Ok(String::new()),
        Some(Err(error)) => Answer::Failed(error.to_string()),
    }
}

fn is_agent(daemon: &Daemon, caller: &UnixStream) -> bool {
    let process = caller.peer_cred().ok().and_then(|caller| caller.pid());
    process.is_none_or(|id| daemon.family.has(id.cast_unsigned()))
}

fn bind(state_dir: &Path, prefix: &str) -> io::Result<(NamedTempFile<UnixListener>, Sockets)> {
    private_folder(&state_dir.join(FOLDER))?;
    let sockets = Sockets::at(state_dir)?;
    for path in sockets.names()?.iter().map(|name| sockets.folder.join(name)) {
        if BlockingStream::connect(&path).is_err_and(|error| is_stale(&error)) {
            _ = std::fs::remove_file(path);
        }
    }
    // A random name, and not the process id, which is 1 in every container.
    let socket = tempfile::Builder::new()
        .prefix(prefix)
        .rand_bytes(8)
        .make_in(&sockets.folder, |it| UnixListener::bind(it))?;
    Ok((socket, sockets))
}

const NOT_THE_AGENT: &str =
    "an agent cannot change its own policy. Its user has to run this in another terminal";
const MAX_REQUEST: u64 = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
