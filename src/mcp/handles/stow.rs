//! Stores the files and long texts in any JSON, and puts handles in their place.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;

use super::find::is_within;
use super::likeness::may_be_token;
use super::{Document, Place, Scan, Search, Shortened, Swapped, Written, note};
use crate::budget::Meter;
use crate::config::Config;
use crate::files::store::{Output, Position, Record, SharedFile, Spelling, Surroundings};
use crate::files::{Allowance, Caller, Checks, Files, Intake, Spool, Verified};
use crate::json::{Edit, Node, quote, unescaped};
use crate::mcp::batch;
use crate::policy::{Digest, Expectation, Label, MediaType, Size, TypeSet};
use crate::refusal::{Code, Refusal};

/// A caller's options, which override `[handles]`.
#[derive(Clone, Default)]
pub struct StowOptions {
    pub show: Option<TypeSet>,
    pub max_text: Option<Size>,
    /// Leaves the long strings in `structuredContent`, whose schema would not take shorter ones.
    pub keep_structured: bool,
    /// Leaves all of `structuredContent`, which an MCP App reads and the model does not.
    pub is_for_app: bool,
    pub document: Option<Document>,
}

struct Stowing<'a> {
    files: &'a Files,
    caller: &'a Caller,
    spool: Spool,
    allowance: Allowance,
    root: Node<'a>,
    show: Option<&'a TypeSet>,
    meter: &'a mut Meter,
    /// Each with the digest of its original characters, if those were kept.
    stored: Vec<(Record, Option<Digest>)>,
    edits: Vec<Edit>,
    /// Where each file stood, its index in `stored`, and whether it has a caption.
    swaps: Vec<(usize, usize, bool)>,
}

/// What the copies of a file in one document say about it together.
#[derive(Default)]
struct Copies {
    label: Option<Label>,
    filename: Option<String>,
    places: Vec<Surroundings>,
    is_in_prose: bool,
}

impl StowOptions {
    pub(super) fn search(&self, config: &Config) -> Search {
        Search {
            min_size: config.handles.min_size,
            max_files: config.limits.files_per_document,
            max_text: self.max_text.or(config.handles.max_text),
            shortens_structured: !self.keep_structured,
            spares_client_data: true,
            is_for_app: self.is_for_app,
            document: self.document.filter(|_| !config.handles.embedded),
        }
    }
}

pub async fn stow(
    files: &Files,
    caller: &Caller,
    body: Bytes,
    options: StowOptions,
) -> Result<Swapped, Refusal> {
    let (pool, size) = (&files.budget().pool, body.len());
    let (files, caller) = (files.clone(), caller.clone());
    let work = async move {
        let config = files.config();
        let (root, mut meter, search) =
            (Node::parse(&body)?, files.meter(), options.search(config));
        let scan = Scan::new(root, search, &mut meter)?;
        let stowing = Stowing {
            files: &files,
            caller: &caller,
            spool: files.spool(&caller),
            allowance: Allowance::new(&config.limits),
            root,
            show: options.show.as_ref().or(config.handles.show_types.as_ref()),
            meter: &mut meter,
            stored: Vec::new(),
            edits: Vec::new(),
            swaps: Vec::new(),
        };
        let (edits, records) = stowing.run(scan, search.max_text.unwrap_or(Size(u64::MAX))).await?;
        let edits = edits.into_iter().map(|(range, text)| (range, text.into())).collect();
        Ok((Output::spliced(&body.slice_ref(root.text().as_bytes()), edits, meter), records))
    };
    pool.offload_if_large(size, work).await
}

impl Stowing<'_> {
    async fn run(
        mut self,
        scan: Scan,
        max_text: Size,
    ) -> Result<(Vec<Edit>, Vec<Arc<Record>>), Refusal> {
        let Scan { files, texts } = scan;
        let (mut in_long_texts, files): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|place| is_within(&texts, place.range.start));
        self.swap_all(files).await?;
        for text in texts {
            let later = in_long_texts
                .split_off(in_long_texts.partition_point(|place| place.range.start < text.end));
            let inside = std::mem::replace(&mut in_long_texts, later);
            if let Err(refusal) = self.shorten(text, max_text).await {
                self.caller.audit.warn(&refusal);
                self.swap_all(inside).await?;
            }
        }
        let notes: Vec<_> = batch(self.root).filter_map(|message| self.note_for(message)).collect();
        self.edits.extend(notes);
        Ok((self.edits, self.stored.into_iter().map(|(record, _)| record.into()).collect()))
    }

    /// Lists the message's files that no caption describes.
    fn note_for(&self, message: Node) -> Option<Edit> {
        let range = message.range_in(self.root);
        let swaps = || self.swaps.iter().filter(|(at, ..)| range.contains(at));
        let is_listed = |index: &usize| {
            let mut copies = swaps().filter(|(_, stored, _)| stored == index).peekable();
            copies.peek().is_some() && copies.all(|&(.., has_caption)| !has_caption)
        };
        let listed = (0..self.stored.len()).filter(is_listed);
        let records: Vec<_> = listed.map(|index| &self.stored[index].0).collect();
        records.first().and_then(|_| note::with_note(self.root, message, &note::listing(&records)))
    }

    async fn swap_all(&mut self, mut files: Vec<Place>) -> Result<(), Refusal> {
        // Of several copies of a file, the first is stored. Copies inside a text go first, since
        // their record has to keep their very characters.
        files.sort_by_key(|place| place.position == Position::Whole);
        let mut copies: HashMap<_, Copies> = HashMap::new();
        for place in &files {
            copies.entry(fingerprint(place.content(self.root))).or_default().add(place);
        }
        let required = files.iter().filter(|place| !place.is_in_text).count();
        // What is stored may be shared at once, so it cannot be taken back if a limit is met later.
        let distinct: HashSet<_> = files
            .iter()
            .filter(|place| !place.is_in_text && !self.is_kept(&place.label.media_type))
            .map(|place| fingerprint(place.content(self.root)))
            .collect();
        self.allowance.check_count(distinct.len())?;
        Allowance::new(&self.files.config().limits)
            .count_bytes(distinct.iter().map(|(size, _)| size).sum())?;
        for place in files {
            let copies = &copies[&fingerprint(place.content(self.root))];
            // It could not be put back.
            if place.surroundings.as_ref().is_some_and(|it| !copies.places.contains(it)) {
                continue;
            }
            let reserved = if place.is_in_text { required } else { 0 };
            match self.swap(&place, copies, reserved).await {
                // Invalid base64 stays as the server sent it. The client may still be able to use
                // it.
                Err(refusal) if refusal.code == Code::InvalidBase64 => {}
                Err(refusal) if place.may_stay_after(&refusal) => self.caller.audit.warn(&refusal),
                result => result?,
            }
        }
        Ok(())
    }

    /// `reserved` is how many places under `files_per_document` to keep for files that have to be
    /// stored.
    async fn swap(
        &mut self,
        place: &Place,
        copies: &Copies,
        reserved: usize,
    ) -> Result<(), Refusal> {
        let (root, content) = (self.root, place.content(self.root));
        let label = copies.label.as_ref().filter(|_| place.label.media_type.is_generic());
        let checks = self.checks(label.unwrap_or(&place.label).clone());
        checks.within_limit(content.size(), true)?;
        let mut intake = Intake::new(checks, &self.spool);
        for block in content.blocks() {
            intake.push(&block?).await?;
        }
        self.meter.consume(content.0.len())?;
        let file = intake.finish().await?;
        let (media_type, size) = (file.facts().content_type.media_type.clone(), file.facts().size);
        if self.is_kept(&media_type) {
            return Ok(());
        }
        let index = self.record_for(file, place, copies, reserved).await?;
        let handle = self.stored[index].0.id.handle();
        let caption = match self.swaps.iter().any(|&(.., has_caption)| has_caption) {
            true => note::short_caption(&media_type, size),
            false => note::caption(&media_type, size),
        };
        let block = place.block.as_ref();
        let shown = block.filter(|block| match self.show {
            Some(show) => show.contains(&media_type) && block.can_show(&media_type),
            None => {
                block.is_image()
                    && media_type.is_visible()
                    && Size(size) <= MediaType::LARGEST_VISIBLE
            }
        });
        match shown {
            Some(block) => self.edits.extend(block.shown(root, &media_type, &handle, &caption)),
            None => {
                let replaced = block.and_then(|block| block.replaced(root, &handle, &caption));
                self.edits.push(replaced.unwrap_or((place.range.clone(), handle)));
            }
        }
        let has_caption = block.is_some_and(|block| block.has_caption(shown.is_some()));
        self.swaps.push((place.range.start, index, has_caption));
        Ok(())
    }

    fn is_kept(&self, media_type: &MediaType) -> bool {
        self.files.config().handles.keep_types.contains(media_type)
            && !self.show.is_some_and(|show| show.contains(media_type))
    }

    /// Its index in `stored`. Copies of a file share a record, if each can be put back from it.
    async fn record_for(
        &mut self,
        file: Verified,
        place: &Place,
        copies: &Copies,
        reserved: usize,
    ) -> Result<usize, Refusal> {
        let (position, content) = (place.position, place.content(self.root));
        let is_recognised = place.is_recognised || !may_be_token(content);
        let comes_back_standard = is_recognised && position == Position::Whole;
        let original = match comes_back_standard || content.is_standard() {
            true => None,
            false => Some(self.hold_characters(content).await?),
        };
        let (sha256, digest) = (file.facts().sha256, original.as_ref().map(|it| it.facts().sha256));
        let serves = |(record, stored): &(Record, Option<Digest>)| match record.spelling {
            _ if record.sha256 != sha256 => false,
            Some(Spelling::Base64 { is_recognised: true, .. }) if comes_back_standard => true,
            Some(Spelling::Base64 { .. }) => *stored == digest,
            _ => false,
        };
        if let Some(index) = self.stored.iter().position(serves) {
            return Ok(index);
        }
        self.allowance.check_count(self.stored.len() + 1 + reserved)?;
        let filename = place.filename.clone().or(copies.filename.clone());
        // Deleting a file deletes its original too, so no other file may share that.
        let source = (position, &copies.places, &filename, &file.facts().content_type.media_type);
        let original = match original {
            Some(original) => {
                let shared = self.shared(&original, &source).await?;
                Some(self.put(&shared, original, None).await?.id)
            }
            None => None,
        };
        let places = Some(copies.places.clone());
        let spelling = Spelling::Base64 { position, is_recognised, original, places };
        let shared = self.shared(&file, &(&spelling, &filename)).await?.spelled(spelling);
        let shared = if copies.is_in_prose { shared.without_checksum() } else { shared };
        let record = self.put(&shared, file, filename).await?;
        self.stored.push((record, digest));
        Ok(self.stored.len() - 1)
    }

    /// The characters as the model would have seen them.
    async fn hold_characters(&self, content: Written<'_>) -> Result<Verified, Refusal> {
        let mut intake = Intake::new(Checks::of_caller(Expectation::default()), &self.spool);
        for piece in unescaped(content.0) {
            intake.push_all(piece.as_bytes()).await?;
        }
        intake.finish().await
    }

    async fn shorten(&mut self, string: Range<usize>, max_text: Size) -> Result<(), Refusal> {
        self.meter.allocate(string.len())?;
        // Unlike our own reader, this refuses a lone surrogate, which no stored text could give back.
        let text: String = serde_json::from_str(self.root.at(string.clone()).text())
            .map_err(|_| Refusal::new(Code::InvalidRequest, "a long text is not valid Unicode"))?;
        let checks = self.checks(Label::parse("text/plain; charset=utf-8"));
        let mut intake = Intake::trusting_label(checks, &self.spool);
        intake.push_all(text.as_bytes()).await?;
        let (file, shortened) = (intake.finish().await?, Shortened::new(&text, max_text));
        let shared = self.shared(&file, &shortened.spelling()).await?.spelled(shortened.spelling());
        let is_copy = |record: &&Record| {
            record.sha256 == file.facts().sha256 && record.spelling == Some(shortened.spelling())
        };
        let id = match self.stored.iter().map(|(record, _)| record).find(is_copy) {
            Some(record) => record.id,
            None => {
                self.allowance.check_count(self.stored.len() + 1)?;
                let record = self.put(&shared, file, None).await?;
                self.stored.push_mut((record, None)).0.id
            }
        };
        self.meter.free(string.len());
        self.edits.push((string, quote(&shortened.with_handle(&id.handle()))));
        Ok(())
    }

    /// The same file, taken from the same kind of `source` again, gets the same handle.
    async fn shared(
        &mut self,
        file: &Verified,
        source: &(impl Serialize + Sync),
    ) -> Result<SharedFile, Refusal> {
        let Label { media_type, charset } = &file.facts().content_type;
        let identity = ("handle", file.facts().sha256, media_type, charset, source);
        self.meter.pause(self.files.shared(self.caller, &identity)).await
    }

    async fn put(
        &mut self,
        shared: &SharedFile,
        file: Verified,
        filename: Option<String>,
    ) -> Result<Record, Refusal> {
        self.allowance.count_bytes(file.facts().size)?;
        self.meter.pause(self.files.store.put_shared(shared, file, filename)).await
    }

    /// A tool's result is only passing through, so `types` does not apply.
    fn checks(&self, label: Label) -> Checks {
        let rule = self.files.config().policy.fallback().clone();
        Checks { label, applies_types: false, ..Checks::new(rule, None) }
    }
}

impl Copies {
    fn add(&mut self, place: &Place) {
        if !place.label.media_type.is_generic() {
            self.label = Some(place.label.clone());
        }
        self.filename = self.filename.take().or(place.filename.clone());
        let is_new = |it: &_| self.places.len() < MOST_PLACES && !self.places.contains(it);
        self.places.extend(place.surroundings.clone().filter(is_new));
        self.is_in_prose |= place.position == Position::Elsewhere;
    }
}

/// Recognises copies of a file without decoding them.
fn fingerprint(content: Written) -> (u64, Vec<u8>) {
    let symbols = content.runs().flat_map(Cow::into_owned).filter(u8::is_ascii_alphanumeric);
    (content.size(), symbols.take(256).collect())
}

/// For one file. More would not fit in its record.
const MOST_PLACES: usize = 100;
