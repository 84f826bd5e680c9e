//! What an HTTP server sends back: one JSON message, a stream of events, or a refusal.

use std::fmt;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};
use reqwest::Response;

use super::SESSION;
use crate::mcp::calls::Fault;
use crate::mcp::frame::{Broken, Frame};
use crate::mcp::inbox::{Arriving, Inbox};
use crate::mcp::{is_json_rpc, root};
use crate::net::headers::EVENT_STREAM;
use crate::net::{EventPiece, EventReader};
use crate::policy::Label;
use crate::refusal::root_cause;

/// A response with a status of success.
pub struct Answer {
    response: Response,
    inbox: Inbox,
    /// What is left of the last block of a stream.
    unread: Bytes,
    arriving: Arriving,
}

pub enum HttpError {
    Unreachable(reqwest::Error),
    /// With the JSON-RPC `error` of its body, if any.
    Refused(StatusCode, Option<Bytes>),
    Unreadable(String),
    Unanswered,
    OldTransport,
}

impl Answer {
    pub async fn new(response: Response, inbox: &Inbox) -> Result<Self, HttpError> {
        let answer =
            Self { response, inbox: inbox.clone(), unread: Bytes::new(), arriving: inbox.begin() };
        let status = answer.response.status();
        if status.is_success() {
            return Ok(answer);
        }
        let error = answer.message().await.ok().and_then(|body| member(&body, "error"));
        Err(HttpError::Refused(status, error.filter(|error| root(error).get("code").is_some())))
    }

    pub fn session(&self) -> Option<(HeaderName, HeaderValue)> {
        self.response.headers().get(SESSION).map(|id| (SESSION, id.clone()))
    }

    pub fn is_stream(&self) -> bool {
        Label::from_headers(self.response.headers()).media_type.as_str() == EVENT_STREAM
    }

    /// The whole of a body that is not a stream.
    pub async fn message(mut self) -> Result<Bytes, HttpError> {
        while let Frame::Whole(_) = self.arriving.frame {
            let Some(block) = self.response.chunk().await? else { break };
            self.arriving.push(&block).await;
        }
        let message =
            self.arriving.finish().await.map_err(|broken| HttpError::Unreadable(broken.why))?;
        if is_json_rpc(root(&message)) { Ok(message) } else { Err(HttpError::Unanswered) }
    }

    /// The next message of a stream, or `None` at its end.
    pub async fn next_event(
        &mut self,
        events: &mut EventReader,
    ) -> Result<Option<Result<Bytes, Broken>>, HttpError> {
        loop {
            let block = self.unread.clone();
            let mut rest = &block[..];
            let piece = events.read(&mut rest);
            self.unread = block.slice_ref(rest);
            match piece {
                Some(EventPiece::Data(data)) => self.arriving.push(data).await,
                Some(EventPiece::End { is_message }) => {
                    let message = std::mem::replace(&mut self.arriving, self.inbox.begin());
                    if is_message && !message.frame.is_blank() {
                        return Ok(Some(message.finish().await));
                    }
                }
                Some(EventPiece::Field(_) | EventPiece::Blank) => {}
                None => match self.response.chunk().await? {
                    Some(block) => self.unread = block,
                    None => return Ok(None),
                },
            }
        }
    }

    /// The `result` of a call that the relay made for itself.
    pub async fn result(mut self) -> Result<Bytes, HttpError> {
        if !self.is_stream() {
            return member(&self.message().await?, "result").ok_or(HttpError::Unanswered);
        }
        let mut events = EventReader::default();
        while let Some(message) = self.next_event(&mut events).await? {
            if let Some(result) = message.ok().and_then(|message| member(&message, "result")) {
                return Ok(result);
            }
        }
        Err(HttpError::Unanswered)
    }
}

impl HttpError {
    /// Whether asking again may help. Not after 501, with which some servers say that they offer no
    /// stream.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(status, _) => matches!(status.as_u16(), 408 | 429 | 500 | 502..=504),
            failure => matches!(failure, Self::Unreachable(_)),
        }
    }

    pub fn is_header_mismatch(&self) -> bool {
        let Self::Refused(_, Some(error)) = self else { return false };
        root(error).get("code").is_some_and(|code| code.text() == HEADER_MISMATCH)
    }
}

impl fmt::Display for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => {
                // The outermost error would repeat the URL, which may hold a key.
                let cause = std::error::Error::source(error).map(root_cause);
                let cause = cause.as_deref().unwrap_or("the request failed");
                write!(f, "cannot reach the MCP server: {cause}")
            }
            Self::Refused(status, _) => {
                let advice = match status.as_u16() {
                    300..=399 => "; only a 307 or 308 within its origin is followed, so give --url the final address",
                    401 | 403 => "; pass its token with --header-env, or for OAuth wrap mcp-remote: fetchgate mcp -- npx -y mcp-remote URL",
                    _ => "",
                };
                write!(f, "the MCP server answered with status {}{advice}", status.as_u16())
            }
            Self::Unreadable(why) => write!(f, "the MCP server's message {why}"),
            Self::OldTransport => f.write_str(
                "the MCP server speaks the old HTTP+SSE transport, and --url needs Streamable HTTP. \
                 Give its newer URL, which often ends in /mcp, or wrap mcp-remote: \
                 fetchgate mcp -- npx -y mcp-remote URL --transport sse-only",
            ),
            Self::Unanswered => f.write_str("the MCP server ended its response without an answer"),
        }
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl From<HttpError> for Fault {
    fn from(failure: HttpError) -> Self {
        match &failure {
            // A client chooses its protocol version by the server's own error, so that is passed
            // on.
            HttpError::Refused(_, Some(error)) => Self::Server(root(error).text().to_owned()),
            HttpError::Unreadable(_) => Self::Tool(failure.to_string()),
            _ => Self::Transport(failure.to_string()),
        }
    }
}

fn member(message: &Bytes, name: &str) -> Option<Bytes> {
    Some(message.slice_ref(root(message).get(name)?.text().as_bytes()))
}

const HEADER_MISMATCH: &str = "-32020";
