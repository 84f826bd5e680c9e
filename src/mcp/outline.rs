//! The outline of JSON that cannot be parsed, or has not all come yet.

use crate::json::Node;

/// The top level of a message that is too large or too broken to parse: its `id`, and whether it is
/// a request.
#[derive(Default)]
pub struct Outline {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The top-level member so far, cut off at a length that any id fits in.
    member: Vec<u8>,
    id: Option<String>,
    is_request: bool,
}

impl Outline {
    pub fn of(bytes: &[u8]) -> Self {
        let mut outline = Self::default();
        outline.feed(bytes);
        outline
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if self.is_in_string => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' if self.depth == 0 => {
                    self.depth = 1;
                    continue;
                }
                b'{' | b'[' => self.depth += 1,
                b',' | b'}' | b']' if self.depth == 1 => {
                    self.depth -= usize::from(byte != b',');
                    self.end_member();
                    continue;
                }
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.depth > 0 && self.member.len() < MAX_MEMBER {
                self.member.push(byte);
            }
        }
    }

    /// As JSON text.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub fn is_request(&self) -> bool {
        self.is_request
    }

    /// Whether more lines could still make it a whole document.
    pub fn is_open(&self) -> bool {
        self.depth > 0 && !self.is_in_string
    }

    fn end_member(&mut self) {
        let object = [b"{", &std::mem::take(&mut self.member)[..], b"}"].concat();
        if let Ok(member) = Node::parse(&object) {
            self.is_request |= member.get("method").is_some();
            self.id = member.get("id").map(|id| id.text().to_owned()).or(self.id.take());
        }
    }
}

const MAX_MEMBER: usize = 512;
