//! Stderr, for notices. A line that is printed over a full-screen program lands in its input box.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::termios::{LocalFlags, tcgetattr};

pub struct Stderr;

/// While this lives, notices wait for as long as the terminal is in raw mode.
pub struct SharedTerminal(());

impl SharedTerminal {
    pub fn begin() -> Self {
        IS_SHARED.store(true, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for SharedTerminal {
    fn drop(&mut self) {
        IS_SHARED.store(false, Ordering::Relaxed);
    }
}

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_raw =
            || tcgetattr(io::stderr()).is_ok_and(|it| !it.local_flags.contains(LocalFlags::ICANON));
        while IS_SHARED.load(Ordering::Relaxed) && is_raw() {
            std::thread::sleep(LOOK_AGAIN);
        }
        io::stderr().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

static IS_SHARED: AtomicBool = AtomicBool::new(false);
const LOOK_AGAIN: Duration = Duration::from_millis(100);
