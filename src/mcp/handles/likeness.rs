//! Guesses whether a string of base64 is a file.
//!
//! Hex, DNA and a list of words are all valid base64, so decoding proves nothing by itself.

use super::Written;
use crate::policy::{SNIFF_LEN, Size, has_signature, is_text, is_utf8};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    /// It has a signature, or is said to be a file.
    Recognised,
    /// It looks like encoded bytes, which a token or an embedding does too.
    Guessed,
}

/// `key` ends with the name that the string goes by. `None` if it is no file.
pub fn judge(content: Written, is_stated: bool, key: &str, min_size: Size) -> Option<Likeness> {
    if (content.0.len() as u64) < min_size.0 {
        return None;
    }
    let mut blocks = content.blocks();
    let first = blocks.next()?.ok()?;
    let head = &first[..first.len().min(SNIFF_LEN)];
    let is_encoded = || {
        let sample: Vec<u8> =
            content.runs().flat_map(|run| run.into_owned()).take(SAMPLE).collect();
        // Only the base64 of a text decodes to this much text.
        let decodes_to_text = is_utf8(head) && is_text(head);
        is_wrapped_evenly(&sample)
            && (decodes_to_text || is_well_mixed(&sample) || has_order(&first, &sample))
    };
    let likeness = match is_stated || has_signature(head) {
        true => Likeness::Recognised,
        false => (!names_token(key) && is_encoded()).then_some(Likeness::Guessed)?,
    };
    (content.size() >= min_size.0.max(1) && blocks.all(|block| block.is_ok())).then_some(likeness)
}

/// Whether base64 that is only guessed to be a file could be a token after all, such as a cursor.
/// No token is very long, or a text of several lines.
pub fn may_be_token(content: Written) -> bool {
    let start = content.start();
    let has_lines = is_text(&start) && start.trim_ascii().contains(&b'\n');
    content.0.len() < LONGER_THAN_ANY_TOKEN && !has_lines
}

/// A long random token looks just like an encrypted file. Only its name tells them apart.
fn names_token(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["token", "cursor", "secret", "signature", "password", "key", "uri", "url"]
        .iter()
        .any(|word| key.trim_end_matches('s').ends_with(word))
}

/// Encoders break lines at a fixed width.
fn is_wrapped_evenly(sample: &[u8]) -> bool {
    let mut widths: Vec<usize> =
        sample.trim_ascii().split(|&byte| byte == b'\n').map(<[u8]>::len).collect();
    widths.pop();
    widths.iter().all(|&width| width >= 60 && width == widths[0])
}

/// Encoded binary uses most of the alphabet: both cases, digits, and the signs that an alphanumeric
/// token lacks. `A` is left out: it is how zeros look.
fn is_well_mixed(sample: &[u8]) -> bool {
    let symbols = || sample.iter().filter(|&&byte| byte != b'A' && !byte.is_ascii_whitespace());
    let percent = |class: fn(&u8) -> bool| {
        symbols().filter(|byte| class(byte)).count() * 100 / symbols().count().max(1)
    };
    let distinct = (0..=u8::MAX).filter(|byte| sample.contains(byte)).count();
    distinct >= 40
        && sample.iter().any(|byte| b"+/-_".contains(byte))
        && percent(u8::is_ascii_uppercase) >= 25
        && percent(u8::is_ascii_lowercase) >= 20
        && percent(u8::is_ascii_digit) >= 3
}

/// Whether the decoded bytes have less entropy than their symbols, at three bytes to four symbols.
/// An encoded table of numbers does. A string that was written as letters, such as DNA, does not.
fn has_order(bytes: &[u8], symbols: &[u8]) -> bool {
    let bytes = &bytes[..bytes.len().min(symbols.len() / 4 * 3)];
    3.0 * entropy(bytes) < 0.9 * 4.0 * entropy(symbols)
}

/// In bits for each byte.
fn entropy(bytes: &[u8]) -> f64 {
    let mut counts = [0_u32; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares = counts
        .iter()
        .filter(|&&count| count > 0)
        .map(|&count| f64::from(count) / bytes.len() as f64);
    shares.map(|share| -share * share.log2()).sum()
}

pub const LONGER_THAN_ANY_TOKEN: usize = 16 << 10;
const SAMPLE: usize = 16 << 10;
