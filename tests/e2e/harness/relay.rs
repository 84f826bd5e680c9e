//! `fetchgate mcp`, with the test as its client and, over stdio, as its server too.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::{Journal, Setup, eventually, finish};

pub struct Relay {
    pub client: End,
    /// Silent with `--url`.
    pub server: End,
    pub stderr: Journal<String>,
    /// What the server lists when the relay asks for itself.
    tools: Arc<Mutex<Value>>,
    child: Child,
}

/// One party's view of the relay.
#[derive(Default)]
pub struct End {
    input: Option<Box<dyn AsyncWrite + Unpin>>,
    lines: Journal<String>,
    read: usize,
}

impl Relay {
    pub async fn start(setup: &Setup) -> Self {
        Self::around(setup, setup.command(&["mcp"])).await
    }

    /// `command` is `fetchgate mcp`. Its server exits with 7 once [`Self::server`] is closed.
    pub async fn around(setup: &Setup, mut command: Command) -> Self {
        let name = rand::random::<u64>();
        let [said, heard] = ["said", "heard"].map(|to| setup.sandbox.path(&format!("{to}-{name}")));
        finish(setup.sandbox.program("mkfifo").args([&said, &heard])).await.assert_exit(0);
        let script = r#"exec 3<&0 4<"$0" 5>"$1"; echo ready >&2; cat <&3 >&5 & cat <&4; exit 7"#;
        let pipes = pipe::OpenOptions::new().read_write(true).clone();
        let tools = Arc::new(Mutex::new(json!([])));
        let lines = answer_lists(pipes.open_receiver(&heard).unwrap(), said.clone(), tools.clone());
        let server =
            End { input: Some(Box::new(pipes.open_sender(&said).unwrap())), lines, read: 0 };
        let relay = Self::spawn(command.args(["--", "sh", "-c", script]).args([said, heard]));
        relay.says("ready").await;
        Self { server, tools, ..relay }
    }

    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let client = End::new(child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let stderr = lines(child.stderr.take().unwrap());
        Self { client, server: End::default(), stderr, tools: Arc::default(), child }
    }

    /// Gives the server one tool, `t`, which the client has not listed.
    pub async fn offer(&mut self, mut tool: Value) {
        tool["name"] = "t".into();
        *self.tools.lock().unwrap() = json!([tool]);
        self.server
            .send(json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
            .await;
        self.client.next().await;
    }

    /// What the client gets when `t`, called with `arguments`, answers with `result`.
    pub async fn answer_to(&mut self, arguments: Value, result: Value) -> Value {
        self.arguments_of(arguments).await;
        self.reply(result).await
    }

    /// What the client gets when the call of [`Self::arguments_of`] is answered.
    pub async fn reply(&mut self, result: Value) -> Value {
        self.server.send(Self::answer("in", result)).await;
        self.client.next().await["result"].take()
    }

    /// Why the relay does not call `t` with `arguments`.
    pub async fn refusal_of(&mut self, arguments: Value) -> String {
        self.client.send(Self::call("refused", arguments)).await;
        let error = self.tool_error("refused").await;
        assert!(error.contains("was not called"), "{error}");
        error
    }

    /// What the client gets when a call of `method` is answered with `result`.
    pub async fn result_of(&mut self, method: &str, result: Value) -> Value {
        let id = self.client.read;
        self.client.send(json!({"jsonrpc": "2.0", "id": id, "method": method})).await;
        assert_eq!(self.server.next().await["id"], id);
        self.server.send(json!({"jsonrpc": "2.0", "id": id, "result": result})).await;
        self.client.next().await["result"].take()
    }

    /// The handle that a client gets for `file`.
    pub async fn stow(&mut self, file: &[u8]) -> String {
        let result = self.result_of("tools/call", Self::blob_result(file)).await;
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    /// What the client gets when a tool answers with `text`.
    pub async fn text_of(&mut self, text: &str) -> String {
        let result = self
            .result_of("tools/call", json!({"content": [{"type": "text", "text": text}]}))
            .await;
        assert!(result.get("isError").is_none(), "{result}");
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    /// What the server gets when the tool `t` is called with `arguments`.
    pub async fn arguments_of(&mut self, arguments: Value) -> Value {
        self.client.send(Self::call("in", arguments)).await;
        self.server.next().await["params"]["arguments"].take()
    }

    /// The text of the client's next message, which must be a tool error for `id`.
    pub async fn tool_error(&mut self, id: impl Into<Value>) -> String {
        let answer = self.client.next().await;
        assert_eq!((&answer["id"], &answer["result"]["isError"]), (&id.into(), &json!(true)));
        answer["result"]["content"][0]["text"].as_str().unwrap().to_owned()
    }

    /// That the relay still works, and that neither side has a message that the test has not read.
    pub async fn assert_idle(&mut self) {
        assert_eq!(self.result_of("ping", json!({"idle": true})).await, json!({"idle": true}));
    }

    pub async fn says(&self, text: &str) -> String {
        self.stderr.wait_for(|line| line.contains(text)).await
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap().cast_signed()), signal).unwrap();
    }

    pub async fn exited(&mut self) -> Option<i32> {
        eventually("the relay to exit", self.child.wait()).await.unwrap().code()
    }

    pub fn call(id: impl Into<Value>, arguments: Value) -> Value {
        let params = json!({"name": "t", "arguments": arguments});
        json!({"jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": params})
    }

    pub fn answer(id: impl Into<Value>, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
    }

    pub fn blob_result(file: &[u8]) -> Value {
        let resource = json!({"uri": "file:///a", "blob": STANDARD.encode(file)});
        json!({"content": [{"type": "resource", "resource": resource}]})
    }
}

impl End {
    fn new(
        input: impl AsyncWrite + Unpin + 'static,
        output: impl AsyncRead + Unpin + Send + 'static,
    ) -> Self {
        Self { input: Some(Box::new(input)), lines: lines(output), read: 0 }
    }

    pub async fn send(&mut self, line: impl Display) {
        let (input, line) = (self.input.as_mut().unwrap(), format!("{line}\n"));
        eventually("a write", input.write_all(line.as_bytes())).await.unwrap();
    }

    pub async fn next_line(&mut self) -> String {
        self.read += 1;
        self.lines.nth(self.read - 1).await
    }

    pub async fn next(&mut self) -> Value {
        serde_json::from_str(&self.next_line().await).unwrap()
    }

    pub fn close(&mut self) {
        self.input = None;
    }
}

/// The lines that a server hears, but for the relay's own `tools/list`, which it answers.
fn answer_lists(heard: pipe::Receiver, said: PathBuf, tools: Arc<Mutex<Value>>) -> Journal<String> {
    let (journal, mut lines) = (Journal::default(), BufReader::new(heard).lines());
    let written = journal.clone();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            if !line.starts_with(r#"{"jsonrpc":"2.0","id":"fetchgate-"#) {
                written.push(line);
                continue;
            }
            let id = serde_json::from_str::<Value>(&line).unwrap()["id"].take();
            let answer = Relay::answer(id, json!({"tools": *tools.lock().unwrap()}));
            tokio::fs::write(&said, format!("{answer}\n")).await.unwrap();
        }
    });
    journal
}

fn lines(output: impl AsyncRead + Unpin + Send + 'static) -> Journal<String> {
    let (journal, mut lines) = (Journal::default(), BufReader::new(output).lines());
    let written = journal.clone();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            written.push(line);
        }
    });
    journal
}
