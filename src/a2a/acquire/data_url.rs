//! The file in a url part whose URL is a `data:` one.

use super::inline::check_inline;
use crate::files::{Checks, Intake, Spool, Verified};
use crate::json::{DataUrl, Node};
use crate::policy::{Label, Size};
use crate::refusal::{Code, Refusal};

/// `max_inline` is `None` where only `max_size` applies.
pub async fn decode_data_url(
    url: Node<'_>,
    checks: Checks,
    max_inline: Option<Size>,
    spool: &Spool,
) -> Result<Verified, Refusal> {
    let url = DataUrl::parse(url)
        .ok_or_else(|| Refusal::new(Code::InvalidUrl, "the data URL has no comma"))?;
    let least = url.least_size();
    check_inline(least, max_inline)?;
    checks.within_limit(least, false)?;

    // This is what a URL with no type gets, and its charset would end up on a picture.
    let label =
        Label::parse(url.media_type.strip_suffix(";charset=US-ASCII").unwrap_or(&url.media_type));
    let (mut intake, mut size) = (Intake::new(Checks { label, ..checks }, spool), 0);
    for block in url.blocks() {
        let block = block?;
        size += block.len() as u64;
        check_inline(size, max_inline)?;
        intake.push(&block).await?;
    }
    intake.finish().await
}
