//! Converts or searches a document in a child process, which can be held to a time and a memory
//! limit. The libraries that do the work cannot be interrupted.
//!
//! A page of a million nested elements takes the parser hours, and overflows the converter's stack.
//! A search takes the pattern's size times the text's.

mod child;
#[cfg(target_os = "linux")]
mod confine;
mod markdown;
mod pdf;

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::text::{self, Window};
use super::{PASS_IT_ON, wrong};
use crate::config::Config;
use crate::refusal::Refusal;
pub use child::work;

/// The hidden subcommand that calls [`work`].
pub const WORKER_COMMAND: &str = "worker";

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// The whole page, with no guess at which part is the article.
    Markdown,
    PdfText,
    Search {
        pattern: String,
        window: Window,
    },
}

/// It holds no text, so that a document cannot put words into a refusal.
#[derive(Serialize, Deserialize)]
enum Failure {
    /// The worker crashed, or ran out of time or memory.
    GaveUp,
    Unconfined,
    Damaged,
    Encrypted,
    NoText,
}

impl Job {
    pub async fn run(self, input: &[u8], config: &Config) -> Result<String, Refusal> {
        let worker = start(config.limits.memory.0).map_err(|error| {
            let message = format!("cannot start the worker process: {error}");
            wrong(message, "Ask the user to restart `fetchgate tools`.")
        })?;
        let answer = self.ask(worker, input, text::longest(config).0);
        match tokio::time::timeout(config.timeout().min(LONGEST), answer).await {
            Ok(Ok(outcome)) => outcome.map_err(|failure| self.explain(failure)),
            Ok(Err(_)) | Err(_) => Err(self.explain(Failure::GaveUp)),
        }
    }

    async fn ask(
        &self,
        mut worker: Child,
        input: &[u8],
        longest_answer: u64,
    ) -> io::Result<Result<String, Failure>> {
        let pipes = worker.stdin.as_mut().zip(worker.stdout.as_mut());
        let (stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all((serde_json::to_string(&(self, input.len()))? + "\n").as_bytes()).await?;
        stdin.write_all(input).await?;
        let mut answer = Vec::new();
        stdout.take(longest_answer).read_to_end(&mut answer).await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    fn explain(&self, failure: Failure) -> Refusal {
        let (message, hint) = match (failure, self) {
            (Failure::Unconfined, _) => (
                "the worker process cannot be confined",
                "Tell the user that `fetchgate tools` needs a kernel with seccomp.",
            ),
            (_, Self::Markdown) => (
                "the page is too large or too deeply nested to turn into Markdown",
                "Call again with raw=true.",
            ),
            (_, Self::Search { .. }) => ("the search took too long", "Use a simpler pattern."),
            (Failure::GaveUp, Self::PdfText) => {
                ("the PDF is damaged, or needs too much time or memory to read", PASS_IT_ON)
            }
            (Failure::Damaged, Self::PdfText) => ("the PDF is damaged", PASS_IT_ON),
            (Failure::Encrypted, Self::PdfText) => (
                "the PDF is encrypted, and does not open without a password",
                "Ask the user for a copy without one.",
            ),
            (Failure::NoText, Self::PdfText) => (
                "no text was found in the PDF: its pages may be scanned pictures",
                "Pass its handle to a tool that does OCR, or save it.",
            ),
        };
        wrong(message, hint)
    }
}

fn start(memory: u64) -> io::Result<Child> {
    let mut command = Command::new(own_program()?);
    command.arg0("fetchgate").args([WORKER_COMMAND, &memory.to_string()]).kill_on_drop(true);
    // jemalloc would start threads of its own, which a confined process cannot do.
    command.env_clear().env("_RJEM_MALLOC_CONF", "background_thread:false");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}

/// On Linux this is the program that is running, even after an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

const LONGEST: Duration = Duration::from_secs(20);
