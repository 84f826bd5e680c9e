//! A file part, read from any dialect and written back in the same one.

use super::Dialect;
use crate::config::A2a;
use crate::files::store::Record;
use crate::json::{DataUrl, Node, Object};
use crate::policy::{Expectation, Label, MediaType, Target};
use crate::refusal::{Code, Refusal};

pub struct Part<'a> {
    pub node: Node<'a>,
    /// Where it is in its document (RFC 6901).
    pub pointer: String,
    pub dialect: Dialect,
    /// An error is kept for later, so that one bad part does not hide the others.
    pub content: Result<Content<'a>, Refusal>,
    /// The object that holds the content, name and type.
    file: Node<'a>,
}

/// A JSON string.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    Inline(Node<'a>),
    Url(Node<'a>),
}

/// What a part says about its file.
#[derive(Clone)]
pub struct Declared {
    pub filename: Option<String>,
    pub label: Label,
    pub expect: Expectation,
}

/// What a rewritten part says of its file.
pub struct About<'a> {
    pub media_type: MediaType,
    /// Used only if the part has no filename of its own.
    pub filename: Option<String>,
    pub metadata: Option<Object<'a>>,
}

impl<'a> Part<'a> {
    /// `None` for any other kind of part.
    pub fn read(node: Node<'a>, pointer: impl FnOnce() -> String) -> Option<Self> {
        let mut contents = contents(node);
        let count = |names: &[&str]| {
            node.members()
                .filter(|(key, value)| names.contains(&&**key) && !value.is_null())
                .count()
        };
        let (dialect, file, content) = match contents.next() {
            // With two contents, the agent might read the one that we did not check.
            Some((dialect, file, _))
                if contents.next().is_some()
                    || count(&["text", "data", "file"]) > usize::from(dialect.nests_file()) =>
            {
                (dialect, file, Err(invalid("the part has more than one content")))
            }
            Some((dialect, file, content)) if content.string().is_string() => {
                (dialect, file, Ok(content))
            }
            Some((dialect, file, _)) => {
                (dialect, file, Err(invalid("the part's content is not a string")))
            }
            None => {
                let file = node.get("file").filter(|_| count(&["text", "data"]) == 0)?;
                let dialect =
                    if node.get("kind").is_some() { Dialect::V03 } else { Dialect::V03Rest };
                (dialect, file, Err(invalid("the part's file has neither bytes nor a URL")))
            }
        };
        Some(Self { node, pointer: pointer(), dialect, content, file })
    }

    pub fn inline(&self) -> Option<Node<'a>> {
        match self.content {
            Ok(Content::Inline(bytes)) => Some(bytes),
            _ => None,
        }
    }

    /// Whether its URL is one that `pass_schemes` lets through.
    pub fn is_passed(&self, a2a: &A2a) -> bool {
        let Ok(Content::Url(url)) = self.content else { return false };
        let start = url.prefix(64).to_ascii_lowercase();
        start
            .split_once(':')
            .is_some_and(|(scheme, _)| a2a.pass_schemes.iter().any(|it| it == scheme))
    }

    /// Whether its file has to be downloaded, or read from the store.
    pub fn is_remote(&self) -> bool {
        matches!(self.content, Ok(Content::Url(url)) if !DataUrl::is_scheme_of(url))
    }

    pub fn declared(&self, a2a: &A2a) -> Result<Declared, Refusal> {
        let keys = self.dialect.keys();
        let text = |names: &[&str], what: &str| match self.file.get_any(names) {
            Some(value) if !value.is_string() => {
                Err(invalid(&format!("the part's {what} is not a string")))
            }
            Some(value) if value.prefix(Record::MAX_FILENAME + 4).len() > Record::MAX_FILENAME => {
                Err(invalid(&format!("the part's {what} is over {} bytes", Record::MAX_FILENAME)))
            }
            value => Ok(value.and_then(Node::as_str).filter(|text| !text.is_empty())),
        };
        let media_type = text(keys.media_type, "media type")?;
        let mut expect = expectation(self.node.get("metadata"), a2a)?;
        let parsed = media_type.as_deref().map(str::parse).transpose();
        expect.media_type =
            parsed.map_err(|why| invalid(&format!("the part's media type is {why}")))?;
        let filename = text(&[keys.filename], "filename")?.map(String::from);
        Ok(Declared {
            filename,
            label: media_type.map_or(Label::NONE, |text| Label::parse(&text)),
            expect,
        })
    }

    /// Names this part in a refusal, by its filename or else the end of its URL's path.
    pub fn blame(&self, refusal: Refusal) -> Refusal {
        let given = self
            .file
            .get(self.dialect.keys().filename)
            .map(|name| name.prefix(Record::MAX_FILENAME));
        refusal.in_part(
            &self.pointer,
            given.filter(|name| !name.is_empty()).or_else(|| self.filename_in_url()).as_deref(),
        )
    }

    /// For a file that has no name, since some frameworks drop a part without one.
    pub fn fallback_filename(&self, media_type: &MediaType) -> String {
        let from_url =
            self.filename_in_url().filter(|name| name.contains('.') && !name.contains(['/', '\\']));
        from_url.unwrap_or_else(|| media_type.filename())
    }

    fn filename_in_url(&self) -> Option<String> {
        let Ok(Content::Url(url)) = self.content else { return None };
        Target::parse(&url.prefix(Record::MAX_FILENAME)).ok()?.filename()
    }

    /// Whether it is in a task's history or artifacts, or in a list of tasks, and so may be read
    /// long after it was sent.
    pub fn is_in_task_record(&self) -> bool {
        self.pointer
            .split('/')
            .any(|key| matches!(key, "history" | "timeline" | "artifacts" | "tasks"))
    }

    pub fn has_name_or_metadata(&self) -> bool {
        self.file.get(self.dialect.keys().filename).or(self.node.get("metadata")).is_some()
    }

    /// This part, standing for the file at `url`.
    pub fn with_url(&self, url: &str, about: About<'a>) -> Object<'a> {
        self.rewrite(self.file_of(&about).with_str(self.dialect.keys().url[0], url), about.metadata)
    }

    /// This part, with a placeholder for the file's bytes.
    pub fn with_bytes(&self, about: About<'a>) -> Object<'a> {
        self.rewrite(
            self.file_of(&about).with_placeholder(self.dialect.keys().bytes[0]),
            about.metadata,
        )
    }

    pub fn with_metadata(&self, metadata: Object<'a>) -> Object<'a> {
        Object::like(self.node).with_object("metadata", metadata)
    }

    /// This part with no bytes in it.
    pub fn emptied(&self, metadata: Object<'a>) -> Object<'a> {
        let keys = self.dialect.keys();
        self.rewrite(
            Object::like(self.file).without(keys.bytes).with_str(keys.bytes[0], ""),
            Some(metadata),
        )
    }

    pub fn metadata(&self) -> Object<'a> {
        Object::like(self.node.get("metadata"))
    }

    fn file_of(&self, about: &About) -> Object<'a> {
        let keys = self.dialect.keys();
        let file =
            Object::like(self.file).without(keys.bytes).without(keys.url).without(keys.media_type);
        // Parameters such as a charset or a sample rate say how to read the bytes.
        let declared =
            self.file.get_any(keys.media_type).and_then(Node::as_str).filter(|text| {
                text.contains(';') && Label::parse(text).media_type == about.media_type
            });
        let media_type = declared.as_deref().unwrap_or(about.media_type.as_str());
        let file = file.with_str(keys.media_type[0], media_type);
        match &about.filename {
            Some(name) if self.file.get(keys.filename).is_none_or(|own| own.is("")) => {
                file.with_str(keys.filename, name)
            }
            _ => file,
        }
    }

    fn rewrite(&self, file: Object<'a>, metadata: Option<Object<'a>>) -> Object<'a> {
        let part = if self.dialect.nests_file() {
            Object::like(self.node).with_object("file", file)
        } else {
            file
        };
        let Some(metadata) = metadata else { return part };
        part.with_object("metadata", metadata)
    }
}

impl<'a> Content<'a> {
    /// Every string that any dialect would take for this part's file, even if the part is invalid.
    pub fn all_in(part: Node<'a>) -> impl Iterator<Item = Self> {
        contents(part).map(|(.., content)| content).filter(|content| content.string().is_string())
    }

    pub fn string(self) -> Node<'a> {
        let (Self::Inline(string) | Self::Url(string)) = self;
        string
    }
}

/// Each content member of a part, with its dialect and the object that holds it.
fn contents(part: Node<'_>) -> impl Iterator<Item = (Dialect, Node<'_>, Content<'_>)> {
    let nested = part.members().filter(|(key, _)| key == "file").map(|(_, file)| (file, true));
    [(part, false)].into_iter().chain(nested).flat_map(|(file, is_nested)| {
        file.members().filter(|(_, value)| !value.is_null()).filter_map(move |(key, value)| {
            let mut dialects =
                Dialect::ALL.into_iter().filter(|dialect| dialect.nests_file() == is_nested);
            dialects.find_map(|dialect| match dialect.keys() {
                keys if keys.bytes.contains(&&*key) => {
                    Some((dialect, file, Content::Inline(value)))
                }
                keys if keys.url.contains(&&*key) => Some((dialect, file, Content::Url(value))),
                _ => None,
            })
        })
    })
}

/// The digest and size in a part's or an artifact's metadata.
pub fn expectation(metadata: Option<Node>, a2a: &A2a) -> Result<Expectation, Refusal> {
    fn member<T>(
        metadata: Option<Node>,
        key: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Refusal> {
        let read = |value: Node| {
            let text = value.text();
            if value.is_string() {
                parse(&value.prefix(256))
            } else {
                parse(&text[..text.floor_char_boundary(256)])
            }
        };
        let value = metadata.and_then(|metadata| metadata.get(key));
        value
            .map(read)
            .transpose()
            .map_err(|why| invalid(&format!("{key} in the metadata is {why}")))
    }
    Ok(Expectation {
        sha256: member(metadata, &a2a.sha256_key, str::parse)?,
        // Any other value is not a count of bytes, as the "1024x1024" of a picture is not.
        size: member(metadata, &a2a.size_key, Expectation::parse_size).unwrap_or(None),
        media_type: None,
    })
}

/// `metadata` with the digest and size that are known. A size that means something else stays.
pub fn stamped<'a>(metadata: Object<'a>, expect: &Expectation, a2a: &'a A2a) -> Object<'a> {
    let metadata = metadata.with_some(&a2a.sha256_key, expect.sha256);
    let has_other_size = metadata.base().is_some_and(|own| {
        own.get(&a2a.size_key).is_some()
            && expectation(Some(own), a2a).is_ok_and(|it| it.size.is_none())
    });
    let Some(size) = expect.size.filter(|_| !has_other_size) else { return metadata };
    metadata.with(&a2a.size_key, size)
}

pub fn invalid(message: &str) -> Refusal {
    Refusal::new(Code::InvalidPart, message)
}
