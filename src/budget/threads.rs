//! Threads that give way to those that serve connections.

use tokio::runtime::{Builder, Runtime};

/// A runtime to use only for `spawn_blocking`. Its threads start on demand, and end when idle.
pub fn background_threads(name: &str, limit: usize, on_start: fn()) -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(limit).thread_name(name).on_thread_start(move || {
        on_start();
        // Only Linux gives each thread a priority of its own.
        if cfg!(target_os = "linux") {
            _ = rustix::process::nice(NICENESS);
        }
    });
    builder.build().expect("a runtime with no drivers makes no system call that could fail")
}

/// A sixth of a normal thread's weight. Much less would backfire: these threads take locks that
/// connections need too, such as the allocator's, and could be left waiting while they hold one.
const NICENESS: i32 = 8;
