//! Edits JSON that lies inside a JSON string, without writing that string anew.

use std::borrow::Cow;

use crate::json::{Edit, Node, quote};

/// Turns edits to the content of `string` into edits to `root`, which holds it.
/// They are in order, and count from `offset` in that content.
pub fn lift(edits: Vec<Edit>, offset: usize, string: Node, root: Node) -> Vec<Edit> {
    let mut pieces = string.pieces().peekable();
    // Where the next piece starts, in the content and as written.
    let (mut read, mut written) = (0, string.range_in(root).start + 1);
    let mut locate = |position: usize| {
        while let Some(piece) = pieces.next_if(|piece| read + piece.len() <= position) {
            read += piece.len();
            written += written_length(piece, &root.text()[written..]);
        }
        written + (position - read)
    };
    let lift = |(range, text): Edit| {
        let quoted = quote(&text);
        let range = locate(offset + range.start)..locate(offset + range.end);
        (range, quoted[1..quoted.len() - 1].to_owned())
    };
    edits.into_iter().map(lift).collect()
}

/// A piece is a plain run or one escape, which `source` starts with.
fn written_length(piece: Cow<str>, source: &str) -> usize {
    match source.as_bytes() {
        [b'\\', b'u', ..] => 6 * piece.encode_utf16().count(),
        [b'\\', ..] => 2,
        _ => piece.len(),
    }
}
