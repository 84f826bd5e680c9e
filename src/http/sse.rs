//! Server-sent events (WHATWG HTML, section 9.2), read as their bytes arrive.
//!
//! The reader keeps no event's data, so whoever gathers it decides how much is too much.

use std::borrow::Cow;
use std::time::Duration;

use memchr::memchr2;

#[derive(Default)]
pub struct EventReader {
    /// The line so far. For a `data` line, only its start.
    line: Vec<u8>,
    is_in_data: bool,
    has_data: bool,
    is_other_kind: bool,
    follows_cr: bool,
    pending_id: Option<Vec<u8>>,
    /// For `Last-Event-ID`.
    pub last_id: Option<Vec<u8>>,
    pub retry: Option<Duration>,
}

pub enum EventPiece<'a> {
    /// More of the current event's data.
    Data(Cow<'a, [u8]>),
    /// The event is complete. `is_message` is false if it named another kind.
    End { is_message: bool },
    /// A blank line with no data before it, as after a comment.
    Blank,
}

impl EventReader {
    /// Reads from the front of `bytes`. `None` once they are used up.
    pub fn read<'a>(&mut self, bytes: &mut &'a [u8]) -> Option<EventPiece<'a>> {
        loop {
            let first = *bytes.first()?;
            let follows_cr = std::mem::replace(&mut self.follows_cr, first == b'\r');
            let mut length = memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
            if !self.is_in_data && self.line.len() < LINE_START {
                length = length.min(LINE_START - self.line.len());
            }
            let text = &bytes[..length];
            *bytes = &bytes[length.max(1)..];
            let piece = match length {
                0 if follows_cr && first == b'\n' => None,
                0 => self.end_line(),
                _ if self.is_in_data => Some(EventPiece::Data(text.into())),
                _ => self.extend_line(text),
            };
            if piece.is_some() {
                return piece;
            }
        }
    }

    /// How much of `bytes` belongs to the current event, and whether that ends it with a blank line.
    pub fn find_end(&mut self, bytes: &[u8]) -> (usize, bool) {
        let mut rest = bytes;
        while let Some(piece) = self.read(&mut rest) {
            if !matches!(piece, EventPiece::Data(_)) {
                let has_line_feed = self.follows_cr && rest.starts_with(b"\n");
                self.follows_cr &= !has_line_feed;
                return (bytes.len() - rest.len() + usize::from(has_line_feed), true);
            }
        }
        (bytes.len(), false)
    }

    /// Forgets a half-read event, as a new connection requires.
    pub fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::default() };
    }

    fn extend_line(&mut self, text: &[u8]) -> Option<EventPiece<'static>> {
        self.line.extend(text.iter().take(MAX_FIELD - self.line.len()));
        let data = (self.line.len() == LINE_START).then(|| self.start_data())?;
        self.is_in_data = data.is_some();
        data
    }

    /// What the line so far adds to the event's data, if it is a `data` line.
    fn start_data(&mut self) -> Option<EventPiece<'static>> {
        let value = data_in(self.line.strip_prefix(BOM).unwrap_or(&self.line))?;
        let separator: &[u8] =
            if std::mem::replace(&mut self.has_data, true) { b"\n" } else { b"" };
        Some(EventPiece::Data([separator, value].concat().into()))
    }

    fn end_line(&mut self) -> Option<EventPiece<'static>> {
        let was_in_data = std::mem::take(&mut self.is_in_data);
        let data = if was_in_data { None } else { self.start_data() };
        let line = std::mem::take(&mut self.line);
        if was_in_data || data.is_some() {
            return data;
        }
        if line.is_empty() {
            self.last_id = self.pending_id.take().or(self.last_id.take());
            let is_message = !std::mem::take(&mut self.is_other_kind);
            let has_data = std::mem::take(&mut self.has_data);
            return Some(if has_data { EventPiece::End { is_message } } else { EventPiece::Blank });
        }
        let line = String::from_utf8_lossy(line.strip_prefix(BOM).unwrap_or(&line));
        match line.split_once(':').map(|(field, value)| (field, value.trim()))? {
            ("event", kind) => self.is_other_kind = !matches!(kind, "message" | ""),
            ("id", id) => self.pending_id = Some(id.into()),
            ("retry", millis) => {
                self.retry = millis.parse().ok().map(Duration::from_millis).or(self.retry)
            }
            _ => {}
        }
        None
    }
}

/// The value of a `data` line, or of its start.
pub(super) fn data_in(line: &[u8]) -> Option<&[u8]> {
    match line.strip_prefix(b"data")? {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
        _ => None,
    }
}

/// A `message` event. A reader gets `data` back, with a line feed for each line break.
pub fn write_event(data: &[u8]) -> Vec<u8> {
    let lines = data.split(|byte| matches!(byte, b'\r' | b'\n'));
    lines.flat_map(|line| [b"data: ", line, b"\n"].concat()).chain(*b"\n").collect()
}

pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";
/// Enough of a line to tell whether it is data, and whether a space follows the colon.
const LINE_START: usize = BOM.len() + "data: ".len();
const MAX_FIELD: usize = 4096;

#[cfg(any(test, fuzzing))]
impl EventReader {
    /// The data of each `message` event that `blocks` complete.
    pub fn messages<'a>(&mut self, blocks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
        let (mut messages, mut data) = (Vec::new(), Vec::new());
        for mut block in blocks {
            while let Some(piece) = self.read(&mut block) {
                match piece {
                    EventPiece::Data(more) => data.extend_from_slice(&more),
                    EventPiece::End { is_message: true } => {
                        messages.push(std::mem::take(&mut data))
                    }
                    EventPiece::End { is_message: false } => data.clear(),
                    EventPiece::Blank => {}
                }
            }
        }
        messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &str = "\u{feff}data:[1]\n\n: keep alive\n\nid: 7\nretry: 250\ndata\n\ndatabase: no\n\n\
        event: other\ndata: [0]\n\nevent: message\ndata: [2,\ndata:  \"é\"]\nid: 8\n\nid: 9\ndata: [3]\n";

    #[test]
    fn events_are_the_same_however_the_bytes_are_cut() {
        for line_end in ["\n", "\r\n", "\r"] {
            let stream = STREAM.replace('\n', line_end).into_bytes();
            for (first, size) in (0..stream.len()).flat_map(|at| [1, 2, 7, 999].map(|n| (at, n))) {
                let (mut events, (head, rest)) = (EventReader::default(), stream.split_at(first));
                let messages = events.messages([head].into_iter().chain(rest.chunks(size)));
                assert_eq!(messages, ["[1]", "", "[2,\n \"é\"]"].map(str::as_bytes));
                assert_eq!(events.last_id.as_deref(), Some(&b"8"[..]));
                assert_eq!(events.retry, Some(Duration::from_millis(250)));
            }
        }
    }

    #[test]
    fn half_an_event_does_not_outlive_its_connection() {
        let mut events = EventReader::default();
        events.messages([&b"id: 1\n\nid: 2\ndata: [1,"[..]]);
        events.restart();
        assert_eq!(events.messages([&write_event(b" two\nlines")[..]]), [b" two\nlines"]);
        assert_eq!(events.last_id.as_deref(), Some(&b"1"[..]));
    }
}
