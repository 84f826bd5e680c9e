//! Leaves the worker no network, no files and no other process, in case a document takes it over.

use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// From here on, every system call but the [`ALLOWED`] ones fails, in all threads.
pub fn to_computing() -> Result<(), seccompiler::Error> {
    seccompiler::apply_filter_all_threads(&filter()?)
}

fn filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let allowed = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    let (architecture, refusal) = (std::env::consts::ARCH.try_into()?, libc::EPERM as u32);
    SeccompFilter::new(allowed, SeccompAction::Errno(refusal), SeccompAction::Allow, architecture)?
        .try_into()
}

/// Each of these exists on both x86-64 and Arm, and together they serve both glibc and musl.
const ALLOWED: &[libc::c_long] = &[
    // The pipes to the parent.
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_writev,
    // Memory.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Locks, clocks and the seeds of hash tables.
    libc::SYS_clock_gettime,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_restart_syscall,
    libc::SYS_sched_yield,
    // Rust's handler for SIGSEGV removes itself. If it could not, a crash would repeat for ever.
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    // The end.
    libc::SYS_exit,
    libc::SYS_exit_group,
];

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::ErrorKind::PermissionDenied;
    use std::net::TcpListener;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_confined_thread_gets_memory_but_no_file_socket_or_process() {
        let confined = std::thread::spawn(|| {
            let own_program = std::env::current_exe().unwrap();
            seccompiler::apply_filter(&filter().unwrap()).unwrap();
            let attempts = [
                File::open(own_program).map(drop),
                TcpListener::bind("127.0.0.1:0").map(drop),
                Command::new("true").status().map(drop),
            ];
            (attempts.map(|attempt| attempt.map_err(|error| error.kind())), "a".repeat(1 << 24))
        });
        let (attempts, text) = confined.join().unwrap();
        assert_eq!((attempts, text.len()), ([Err(PermissionDenied); 3], 1 << 24));
    }
}
