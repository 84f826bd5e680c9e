//! What a file is taken for. A label or an expectation stands unless the bytes contradict it.
//! `docs/file-types.md` has the rules in prose.

use super::binary::{Binary, Fit};
use super::container::{Container, Directory, Package};
use super::database::Format;
use super::formats::{
    self, BATCH, CSV, EXCEL, GENERIC, HTML, MARKDOWN, MSI, PDF, PE, PLAIN, XHTML, XML,
};
use super::text::{self, Markup, Text};
use super::{Label, MediaType, SNIFF_LEN};

/// What is known of a file.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub label: &'a Label,
    pub expected: Option<&'a MediaType>,
    pub head: &'a [u8],
    /// A [`Container`]'s, if that has been read.
    pub directory: Option<&'a Directory>,
}

enum Content<'a> {
    Pdf,
    Package(Package<'a>),
    Binary(Binary<'a>),
    Markup(Markup),
    Text(Text<'a>),
}

/// The label, and the expectation if it names one type.
#[derive(Clone, Copy)]
struct Claims<'a> {
    label: &'a str,
    expected: Option<&'a str>,
}

/// The usual type for a file, and more exact types that its bytes also support.
type Names<'a> = (&'a str, [Option<&'a str>; 3]);

impl Evidence<'_> {
    /// The usual name for the file, unless only a more exact one is `wanted`.
    pub fn effective_type(self, wanted: impl Fn(&MediaType) -> bool) -> MediaType {
        let head = &self.head[..self.head.len().min(SNIFF_LEN)];
        let expected = self.expected.filter(|it| !it.is_generic() && !it.is_range());
        let claims = Claims {
            label: self.label.media_type.as_str(),
            expected: expected.map(MediaType::as_str).map(formats::one_format),
        };
        let content = Content::of(head, self.label.charset.as_deref(), self.directory);
        let is_late_pdf = || content.may_precede_pdf() && has_late_pdf_header(head);
        if claims.first() == PDF && is_late_pdf() {
            return MediaType::named(PDF);
        }
        let (usual, others) = claims.names(&content);
        let usual = MediaType::named(usual);
        if wanted(&usual) {
            return usual;
        }
        let pdf = (self.label.media_type.says_little() && is_late_pdf()).then_some(PDF);
        let others = others
            .into_iter()
            .chain([pdf, content.rarer_format(head)])
            .flatten()
            .map(MediaType::named);
        // If no type is wanted, prefer one that meets the expectation. The refusal then blames the
        // policy, and not a declaration that was true.
        let is_expected = |name: &MediaType| self.expected.is_none_or(|it| it.is_met_by(name));
        let refused = content.held_in(&usual).map_or(usual, MediaType::named);
        let mut all = [refused.clone()].into_iter().chain(others);
        all.clone().find(wanted).or_else(|| all.find(is_expected)).unwrap_or(refused)
    }
}

/// Whether these bytes start with a signature that shows them to be a file, with no label.
pub fn has_signature(head: &[u8]) -> bool {
    match Content::of(&head[..head.len().min(SNIFF_LEN)], None, None) {
        Content::Pdf | Content::Package(_) => true,
        Content::Binary(binary) => binary.has_signature(),
        Content::Markup(_) | Content::Text(_) => false,
    }
}

/// Whether a file that starts with `head` shows by that alone that it is of this type.
pub fn proves(head: &[u8], claim: &str) -> bool {
    match Content::of(&head[..head.len().min(SNIFF_LEN)], None, None) {
        Content::Pdf => claim == PDF,
        Content::Package(it) => claim == it.container.name() || it.fit(claim) == Fit::Likely,
        Content::Binary(binary) => binary.fit(claim) == Fit::Likely && binary.has_signature(),
        Content::Markup(markup) => {
            claim == markup.name() || (claim, markup.name()) == (XHTML, HTML)
        }
        Content::Text(_) => false,
    }
}

impl<'a> Content<'a> {
    fn of(head: &'a [u8], charset: Option<&str>, directory: Option<&'a Directory>) -> Self {
        if text::skip_blanks(head).starts_with(b"%PDF-") {
            return Self::Pdf;
        }
        if let Some(container) = Container::of(head) {
            return Self::Package(Package::new(container, head, directory));
        }
        let text = Text::read(head, charset);
        // A charset is only the sender's word, and must not hide a signature.
        let starts_as_text = |text: &Text| match charset {
            Some(_) if !text::is_text(head) => false,
            _ => text.starts_as_text,
        };
        let binary = (!text.as_ref().is_some_and(starts_as_text)).then(|| Binary::new(head));
        let is_signed = |binary: &Binary| match text {
            Some(_) => {
                binary.has_signature() || binary.common().is_some_and(formats::is_never_text)
            }
            None => binary.common().is_some(),
        };
        let (signed, unsigned) = match binary {
            Some(binary) if is_signed(&binary) => (Some(binary), None),
            other => (None, other),
        };
        // A browser reads markup past any control byte, so we do too.
        let decoded = || Markup::of(text.as_ref()?.bytes());
        let markup = || Markup::of(head).or_else(decoded).map(Self::Markup);
        signed.map(Self::Binary).or_else(markup).unwrap_or_else(|| match text {
            Some(text) => Self::Text(text),
            None => Self::Binary(unsigned.unwrap_or_else(|| Binary::new(head))),
        })
    }

    /// A format that takes a closer look to find, and is named only where no other would pass.
    fn rarer_format(&self, head: &[u8]) -> Option<&'static str> {
        match self {
            Self::Pdf => {
                Format::of(head).map(Format::name).filter(|it| formats::is_built_on(it, PDF))
            }
            Self::Package(package) => package.is_installer().then_some(MSI),
            Self::Binary(_) | Self::Markup(_) | Self::Text(_) => None,
        }
    }

    /// What the entries make a file that would be called by its container's name.
    fn held_in(&self, usual: &MediaType) -> Option<&'a str> {
        let Self::Package(package) = self else { return None };
        package.found.filter(|_| usual.as_str() == package.container.name())
    }

    fn may_precede_pdf(&self) -> bool {
        match self {
            Self::Binary(binary) => binary.common().is_none(),
            Self::Text(text) => !text::is_script(text.bytes()),
            Self::Pdf | Self::Package(_) | Self::Markup(_) => false,
        }
    }
}

impl<'a> Claims<'a> {
    /// A generic label says nothing, so the caller's word is then the only one to go by.
    fn first(self) -> &'a str {
        self.expected.filter(|_| self.label == GENERIC).unwrap_or(self.label)
    }

    fn find(self, test: impl Fn(&str) -> bool) -> Option<&'a str> {
        [self.label].into_iter().chain(self.expected).find(|it| *it != GENERIC && test(it))
    }

    fn names(self, content: &Content<'a>) -> Names<'a> {
        match content {
            Content::Pdf => (PDF, [None; 3]),
            Content::Package(package) => {
                let base = package.container.name();
                self.for_common(base, package.found, |claim| package.fit(claim))
            }
            Content::Binary(binary) => self.for_binary(binary),
            Content::Markup(markup) => (self.for_markup(*markup), self.beside_markup(*markup)),
            Content::Text(text) => self.for_text(text),
        }
    }

    /// The format `base` wins, unless a claim is for one that is built on it.
    fn for_common(
        self,
        base: &'a str,
        found: Option<&'a str>,
        fit: impl Fn(&str) -> Fit,
    ) -> Names<'a> {
        if let Some(claim) = self.find(|claim| claim != base && fit(claim) == Fit::Likely) {
            return (claim, [None; 3]);
        }
        let possible = |claim: &&str| *claim != GENERIC && fit(claim) == Fit::Possible;
        (base, [found, self.expected.filter(possible), Some(self.label).filter(possible)])
    }

    fn for_binary(self, binary: &Binary) -> Names<'a> {
        let found = binary.found.map(|found| found.name());
        if let Some(common) = binary.common() {
            return self.for_common(common, found, |claim| binary.fit(claim));
        }
        let stands = |claim: &str| claim != GENERIC && binary.fit(claim) != Fit::Contradicted;
        match self.first() {
            // Two names for what was found need not be spelt alike.
            claim if stands(claim) => {
                (claim, [self.expected.filter(|it| binary.fit(it) == Fit::Likely), None, None])
            }
            _ => (GENERIC, [found, self.expected.filter(|it| found.is_some() && stands(it)), None]),
        }
    }

    fn for_markup(self, markup: Markup) -> &'a str {
        let is_xml =
            |claim: &str| claim == XML || (claim.ends_with("+xml") && !formats::is_active(claim));
        match markup {
            _ if [PLAIN, MARKDOWN].contains(&self.label) => self.label,
            Markup::Fragment if self.first() == MARKDOWN || is_xml(self.first()) => self.first(),
            Markup::Svg => markup.name(),
            Markup::Page | Markup::Fragment => self.find(|claim| claim == XHTML).unwrap_or(HTML),
        }
    }

    fn beside_markup(self, markup: Markup) -> [Option<&'a str>; 3] {
        let narrows = |claim: &&str| self.label == PLAIN && [MARKDOWN, XML].contains(claim);
        [self.expected.filter(narrows).filter(|_| markup == Markup::Fragment), None, None]
    }

    fn for_text(self, text: &Text) -> Names<'a> {
        let fits = |claim: &str| {
            let may_be_sound = !text.is_beyond_doubt() && !text::is_script(text.bytes());
            text.fits(claim) || (formats::is_raw_sound(claim) && may_be_sound)
        };
        // Windows calls a CSV file Excel's.
        let is_table =
            || !matches!(text::skip_blanks(text.bytes()), [b'{' | b'<', ..]) && fits(CSV);
        let expected = match self.expected {
            Some(EXCEL) if !fits(EXCEL) => is_table().then_some(CSV),
            expected => expected.filter(|claim| !formats::is_active(claim) && fits(claim)),
        };
        let usual = match self.label {
            GENERIC if text.bytes().is_empty() => expected.unwrap_or(GENERIC),
            GENERIC if !text.is_beyond_doubt() && !text::is_text(text.bytes()) => {
                expected.unwrap_or(GENERIC)
            }
            EXCEL if expected.is_none() && fits(EXCEL) => EXCEL,
            GENERIC | PLAIN | EXCEL => expected.unwrap_or(PLAIN),
            label if fits(label) => label,
            label if formats::is_text(label) => PLAIN,
            _ => GENERIC,
        };
        let narrower = expected.filter(|claim| formats::is_built_on(claim, usual));
        let table = (self.label == EXCEL && is_table()).then_some(CSV);
        let batch = self.find(|claim| claim == PE && text.is_batch()).and(Some(BATCH));
        (usual, [narrower, table, batch])
    }
}

/// PDF readers look for the header anywhere in the first 1,024 bytes.
fn has_late_pdf_header(head: &[u8]) -> bool {
    let is_header =
        |bytes: &[u8]| matches!(bytes, [b'%', b'P', b'D', b'F', b'-', b'1' | b'2', b'.']);
    head.windows(7).take(1024).any(is_header)
}
