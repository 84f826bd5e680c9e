//! Says which flag restores what isolation breaks, at the moment that the command tries it.
//!
//! The kernel does not report what it denies. So a stand-in is mounted over a few well-known files and
//! sockets, and fetchgate sees that it is used.

use std::fs::{self, File, FileTimes};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tokio::net::UnixListener;

use crate::config::Run;
use crate::observe::Observer;
use crate::policy::Digest;

pub struct Tripwires {
    /// What the stand-ins cover.
    pub places: Vec<PathBuf>,
    /// The stand-ins that are sockets, which the command has to be able to reach.
    pub sockets: Vec<PathBuf>,
    /// Those that are files, each with what to say once it has been read.
    files: Vec<(PathBuf, &'static str)>,
    observer: Arc<Observer>,
}

impl Tripwires {
    /// A stand-in that cannot be made is left out. Its place is closed all the same, but silently.
    pub fn make(run: &Run, folder: &Path, observer: &Arc<Observer>) -> Self {
        let (places, sockets, files) = Default::default();
        let mut all = Self { places, sockets, files, observer: observer.clone() };
        if !run.nested {
            _ = all.copy(Path::new(OVERFLOW_UID), folder, MOUNTING);
        }
        // Inside another run, sudo is a stand-in already, which reading would trip.
        if fs::metadata(SUDO_PATH).is_ok_and(|it| it.mode() & SET_UID != 0) {
            _ = all.copy(Path::new(SUDO_PATH), folder, SUDO);
        }
        let is_open = |path: &Path| {
            run.sockets.iter().flat_map(fs::canonicalize).any(|open| path.starts_with(open))
        };
        for (name, place) in usual_sockets().filter(|(_, place)| !is_open(place)) {
            _ = all.listen(name, place, folder);
        }
        all
    }

    /// Says what the command has tried since the last look.
    pub fn look(&self) {
        for (file, message) in &self.files {
            if file
                .metadata()
                .and_then(|it| it.accessed())
                .is_ok_and(|at| at > SystemTime::UNIX_EPOCH)
            {
                self.observer.tell_once(message);
            }
        }
    }

    fn copy(&mut self, place: &Path, folder: &Path, message: &'static str) -> io::Result<()> {
        let (file, content) = (stand_in(folder, place), fs::read(place)?);
        let mut options = File::options();
        let mut copy = options.write(true).create_new(true).mode(0o755).open(&file)?;
        copy.write_all(&content)?;
        copy.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))?;
        self.places.push(place.to_owned());
        self.files.push((file, message));
        Ok(())
    }

    fn listen(&mut self, name: &str, place: PathBuf, folder: &Path) -> io::Result<()> {
        let (socket, observer) = (stand_in(folder, &place), self.observer.clone());
        let listener = UnixListener::bind(&socket)?;
        let message = format!(
            "the command tried {name}, which isolation closes. To open it, pass --socket {}",
            place.display()
        );
        tokio::spawn(async move {
            while listener.accept().await.is_ok() {
                observer.tell_once(&message);
            }
        });
        self.places.push(place);
        self.sockets.push(socket);
        Ok(())
    }
}

pub fn stand_in(folder: &Path, place: &Path) -> PathBuf {
    folder.join(format!("{:.8}", Digest::of(place.as_os_str().as_encoded_bytes()).to_string()))
}

fn usual_sockets() -> impl Iterator<Item = (&'static str, PathBuf)> {
    let named = |variable, before: &str| {
        let value = std::env::var(variable).ok()?;
        Some(value.strip_prefix(before)?.split([',', ';']).next()?.to_owned())
    };
    let display = named("DISPLAY", ":")
        .map(|it| format!("/tmp/.X11-unix/X{}", it.split('.').next().unwrap_or_default()));
    let wayland = named("XDG_RUNTIME_DIR", "").zip(named("WAYLAND_DISPLAY", ""));
    let all = [
        ("the ssh agent", named("SSH_AUTH_SOCK", "")),
        ("Docker", named("DOCKER_HOST", "unix://").or(Some("/var/run/docker.sock".to_owned()))),
        ("D-Bus, as a keyring does", named("DBUS_SESSION_BUS_ADDRESS", "unix:path=")),
        ("the X11 display", display),
        ("the Wayland display", wayland.map(|(folder, name)| format!("{folder}/{name}"))),
    ];
    let all =
        all.into_iter().filter_map(|(name, path)| Some((name, fs::canonicalize(path?).ok()?)));
    all.filter(|(_, path)| path.metadata().is_ok_and(|it| it.file_type().is_socket()))
}

/// bubblewrap reads this before anything else.
const OVERFLOW_UID: &str = "/proc/sys/kernel/overflowuid";
const SUDO_PATH: &str = "/usr/bin/sudo";
const SET_UID: u32 = 0o4000;
const MOUNTING: &str = "the command seems to start a sandbox of its own, which has to mount. To allow that, pass --nested";
const SUDO: &str =
    "the command tried sudo, which cannot work under isolation. For that, pass --no-isolate";
