//! Writes a part anew around its checked file: with its bytes, a URL or a handle.

use super::acquire::{Acquired, File};
use super::wire::{About, Dialect, Part, stamped};
use crate::config::{Config, Deliver};
use crate::files::store::{Inline, Record};
use crate::json::Object;

/// What may be written in the dialect of 0.3 over REST, whose readers differ.
#[derive(Clone, Copy)]
pub struct PartWriter {
    /// Whether bytes are encoded twice, as the Python SDKs read them.
    pub encodes_twice: bool,
    /// Whether any part gains a name and metadata. Version 0.3.0 has neither, and a strict parser
    /// refuses them. So otherwise a part gains them only if it has one of them already.
    pub extends_every_part: bool,
}

/// A new part, and what goes in its placeholder.
pub(super) type NewPart<'a> = (Object<'a>, Option<Inline>);

impl PartWriter {
    /// For an agent and a peer that know nothing of fetchgate.
    pub(super) fn relayed(config: &Config) -> Self {
        Self { encodes_twice: config.a2a.encode_twice, extends_every_part: false }
    }

    /// For the agent.
    pub(super) fn delivered<'a>(
        mut self,
        part: &Part<'a>,
        file: Acquired,
        deliver: Deliver,
        config: &'a Config,
    ) -> NewPart<'a> {
        let mut about = self.about(part, &file, metadata(part, &file, config));
        // These bytes may be the file or its base64, and the agent decodes twice. So they go as they
        // came, and with no digest, which could be that of the base64.
        let is_open = self.encodes_twice && file.may_be_encoded_twice && deliver == Deliver::Inline;
        self.encodes_twice &= !is_open;
        about.metadata.take_if(|_| file.sent.is_some() || is_open);
        match (deliver, file.record()) {
            (Deliver::Link, Some(record)) => {
                (part.with_url(&record.url(&config.listen), about), None)
            }
            (Deliver::Handle, Some(record)) => {
                let name = file.filename.as_deref().unwrap_or("file");
                (part.dialect.handle_part(record, name, about.metadata.unwrap_or_default()), None)
            }
            (Deliver::Deferred, Some(record)) => {
                let handle = Inline::short(record.id.handle_bytes(), self.is_twice(part, &file));
                (part.with_bytes(about), Some(handle))
            }
            _ => (part.with_bytes(about), Some(self.bytes(part, file))),
        }
    }

    /// For a peer. `record` is the file's.
    pub(super) fn linked<'a>(
        self,
        part: &Part<'a>,
        file: &Acquired,
        (record, link): (&Record, &str),
        config: &'a Config,
    ) -> NewPart<'a> {
        let metadata = metadata(part, file, config).with_str(EXPIRES_AT, record.expires_at);
        (part.with_url(link, self.about(part, file, metadata)), None)
    }

    /// For a peer.
    pub(super) fn inlined<'a>(
        self,
        part: &Part<'a>,
        file: Acquired,
        config: &'a Config,
    ) -> NewPart<'a> {
        let about = self.about(part, &file, metadata(part, &file, config).without(&[EXPIRES_AT]));
        (part.with_bytes(about), Some(self.bytes(part, file)))
    }

    /// The part as it is, with `metadata`. `None` if it may not gain that.
    pub(super) fn stamped<'a>(self, part: &Part<'a>, metadata: Object<'a>) -> Option<NewPart<'a>> {
        self.may_extend(part).then(|| (part.with_metadata(metadata), None))
    }

    fn about<'a>(self, part: &Part, file: &Acquired, metadata: Object<'a>) -> About<'a> {
        let media_type = file.facts().content_type.media_type;
        match self.may_extend(part) {
            true => About { media_type, filename: file.filename.clone(), metadata: Some(metadata) },
            false => About { media_type, filename: None, metadata: None },
        }
    }

    fn may_extend(self, part: &Part) -> bool {
        self.extends_every_part || part.dialect != Dialect::V03Rest || part.has_name_or_metadata()
    }

    /// An SDK that encoded the bytes twice will decode them twice.
    fn is_twice(self, part: &Part, file: &Acquired) -> bool {
        file.was_encoded_twice || (self.encodes_twice && part.dialect == Dialect::V03Rest)
    }

    fn bytes(self, part: &Part, file: Acquired) -> Inline {
        let is_twice = self.is_twice(part, &file);
        match file.file {
            File::New(new) if let Some(sent @ 1..) = file.sent => {
                Inline::rest(new.into_content(), sent)
            }
            File::New(file) => Inline::held(file.into_content(), is_twice),
            File::Stored(record) => Inline::stored(record.into(), is_twice),
        }
    }
}

/// The part's own, with the file's digest and size.
pub(super) fn metadata<'a>(part: &Part<'a>, file: &Acquired, config: &'a Config) -> Object<'a> {
    stamped(part.metadata(), &file.facts().expectation(), &config.a2a)
}

pub(super) const EXPIRES_AT: &str = "expiresAt";
