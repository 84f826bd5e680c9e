//! The daemon under test.

use std::net::SocketAddr;
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use toml::Table;

use super::{
    Answer, Connection, Dns, Journal, Origin, Outcome, Request, Sandbox, client_config, eventually,
    finish,
};

/// A policy and a DNS server, for a daemon or for one-shot commands.
pub struct Setup {
    pub dns: Dns,
    pub sandbox: Sandbox,
    base: Table,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
}

/// A running `fetchgate serve`, killed on drop. It derefs to its [`Setup`].
pub struct Gate {
    pub address: SocketAddr,
    /// Stdout, a JSON value for each line.
    pub audit: Journal<Value>,
    pub stderr: Journal<String>,
    child: Child,
    readers: JoinSet<()>,
    setup: Setup,
}

impl Setup {
    /// A policy that opens 127.0.0.1 and the ports of `origins`, and http if one of them is plain.
    /// `toml` is laid over it key by key.
    pub async fn new(origins: &[&Origin], toml: &str) -> Self {
        let dns = Dns::start().await;
        let ports: Vec<u16> = origins.iter().map(|origin| origin.port()).chain([443]).collect();
        let allow_http = origins.iter().any(|origin| !origin.is_tls);
        let base = format!(
            r#"listen.proxy = "127.0.0.1:0"
               dns.servers = ["{}"]
               tls.extra_roots = ["origin-ca.pem"]
               [policy]
               allow_networks = ["127.0.0.1/32"]
               allow_http = {allow_http}
               ports = {ports:?}"#,
            dns.address
        );
        let (base, sandbox) = (base.parse().unwrap(), Sandbox::new());
        let setup = Self { dns, sandbox, base, flags: Vec::new(), variables: Vec::new() };
        setup.configure(toml);
        setup
    }

    /// Rewrites `fetchgate.toml`, with `toml` in place of what was laid over the base before.
    pub fn configure(&self, toml: &str) {
        let mut config = self.base.clone();
        overlay(&mut config, toml.parse().unwrap());
        self.sandbox.write("fetchgate.toml", config.to_string());
    }

    /// For `serve` only.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// `fetchgate` with this policy and environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.command(args);
        command.env("FETCHGATE_CONFIG", self.sandbox.path("fetchgate.toml"));
        command.envs(self.variables.clone());
        command
    }

    pub async fn run(&self, args: &[&str]) -> Outcome {
        finish(&mut self.command(args)).await
    }

    pub async fn start(self) -> Gate {
        let command = self.command(&["serve"]);
        self.start_by(command).await
    }

    /// `command` has to end up as `fetchgate serve`.
    pub async fn start_by(self, mut command: Command) -> Gate {
        command.args(&self.flags).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (audit, stderr, mut readers) = (Journal::default(), Journal::default(), JoinSet::new());
        let json = |line: String| serde_json::from_str(&line).unwrap_or(Value::String(line));
        readers.spawn(collect(child.stdout.take().unwrap(), audit.clone(), json));
        readers.spawn(collect(child.stderr.take().unwrap(), stderr.clone(), |line| line));
        let ready = tokio::select! {
            line = stderr.wait_for(|line| line.contains("listening on http://")) => line,
            _ = async { while readers.join_next().await.is_some() {} } => {
                panic!("fetchgate did not start: {:#?}", stderr.all())
            }
        };
        let address = ready.rsplit('/').next().unwrap().parse().unwrap();
        Gate { address, audit, stderr, child, readers, setup: self }
    }
}

impl Gate {
    /// See [`Setup::new`].
    pub async fn start(origins: &[&Origin], toml: &str) -> Self {
        Setup::new(origins, toml).await.start().await
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The address of the `admin`, `transparent` or `links` listener.
    pub fn listener(&self, name: &str) -> SocketAddr {
        let (lines, marker) = (self.stderr.all(), format!("{name} listener on "));
        lines.iter().find_map(|line| line.split_once(&marker)).unwrap().1.parse().unwrap()
    }

    pub fn ca_pem(&self) -> String {
        self.sandbox.read("state/public/ca.pem")
    }

    pub async fn get(&self, url: impl Into<String>) -> Answer {
        self.send(Request::get(url)).await
    }

    /// On a new connection: CONNECT and TLS for https, absolute form for http, and directly for a
    /// bare path. A refused CONNECT is returned as the answer.
    pub async fn send(&self, mut request: Request) -> Answer {
        let mut connection = self.connection().await;
        if request.is_https() {
            let answer = connection.send(request.take_connect()).await;
            if answer.status != 200 {
                return answer;
            }
            connection = self.intercepted(connection, request.split().0).await;
        }
        connection.send(request).await
    }

    /// For https. `None` if the connection is reset before the head has been read.
    pub async fn try_send(&self, request: Request) -> Option<Answer> {
        let mut connection = self.connect_tls(&format!("https://{}", request.split().0)).await;
        connection.write_request(&request).await.ok()?;
        let answer = connection.read_head("GET").await.ok()?;
        Some(connection.finish(answer).await)
    }

    /// To the proxy port, with nothing sent yet.
    pub async fn connection(&self) -> Connection {
        Connection::open(self.address).await
    }

    /// After a CONNECT to the host of `url`, with no TLS yet.
    pub async fn connect(&self, url: &str) -> Connection {
        let mut connection = self.connection().await;
        connection.send(Request::get(url).take_connect()).await.assert_status(200);
        connection
    }

    /// After CONNECT and a handshake that trusts only fetchgate's CA.
    pub async fn connect_tls(&self, url: &str) -> Connection {
        self.intercepted(self.connect(url).await, Request::get(url).split().0).await
    }

    async fn intercepted(&self, connection: Connection, authority: &str) -> Connection {
        let split = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
        let host = split.map_or(authority, |(host, _)| host);
        connection.start_tls(host, client_config(&self.ca_pem(), &[])).await.unwrap()
    }

    pub async fn audit_of(&self, answer: &Answer) -> Value {
        self.audit.wait_for(|line| line["request_id"] == answer.request_id()).await
    }

    /// The first line on stderr that holds `text`.
    pub async fn says(&self, text: &str) -> String {
        self.stderr.wait_for(|line| line.contains(text)).await
    }

    /// Everything on stdout and stderr so far.
    pub fn logs(&self) -> String {
        let audit = self.audit.all().into_iter().map(|line| line.to_string());
        audit.chain(self.stderr.all()).collect::<Vec<_>>().join("\n")
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// [`Setup::configure`], then SIGHUP. Returns the line that says how the reload went.
    pub async fn reload(&self, toml: &str) -> String {
        self.configure(toml);
        self.hang_up().await
    }

    pub async fn hang_up(&self) -> String {
        let before = self.stderr.count();
        self.signal(Signal::SIGHUP);
        let is_result =
            |line: &String| line.contains("reloaded ") || line.contains("reload failed");
        self.stderr.wait_after(before, is_result).await
    }

    /// Waits for the process to end and for all its output.
    pub async fn exited(&mut self) -> ExitStatus {
        let status = eventually("fetchgate to exit", self.child.wait()).await.unwrap();
        while self.readers.join_next().await.is_some() {}
        status
    }

    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exited().await
    }

    /// Kills the process and starts another on the same state folder, with a new port.
    pub async fn restart(mut self) -> Self {
        _ = self.child.kill().await;
        self.setup.start().await
    }

    /// In bytes.
    pub fn resident(&self) -> u64 {
        self.memory("VmRSS:")
    }

    pub fn peak_resident(&self) -> u64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        value.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }
}

impl std::ops::Deref for Gate {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

async fn collect<T: Clone + std::fmt::Debug>(
    pipe: impl AsyncRead + Unpin,
    journal: Journal<T>,
    parse: impl Fn(String) -> T,
) {
    let mut lines = BufReader::new(pipe).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        journal.push(parse(line));
    }
}

fn overlay(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => overlay(base, over),
            (_, value) => _ = base.insert(key, value),
        }
    }
}
