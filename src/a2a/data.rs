//! A `data:` URL inside a JSON string, decoded a block at a time (WHATWG Fetch, section 6).

use data_url::DataUrl;
use memchr::memchr;
use percent_encoding::percent_decode;

use super::assembly::check_inline;
use crate::file::{Checks, Intake, Spool, Verified};
use crate::json::{Base64, Decoder, Node};
use crate::policy::{Label, Size};
use crate::refusal::{Code, Refusal};

pub fn is_data_url(url: Node) -> bool {
    url.prefix(64).trim_start().get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
}

/// `max_inline` is `None` where only `max_size` applies.
pub async fn decode_data_url(
    url: Node<'_>,
    checks: Checks,
    max_inline: Option<Size>,
    spool: &Spool,
) -> Result<Verified, Refusal> {
    let (header_length, label, is_base64) = read_header(&url.prefix(MAX_HEADER))
        .ok_or_else(|| Refusal::new(Code::InvalidUrl, "the data URL has no comma"))?;
    let content = Base64 { string: url, skip: header_length };
    let check = |size| max_inline.map_or(Ok(()), |limit| check_inline(size, limit));
    // No form spends more than twelve characters on a byte, so this is the least it can be.
    let least = content.size() / 9;
    check(least).and_then(|()| checks.within_limit(least, false))?;

    let mut intake = Intake::new(Checks { label, ..checks }, spool);
    let (mut base64, mut size) = (is_base64.then(Decoder::default), 0);
    for mut block in percent_decoded(content.runs()) {
        if let Some(decoder) = &mut base64 {
            block.retain(|byte| !byte.is_ascii_whitespace());
            block = decoder.push(&block)?;
        }
        size += block.len() as u64;
        check(size)?;
        intake.push(&block).await?;
    }
    let rest = base64.map_or(Ok(Vec::new()), Decoder::finish)?;
    check(size + rest.len() as u64)?;
    intake.push(&rest).await?;
    intake.finish()
}

/// The header's length, its media type, and whether base64 follows.
fn read_header(start: &str) -> Option<(usize, Label, bool)> {
    let header = &start[..=start.find(',')?];
    // The library tells whether a URL is base64 only by how it decodes one.
    let probe = format!("{header}AA");
    let probe = DataUrl::process(&probe).ok()?;
    let is_base64 = probe.decode_to_vec().ok()?.0 == [0];
    Some((header.len(), Label::parse(&probe.mime_type().to_string()), is_base64))
}

/// The content up to any fragment, without what a URL parser drops: tabs, line breaks, and
/// blanks at the very end.
fn percent_decoded(
    mut runs: impl Iterator<Item = impl AsRef<[u8]>>,
) -> impl Iterator<Item = Vec<u8>> {
    let mut carried = Some(Vec::new());
    std::iter::from_fn(move || {
        let mut text = carried.take()?;
        let before_blanks = |text: &[u8]| text.iter().rposition(|&c| c > b' ').map_or(0, |i| i + 1);
        // Doubling keeps a long row of blanks from being scanned again and again.
        let enough = 2 * text.len() + BLOCK;
        loop {
            let Some(run) = runs.next() else {
                text.truncate(before_blanks(&text));
                break;
            };
            let (run, fragment) = (run.as_ref(), memchr(b'#', run.as_ref()));
            let content = &run[..fragment.unwrap_or(run.len())];
            text.extend(content.iter().filter(|c| !matches!(c, b'\t' | b'\n' | b'\r')));
            if fragment.is_some() {
                break;
            }
            if text.len() >= enough {
                let end = before_blanks(&text);
                let open_escape = (end.saturating_sub(2)..end).find(|&at| text[at] == b'%');
                carried = Some(text.split_off(open_escape.unwrap_or(end)));
                break;
            }
        }
        Some(percent_decode(&text).collect())
    })
}

const MAX_HEADER: usize = 4096;
const BLOCK: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_decodes_as_the_library_has_it_wherever_a_block_ends() {
        for tail in ["%41%4a%%42 x  ", "a \n\t b%2", "%20  #%41", "é%C3%A9% 41"] {
            for short in 0..=tail.len() {
                let content = "x".repeat(BLOCK - short) + tail;
                let url = format!("data:,{content}");
                let (expected, _) = DataUrl::process(&url).unwrap().decode_to_vec().unwrap();
                let blocks: Vec<_> = percent_decoded(content.as_bytes().chunks(BLOCK)).collect();
                assert!(blocks.concat() == expected, "{tail:?} at {short}");
            }
        }
    }
}
