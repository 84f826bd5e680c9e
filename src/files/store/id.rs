//! A stored file's id, and the handle that stands for it in a model's context.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::policy::Digest;

/// 25 characters of lower-case base32, which are safe in any path or URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct FileId([u8; 25]);

impl FileId {
    /// An id that no file has.
    pub const NONE: Self = Self([b'-'; 25]);

    pub const HANDLE_LEN: usize = 40;
    pub(super) const BYTES_START: &str = "file:";

    pub fn random() -> Self {
        Self::from_entropy(&rand::random::<[u8; 32]>()).with_checksum()
    }

    /// Its last four characters follow from the others, which leaves 105 random bits.
    pub(super) fn with_checksum(mut self) -> Self {
        let (body, checksum) = self.0.split_at_mut(21);
        checksum.copy_from_slice(&Self::from_entropy(Digest::of(body).as_bytes()).0[..4]);
        self
    }

    /// If so, its handle is not mistyped, and its file was not taken from the middle of prose. So
    /// prose that holds the handle only mentions it, even once the file has expired.
    pub fn has_checksum(self) -> bool {
        self == self.with_checksum()
    }

    /// From a digest.
    pub(super) fn from_entropy(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|at| ALPHABET[usize::from(bytes[at] % 32)]))
    }

    /// Another id, from which the same `pad` gives this one back.
    pub(super) fn masked(self, pad: &[u8; 32]) -> Self {
        let digits = self.0.map(|letter| ALPHABET.iter().position(|&it| it == letter).unwrap_or(0));
        Self::from_entropy(&std::array::from_fn::<_, 25, _>(|at| digits[at] as u8 ^ pad[at]))
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.as_bytes().try_into().ok().filter(|id: &[u8; 25]| is_base32(id)).map(Self)
    }

    /// 40 characters of base64, so that it is valid wherever the file's own base64 would be.
    pub fn handle(self) -> String {
        STANDARD.encode(self.handle_bytes())
    }

    pub fn from_handle(handle: &str) -> Option<Self> {
        let decoded = STANDARD
            .decode(Some(handle).filter(|handle| handle.len() == Self::HANDLE_LEN)?)
            .ok()?;
        Self::parse(str::from_utf8(&decoded).ok()?.strip_prefix(Self::BYTES_START)?)
    }

    /// What its handle is the base64 of.
    pub fn handle_bytes(self) -> String {
        format!("{}{self}", Self::BYTES_START)
    }

    /// Each id that stands in `text` as the bytes of its handle.
    pub fn in_decoded_handles(text: &[u8]) -> impl Iterator<Item = Self> {
        let starts = memchr::memmem::find_iter(text, Self::BYTES_START);
        let after = |at: usize| text[at + Self::BYTES_START.len()..].first_chunk().copied();
        starts.filter_map(after).filter(|id| is_base32(id)).map(Self)
    }
}

pub(super) fn is_base32(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| ALPHABET.contains(byte))
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.0).map_err(|_| fmt::Error)?)
    }
}

impl From<FileId> for String {
    fn from(id: FileId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for FileId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a file id")
    }
}

const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
