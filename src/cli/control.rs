//! The Unix socket through which `fetchgate reload` reaches a daemon. Unlike a signal, it brings an
//! answer back.
//!
//! Daemons may share a state folder, so each has a socket of its own in `<state_dir>/control`.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::files::private_folder;
use crate::observe::notice;

/// A `fetchgate reload` that is waiting for its answer.
pub struct ReloadRequest(UnixStream);

/// The daemon's side. If there can be no socket, this says so and gives no requests.
pub fn reload_requests(state_dir: &Path) -> BoxStream<'static, ReloadRequest> {
    match bind(&state_dir.join(FOLDER)) {
        Ok(socket) => requests(socket).boxed(),
        Err(error) => {
            notice(format_args!(
                "`fetchgate reload` will not work, so send SIGHUP instead: cannot make a socket in {}: {error}",
                state_dir.join(FOLDER).display()
            ));
            stream::pending().boxed()
        }
    }
}

/// The command's side. Returns, for each daemon that uses `state_dir`, whether it reloaded.
pub fn request_reload(state_dir: &Path) -> io::Result<Vec<bool>> {
    let mut results = Vec::new();
    for path in sockets_in(&state_dir.join(FOLDER))? {
        let mut daemon = match BlockingStream::connect(path) {
            Err(error) if is_stale(&error) => continue,
            connected => connected?,
        };
        daemon.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        daemon.write_all(RELOAD)?;
        let mut answer = Vec::new();
        daemon.take(MAX_ANSWER).read_to_end(&mut answer)?;
        results.push(answer == OK);
    }
    Ok(results)
}

impl ReloadRequest {
    pub async fn answer(mut self, has_reloaded: bool) {
        // The command may have been interrupted, which changes nothing here.
        _ = self.0.write_all(if has_reloaded { OK } else { FAILED }).await;
    }

    /// `None` for any other connection, such as another daemon's test of whether we are alive.
    async fn read(mut client: UnixStream) -> Option<Self> {
        let mut request = [0; RELOAD.len()];
        timeout(REQUEST_TIMEOUT, client.read_exact(&mut request)).await.ok()?.ok()?;
        (request == RELOAD).then_some(Self(client))
    }
}

/// The socket's file is removed on drop.
fn bind(folder: &Path) -> io::Result<NamedTempFile<UnixListener>> {
    private_folder(folder)?;
    for path in sockets_in(folder)? {
        if BlockingStream::connect(&path).is_err_and(|error| is_stale(&error)) {
            _ = std::fs::remove_file(path);
        }
    }
    // A random name, and not the process id, which is 1 in every container.
    tempfile::Builder::new().prefix("").rand_bytes(8).make_in(folder, |it| UnixListener::bind(it))
}

fn requests(socket: NamedTempFile<UnixListener>) -> impl Stream<Item = ReloadRequest> {
    stream::unfold(socket, async |socket| {
        loop {
            let Ok((client, _)) = socket.as_file().accept().await else {
                // Most likely the process is out of descriptors.
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            if let Some(request) = ReloadRequest::read(client).await {
                return Some((request, socket));
            }
        }
    })
}

fn sockets_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Whether a failure to connect means that the socket's daemon is gone.
fn is_stale(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound)
}

pub const FOLDER: &str = "control";
const RELOAD: &[u8] = b"reload\n";
const OK: &[u8] = b"ok\n";
const FAILED: &[u8] = b"failed\n";
const MAX_ANSWER: u64 = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Less than the 90 seconds that systemd gives to `ExecReload`.
const ANSWER_TIMEOUT: Duration = Duration::from_mins(1);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
