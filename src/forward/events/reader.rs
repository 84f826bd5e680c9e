//! Cuts a stream's bytes into events.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;
use tokio::time::Instant;

use crate::budget::Meter;
use crate::files::{Caller, Files, Section, SectionReader};
use crate::json::Places;
use crate::net::{Blocks, Event, EventPiece, EventReader, headers};
use crate::refusal::Refusal;

pub struct Events {
    source: Blocks,
    unread: Bytes,
    delimiter: Delimiter,
    places: Option<Places>,
    /// The event that is being read in sections.
    long: Option<Box<LongEvent>>,
    files: Files,
    caller: Caller,
}

/// What ends an event.
pub enum Delimiter {
    BlankLine(Box<EventReader>),
    LineFeed,
}

pub struct Arrival {
    pub event: Event,
    pub written: Written,
    pub at: Instant,
}

pub enum Written {
    Whole { raw: Bytes, is_line: bool, _copies: Meter },
    Section(Section),
}

struct LongEvent {
    sections: SectionReader,
    /// `None` for a line, which is all data.
    lines: Option<EventReader>,
    /// What has come of the event and is not read yet, and the data in what has been read.
    unread: Bytes,
    data: Bytes,
    has_all: bool,
    is_complete: bool,
    /// Its other lines, which are still to be written.
    fields: Vec<u8>,
    is_begun: bool,
}

impl Delimiter {
    pub fn of(answer: &HeaderMap) -> Self {
        if headers::is_event_stream(answer) {
            Self::BlankLine(Box::default())
        } else {
            Self::LineFeed
        }
    }
}

impl Events {
    pub fn new(
        source: Blocks,
        delimiter: Delimiter,
        places: Option<Places>,
        files: &Files,
        caller: &Caller,
    ) -> Self {
        let (files, caller) = (files.clone(), caller.clone());
        Self { source, unread: Bytes::new(), delimiter, places, long: None, files, caller }
    }

    /// An unfinished event at the end of the stream counts too, since some clients would act on it.
    pub(super) fn into_stream(self) -> BoxStream<'static, Result<Arrival, Refusal>> {
        let arrivals = stream::try_unfold(self, async |mut events| {
            let arrived = events.next().await?;
            Ok(arrived
                .map(|(event, written)| (Arrival { event, written, at: Instant::now() }, events)))
        });
        arrivals.fuse().boxed()
    }

    async fn next(&mut self) -> Result<Option<(Event, Written)>, Refusal> {
        if let Some(long) = self.long.take() {
            return self.next_section(long).await.map(Some);
        }
        let (mut start, mut is_complete) = (Vec::new(), false);
        while !is_complete && start.len() <= SHORT {
            let Some((taken, ends)) = self.take().await? else { break };
            start.extend_from_slice(&taken);
            // A lone line feed ends the last event's CRLF. It is passed on at once, since a client
            // may be waiting for it.
            is_complete = ends || start == b"\n";
        }
        let is_line = matches!(self.delimiter, Delimiter::LineFeed);
        let raw = match self.places {
            _ if start.is_empty() => return Ok(None),
            Some(_) if start.len() <= SHORT => start.into(),
            Some(places) => {
                let sections = self.files.sections(&self.caller, places, None);
                let long = LongEvent::new(sections, is_line, start.into(), is_complete);
                return self.next_section(long).await.map(Some);
            }
            None => self.read_rest(&start, is_complete).await?,
        };
        let (text, mut meter) = (raw.clone(), self.files.meter());
        let parse = async move {
            let event = match is_line {
                true => Event::line(&text),
                false => Event::parse(&text, |size| meter.allocate(size))?,
            };
            Ok::<_, Refusal>((event, meter))
        };
        let (event, _copies) = self.files.budget().pool.offload_if_large(raw.len(), parse).await?;
        Ok(Some((event, Written::Whole { raw, is_line, _copies })))
    }

    /// More of the current event, and whether that ends it. `None` at the end of the stream.
    async fn take(&mut self) -> Result<Option<(Bytes, bool)>, Refusal> {
        while self.unread.is_empty() {
            let Some(block) = self.source.try_next().await? else { return Ok(None) };
            self.unread = block;
        }
        let (length, is_complete) = match &mut self.delimiter {
            Delimiter::BlankLine(reader) => reader.find_end(&self.unread),
            Delimiter::LineFeed => memchr::memchr(b'\n', &self.unread)
                .map_or((self.unread.len(), false), |at| (at + 1, true)),
        };
        Ok(Some((self.unread.split_to(length), is_complete)))
    }

    async fn read_rest(&mut self, start: &[u8], mut is_complete: bool) -> Result<Bytes, Refusal> {
        let documents = self.files.documents(&self.caller);
        let mut held = documents.begin();
        documents.push(&mut held, start).await?;
        while !is_complete && let Some((taken, ends)) = self.take().await? {
            documents.push(&mut held, &taken).await?;
            is_complete = ends;
        }
        documents.load(held).await
    }

    async fn next_section(
        &mut self,
        mut long: Box<LongEvent>,
    ) -> Result<(Event, Written), Refusal> {
        let section = loop {
            if let Some(section) = long.read().await? {
                break section;
            }
            if long.has_all {
                break long.sections.finish().await?;
            }
            let taken = self.take().await?;
            long.has_all = taken.as_ref().is_none_or(|(_, ends)| *ends);
            (long.unread, long.is_complete) = taken.unwrap_or_default();
        };
        let event = long.frame(&section);
        self.long = (!section.is_last()).then_some(long);
        Ok((event, Written::Section(section)))
    }
}

impl LongEvent {
    fn new(sections: SectionReader, is_line: bool, start: Bytes, is_complete: bool) -> Box<Self> {
        Box::new(Self {
            sections,
            lines: (!is_line).then(EventReader::default),
            unread: start,
            data: Bytes::new(),
            has_all: is_complete,
            is_complete,
            fields: Vec::new(),
            is_begun: false,
        })
    }

    /// `None` once all that has come is read.
    async fn read(&mut self) -> Result<Option<Section>, Refusal> {
        loop {
            let section = self.sections.push(&mut self.data).await?;
            if section.is_some() || self.unread.is_empty() {
                return Ok(section);
            }
            let unread = std::mem::take(&mut self.unread);
            let Some(lines) = &mut self.lines else {
                self.data = unread.slice(..unread.len() - usize::from(self.is_complete));
                continue;
            };
            let (mut rest, mut data) = (&unread[..], Vec::new());
            while let Some(piece) = lines.read(&mut rest) {
                match piece {
                    EventPiece::Data(more) => data.extend_from_slice(more),
                    EventPiece::Field(line) => self.fields.extend(line.iter().chain(b"\n")),
                    EventPiece::End { .. } | EventPiece::Blank => {}
                }
            }
            self.data = data.into();
        }
    }

    /// The event's other lines go before its first section, or else after its last.
    fn frame(&mut self, section: &Section) -> Event {
        let (mut start, mut end) = (Vec::new(), Vec::new());
        let is_line = self.lines.is_none();
        if !is_line && !std::mem::replace(&mut self.is_begun, true) {
            start = [&std::mem::take(&mut self.fields), &b"data: "[..]].concat();
        }
        if !is_line && section.is_last() {
            end = [&b"\n"[..], &self.fields].concat();
        }
        end.extend((section.is_last() && self.is_complete).then_some(b'\n'));
        Event::section(start, section.text.clone(), end)
    }
}

/// An event up to this size fits in the memory that every exchange is charged.
const SHORT: usize = 64 << 10;
