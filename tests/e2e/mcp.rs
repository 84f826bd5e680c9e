//! The MCP relay, and the server of `fetchgate tools`.

mod blocks;
mod copies;
mod fetch_tool;
mod files;
mod folders;
mod forms;
mod guard;
mod http;
mod long_texts;
mod pdfs;
mod read_tool;
mod results;
mod round_trip;
mod stdio;
#[cfg(target_os = "linux")]
mod worker;
