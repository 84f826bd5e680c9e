//! A request's body.

use std::borrow::BorrowMut;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use http::header::EXPECT;
use http::{Request, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, timeout, timeout_at};

use super::Server;
use super::socket::Busy;
use crate::config::HumanDuration;
use crate::net::Blocks;
use crate::policy::Settings;
use crate::refusal::{Code, Refusal, root_cause};

/// If it is dropped unread, the rest is read and thrown away, within bounds: many clients look
/// at the answer only once they have sent everything, and would lose a refusal to a reset.
pub struct Upload {
    body: Option<(Incoming, Busy)>,
    /// A frame that was read ahead.
    first: Option<hyper::Result<Frame<Bytes>>>,
    /// False while the client waits to be told to send, and in HTTP/2, which can stop a stream.
    is_coming: bool,
    is_http1: bool,
}

impl Upload {
    pub(super) fn wrap(request: Request<Incoming>, busy: &Busy) -> Request<Self> {
        let is_http1 = request.version() != Version::HTTP_2;
        let is_coming = is_http1 && !request.headers().contains_key(EXPECT);
        request.map(|body| Self {
            body: (!body.is_end_stream()).then(|| (body, busy.clone())),
            first: None,
            is_coming,
            is_http1,
        })
    }

    pub fn length(&self) -> Option<u64> {
        self.size_hint().exact()
    }

    /// Where no length is stated, this waits for the first bytes or the end.
    pub async fn is_empty(&mut self) -> bool {
        while !self.is_end_stream() && self.length().is_none() && self.first.is_none() {
            match timeout(Server::HEAD_TIMEOUT, self.frame()).await {
                Ok(Some(Ok(frame))) if frame.data_ref().is_none_or(Bytes::is_empty) => {}
                Ok(frame) => self.first = frame,
                Err(_elapsed) => return false,
            }
        }
        self.length() == Some(0)
    }

    /// The bytes, under the same time limits as a download's.
    pub fn into_blocks(self, settings: &Settings) -> Blocks {
        Self::read(self, settings)
    }

    /// The same, for a reader that may stop early and [put back](Self::put_back) what it has read.
    pub fn blocks(&mut self, settings: &Settings) -> BoxStream<'_, Result<Bytes, Refusal>> {
        Self::read(self, settings)
    }

    /// Makes `bytes` the start of the body, in place of any that were put back before.
    pub fn put_back(&mut self, bytes: Bytes) {
        self.first = (!bytes.is_empty()).then(|| Ok(Frame::data(bytes)));
    }

    fn read<'a>(
        upload: impl BorrowMut<Self> + Send + 'a,
        settings: &Settings,
    ) -> BoxStream<'a, Result<Bytes, Refusal>> {
        let (silence, deadline) = (settings.read_timeout, Instant::now() + settings.timeout);
        let late = format!(
            "the request's body paused for {} or took over {}",
            HumanDuration(silence),
            HumanDuration(settings.timeout)
        );
        stream::try_unfold((upload, late), move |(mut upload, late)| async move {
            let frame =
                timeout_at(deadline.min(Instant::now() + silence), upload.borrow_mut().frame())
                    .await;
            let frame = frame.map_err(|_| {
                Refusal::new(Code::Timeout, &late)
                    .hint("Send it faster, or raise read_timeout and timeout under [policy].")
            })?;
            let cut = |error| {
                Refusal::new(
                    Code::InvalidRequest,
                    format!("the request's body is cut short: {}", root_cause(&error)),
                )
            };
            Ok(frame
                .transpose()
                .map_err(cut)?
                .map(|frame| (frame.into_data().unwrap_or_default(), (upload, late))))
        })
        .boxed()
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.is_coming = self.is_http1;
        if let Some(frame) = self.first.take() {
            return Poll::Ready(Some(frame));
        }
        let Some((body, _)) = &mut self.body else { return Poll::Ready(None) };
        let frame = Pin::new(body).poll_frame(cx);
        if matches!(frame, Poll::Ready(None | Some(Err(_)))) {
            self.body = None;
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let ahead = match &self.first {
            Some(Ok(frame)) => frame.data_ref().map(|block| block.len() as u64),
            Some(Err(_)) => None,
            None => Some(0),
        };
        let rest = self.body.as_ref().filter(|(body, _)| !body.is_end_stream());
        let rest = rest.map_or(Some(0), |(body, _)| body.size_hint().exact());
        let length = ahead.zip(rest).map(|(ahead, rest)| ahead + rest);
        length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let unread = self.body.take().filter(|(body, _)| self.is_coming && !body.is_end_stream());
        if let (Some((body, busy)), Ok(runtime)) = (unread, tokio::runtime::Handle::try_current()) {
            let _entered = runtime.enter();
            runtime.spawn(timeout(DISCARD_TIME, async move {
                let mut body = Limited::new(body, DISCARD_BYTES);
                while let Some(Ok(_)) = body.frame().await {}
                drop(busy);
            }));
        }
    }
}

const DISCARD_TIME: Duration = Duration::from_secs(10);
const DISCARD_BYTES: usize = 512 << 20;
