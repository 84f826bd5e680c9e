//! An answer's body on its way to the caller: streamed, or read whole, in sections or by events.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};

use super::events::{self, Delimiter, Events};
use super::filter::take_validators;
use super::sections::Sections;
use super::{Filter, Rewritten, Want};
use crate::files::store::Output;
use crate::files::{Caller, Files, TakenFiles};
use crate::net::{Blocks, Closure, IdleTimer, OriginBody, Payload, broken, headers};
use crate::policy::Origin;
use crate::refusal::Refusal;

/// It does not own the filter, which has to word any refusal until the head is ready to go.
pub(super) enum AnswerBody {
    Ready(Payload),
    Streamed(Box<Inflow>, Stop),
    Events(Box<Events>, Stop),
    /// The first section, which is rewritten already, and the rest.
    Sections(Output, Box<Sections>, Stop),
}

/// The body as the origin sends it.
pub(super) struct Inflow {
    pub body: OriginBody,
    pub origin: Origin,
    pub idle: IdleTimer,
    /// Whether the client's framing would show a cut, and it should see one as it would directly.
    pub passes_close: bool,
}

type Stop = BoxFuture<'static, Refusal>;

impl AnswerBody {
    /// Reads as much as the filter needs before the head can go, and makes `head` true of the rest.
    pub async fn new(
        head: &mut Parts,
        mut inflow: Inflow,
        mut stop: Stop,
        filter: &mut impl Filter,
        files: &Files,
        caller: &Caller,
    ) -> Result<Self, Refusal> {
        let want = tokio::select! {
            biased;
            want = filter.answer(head, &mut inflow.body) => want?,
            refusal = &mut stop => return Err(refusal),
        };
        Ok(match want {
            Want::StatusOnly => {
                head.headers.clear();
                Self::Ready(Payload::EMPTY)
            }
            _ if inflow.body.is_end_stream() => Self::Ready(Payload::EMPTY),
            Want::Nothing => Self::Streamed(inflow.into(), stop),
            Want::Events(places) => {
                head.headers.remove(CONTENT_LENGTH);
                let (source, delimiter) = (inflow.into_blocks(), Delimiter::of(&head.headers));
                Self::Events(Events::new(source, delimiter, places, files, caller).into(), stop)
            }
            Want::Whole => {
                let (reader, blocks) = (files.documents(caller), inflow.into_blocks());
                let whole = tokio::select! {
                    biased;
                    whole = reader.read(blocks.map_err(|failure| filter.reword(failure)), None) => whole?,
                    refusal = stop => return Err(refusal),
                };
                let validators = take_validators(&mut head.headers);
                let rewritten =
                    filter.answer_body(head, whole.clone(), &TakenFiles::default()).await?;
                let output = rewritten.describe(whole, &mut head.headers, validators);
                Self::ready(head, output, files)
            }
            Want::Sections(places) => {
                let reader = files.sections(caller, places, inflow.body.size_hint().exact());
                let mut sections = Box::new(Sections::new(inflow.into_blocks(), reader));
                let first = tokio::select! {
                    biased;
                    first = sections.read(filter) => first?,
                    refusal = &mut stop => return Err(refusal),
                };
                let (validators, text) = (take_validators(&mut head.headers), first.text.clone());
                let rewritten = filter.answer_body(head, text.clone(), &first.files).await?;
                if !first.is_last() {
                    head.headers.remove(CONTENT_LENGTH);
                    return Ok(Self::Sections(
                        first.restore(rewritten.into_output()),
                        sections,
                        stop,
                    ));
                }
                let rewritten = match first.is_plain() {
                    true => rewritten,
                    false => Rewritten::New(first.restore(rewritten.into_output())),
                };
                let output = rewritten.describe(text, &mut head.headers, validators);
                Self::ready(head, output, files)
            }
        })
    }

    fn ready(head: &Parts, output: Output, files: &Files) -> Self {
        Self::Ready(match head.status {
            StatusCode::NOT_MODIFIED => Payload::EMPTY,
            _ => Payload::within(files.render(output), files.config().timeout()),
        })
    }

    pub fn into_payload(self, filter: impl Filter, files: &Files) -> Payload {
        match self {
            Self::Ready(payload) => payload,
            Self::Streamed(inflow, stop) => {
                let frames =
                    stream::try_unfold((inflow, filter), async |(mut inflow, mut filter)| {
                        let frame =
                            inflow.next().await.map_err(|failure| filter.reword(failure))?;
                        filter.watch(
                            frame.as_ref().and_then(Frame::data_ref).map(|block| &block[..]),
                        )?;
                        Ok(frame.map(|frame| (frame, (inflow, filter))))
                    });
                Payload::Stream { frames: frames.boxed(), stop }
            }
            Self::Events(events, stop) => {
                let frames = events::filtered(*events, filter, files).map_ok(Frame::data);
                Payload::Stream { frames: frames.boxed(), stop }
            }
            Self::Sections(first, rest, stop) => {
                let blocks = files.render(first).chain(rest.filtered(filter, files));
                Payload::Stream { frames: blocks.map_ok(Frame::data).boxed(), stop }
            }
        }
    }
}

impl Inflow {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Refusal> {
        let Some(frame) = self.body.frame().await else { return Ok(None) };
        let mut frame = frame.map_err(|error| self.refuse(&error))?;
        self.idle.reset();
        frame.trailers_mut().map(headers::strip_hop);
        Ok(Some(frame))
    }

    /// Without the trailers.
    fn into_blocks(self) -> Blocks {
        let blocks = stream::try_unfold(self, async |mut inflow| {
            Ok(inflow.next().await?.map(|frame| (frame.into_data().unwrap_or_default(), inflow)))
        });
        blocks.fuse().boxed()
    }

    fn refuse(&self, error: &hyper::Error) -> Refusal {
        let refusal = broken(&self.origin, error);
        match self.body.closure(error) {
            Some(Closure::WithoutNotify) => refusal.hint(format!(
                "The origin gives no length and does not end TLS properly, which looks like a cut. \
                 To leave that to the program, pass --tunnel {}.",
                self.origin.authority()
            )),
            Some(Closure::Early) => refusal
                .hint("The origin hung up. Try again, or resume.")
                .without_reset(self.passes_close),
            None => refusal,
        }
    }
}
