//! A refusal in the peer's own binding and dialect. It never holds a hint or an address.

use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;

use super::{Call, Dialect, Operation};
use crate::a2a::rejection::{Fault, Rejection};
use crate::json::{Node, Object};
use crate::net::{Payload, Reply, write_event};
use crate::refusal::{Code, ERROR_HEADER};

/// One error, as JSON-RPC, REST and 0.3's clients name it (A2A specification, sections 5.4 and 11.6).
struct Kind {
    number: i32,
    reason: &'static str,
    class: &'static str,
}

pub fn error_reply(call: &Call, rejection: &Rejection) -> Reply {
    let (refusal, (_, status)) = (&rejection.refusal, kind(rejection));
    // A load balancer has to see that this replica cannot serve the call.
    let is_unserved =
        rejection.fault == Fault::Elsewhere && (status.is_server_error() || refusal.retryable);
    let mut reply = match &call.rpc_id {
        Some(id) if call.is_a2a() && !is_unserved => {
            answer(call, rpc_error(id, call, rejection), true)
        }
        Some(id) => json(status, rpc_error(id, call, rejection)),
        None => json(status, rest_error(rejection)),
    };
    let headers = reply.headers_mut();
    headers.insert(&ERROR_HEADER, HeaderValue::from_static(refusal.code.as_str()));
    if refusal.retryable {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    if refusal.code == Code::Overloaded {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    reply
}

/// SDKs show a failed task to the model that sent the file, and raise on an error. The agent never
/// hears of it.
pub fn failed_task(call: &Call, rejection: &Rejection, id: &str) -> String {
    let context_id = call.context_id.as_deref().unwrap_or(id);
    // fasta2a takes the methods of 0.3 with the parts of 1.0.
    let dialect =
        if rejection.fault == Fault::Part(Dialect::V1) { Dialect::V1 } else { call.dialect };
    let task = dialect.failed_task(id, context_id, &rejection.sentence());
    task.with("metadata", rejection.to_metadata()).to_string()
}

/// `task` as the answer to a message or to GetTask.
pub fn task_reply(call: &Call, task: &str) -> Reply {
    let is_bare =
        call.operation == Some(Operation::GetTask) || Node::trusted(task).get("kind").is_some();
    let result =
        if is_bare { task.to_owned() } else { Object::default().with("task", task).to_string() };
    match &call.rpc_id {
        Some(id) => answer(call, envelope(id).with("result", result).to_string(), false),
        None => answer(call, result, false),
    }
}

/// With status 200: JSON, or the only event of a stream.
pub fn answer(call: &Call, body: String, is_error: bool) -> Reply {
    if !call.is_streaming() {
        return json(StatusCode::OK, body);
    }
    let kind: &[u8] = if is_error && call.dialect == Dialect::V1 { b"event: error\n" } else { b"" };
    let mut reply =
        Response::new(Payload::Bytes([kind, &write_event(body.as_bytes())].concat().into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    reply
}

fn json(status: StatusCode, body: String) -> Reply {
    let mut reply = Response::new(Payload::Bytes(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

fn rpc_error(id: &str, call: &Call, rejection: &Rejection) -> String {
    let (Kind { number, reason, .. }, _) = kind(rejection);
    let number =
        if number == INVALID_REQUEST.number && !call.is_json { PARSE_ERROR } else { number };
    let error = json!({"code": number, "message": rejection.sentence(), "data": details(reason, rejection)});
    envelope(id).with("error", error).to_string()
}

/// A `google.rpc.Status`, beside the two members that clients of 0.3 read.
fn rest_error(rejection: &Rejection) -> String {
    let (Kind { reason, class, .. }, status) = kind(rejection);
    let name = match status.as_u16() {
        413 | 429 => "RESOURCE_EXHAUSTED",
        502 | 503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    let error = json!({
        "code": status.as_u16(), "status": name, "message": rejection.sentence(), "details": details(reason, rejection),
    });
    json!({"error": error, "type": class, "message": rejection.sentence()}).to_string()
}

fn kind(Rejection { refusal, fault, .. }: &Rejection) -> (Kind, StatusCode) {
    match (refusal.code, fault) {
        (Code::TypeNotAllowed, _) => (UNSUPPORTED_TYPE, StatusCode::BAD_REQUEST),
        (_, Fault::Part(_) | Fault::Webhook) if refusal.retryable => {
            (INTERNAL, StatusCode::SERVICE_UNAVAILABLE)
        }
        (_, Fault::Part(_) | Fault::Webhook) => (INVALID_PARAMS, StatusCode::BAD_REQUEST),
        (Code::RequestTooLarge, _) => (INVALID_REQUEST, refusal.status),
        _ if refusal.status.is_server_error() || refusal.retryable => (INTERNAL, refusal.status),
        _ => (INVALID_REQUEST, StatusCode::BAD_REQUEST),
    }
}

fn details(reason: &str, rejection: &Rejection) -> serde_json::Value {
    json!([{
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": reason,
        "domain": "a2a-protocol.org",
        "metadata": {"code": rejection.refusal.code.as_str(), "retryable": rejection.refusal.retryable.to_string()},
    }])
}

fn envelope(id: &str) -> Object<'static> {
    Object::default().with_str("jsonrpc", "2.0").with("id", id)
}

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: Kind =
    Kind { number: -32600, reason: "INVALID_REQUEST", class: "InvalidRequestError" };
const INVALID_PARAMS: Kind =
    Kind { number: -32602, reason: "INVALID_PARAMS", class: "InvalidParamsError" };
const INTERNAL: Kind = Kind { number: -32603, reason: "INTERNAL_ERROR", class: "InternalError" };
const UNSUPPORTED_TYPE: Kind = Kind {
    number: -32005,
    reason: "CONTENT_TYPE_NOT_SUPPORTED",
    class: "ContentTypeNotSupportedError",
};
