//! Shares of memory, spool and CPU time.

/// Runs `work` over `size` bytes. If that is long, another thread takes over the event loop.
pub fn offload_if_large<T>(size: usize, work: impl FnOnce() -> T) -> T {
    if size > 256 << 10 { tokio::task::block_in_place(work) } else { work() }
}
