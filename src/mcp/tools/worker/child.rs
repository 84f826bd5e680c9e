//! What runs in the worker process.

use std::convert::Infallible;
use std::io::{self, BufRead, BufWriter, Write};
use std::sync::mpsc;
use std::{process, thread};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::{Failure, Job, markdown, pdf};

/// Does the job on stdin within `memory`, writes its outcome to stdout as JSON, and exits.
pub fn work(memory: u64) -> io::Result<Infallible> {
    for (resource, limit) in [(Resource::Data, memory), (Resource::Core, 0)] {
        // A limit that is lower already will do.
        _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let (job, input) = receive()?;
    let mut stdout = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut stdout, &perform(job, input))?;
    stdout.flush()?;
    process::exit(0)
}

/// The parent keeps stdin open for as long as it waits. So the thread that reads the job stays on,
/// and ends this process when stdin closes, even if the parent was killed.
fn receive() -> io::Result<(Job, Vec<u8>)> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut stdin = io::stdin().lock();
        _ = sender.send(read_job(&mut stdin));
        _ = stdin.fill_buf();
        process::exit(1)
    })?;
    receiver.recv().map_err(io::Error::other)?
}

/// A line with the job and its input's length, and then that input.
fn read_job(stdin: &mut impl BufRead) -> io::Result<(Job, Vec<u8>)> {
    let mut line = String::new();
    stdin.read_line(&mut line)?;
    let (job, length) = serde_json::from_str(&line)?;
    let mut input = vec![0; length];
    stdin.read_exact(&mut input)?;
    Ok((job, input))
}

fn perform(job: Job, input: Vec<u8>) -> Result<String, Failure> {
    #[cfg(target_os = "linux")]
    super::confine::to_computing().map_err(|_| Failure::Unconfined)?;
    let text = || String::from_utf8_lossy(&input);
    match job {
        Job::Markdown => markdown::from_html(&text()).map_err(|_| Failure::GaveUp),
        Job::PdfText => pdf::text_by_pages(input),
        Job::Search { pattern, window } => {
            window.matches(&text(), &pattern).map_err(|_| Failure::GaveUp)
        }
    }
}
