//! What form a tool wants an argument in, by what its definition says.

use crate::json::{Node, Step};
use crate::mcp::schema;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wanted {
    Base64,
    Text,
    Path,
    Url,
    Unsaid,
    /// A tool that writes a text to a path looks just like one that uploads base64 to it.
    UnsaidBesidePath,
}

impl Wanted {
    pub fn at(path: &[Step], tool: Option<Node>) -> Self {
        let input = tool.and_then(|tool| tool.get("inputSchema"));
        let schemas = input.map(|input| schema::at(input, path)).unwrap_or_default();
        let name = path.iter().rev().find_map(|step| match step {
            Step::Key(key) => Some(key.prefix(LONGEST_NAME)),
            Step::Item => None,
        });
        // A tool's own description is not about what lies deep inside its arguments.
        let described = schemas.iter().copied().chain(tool.filter(|_| path.len() == 1));
        let mut descriptions = described.filter_map(|schema| schema.get_str("description"));
        (schemas.iter().find_map(|&schema| by_keyword(schema)))
            .or_else(|| by_name(&name?))
            .or_else(|| descriptions.find_map(|description| by_description(&description)))
            .unwrap_or(Self::Unsaid)
    }
}

/// Whether one of an object's members is a path, as both are in a move from `source` to `destination`.
pub fn has_path(object: Node) -> bool {
    let names = object.entries().filter(|(_, value)| !value.is_null());
    names.filter_map(|(name, _)| words(&name.prefix(LONGEST_NAME)).pop()).any(|word| is_path(&word))
        || ["source", "destination"].iter().all(|name| object.get(name).is_some())
}

/// `x-mcp-file` is the mark of the proposal for file transfer, which sends a data URL.
fn by_keyword(schema: Node) -> Option<Wanted> {
    let stated = ["format", "contentEncoding"].into_iter().filter_map(|key| schema.get_str(key));
    let mut wanted = stated.filter_map(|stated| match &*stated.to_ascii_lowercase() {
        "uri" | "uri-reference" | "url" | "data-url" => Some(Wanted::Url),
        "base64" | "byte" => Some(Wanted::Base64),
        "path" | "file-path" => Some(Wanted::Path),
        _ => None,
    });
    schema.get("x-mcp-file").map(|_| Wanted::Url).or(wanted.next())
}

fn by_name(name: &str) -> Option<Wanted> {
    let words = words(name);
    match words.last()?.as_str() {
        "uri" | "uris" | "url" | "urls" => Some(Wanted::Url),
        word if is_path(word) => Some(Wanted::Path),
        _ if words.iter().any(|word| is_base64(word)) => Some(Wanted::Base64),
        "text" => Some(Wanted::Text),
        _ => None,
    }
}

/// `None` if it names neither. "Do not base64-encode it" names base64 and asks for the opposite, so
/// a sentence that denies something leaves it unsaid.
fn by_description(description: &str) -> Option<Wanted> {
    let (mut names_text, mut names_base64, mut is_denied) = (false, false, false);
    for sentence in description.split(['.', ';', '\n']).map(words) {
        let has = |is: fn(&str) -> bool| sentence.iter().any(|word| is(word));
        let (text, base64) = (has(|word| word == "text"), has(is_base64));
        is_denied |= (text || base64) && has(|word| DENIALS.contains(&word));
        (names_text, names_base64) = (names_text || text, names_base64 || base64);
    }
    match (names_text, names_base64, is_denied) {
        (false, false, _) => None,
        (true, false, false) => Some(Wanted::Text),
        (false, true, false) => Some(Wanted::Base64),
        _ => Some(Wanted::Unsaid),
    }
}

/// In lower case, from prose, snake_case or camelCase.
fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for next in text.chars() {
        if next.is_uppercase() && (previous.is_lowercase() || previous.is_numeric()) {
            spaced.push(' ');
        }
        spaced.push(next.to_ascii_lowercase());
        previous = next;
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric() && c != '\'');
    words.map(|word| word.trim_matches('\'').to_owned()).filter(|word| !word.is_empty()).collect()
}

fn is_path(word: &str) -> bool {
    matches!(word, "path" | "paths" | "filepath" | "filepaths")
}

fn is_base64(word: &str) -> bool {
    word.starts_with("base64") || word == "b64"
}

const LONGEST_NAME: usize = 256;
const DENIALS: [&str; 5] = ["no", "not", "never", "without", "don't"];
