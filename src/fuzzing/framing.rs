//! Lines and server-sent events.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::BufReader;

use super::{assert_json, tree_of};
use crate::budget::Budget;
use crate::json::{Node, quote};
use crate::mcp::{Frame, Inbox, Outline};
use crate::net::{EventReader, write_event};
use crate::policy::Size;

/// What an MCP server sends, read both as lines and as server-sent events.
pub fn framing(input: &[u8]) {
    for limit in [48, 16 << 10] {
        let framed = |line: &[u8]| {
            let frame = Frame::Whole(line.into());
            let frame = if line.len() > limit { frame.drop_bytes(String::new()) } else { frame };
            Some(frame).filter(|frame| !frame.is_blank()).map(Seen::from)
        };
        let lines: Vec<_> = input.split(|&byte| byte == b'\n').filter_map(framed).collect();
        let inbox = Inbox::new("fuzz", Size(limit as u64), Duration::ZERO, &Budget::for_tests());
        for cut in [1, 2 + input.len() % 13] {
            let mut reader = BufReader::with_capacity(cut, input);
            let next = || inbox.read_line(&mut reader).now_or_never().unwrap().unwrap();
            assert_eq!(
                std::iter::from_fn(next).map(|line| Seen::from(line.frame)).collect::<Vec<_>>(),
                lines
            );
        }
    }
    for cut in [1, 2 + input.len() % 13] {
        assert_eq!(read_events(input, cut), read_events(input, usize::MAX));
    }
    let data: Vec<_> = input.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    assert_eq!(read_events(&write_event(input), 7).0, [data]);

    let Ok(line) = Frame::Whole(input.into()).parse() else { return };
    assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
    let behind_progress = || &input[memchr::memmem::rfind(input, b"\r{").unwrap()..];
    let sent = Node::parse(input).or_else(|_| Node::parse(behind_progress())).unwrap();
    let line = str::from_utf8(&line).unwrap();
    assert_json(line);
    assert_eq!(tree_of(line), tree_of(sent.text()));
    outline_agrees(sent);
}

/// A frame, in a form that can be compared.
#[derive(Debug, PartialEq)]
enum Seen {
    Whole(Vec<u8>),
    Outline { id: Option<String>, is_request: bool },
}

impl From<Frame> for Seen {
    fn from(frame: Frame) -> Self {
        match frame {
            Frame::Whole(bytes) => Self::Whole(bytes.to_vec()),
            Frame::Dropped(broken) => Self::Outline {
                id: broken.outline.id().map(str::to_owned),
                is_request: broken.outline.is_request(),
            },
        }
    }
}

/// The events, and what a new connection would start from.
fn read_events(input: &[u8], cut: usize) -> (Vec<Vec<u8>>, String) {
    let mut events = EventReader::default();
    (events.messages(input.chunks(cut)), format!("{:?} {:?}", events.last_id, events.retry))
}

fn outline_agrees(message: Node) {
    // An outline keeps only the start of each member, white space included.
    let is_short =
        |(key, value): (_, Node)| (key != "id" && key != "method") || value.text().len() < 256;
    if message.is_object() && message.members().all(is_short) {
        let members = message
            .entries()
            .map(|(key, value)| format!("{}:{}", quote(&key.as_str().unwrap()), value.text()));
        let compact = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
        let text = if message.text().len() < 256 { message.text() } else { &compact };
        let outline = Outline::of(text.as_bytes());
        assert_eq!(outline.id(), message.get("id").map(Node::text));
        assert_eq!(outline.is_request(), message.get("method").is_some());
        assert!(!outline.is_open());
    }
}
