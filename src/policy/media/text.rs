//! Whether bytes are text, and which types a text can be.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::formats::{self, Class, HTML, JSON, SVG, XML};
use super::{SNIFF_LEN, database, office, signatures};

/// The start of a text.
pub struct Text<'a> {
    head: &'a [u8],
    /// In an encoding that has ASCII as it is, and with no zero bytes.
    bytes: Cow<'a, [u8]>,
    /// Whether its first bytes are printable. If so, a signature there is a coincidence, as in a
    /// table that starts with "BMI".
    pub starts_as_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Markup {
    Page,
    /// An element of HTML, with which Markdown or other XML can start too.
    Fragment,
    Svg,
}

/// Free of the control bytes that text in any encoding but UTF-16 never has.
pub fn is_text(head: &[u8]) -> bool {
    matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) || !head.iter().copied().any(is_control)
}

impl<'a> Text<'a> {
    /// `None` if `head` has more than a stray control character.
    pub fn read(head: &'a [u8], charset: Option<&str>) -> Option<Self> {
        let mut bytes = decode(head, charset);
        if !has_only_stray_controls(&bytes) {
            return None;
        }
        let start = &bytes[..bytes.len().min(16)];
        let starts_as_text = (is_utf8(start) || start.iter().take(4).all(u8::is_ascii))
            && !start.iter().any(|&byte| is_control(byte) || byte == 0x7f);
        if bytes.contains(&0) {
            bytes.to_mut().retain(|&byte| byte != 0);
        }
        Some(Self { head, bytes, starts_as_text })
    }

    /// Whether it is UTF-8 or mostly ASCII. Anything else could as well be sound samples that
    /// happen to have no control bytes.
    pub fn is_beyond_doubt(&self) -> bool {
        is_utf8(&self.bytes)
            || self.bytes.iter().filter(|byte| byte.is_ascii()).count() * 3 > self.bytes.len() * 2
    }

    /// A Windows batch file has no signature, so this looks for a line with one of its commands.
    pub fn is_batch(&self) -> bool {
        let is_command = |line: &[u8]| {
            let starts_with = |word: &str| {
                line.get(..word.len())
                    .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
            };
            BATCH_COMMANDS.into_iter().any(starts_with)
        };
        let lines = self.bytes.split(|byte| *byte == b'\n').map(skip_blanks);
        !is_script(&self.bytes)
            && lines.map(|line| line.strip_prefix(b"@").unwrap_or(line)).any(is_command)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether it can be a file of type `claim`.
    pub fn fits(&self, claim: &str) -> bool {
        let start = skip_blanks(&self.bytes);
        match claim {
            // A binary file reads as text if a long block of XML follows its signature.
            _ if signatures::starts_as(claim, self.head) => true,
            _ if signatures::starts_as(claim, start) || office::is_saved_as(claim, start) => true,
            _ if Class::of(claim) != Class::Other && claim != SVG => {
                is_media_in_text(claim, &self.bytes)
            }
            SVG => matches!(first_element(&self.bytes), Some((None, _))),
            _ if claim == JSON || claim.ends_with("+json") => can_begin_json(start),
            _ if claim == XML || claim.ends_with("+xml") => {
                start.first().is_none_or(|it| *it == b'<')
            }
            "text/csv" | "text/tab-separated-values" => !is_script(start),
            _ if formats::is_text(claim) => true,
            _ => !formats::is_common(claim) && formats::container_of(claim).is_none(),
        }
    }
}

/// Whether it is a picture or a playlist that is written as text, and starts as one.
fn is_media_in_text(claim: &str, text: &[u8]) -> bool {
    let is = |parts: &[&str]| parts.iter().any(|part| claim.contains(part));
    let first_line =
        skip_blanks(text).split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let is_link = first_line.starts_with(b"http") && !first_line.contains(&b' ');
    (is(&["x-portable-"]) && matches!(text, [b'P', b'1'..=b'7', b' ' | b'\r' | b'\n', ..]))
        || (is(&["mpegurl"]) && (is_link || first_line.starts_with(b"#EXT")))
        || (is(&["xpixmap", "xbitmap", "fits", "scpls", "asx"]) && database::matches(text, claim))
}

/// Whether bytes that are no clean text still open as a script, a page or a message does.
pub fn opens_as_text(head: &[u8]) -> bool {
    let is_printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let start: Vec<_> =
        skip_blanks(head).iter().copied().filter(|&byte| byte != 0).take(8).collect();
    let is_source =
        matches!(start[..], [b'<' | b'{' | b'[' | b'@', ..]) && start.iter().all(is_printable);
    let printable = head.iter().filter(|byte| is_printable(byte)).count();
    is_script(head) || is_source || printable * 5 > head.len() * 4
}

/// It may end inside a character.
pub fn is_utf8(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).map_or_else(|cut| cut.error_len().is_none(), |_| true)
}

pub fn is_script(head: &[u8]) -> bool {
    head.strip_prefix(b"#!").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"/"))
}

pub fn skip_blanks(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start()
}

impl Markup {
    pub fn of(head: &[u8]) -> Option<Self> {
        let (name, Prolog { is_xml, has_comment }) = first_element(head)?;
        let Some(name) = name else {
            // What hides behind a comment longer than we look is taken for a page.
            return (has_comment && !is_xml && head.len() >= SNIFF_LEN / 2).then_some(Self::Page);
        };
        let is = |tag: &str| name.eq_ignore_ascii_case(tag.as_bytes());
        match () {
            () if is("svg") || name.ends_with(b":svg") => Some(Self::Svg),
            () if is("html") => Some(Self::Page),
            () if is_xml => None,
            () if PAGE_TAGS.into_iter().any(is) => Some(Self::Page),
            () => FRAGMENT_TAGS.into_iter().any(is).then_some(Self::Fragment),
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Svg { SVG } else { HTML }
    }
}

#[derive(Default)]
struct Prolog {
    is_xml: bool,
    has_comment: bool,
}

/// `None` for what is no markup, and no name if the prolog outlasts `head`.
fn first_element(mut rest: &[u8]) -> Option<(Option<&[u8]>, Prolog)> {
    let mut prolog = Prolog::default();
    loop {
        rest = skip_blanks(rest).strip_prefix(b"<")?;
        let end: &[u8] = match rest {
            [b'?', ..] => b"?>",
            [b'!', b'-', b'-', ..] => b"-->",
            _ => break,
        };
        prolog.is_xml |= end == b"?>";
        prolog.has_comment |= end == b"-->";
        match memchr::memmem::find(rest, end) {
            Some(at) => rest = &rest[at + end.len()..],
            None => return (rest.len() >= SNIFF_LEN / 4).then_some((None, prolog)),
        }
    }
    let mut words = rest.split(|&byte| byte.is_ascii_whitespace() || b">/[".contains(&byte));
    let mut name = words.next()?;
    if name.eq_ignore_ascii_case(b"!doctype") {
        name = words.find(|word| !word.is_empty())?;
    }
    Some((Some(name), prolog))
}

/// Only up to the first value, and with the comments and `NaN` that real files have.
fn can_begin_json(text: &[u8]) -> bool {
    let mut rest = skip_comments(text);
    let is_array = rest.starts_with(b"[");
    while let Some(inside) = rest.strip_prefix(b"[") {
        rest = skip_comments(inside);
    }
    match rest {
        [] | [b'"', ..] => true,
        [b']', ..] => is_array,
        [b'{', inside @ ..] => matches!(skip_comments(inside), [] | [b'"' | b'}', ..]),
        _ => {
            let is_end = |byte: &u8| *byte == b'\n' || (is_array && b",]/".contains(byte));
            let word = rest.split(is_end).next().unwrap_or_default().trim_ascii_end();
            let word = str::from_utf8(word).unwrap_or_default();
            matches!(word, "true" | "false" | "null") || word.parse::<f64>().is_ok()
        }
    }
}

fn skip_comments(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_ascii_start();
        let end: &[u8] = match text {
            [b'/', b'/', ..] => b"\n",
            [b'/', b'*', ..] => b"*/",
            _ => return text,
        };
        text = memchr::memmem::find(text, end).map_or(&[], |at| &text[at + end.len()..]);
    }
}

/// Decodes the UTF-16 that a byte order mark or the label states. Other encodings keep ASCII as it is.
fn decode<'a>(head: &'a [u8], charset: Option<&str>) -> Cow<'a, [u8]> {
    // Some programs write UTF-8, and call it by the encoding of their own strings.
    let stated = || Encoding::for_label(charset.filter(|_| !is_text(head))?.as_bytes());
    match Encoding::for_bom(head).map(|(encoding, _)| encoding).or_else(stated) {
        Some(encoding) if [UTF_16LE, UTF_16BE].contains(&encoding) => {
            // What does not decode counts as a control character.
            encoding.decode(head).0.replace(char::REPLACEMENT_CHARACTER, "\x1a").into_bytes().into()
        }
        _ => head.into(),
    }
}

/// A zero byte counts only beside another: in UTF-16, each Latin letter has one.
fn has_only_stray_controls(text: &[u8]) -> bool {
    let most = (text.len() / 100).clamp(2, MOST_STRAYS);
    let zeros = 2 * memchr::memmem::find_iter(text, b"\0\0").take(most).count();
    // DOS ends a text with this byte.
    let text = text.strip_suffix(b"\x1a").unwrap_or(text);
    let strays = text.iter().filter(|&&byte| byte != 0 && is_control(byte));
    zeros + strays.take(most + 1).count() <= most
}

/// Text has blanks, and the escape and two shifts with which ISO 2022 changes character sets.
fn is_control(byte: u8) -> bool {
    matches!(byte, 0..=8 | 0x0b | 0x10..=0x1a | 0x1c..=0x1f)
}

/// The most control characters that a text may have. Random bytes have one in ten, and binary
/// headers have some too.
const MOST_STRAYS: usize = 16;
const BATCH_COMMANDS: [&str; 9] =
    ["echo ", "rem ", "::", "setlocal", "set ", "goto ", "call ", "if exist ", "if not "];
const PAGE_TAGS: [&str; 5] = ["head", "body", "script", "iframe", "meta"];
const FRAGMENT_TAGS: [&str; 12] =
    ["title", "style", "div", "h1", "table", "font", "form", "img", "a", "b", "br", "p"];
