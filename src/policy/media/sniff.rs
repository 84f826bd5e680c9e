//! What the first bytes of a file show.
//!
//! The table is our own because general sniffers take two letters for proof, and so call a CSV
//! that starts with "BM" a bitmap.

use super::formats::{self, HEIF, HTML, MP4, OLE, SVG, ZIP};

/// How much of a file decides its type.
pub const SNIFF_LEN: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    Signed(&'static str),
    /// HTML or SVG.
    Markup(&'static str),
    Text,
    Binary,
}

pub(super) fn sniff(head: &[u8]) -> Content {
    let head = &head[..head.len().min(SNIFF_LEN)];
    let is_text = is_text(head);
    match (signature(head, is_text), is_text) {
        (Some(found), _) => Content::Signed(found),
        // A browser reads markup past a stray control byte, so we do too.
        (None, true) => markup(head).map_or(Content::Text, Content::Markup),
        (None, false) => markup(head).map_or(Content::Binary, Content::Markup),
    }
}

/// Whether these bytes are a file even if nobody says so. Two bytes could be chance.
pub fn has_signature(head: &[u8]) -> bool {
    matches!(sniff(head), Content::Signed(_))
        && !matches!(head, [b'M', b'Z', ..] | [0xff, 0xfb, ..])
}

/// Text in any encoding: UTF-16 with its mark, or bytes free of the controls that text never has.
pub fn is_text(head: &[u8]) -> bool {
    let is_control = |byte: u8| matches!(byte, 0..=8 | 0x0b | 0x0e..=0x1a | 0x1c..=0x1f);
    // No early exit inside a block, so that it compiles to vector instructions.
    let has_control =
        |block: &[u8]| block.iter().fold(false, |seen, &byte| seen | is_control(byte));
    is_utf16(head) || !head.chunks(128).any(has_control)
}

/// Whether every file of this type starts with a signature that we know.
pub(super) fn needs_signature(format: &str) -> bool {
    let is_signed = |known: &&str| *known == format || formats::is_built_on(format, known);
    let mut known = SIGNATURES.iter().map(|(_, _, known)| known);
    !SOMETIMES_UNSIGNED.contains(&format) && known.any(is_signed)
}

fn signature(head: &[u8], is_text: bool) -> Option<&'static str> {
    if skip_blanks(head).starts_with(b"%PDF-") {
        return Some("application/pdf");
    }
    let found = SIGNATURES.iter().find(|(at, magic, _)| {
        let is_there = head.get(*at..).is_some_and(|rest| {
            rest.len() >= magic.len() && magic.iter().zip(rest).all(|(&m, &b)| m == b || m == b'?')
        });
        // A few letters prove nothing where the rest reads as text.
        let could_be_text = || magic.iter().all(|byte| (b' '..=b'~').contains(byte));
        is_there && !(is_text && could_be_text() && !magic.starts_with(b"GIF8"))
    });
    found.map(|(_, _, format)| *format)
}

fn markup(head: &[u8]) -> Option<&'static str> {
    let narrowed: Vec<u8>;
    let mut rest = if is_utf16(head) {
        narrowed = head[2..].iter().copied().filter(|&byte| byte != 0).collect();
        &narrowed
    } else {
        head
    };
    let mut is_xml = false;
    let mut has_comment = false;
    loop {
        rest = skip_blanks(rest).strip_prefix(b"<")?;
        let end: &[u8] = match rest {
            [b'?', ..] => b"?>",
            [b'!', b'-', b'-', ..] => b"-->",
            _ => break,
        };
        is_xml |= end == b"?>";
        has_comment |= end == b"-->";
        match memchr::memmem::find(rest, end) {
            Some(at) => rest = &rest[at + end.len()..],
            // What hides behind a comment longer than we look is taken for a page.
            None => return (has_comment && !is_xml && head.len() == SNIFF_LEN).then_some(HTML),
        }
    }
    let mut words = rest.split(|&byte| byte.is_ascii_whitespace() || b">/[".contains(&byte));
    let mut name = words.next()?;
    if name.eq_ignore_ascii_case(b"!doctype") {
        name = words.find(|word| !word.is_empty())?;
    }
    let is = |tag: &str| name.eq_ignore_ascii_case(tag.as_bytes());
    if is("svg") || is("svg:svg") {
        Some(SVG)
    } else {
        (is("html") || (!is_xml && HTML_TAGS.into_iter().any(is))).then_some(HTML)
    }
}

fn skip_blanks(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start()
}

fn is_utf16(head: &[u8]) -> bool {
    matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

const HTML_TAGS: [&str; 17] = [
    "head", "body", "script", "iframe", "title", "meta", "style", "div", "h1", "table", "font",
    "form", "img", "a", "b", "br", "p",
];

/// Formats whose valid files may start otherwise than the table says.
const SOMETIMES_UNSIGNED: [&str; 3] = ["audio/mpeg", "application/x-tar", "video/quicktime"];

/// Offset, bytes (`?` matches any) and type. The first match wins.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"%PDF-", "application/pdf"),
    (0, b"\x89PNG\r\n\x1a\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF87a", "image/gif"),
    (0, b"GIF89a", "image/gif"),
    (0, b"RIFF????WEBP", "image/webp"),
    (0, b"BM????\0\0\0\0", "image/bmp"),
    (0, b"II*\0", "image/tiff"),
    (0, b"MM\0*", "image/tiff"),
    (0, b"II+\0", "image/tiff"),
    (0, b"MM\0+", "image/tiff"),
    (4, b"ftypavi", "image/avif"),
    (4, b"ftyphei", "image/heic"),
    (4, b"ftypmif1", HEIF),
    (4, b"ftypM4A", "audio/mp4"),
    (4, b"ftypqt", "video/quicktime"),
    (4, b"ftyp", MP4),
    (0, b"\0\0\x01\0?\0", "image/vnd.microsoft.icon"),
    (0, b"RIFF????WAVE", "audio/wav"),
    (0, b"RF64????WAVE", "audio/wav"),
    (0, b"RIFF????AVI ", "video/x-msvideo"),
    (0, b"FORM????AIF", "audio/aiff"),
    (0, b"ID3", "audio/mpeg"),
    (0, b"\xff\xfb", "audio/mpeg"),
    (0, b"fLaC", "audio/flac"),
    (0, b"OggS", "application/ogg"),
    (0, b"\x1a\x45\xdf\xa3", "video/webm"),
    (0, b"PK\x03\x04", ZIP),
    (0, b"PK\x05\x06", ZIP),
    (0, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", OLE),
    (0, b"\x1f\x8b\x08", "application/gzip"),
    (0, b"\x28\xb5\x2f\xfd", "application/zstd"),
    (0, b"BZh", "application/x-bzip2"),
    (0, b"\xfd7zXZ\0", "application/x-xz"),
    (0, b"7z\xbc\xaf\x27\x1c", "application/x-7z-compressed"),
    (0, b"Rar!\x1a\x07", "application/vnd.rar"),
    (257, b"ustar", "application/x-tar"),
    (0, b"PAR1", "application/vnd.apache.parquet"),
    (0, b"SQLite format 3\0", "application/vnd.sqlite3"),
    (0, b"wOFF", "font/woff"),
    (0, b"wOF2", "font/woff2"),
    (0, b"\0asm", "application/wasm"),
    (0, b"\x7fELF", "application/x-elf"),
    (0, b"\xcf\xfa\xed\xfe", "application/x-mach-binary"),
    (0, b"MZ", "application/vnd.microsoft.portable-executable"),
];
