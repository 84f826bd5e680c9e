//! Refuses JSON that another parser might read differently, since that parser could find a file
//! that we did not check. Go's ignores the case of keys, and Python's takes UTF-16 and `NaN`.

use super::document::CONTAINERS;
use super::push::WEBHOOK_CONTAINERS;
use super::{ARTIFACTS, Dialect, PART_LISTS};
use crate::budget::Meter;
use crate::json::{Node, fold, is_like};
use crate::refusal::{Code, Refusal};

/// False for a body in which no parser could find a JSON object, and so no file.
pub fn may_hold_object(body: &[u8]) -> bool {
    memchr::memchr(b'{', body).is_some()
}

/// Whether some parser would read a body that starts so as a JSON object, or a list of them. `None`
/// while all of it is what one might skip.
pub fn opens_object(mut start: &[u8]) -> Option<bool> {
    loop {
        let skipped = match start {
            [] | [b'{' | b'/' | b')'] | [b')', b']'] | [b')', b']', b'}'] => return None,
            // Not in a template or in RTF.
            [b'{', next, ..] => return Some(!b"{\\".contains(next)),
            // Gson skips comments, and this guard against a script tag.
            [b')', b']', b'}', b'\'', ..] => 4,
            [b'#', ..] | [b'/', b'/', ..] => memchr::memchr2(b'\r', b'\n', start)?,
            [b'/', b'*', rest @ ..] => memchr::memmem::find(rest, b"*/")? + 4,
            [b'[', ..] => 1,
            [byte, ..] if byte.is_ascii_graphic() || starts_with_letter(start) => {
                return Some(false);
            }
            // Blanks, the NULs of UTF-16 and UTF-32, and every byte order mark.
            _ => 1,
        };
        start = &start[skipped..];
    }
}

fn starts_with_letter(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(&bytes[..bytes.len().min(4)]).starts_with(char::is_alphanumeric)
}

/// Looks only where the protocol gives keys a meaning, so not into data or metadata.
pub(super) fn check(node: Node, is_in_part: bool, meter: &mut Meter) -> Result<(), Refusal> {
    meter.consume(node.text().len())?;
    node.items().try_for_each(|item| check(item, is_in_part, meter))?;
    let mut seen = Vec::new();
    for (key, value) in node.entries() {
        let name = key.prefix(MAX_NAME);
        let folded = fold(&name);
        let is_nest = nests().any(|known| is_like(known, &folded));
        let has_meaning = is_nest || leaves().any(|known| is_like(known, &folded));
        let is_exact = nests().chain(leaves()).any(|known| known == name);
        // An error's body may well have a "Message".
        let could_hide_a_file = is_in_part || !is_nest || value.is_object() || value.is_array();
        if has_meaning && !is_exact && could_hide_a_file {
            return Err(ambiguous(format!(
                "the key {name:?} is not spelled as the protocol has it"
            )));
        }
        if name.len() == MAX_NAME || seen.len() == MAX_MEMBERS {
            return Err(ambiguous(
                "an object has more keys, or a longer one, than any in the protocol".into(),
            ));
        }
        let identity = if has_meaning { folded } else { name.clone() };
        if seen.contains(&identity) {
            return Err(ambiguous(format!("an object holds {name:?} twice")));
        }
        seen.push(identity);
        if is_nest {
            check(value, is_in_part || PART_LISTS.contains(&&*name), meter)?;
        }
    }
    Ok(())
}

/// Keys whose values are searched.
fn nests() -> impl Iterator<Item = &'static str> {
    CONTAINERS
        .into_iter()
        .chain(WEBHOOK_CONTAINERS)
        .chain(PART_LISTS)
        .chain(ARTIFACTS)
        .chain(["file"])
}

/// Keys that hold a file or a URL, or say what the file is.
fn leaves() -> impl Iterator<Item = &'static str> {
    let of_files = Dialect::ALL.into_iter().map(Dialect::keys);
    let of_files = of_files.flat_map(|keys| [keys.bytes, keys.url, keys.media_type]).flatten();
    of_files.copied().chain(["method", "metadata", "filename"])
}

fn ambiguous(why: String) -> Refusal {
    Refusal::new(Code::InvalidRequest, format!("the body could be read in two ways: {why}"))
        .hint("The sender has to write each key once, as the protocol spells it.")
}

const MAX_NAME: usize = 256;
const MAX_MEMBERS: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::Document;

    fn verdict(body: impl AsRef<[u8]>) -> &'static str {
        match Document::parse_strictly(body.as_ref(), &mut Meter::unlimited()) {
            Ok(_) => "json",
            Err(_) if may_hold_object(body.as_ref()) => "refused",
            Err(_) => "other",
        }
    }

    #[test]
    fn a_body_opens_an_object_if_the_most_lenient_parser_would_say_so() {
        for before in ["", " \r\n", "\u{feff}", "\0", "[", ")]}'\n", "# a\r", "//\n/*/ }*/"] {
            let start = format!("{before}{{ ").into_bytes();
            assert_eq!(opens_object(&start), Some(true), "{before:?}");
            assert!(
                (0..start.len()).all(|end| opens_object(&start[..end]).is_none()),
                "{before:?}"
            );
        }
        for start in
            ["# A\n\nUse {x}", "# A\n{{< b >}}", "你好 {x}", "<style>a {}", "[![a]", "/* c */ a {}"]
        {
            assert_eq!(opens_object(start.as_bytes()), Some(false), "{start:?}");
        }
    }

    #[test]
    fn what_two_parsers_could_read_differently_is_refused() {
        for body in [
            r#"{"params": {}, "params": {"message": {}}}"#,
            r#"{"message": {"parts": [], "p\u0061rts": []}}"#,
            r#"{"message": {"Parts": [{"url": "x"}]}}"#,
            r#"{"message": {"part\u017f": [{"url": "x"}]}}"#,
            r#"{"message": {"parts\u0000": []}}"#,
            r#"{"message": {"parts": [{"text": "a", "URL": "x"}]}}"#,
            r#"{"message": {"parts": [{"url": "x", "url": null}]}}"#,
            r#"{"message": {"parts": [{"file": {"File_With_Uri": "x"}}]}}"#,
            r#"{"message": {"parts": [{"raw": "", "mediaType": "a/b", "media_type": "c/d"}]}}"#,
            r#"[{"params": {"configuration": {"PushNotificationConfig": {"url": "x"}}}}]"#,
            r#"{"Method": "CreateTaskPushNotificationConfig"}"#,
            r#"{"id": 1, "id": 2}"#,
            r#"{"a": NaN, "message": {}}"#,
            r#"{} {"message": {}}"#,
            "/**/{}",
            ")]}'\n{}",
            "id: 1\ndata: {}\n\n",
        ] {
            assert_eq!(verdict(body), "refused", "{body}");
        }
        for (mark, units) in
            [(&b""[..], &b"{\0}\0"[..]), (b"\xfe\xff", b"\0{\0}"), (b"", b"\0\0\0{\0\0\0}")]
        {
            assert_eq!(verdict([mark, units].concat()), "refused");
        }
    }

    #[test]
    fn a_senders_own_data_is_not_judged() {
        let part = r#"{"data": {"URL": 1, "URL": 2, "Parts": []}, "metadata": {"Raw": 1}}"#;
        assert_eq!(verdict(format!("\u{feff} {{\"message\": {{\"parts\": [{part}]}}}}")), "json");
        assert_eq!(verdict(r#"{"Message": "Forbidden", "x": 1, "X": 2}"#), "json");
        for text in ["", "<p>a</p>", "a=b", "# Title", "[DONE]"] {
            assert_eq!(verdict(text), "other");
        }
    }
}
