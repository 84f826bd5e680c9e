//! A text document that a call names. It keeps the files embedded in it, because a tool that is not
//! behind the relay may write it back.

use super::Written;
use crate::json::Node;
use crate::policy::is_text;

/// By its extension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Document(&'static str);

impl Document {
    /// One that any word of `params` names, as a path, a URL or part of a command.
    pub fn named_in(params: Node) -> Option<Self> {
        let mut named = Vec::new();
        params.walk(&mut |_, value| {
            let text = Some(value).filter(|value| value.text().len() <= LONGEST);
            let text = text.and_then(Node::as_str).unwrap_or_default();
            let words = text.split(|c: char| c.is_whitespace() || "\"'`?#&|;,)".contains(c));
            named.extend(words.filter_map(Self::named));
        });
        named.into_iter().max_by_key(|document| document.may_be_json())
    }

    pub fn named(name: &str) -> Option<Self> {
        let (_, extension) = name.rsplit_once('.')?;
        let mut known =
            [JSON, MAY_BE_JSON, NEVER_JSON].into_iter().flat_map(|list| list.split(' '));
        known.find(|known| known.eq_ignore_ascii_case(extension)).map(Self)
    }

    pub fn name(self) -> String {
        format!("document.{}", self.0)
    }

    /// Whether a text that is JSON, with `value` as one of its strings, is the server's wrapper
    /// around a file, and not the document.
    pub fn is_wrapper(self, text: &str, value: Written) -> bool {
        let start = value.start();
        let could_be_it = match self.is_json() {
            true => {
                String::from_utf8_lossy(&start).trim_start_matches(BLANKS).starts_with(['{', '['])
            }
            false => is_text(&start),
        };
        !self.may_be_json() || (could_be_it && value.0.len() > text.len() / 2)
    }

    pub fn is_json(self) -> bool {
        JSON.split(' ').any(|extension| extension == self.0)
    }

    fn may_be_json(self) -> bool {
        !NEVER_JSON.split(' ').any(|extension| extension == self.0)
    }
}

const BLANKS: [char; 5] = ['\u{feff}', ' ', '\t', '\r', '\n'];
/// A longer string is content, and names nothing.
const LONGEST: usize = 4096;
const JSON: &str = "ipynb json jsonc json5 jsonl ndjson geojson gltf har excalidraw";
const MAY_BE_JSON: &str = "txt text log yaml yml";
const NEVER_JSON: &str = "html htm xhtml mhtml md mdx markdown qmd rmd rst adoc org tex svg xml \
    drawio plist resx eml mbox ics vcf csv tsv sql toml ini css scss less js mjs cjs jsx ts tsx vue \
    svelte py rb php rs go java kt swift c h cpp cs sh ps1";
