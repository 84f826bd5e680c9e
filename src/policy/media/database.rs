//! The signature database, `mimetype-detector`: what a binary file is, its other names, and what is
//! built on it. It panics on some malformed files, which then count as not recognised.
//!
//! Of six crates it named the most real files correctly, and fastest. freedesktop.org's is GPL.

use std::collections::HashSet;
use std::sync::LazyLock;

pub use mimetype_detector::is_supported as knows;
use mimetype_detector::{MimeType, detect_with_limit, match_mime};

use super::formats::{self, Class, GENERIC, MP3, MP4, OLE, PDF, PLAIN, ZIP};
use crate::panics::contain;

#[derive(Clone, Copy)]
pub struct Format(&'static MimeType);

impl Format {
    /// Text is not looked up here: the database takes a hundred times as long over it, and guesses.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let found = Self(contain(|| detect_with_limit(bytes, bytes.len()))?);
        let is_text = || found.lineage().any(|format| format.name() == PLAIN);
        (!bytes.is_empty() && found.0.mime() != GENERIC && !is_text()).then_some(found)
    }

    pub fn name(self) -> &'static str {
        usual_name(self.0.mime())
    }

    pub fn is_called(self, name: &str) -> bool {
        self.name() == name || self.0.is(name)
    }

    pub fn is_program(self) -> bool {
        self.0.kind().is_executable() || self.name().ends_with("bytecode")
    }

    /// By its name, or else by what it holds: RealMedia and DICOM have `application/` names.
    pub fn class(self) -> Class {
        match (Class::of(self.name()), self.0.kind()) {
            (Class::Other, kind) if kind.is_image() => Class::Image,
            (Class::Other, kind) if kind.is_audio() || kind.is_video() => Class::Recording,
            (Class::Other, kind) if kind.is_font() => Class::Font,
            (class, _) => class,
        }
    }

    /// Other formats are built on these.
    pub fn is_archive_or_database(self) -> bool {
        self.0.kind().is_archive() || self.0.kind().is_database()
    }

    /// Itself, and then what it is built on.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |format| format.0.parent().map(Self))
    }

    /// Whether `name` is this format, or one that is built on it.
    pub fn underlies(self, name: &str) -> bool {
        self.0.flatten().into_iter().any(|format| Self(format).name() == name)
    }

    /// Whether its signature is long enough not to occur by chance. One random file in two hundred
    /// has one of the others.
    pub fn is_distinctive(self) -> bool {
        const SHORT: &str = "arj gzip zlib x-3ds x-bzip2 x-coff x-commodore-64-program x-compress \
            x-cpio x-dbf vnd.microsoft.portable-executable x-llvm x-pickle x-python-bytecode x-tasty \
            x-x509-ca-cert aac ac3 bmp jxl x-pictor x-portable-arbitrarymap x-portable-bitmap \
            x-portable-graymap x-portable-pixmap x-sgi flc fli mp2t";
        let is_short = |name: &str| SHORT.split(' ').any(|short| short == name);
        let mut subtypes = self.lineage().filter_map(|it| it.name().split('/').nth(1));
        self.name() != MP3 && !subtypes.any(is_short)
    }
}

/// Whether `bytes` have the signature of the format called `name`.
pub fn matches(bytes: &[u8], name: &str) -> bool {
    contain(|| match_mime(bytes, name)).unwrap_or(false)
}

/// Whether the database has `format` among those that are built on one of the formats below.
pub fn is_built_on(format: &str, base: &str) -> bool {
    static PAIRS: LazyLock<HashSet<(&str, &str)>> = LazyLock::new(|| {
        // It has no lookup by name, so each is found by a sample.
        let samples: [(&str, &[u8]); 9] = [
            (ZIP, b"PK\x03\x04"),
            (OLE, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"),
            (MP4, b"\0\0\0\x10ftypisom\0\0\0\0"),
            (PLAIN, b"a"),
            (PDF, b"%PDF-"),
            ("image/png", b"\x89PNG\r\n\x1a\n"),
            ("image/tiff", b"II*\0"),
            ("application/ogg", b"OggS\0"),
            ("application/x-elf", b"\x7fELF"),
        ];
        let built_on = |(base, sample): (&'static str, &[u8])| {
            let all = detect_with_limit(sample, sample.len()).flatten();
            let names =
                all.into_iter().flat_map(|it| it.aliases().iter().copied().chain([it.mime()]));
            names.map(move |name| (usual_name(name), base))
        };
        samples.into_iter().flat_map(built_on).filter(|(format, _)| *format != GENERIC).collect()
    });
    PAIRS.contains(&(format, base))
}

fn usual_name(name: &'static str) -> &'static str {
    let name = name.split(';').next().unwrap_or(name);
    formats::canonical(name).unwrap_or(name)
}
