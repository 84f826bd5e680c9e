//! One whole server-sent event, for a relay that passes the others on exactly as they came.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Blocks;
use super::sse::{BOM, data_in};
use crate::refusal::Refusal;

pub struct Event {
    pub data: Bytes,
    /// Whether every client sees the same lines in it. Python's also break at U+2028 and at controls.
    pub is_plain: bool,
    /// Its other lines, each with a line feed.
    fields: Vec<u8>,
    has_line_breaks: bool,
}

impl Event {
    /// `allocate` is told of what has to be copied, which a single line of data is not.
    pub fn parse(
        raw: &Bytes,
        mut allocate: impl FnMut(usize) -> Result<(), Refusal>,
    ) -> Result<Self, Refusal> {
        let text = raw.strip_prefix(BOM).unwrap_or(raw);
        let lines = || {
            let mut start = 0;
            let ends = memchr::memchr2_iter(b'\r', b'\n', text).chain([text.len()]);
            ends.map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
                .filter(|line| !line.is_empty())
        };
        let (mut fields, mut count) = (Vec::new(), 0);
        // A mark is skipped only at the start of a stream, so elsewhere it hides a line.
        let mut is_plain = text.len() == raw.len() || lines().count() <= 1;
        for line in lines() {
            if data_in(line).is_some() {
                count += 1;
                continue;
            }
            let is_known = [":", "event:", "id:", "retry:"]
                .iter()
                .any(|start| line.starts_with(start.as_bytes()));
            is_plain &= is_known && !has_hidden_break(line);
            allocate(line.len() + 1)?;
            fields.extend([line, b"\n"].concat());
        }
        let data = match lines().filter_map(data_in) {
            mut values if count <= 1 => {
                values.next().map(|value| raw.slice_ref(value)).unwrap_or_default()
            }
            values => {
                allocate(raw.len())?;
                let mut data = Vec::with_capacity(raw.len());
                values.for_each(|value| data.extend(value.iter().chain(b"\n")));
                data.pop();
                data.into()
            }
        };
        // In JSON such a break can stand only inside a string, which it then spoils.
        is_plain &= data.trim_ascii_start().starts_with(b"{")
            || !data.split(|&byte| byte == b'\n').any(has_hidden_break);
        Ok(Self { data, is_plain, fields, has_line_breaks: count > 1 })
    }

    /// This event with other JSON as its data, on one line.
    pub fn with_data(self, json: Blocks) -> Blocks {
        let has_line_breaks = self.has_line_breaks;
        let on_one_line = move |block: Bytes| match has_line_breaks {
            true => block.iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }).collect(),
            false => block,
        };
        let start = Bytes::from([&self.fields, &b"data: "[..]].concat());
        let end = stream::iter([Ok(Bytes::from_static(b"\n\n"))]);
        stream::iter([Ok(start)]).chain(json.map_ok(on_one_line)).chain(end).boxed()
    }
}

fn has_hidden_break(line: &[u8]) -> bool {
    let is_break = |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{2028}' | '\u{2029}');
    !str::from_utf8(line).is_ok_and(|line| !line.contains(is_break))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(raw: &'static str) -> Event {
        Event::parse(&Bytes::from(raw), |_| Ok(())).unwrap()
    }

    #[tokio::test]
    async fn new_data_takes_one_line_and_the_other_fields_stay() {
        let event = parse("id: 1\r\ndata: {\r\ndata:}\r\nevent: x\r\n\r\n");
        assert_eq!(event.data, "{\n}");
        let blocks = event.with_data(stream::iter([Ok(Bytes::from("[\n]"))]).boxed());
        let written: Vec<_> = blocks.try_collect().await.unwrap();
        assert_eq!(written.concat(), b"id: 1\nevent: x\ndata: [ ]\n\n");
    }

    #[test]
    fn a_line_that_some_client_would_split_or_read_as_data_is_not_plain() {
        for raw in [
            ": \u{2028}data: {}\n\n",
            "id: \x0bdata: {}\n\n",
            " data: {}\n\n",
            "data: x\u{85}data: {}\n\n",
        ] {
            assert!(!parse(raw).is_plain, "{raw:?}");
        }
        assert!(parse(": ping\n\n").is_plain && parse("data: {\"a\": \"\u{2028}\"}\n\n").is_plain);
    }
}
