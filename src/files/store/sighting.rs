//! Finds handles in a text, and what a model has made of one by mistake.
//!
//! A handle is ten groups of four characters, and each group decodes by itself. A slip spoils one or
//! two of them, and may shift those after it.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;

use super::FileId;
use super::id::is_base32;
use crate::json::is_symbol;

pub struct Sighting {
    pub range: Range<usize>,
    /// `None` for what is only nearly a handle.
    pub id: Option<FileId>,
}

impl Sighting {
    /// Those that are whole come in order. The time that it takes is linear in the text.
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        let bytes = text.as_bytes();
        let at = move |start: &'static str| memmem::find_iter(bytes, start);
        let mistaken = at("ZT").filter_map(move |second| with_wrong_start(bytes, second));
        let mistaken = mistaken.chain(at(FileId::BYTES_START).filter_map(|at| decoded(bytes, at)));
        let mistaken = mistaken.chain(at(IN_LOWER_CASE).map(|at| at..at + IN_LOWER_CASE.len()));
        let whole_characters =
            |Range { start, end }| text.floor_char_boundary(start)..text.ceil_char_boundary(end);
        // An id may spell the first group again, which then starts nothing.
        let mut end_of_whole = 0;
        at(FIRST_GROUP)
            .filter_map(move |start| {
                let sighting = (start >= end_of_whole).then(|| Self::at(text, start))??;
                end_of_whole = sighting.id.map_or(end_of_whole, |_| sighting.range.end);
                Some(sighting)
            })
            .chain(mistaken.map(|range| Self { range, id: None }))
            .map(move |Self { range, id }| Self { range: whole_characters(range), id })
    }

    /// The handle that is all of `text`, or nearly so.
    pub fn alone(text: &str) -> Option<Self> {
        let sighting = Self::all_in(text).next().filter(|_| text.len() <= LONGEST_ALONE)?;
        let is_all = sighting.range == (0..text.len());
        Some(Self { id: sighting.id.filter(|_| is_all), ..sighting })
    }

    fn at(text: &str, start: usize) -> Option<Self> {
        let (bytes, end) = (text.as_bytes(), start + FileId::HANDLE_LEN);
        let sound = (0..GROUPS).take_while(|&nth| is_group(bytes, start + 4 * nth, nth)).count();
        if sound == GROUPS {
            return Some(Self { range: start..end, id: FileId::from_handle(&text[start..end]) });
        }
        let rest = &text[start + 4 * sound..];
        let stub = rest.bytes().take(4).take_while(|&byte| is_symbol(byte)).count();
        let has_ellipsis = rest[stub..].starts_with('…') || rest[stub..].starts_with("...");
        let starts_string = start == 0 || bytes[start - 1] == b'"';
        let is_cut_off = stub < 4
            && !rest[stub..].starts_with('=')
            && (sound >= 4 || (starts_string && (has_ellipsis || sound == 3)));
        let with_slips = (end - 2..=end + LONGEST_ESCAPE).find(|&end| {
            let is_sound = |&nth: &usize| {
                is_group(bytes, start + 4 * nth, nth)
                    || (nth > 0 && is_group(bytes, end - 4 * (GROUPS - nth), nth))
            };
            (0..GROUPS).filter(is_sound).count() >= GROUPS - MOST_SPOILT
        });
        let end = with_slips.or(is_cut_off.then_some(start + 4 * sound + stub))?;
        apart(bytes, start..end).map(|range| Self { range, id: None })
    }
}

fn with_wrong_start(text: &[u8], second: usize) -> Option<Range<usize>> {
    let is_sound = |&nth: &usize| is_group(text, second + 4 * (nth - 1), nth);
    let is_rest = is_sound(&1) && (1..GROUPS).filter(is_sound).count() >= GROUPS - MOST_SPOILT;
    let is_wrong = is_rest && !text[..second].ends_with(FIRST_GROUP.as_bytes());
    is_wrong.then(|| apart(text, second.saturating_sub(4)..second + FileId::HANDLE_LEN - 4))?
}

/// A model may write what a handle decodes to.
fn decoded(text: &[u8], start: usize) -> Option<Range<usize>> {
    let range = start..start + FileId::HANDLE_LEN / 4 * 3;
    let is_id = is_base32(&text.get(range.clone())?[FileId::BYTES_START.len()..]);
    let neighbours = [text[..start].last(), text.get(range.end)];
    (is_id && !neighbours.into_iter().flatten().any(|&byte| is_symbol(byte))).then_some(range)
}

/// As much of `range` as the text has. `None` in the middle of other base64, such as that of a text
/// in lower case.
fn apart(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let range = range.start..range.end.min(text.len());
    let run = |side: &mut dyn Iterator<Item = &u8>| {
        side.take(LONGEST_ALONE).take_while(|&&byte| is_symbol(byte)).count()
    };
    let around = run(&mut text[..range.start].iter().rev()) + run(&mut text[range.end..].iter());
    (FileId::HANDLE_LEN + around <= LONGEST_ALONE).then_some(range)
}

/// Whether the four characters at `at` could be a handle's `nth` group.
fn is_group(text: &[u8], at: usize, nth: usize) -> bool {
    let mut bytes = [0; 3];
    let decoded = text.get(at..at + 4).map(|group| STANDARD.decode_slice(group, &mut bytes));
    let fixed = FileId::BYTES_START.as_bytes().chunks(3).nth(nth).unwrap_or_default();
    decoded == Some(Ok(3)) && bytes.strip_prefix(fixed).is_some_and(is_base32)
}

const GROUPS: usize = FileId::HANDLE_LEN / 4;
const MOST_SPOILT: usize = 3;
const FIRST_GROUP: &str = "Zmls";
const IN_LOWER_CASE: &str = "zmlszt";
const LONGEST_ALONE: usize = 48;
/// A wrong character, as JSON may write it.
const LONGEST_ESCAPE: usize = 12;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_whose_id_spells_its_start_again_is_seen_once() {
        for at in 0..=21 {
            let id = FileId::parse(&format!("{}file{}", "a".repeat(at), "a".repeat(21 - at)));
            let handle = id.unwrap().handle();
            for between in [" ", ", ", "\",\"", "\", \""] {
                let text = [handle.as_str(); 2].join(between);
                assert!(Sighting::all_in(&text).map(|it| it.id).eq([id, id]), "{text}");
            }
        }
    }

    #[test]
    fn every_change_of_one_character_is_seen_and_never_has_the_checksum() {
        let id = FileId::from_entropy(b"any thirty-two bytes will do here").with_checksum();
        let handle = id.handle();
        for (at, new) in (0..40).flat_map(|at| (' '..='~').chain(['é', '😀']).map(move |c| (at, c)))
        {
            let (before, rest) = handle.split_at(at);
            let after = &rest[1..];
            let inserted = (at > 0).then(|| format!("{before}{new}{rest}"));
            let changes = [format!("{before}{new}{after}"), format!("{before}{after}")];
            for changed in changes.into_iter().chain(inserted).filter(|it| !it.contains(&handle)) {
                for text in [format!("Attached is {changed}, as agreed."), changed] {
                    let mut seen = Sighting::all_in(&text);
                    assert!(seen.any(|it| !it.id.is_some_and(FileId::has_checksum)), "{text}");
                }
            }
        }
    }

    #[test]
    fn a_handle_with_a_wrong_start_is_seen_also_where_the_text_ends_inside_it() {
        let handle = FileId::from_entropy(b"any thirty-two bytes will do here").handle();
        for end in 32..=40 {
            let seen = Sighting::alone(&format!("AAAA{}", &handle[4..end])).unwrap();
            assert_eq!((seen.range, seen.id), (0..end, None));
        }
    }

    #[test]
    fn other_text_that_starts_alike_is_no_handle() {
        let long = format!("file:{}", "abcdefghij".repeat(2)) + "/" + &"klmnop".repeat(20);
        for text in [
            "file:///home/me/Documents/a.pdf",
            "file:notes.txt",
            "file:database",
            "filename",
            "file",
            &long,
        ] {
            assert_eq!(Sighting::all_in(&STANDARD.encode(text)).count(), 0, "{text}");
            assert_eq!(Sighting::all_in(text).count(), 0, "{text}");
        }
    }
}
