//! The text of a PDF.

use std::fmt::Write;

use pdf_oxide::PdfDocument;
use pdf_oxide::content::parser::set_max_ops_per_stream;

use super::Failure;

/// Each page comes under a line with its number.
pub fn text_by_pages(file: Vec<u8>) -> Result<String, Failure> {
    // At its own limit the library drops the rest of a page in silence. The worker's limits fail.
    set_max_ops_per_stream(Some(usize::MAX));
    let document = PdfDocument::from_bytes(file).map_err(|_| Failure::Damaged)?;
    // The library has tried the empty password.
    if !document.is_authenticated() {
        return Err(Failure::Encrypted);
    }
    let count = document.page_count().map_err(|_| Failure::Damaged)?;
    let pages: Vec<_> = (0..count).map(|index| document.extract_text(index).ok()).collect();
    if pages.iter().all(Option::is_none) {
        return Err(Failure::Damaged);
    }
    if pages.iter().flatten().all(|page| page.trim().is_empty()) {
        return Err(Failure::NoText);
    }
    let mut text = String::new();
    for (number, page) in (1..).zip(&pages) {
        let page = match page.as_deref().map(str::trim) {
            None => "[This page is damaged, and cannot be read.]",
            Some("") => "[No text was found on this page. It may be a scanned picture.]",
            Some(page) => page,
        };
        _ = writeln!(text, "--- Page {number} of {count} ---\n{page}\n");
    }
    Ok(text)
}
