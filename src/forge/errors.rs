//! A refusal in the shape that its tool shows to the user.

use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, StatusCode};
use hyper::ext::ReasonPhrase;
use serde_json::json;

use super::push::FLUSH;
use crate::net::{Payload, Reply, Upload};
use crate::observe::Audit;
use crate::policy::{Protocol, Settings, Target};
use crate::refusal::{Code, Refusal};

/// Who reads the answer to a request.
#[derive(Debug, PartialEq)]
pub enum Tool {
    /// git, asking for refs. It prints an error that is plain text.
    Git,
    /// git, about to send a large push.
    Probe,
    Push(Report),
    /// git-lfs prints `message`, and GraphQL's clients print `errors`.
    Json,
    Other,
}

/// What git expects to be told of a push.
#[derive(Debug, PartialEq)]
pub struct Report {
    pub refs: Vec<String>,
    pub has_sideband: bool,
}

impl Tool {
    pub(super) fn of(protocol: Protocol) -> Self {
        match protocol {
            Protocol::LfsBatch | Protocol::LfsLocks | Protocol::GraphQl => Self::Json,
            Protocol::GitFetch | Protocol::GitPush | Protocol::NpmAudit => Self::Other,
        }
    }

    /// For a request that is no POST of a known protocol. Each fetch and push begins with this GET.
    pub fn of_other(method: &Method, target: &Target) -> Self {
        let is_git =
            target.path().ends_with("/info/refs") && target.query().starts_with("service=git-");
        if is_git && method == Method::GET { Self::Git } else { Self::Other }
    }

    /// For a refusal by the policy, when it is certain that nothing has reached the origin.
    pub async fn decline(
        self,
        refusal: Refusal,
        upload: Upload,
        settings: &Settings,
        audit: &Audit,
    ) -> Result<Reply, Refusal> {
        let refusal =
            if matches!(self, Self::Push(_)) { audit.with_offer(refusal) } else { refusal };
        let result = match &self {
            // The push itself comes next. Only its refusal can name the refs.
            Self::Probe if refusal.code == Code::MethodNotAllowed => {
                audit.skip();
                Vec::new()
            }
            Self::Push(report) => report.declined(&refusal),
            _ => return self.tell(refusal, audit),
        };
        // git hangs if a 200 comes while it is still sending.
        if upload.into_blocks(settings).try_for_each(async |_| Ok(())).await.is_err() {
            return Err(refusal);
        }
        // With any other status, git drops the body and says "Everything up-to-date".
        let mut reply = reply(&refusal, "application/x-git-receive-pack-result", result, audit);
        *reply.status_mut() = StatusCode::OK;
        reply.extensions_mut().remove::<ReasonPhrase>();
        Ok(reply)
    }

    pub fn tell(self, refusal: Refusal, audit: &Audit) -> Result<Reply, Refusal> {
        let refusal = if matches!(self, Self::Git | Self::Json) {
            audit.with_offer(refusal)
        } else {
            refusal
        };
        let (media_type, body) = match self {
            Self::Git => ("text/plain; charset=utf-8", text(&refusal) + "\n"),
            Self::Json => {
                let (text, error) = (text(&refusal), refusal.to_json(audit.id()));
                let body = json!({"message": text, "errors": [{"message": text}], "error": error});
                ("application/json", body.to_string())
            }
            Self::Probe | Self::Push(_) | Self::Other => return Err(refusal),
        };
        Ok(reply(&refusal, media_type, body.into(), audit))
    }
}

fn reply(refusal: &Refusal, media_type: &'static str, body: Vec<u8>, audit: &Audit) -> Reply {
    audit.end(Err(refusal));
    let mut reply = refusal.to_response(audit.id()).map(|_| Payload::Bytes(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    reply
}

fn text(refusal: &Refusal) -> String {
    format!("fetchgate: {refusal}. {}", refusal.hint)
}

impl Report {
    /// Rejects each ref, as a server's hook does (gitprotocol-pack(5), "Report Status").
    fn declined(&self, refusal: &Refusal) -> Vec<u8> {
        let mut status = packet(b"", b"unpack ok\n");
        for name in &self.refs {
            let line = format!("ng {name} fetchgate: {}\n", refusal.code.as_str());
            status.extend(packet(b"", line.as_bytes()));
        }
        status.extend(FLUSH);
        if !self.has_sideband {
            return status;
        }
        let text = text(refusal) + "\n";
        let bands = [(MESSAGES, text.as_bytes()), (DATA, &status)];
        let packets = bands.iter().flat_map(|(band, bytes)| {
            bytes.chunks(MAX_PAYLOAD).flat_map(|payload| packet(band, payload))
        });
        packets.chain(FLUSH.iter().copied()).collect()
    }
}

fn packet(band: &[u8], payload: &[u8]) -> Vec<u8> {
    [format!("{:04x}", 4 + band.len() + payload.len()).as_bytes(), band, payload].concat()
}

const DATA: &[u8] = &[1];
const MESSAGES: &[u8] = &[2];
const MAX_PAYLOAD: usize = 65_515;
