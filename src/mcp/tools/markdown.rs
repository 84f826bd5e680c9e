//! HTML to Markdown, in a process of its own.
//!
//! A page of a million nested elements takes the parser hours, and overflows the converter's stack.
//! Neither can be stopped from inside, so the process gets a time and a memory limit.

use std::io::{self, Read};
use std::process::Stdio;

use htmd::HtmlToMarkdown;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::wrong;
use crate::config::Config;
use crate::refusal::Refusal;

/// The hidden subcommand that calls [`to_markdown`].
pub const MARKDOWN_COMMAND: &str = "markdown";

pub async fn convert(html: String, config: &Config) -> Result<String, Refusal> {
    let converted =
        tokio::time::timeout(config.timeout().min(LONGEST), in_child(html, config.limits.memory.0))
            .await;
    converted.ok().and_then(Result::ok).ok_or_else(|| {
        wrong(
            "the page is too large or too deeply nested to turn into Markdown",
            "Call again with raw=true.",
        )
    })
}

async fn in_child(html: String, memory: u64) -> io::Result<String> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([MARKDOWN_COMMAND, &memory.to_string()]).env_clear().kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(html.as_bytes()).await?;
    }
    let output = child.wait_with_output().await?;
    let markdown = String::from_utf8(output.stdout).ok().filter(|_| output.status.success());
    markdown.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The whole page, with no guess at which part is the article. It limits this process to `memory`.
pub fn to_markdown(html: impl Read, memory: u64) -> io::Result<String> {
    for (resource, limit) in [(Resource::Data, memory), (Resource::Core, 0)] {
        // A limit that is lower already will do.
        _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let unseen = vec!["script", "style", "template", "svg"];
    HtmlToMarkdown::builder().skip_tags(unseen).build().convert(&io::read_to_string(html)?)
}

const LONGEST: std::time::Duration = std::time::Duration::from_secs(20);
