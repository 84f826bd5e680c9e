//! A command that fetchgate wraps: its signals and its exit status.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::task::Poll;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use crate::isolate::is_in_foreground;
use crate::observe::cannot;

/// `words` is the program and its arguments. clap has made sure that there is a program.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1));
    command
}

pub fn spawn(command: &mut Command) -> io::Result<Child> {
    command.spawn().map_err(|error| cannot("run", command.as_std().get_program().display(), error))
}

/// The status as a shell reports it: 128 plus the signal's number, if one ended the child.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// The signals that are meant for the child. Catch them before it starts, or one may be missed.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let passed = [
            Signal::SIGHUP,
            Signal::SIGINT,
            Signal::SIGQUIT,
            Signal::SIGTERM,
            Signal::SIGUSR1,
            Signal::SIGUSR2,
        ];
        // Catching a signal that `nohup` had us ignore would stop the child from ignoring it.
        let ignored = ignored_signals().unwrap_or(0);
        let passed = passed.into_iter().filter(|signal| ignored & (1 << (*signal as i32 - 1)) == 0);
        let catch = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        passed.map(catch).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|cx| {
            let caught = self
                .0
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Passes signals on until the child exits. SIGTERM waits for `drain`, or for another signal.
    pub async fn supervise<F: Future>(
        &mut self,
        child: &mut Child,
        drain: impl Fn() -> F,
    ) -> io::Result<ExitStatus> {
        loop {
            let signal = tokio::select! {
                status = child.wait() => return status,
                signal = self.next() => signal,
            };
            if signal == Signal::SIGTERM {
                tokio::select! { _ = drain() => {}, _ = self.next() => {}, _ = child.wait() => {} }
            }
            // The terminal has sent these to the child already. A second Ctrl-C often means
            // "force", so it must not get them twice.
            let is_from_keys =
                matches!(signal, Signal::SIGINT | Signal::SIGQUIT) && is_in_foreground();
            if let Some(id) = child.id().filter(|_| !is_from_keys) {
                // If this fails the child has exited, which the next turn sees.
                _ = kill(Pid::from_raw(id as i32), signal);
            }
        }
    }
}

/// The signals that this process ignores, as a bit mask. Only Linux gives it without `unsafe`.
fn ignored_signals() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

/// A shell inside a PID namespace cannot name our process group, so it cannot hand the terminal back.
pub fn take_terminal_back() {
    let Ok(terminal) = std::fs::File::open("/dev/tty") else { return };
    if tcgetpgrp(&terminal).is_ok_and(|group| killpg(group, None) == Err(Errno::ESRCH)) {
        _ = SigSet::from(Signal::SIGTTOU)
            .thread_block()
            .and_then(|()| tcsetpgrp(&terminal, getpgrp()));
    }
}
