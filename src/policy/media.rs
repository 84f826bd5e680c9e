//! Media types, labels, and lists of types.

mod binary;
mod container;
mod database;
mod formats;
mod office;
mod signatures;
mod text;
mod verdict;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use container::{Container, Directory};
pub use office::CONTENT_TYPES;
pub use text::{is_text, is_utf8};
pub use verdict::{Evidence, has_signature};

/// How much of a file decides its type.
pub const SNIFF_LEN: usize = 4096;

/// `type/subtype` in lower case, with aliases resolved and no parameters. It may be a range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MediaType(Cow<'static, str>);

/// What the sender calls a file: a `Content-Type`.
#[derive(Clone, Debug)]
pub struct Label {
    pub media_type: MediaType,
    pub charset: Option<String>,
}

/// A list of types and ranges, such as `types` or an Agent Card's input modes.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TypeSet(Vec<MediaType>);

impl MediaType {
    pub const GENERIC: Self = Self(Cow::Borrowed(formats::GENERIC));

    /// `name` is in its usual form already.
    fn named(name: &str) -> Self {
        Self(name.to_owned().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_generic(&self) -> bool {
        *self == Self::GENERIC
    }

    pub fn is_text(&self) -> bool {
        formats::is_text(self.as_str())
    }

    pub fn is_html(&self) -> bool {
        [formats::HTML, formats::XHTML].contains(&self.as_str())
    }

    /// For a file of this type that has no name.
    pub fn filename(&self) -> String {
        let extension = match self.as_str() {
            formats::GENERIC => None,
            // The table's first choice is `mpga`, which few programs know.
            formats::MP3 => Some("mp3"),
            name => mime2ext::mime2ext(name),
        };
        extension.map_or("file".to_owned(), |extension| format!("file.{extension}"))
    }

    /// The models' APIs take 5 MiB of base64.
    pub const LARGEST_VISIBLE: super::Size = super::Size::kib(3840);

    /// A picture that every model's API takes. Any other would fail the whole conversation.
    pub fn is_visible(&self) -> bool {
        ["image/png", "image/jpeg", "image/gif", "image/webp"].contains(&self.as_str())
    }

    /// A PDF, a raster picture, audio or video: what a model is given as bytes.
    pub fn is_for_models(&self) -> bool {
        match self.as_str().split_once('/') {
            Some(("image", name)) => RASTER.contains(&name),
            Some((kind, name)) => {
                matches!((kind, name), ("audio" | "video", _) | ("application", "pdf"))
            }
            None => false,
        }
    }

    /// Whether origins put this label on files of many types.
    pub fn says_little(&self) -> bool {
        [formats::GENERIC, formats::PLAIN, formats::EXCEL].contains(&self.as_str())
    }

    /// Whether a file of type `actual` is what a caller who expected this type meant.
    pub fn is_met_by(&self, actual: &Self) -> bool {
        self.is_generic()
            || self.covers(actual)
            || formats::is_built_on(actual.as_str(), self.as_str())
            || formats::sharing_name(self.as_str()).contains(&actual.as_str())
    }

    /// Whether bytes of this type are known by how they start.
    pub fn is_proved_by(&self, head: &[u8]) -> bool {
        verdict::proves(head, formats::one_format(self.as_str()))
    }

    fn into_one_format(self) -> Self {
        Self::named(formats::one_format(self.as_str()))
    }

    fn covers(&self, other: &Self) -> bool {
        match self.0.strip_suffix('*') {
            Some("*/") => true,
            // SVG can carry script, so it has to be named.
            Some(family) => other.0.starts_with(family) && other.0 != formats::SVG,
            None => self == other,
        }
    }

    fn is_range(&self) -> bool {
        self.0.ends_with('*')
    }
}

impl FromStr for MediaType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let essence = text.split(';').next().unwrap_or_default().trim();
        let is_valid = essence.split_once('/').is_some_and(|parts| match parts {
            ("*", subtype) => subtype == "*",
            (kind, subtype) => is_token(kind) && (subtype == "*" || is_token(subtype)),
        });
        if !is_valid {
            return Err("not a media type such as \"application/pdf\" or \"image/*\"".to_owned());
        }
        let essence = essence.to_ascii_lowercase();
        Ok(Self(formats::canonical(&essence).map_or(essence.into(), Cow::Borrowed)))
    }
}

impl TryFrom<String> for MediaType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for MediaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Label {
    pub const NONE: Self = Self { media_type: MediaType::GENERIC, charset: None };

    /// A label that cannot be read says nothing, like an absent one.
    pub fn parse(text: &str) -> Self {
        let (essence, parameters) = text.split_once(';').unwrap_or((text, ""));
        let media_type = essence.parse().ok().filter(|parsed: &MediaType| !parsed.is_range());
        let mut parameters = parameters.split(';').filter_map(|pair| pair.split_once('='));
        let charset = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
        let charset = charset.map(|(_, value)| value.trim().trim_matches('"'));
        Self {
            media_type: media_type.map_or(MediaType::GENERIC, MediaType::into_one_format),
            charset: charset.filter(|value| is_token(value)).map(str::to_owned),
        }
    }

    pub fn from_headers(headers: &http::HeaderMap) -> Self {
        let value = headers.get(http::header::CONTENT_TYPE);
        value.map_or(Self::NONE, |value| Self::parse(&String::from_utf8_lossy(value.as_bytes())))
    }

    pub fn to_header(&self) -> http::HeaderValue {
        // Both parts are tokens, so the fallback is never taken.
        self.to_string().try_into().unwrap_or(http::HeaderValue::from_static(formats::GENERIC))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.media_type.fmt(f)?;
        self.charset.iter().try_for_each(|charset| write!(f, "; charset={charset}"))
    }
}

impl TypeSet {
    pub fn any() -> Self {
        Self(vec![MediaType("*/*".into())])
    }

    /// Whether it admits every type.
    pub fn is_open(&self) -> bool {
        self.0.iter().any(|range| range.as_str() == "*/*")
    }

    pub fn contains(&self, media_type: &MediaType) -> bool {
        self.0.iter().any(|range| range.covers(media_type))
    }

    pub fn iter(&self) -> impl Iterator<Item = &MediaType> {
        self.0.iter()
    }

    pub fn with(&self, extra: &MediaType) -> Self {
        self.0.iter().chain([extra]).cloned().collect()
    }
}

/// As TOML.
impl fmt::Display for TypeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(MediaType::as_str)).finish()
    }
}

impl FromIterator<MediaType> for TypeSet {
    fn from_iter<I: IntoIterator<Item = MediaType>>(types: I) -> Self {
        Self(types.into_iter().map(MediaType::into_one_format).collect())
    }
}

/// RFC 6838, section 4.2.
fn is_token(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$&-^_.+".contains(&byte);
    (1..=127).contains(&text.len()) && text.bytes().all(is_allowed)
}

const RASTER: [&str; 9] = ["png", "jpeg", "gif", "webp", "heic", "heif", "avif", "bmp", "tiff"];
