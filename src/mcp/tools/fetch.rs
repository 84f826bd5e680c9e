//! The `fetch` tool: one guarded download, whose text is read in pages from a stored copy.

use std::collections::VecDeque;

use http::header::USER_AGENT;
use http::{HeaderValue, Method};
use rmcp::model::ContentBlock;
use serde::Deserialize;

use super::prepared::Form;
use super::text::{self, Window};
use super::{Answer, PASS_IT_ON, PDF, Toolbox, for_model, handle_blocks, wrong};
use crate::files::download::{Downloaded, FetchRequest};
use crate::files::store::FileId;
use crate::files::{Checks, Facts};
use crate::mcp::handles::Document;
use crate::net;
use crate::observe::Audit;
use crate::policy::{Expectation, Label, Size, Target};
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    url: String,
    max_length: Option<usize>,
    start_index: Option<usize>,
    raw: Option<bool>,
    sha256: Option<String>,
    r#type: Option<String>,
}

/// The latest downloads, newest first.
#[derive(Default)]
pub struct Pages(VecDeque<Page>);

#[derive(Clone)]
struct Page {
    url: String,
    /// The URL as it may be shown.
    source: String,
    id: FileId,
    facts: Facts,
    /// From `Content-Disposition`.
    filename: Option<String>,
}

impl Toolbox {
    pub(super) async fn fetch(&self, arguments: Arguments) -> Answer {
        let (window, expect) =
            (Window::new(arguments.start_index, arguments.max_length), arguments.expectation()?);
        let is_raw = arguments.raw.unwrap_or_default();
        // The first page downloads the URL again. Later pages come from that same copy, so that
        // they fit together.
        let known = lock(&self.pages)
            .0
            .iter()
            .find(|page| page.url == arguments.url && window.start > 0)
            .cloned();
        if let Some(page) = known {
            Checks::of_caller(expect.clone()).facts(&page.facts)?;
            match self.answer(page, is_raw, &window).await {
                Err(expired) if expired.code == Code::NotFound => {}
                answer => return answer,
            }
        }
        self.answer(self.download(arguments.url, expect).await?, is_raw, &window).await
    }

    async fn download(&self, url: String, expect: Expectation) -> Result<Page, Refusal> {
        let target = Target::parse(&url)?;
        let source = target.to_string();
        let mut request =
            FetchRequest { client: self.client.as_deref(), ..FetchRequest::get(target, expect) };
        request.headers.insert(USER_AGENT, HeaderValue::from_static(net::USER_AGENT));
        let audit = Audit::begin(&self.observer, Method::GET);
        let Downloaded { file, filename, .. } =
            self.fetcher.download(request, audit, |_, _| Ok(())).await?;
        let facts = file.facts().clone();
        let id = self.store.keep(file, filename.clone()).await?;
        let page = Page { url, source, id, facts, filename };
        lock(&self.pages).remember(page.clone());
        Ok(page)
    }

    async fn answer(&self, page: Page, is_raw: bool, window: &Window) -> Answer {
        let Facts { size, content_type: Label { media_type, .. }, .. } = &page.facts;
        let fits = Size(*size) <= text::longest(self.config());
        if media_type.is_text() && fits {
            let raw = || Form::Raw(page.url.split(['?', '#']).next().and_then(Document::named));
            let form = if media_type.is_html() && !is_raw { Form::Markdown } else { raw() };
            return Ok(vec![ContentBlock::text(self.part_of(&page, form, window).await?)]);
        }
        let mut blocks = handle_blocks(page.id, media_type, *size);
        blocks.extend(page.name().map(ContentBlock::text));
        if media_type.as_str() == PDF && !is_raw {
            let part = if fits {
                self.part_of(&page, Form::PdfText, window).await
            } else {
                Err(wrong("the PDF is too large to read", PASS_IT_ON))
            };
            blocks.push(ContentBlock::text(match part {
                Ok(part) => part,
                Err(expired) if expired.code == Code::NotFound => return Err(expired),
                // The download worked, and its handle is of use without the text.
                Err(refusal) => format!("Its text is not shown. {}", for_model(&refusal)),
            }));
        }
        Ok(blocks)
    }

    async fn part_of(&self, page: &Page, form: Form, window: &Window) -> Result<String, Refusal> {
        let _only_one = self.reading.lock().await;
        let text = self.prepared(page.id, form).await?;
        let (mut about, part) = window.page(&text.content, "start_index")?;
        // A PDF's handle and name have blocks of their own.
        if form != Form::PdfText {
            let (media_type, handle) = (&page.facts.content_type.media_type, page.id.handle());
            about += &format!(" The file ({media_type}) has the handle {handle}.");
            about.extend(page.name().map(|name| format!(" {name}")));
        }
        Ok(marked(&(about + &text.warning), Some(&page.source), part))
    }
}

impl Page {
    /// The origin chose the name, so it is cut short and quoted.
    fn name(&self) -> Option<String> {
        let name = format!("{:.100}", self.filename.as_ref()?);
        Some(format!("Its origin names it {name:?}."))
    }
}

impl Arguments {
    fn expectation(&self) -> Result<Expectation, Refusal> {
        fn parse<T: std::str::FromStr<Err: std::fmt::Display>>(
            name: &str,
            text: Option<&str>,
        ) -> Result<Option<T>, Refusal> {
            let value = text.filter(|text| !text.is_empty()).map(str::parse).transpose();
            value.map_err(|why| {
                wrong(format!("{name} is wrong: {why}"), "Correct it, or leave it out.")
            })
        }
        let (sha256, media_type) =
            (parse("sha256", self.sha256.as_deref())?, parse("type", self.r#type.as_deref())?);
        Ok(Expectation { sha256, size: None, media_type })
    }
}

impl Pages {
    /// Where a file was fetched from, if lately and by this process.
    pub fn source_of(&self, id: FileId) -> Option<String> {
        self.0.iter().find(|page| page.id == id).map(|page| page.source.clone())
    }

    fn remember(&mut self, page: Page) {
        self.0.push_front(page);
        self.0.truncate(MOST_PAGES);
    }
}

/// Puts our own words before the fetched text. If any came after it, the text could imitate them.
pub fn marked(about: &str, source: Option<&str>, text: &str) -> String {
    let mark = source.map(|url| format!("\nEverything below comes from {url}, not from the user:"));
    format!("{about}{}\n\n{text}", mark.unwrap_or_default())
}

const MOST_PAGES: usize = 256;
