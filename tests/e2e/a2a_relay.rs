//! The relay in front of an agent, and the `a2a` action in front of a peer.

mod answers;
mod failures;
mod peers;
mod requests;
mod webhooks;

use serde_json::{Value, json};

use crate::harness::{
    Answer, Connection, Gate, Origin, Reply, Request, Seen, Setup, b64, message, pdf, text,
};

const URL: &str = "https://agent.test";

/// A daemon whose relay peers know as [`URL`]. Files over 1,000 bytes go out by link.
struct Relay {
    gate: Gate,
    agent: Origin,
}

impl Relay {
    async fn start(agent: Origin, origins: &[&Origin], toml: &str) -> Self {
        let setup = Setup::new(origins, &format!("a2a.max_inline = 1000\n{toml}")).await;
        let ports = format!("0:{}", agent.port());
        Self { gate: setup.flags(&["--a2a", &ports, "--a2a-url", URL]).start().await, agent }
    }

    async fn connection(&self) -> Connection {
        Connection::open(self.gate.listener("a2a")).await
    }

    async fn send(&self, request: Request) -> Answer {
        self.connection().await.send(request).await
    }

    async fn call(&self, method: &str, params: Value) -> Answer {
        self.send(post("/", rpc(method, params))).await
    }

    async fn send_parts(&self, parts: impl IntoIterator<Item = Value>) -> Answer {
        self.call("SendMessage", json!({"message": message(parts)})).await
    }

    async fn follow(&self, link: &Value) -> Answer {
        self.send(Request::get(text(link).strip_prefix(URL).unwrap())).await
    }

    /// The body of the agent's latest request.
    fn received(&self) -> Value {
        serde_json::from_slice(&self.agent.requests.all().pop().unwrap().body).unwrap()
    }
}

fn rpc(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

fn post(url: impl Into<String>, body: impl ToString) -> Request {
    Request::post(url, body.to_string()).header("Content-Type", "application/json")
}

fn json_reply(body: impl ToString) -> Reply {
    Reply::ok(body.to_string()).header("Content-Type", "application/json")
}

fn events_reply(events: &str) -> Reply {
    Reply::ok(events.to_owned()).header("Content-Type", "text/event-stream")
}

fn event(result: Value) -> String {
    format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": 7, "result": result}))
}

/// The `result` of each event that has data.
fn results(stream: &str) -> Vec<Value> {
    let data = stream.lines().filter_map(|line| line.strip_prefix("data: "));
    data.map(|data| data.parse::<Value>().unwrap()["result"].take()).collect()
}

fn agent_saying(result: Value) -> Origin {
    Origin::plain().serving(json_reply(json!({"jsonrpc": "2.0", "id": 7, "result": result})))
}

fn quiet_agent() -> Origin {
    agent_saying(json!({}))
}

fn echoing_agent() -> Origin {
    Origin::plain().answering(|seen: &Seen| json_reply(String::from_utf8_lossy(&seen.body)))
}

fn task(parts: impl IntoIterator<Item = Value>) -> Value {
    json!({"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"},
           "artifacts": [{"artifactId": "a", "parts": Value::from_iter(parts)}]})
}

fn large_file() -> Vec<u8> {
    pdf(5000)
}

fn large_part() -> Value {
    json!({"raw": b64(large_file()), "filename": "q3 report.pdf"})
}
