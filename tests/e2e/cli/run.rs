//! `fetchgate run`: a private proxy for the life of one command.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::{
    Answer, Connection, LINKS, Origin, Reply, Request, Sandbox, Setup, client_config, eventually,
    finish, text, until,
};

/// A shell behind `run` that waits for the end of its input, while the test acts in its place.
struct Agent {
    run: Child,
    proxy: String,
    bundle: PathBuf,
}

impl Agent {
    /// `run` is the command up to `--`. The shell runs `prelude` first.
    async fn start(mut run: Command, prelude: &str) -> Self {
        let script = format!("{prelude}\necho \"$HTTPS_PROXY $SSL_CERT_FILE\"; read -r _; exit 0");
        run.args(["--", "sh", "-c", &script]);
        run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut run, mut line) = (run.spawn().unwrap(), String::new());
        let mut stdout = BufReader::new(run.stdout.as_mut().unwrap());
        eventually("the command to start", stdout.read_line(&mut line)).await.unwrap();
        let (proxy, bundle) = line.trim().split_once(' ').unwrap();
        Self { run, proxy: proxy.replace("http://", ""), bundle: bundle.into() }
    }

    async fn send(&self, origin: &Origin, request: Request) -> Answer {
        let mut connection = Connection::open(self.proxy.parse().unwrap()).await;
        let connect = Request::connect(&format!("files.test:{}", origin.port()));
        connection.send(connect).await.assert_status(200);
        let trust = client_config(&std::fs::read_to_string(&self.bundle).unwrap(), &[]);
        connection.start_tls("files.test", trust).await.unwrap().send(request).await
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.run.id().unwrap().cast_signed()), signal).unwrap();
    }

    /// Leaves the input open, so that only a signal can end the shell.
    async fn status(mut self) -> Option<i32> {
        let _input = self.run.stdin.take();
        eventually("run to exit", self.run.wait()).await.unwrap().code()
    }
}

#[tokio::test]
async fn the_command_gets_files_and_each_refusal_is_printed_on_stderr() {
    let origin = Origin::answering(|seen| Reply::ok(seen.target.clone()));
    let setup = Setup::new(&[&origin], "").await;
    let agent = Agent::start(setup.command(&["run", "--max-size", "5"]), "").await;
    agent.send(&origin, Request::get(origin.url("/good"))).await.assert_ok("/good");
    agent
        .send(&origin, Request::get(origin.url("/oversize")))
        .await
        .assert_refused(403, "too_large");

    let output = eventually("run to exit", agent.run.wait_with_output()).await.unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        ["/oversize", "too_large", "max_size"].iter().all(|it| stderr.contains(it)),
        "{stderr}"
    );
    assert!(!stderr.contains("/good"), "{stderr}");
    assert_eq!((output.status.code(), output.stdout), (Some(0), vec![]));
}

#[tokio::test]
async fn the_bundle_also_serves_for_a_tunnelled_host() {
    let origin = Origin::serving(Reply::ok("model"));
    let setup = Setup::new(&[&origin], "").await;
    let agent = Agent::start(setup.command(&["run", "--tunnel", "files.test"]), "").await;
    let answer = agent.send(&origin, Request::post(origin.url("/"), "{}")).await;
    assert_eq!(answer.assert_ok("model").header("fetchgate-request-id"), None);
    let bundle = std::fs::read_to_string(&agent.bundle).unwrap();
    assert!(bundle.contains(&setup.sandbox.read("system-roots.pem")));
}

#[tokio::test]
async fn no_key_is_written_each_run_has_its_own_ca_and_nothing_is_left() {
    let sandbox = Sandbox::new();
    let start = async || {
        let mut run = sandbox.command(&["run"]);
        run.env("TMPDIR", sandbox.path(""));
        Agent::start(run, "").await
    };
    let (first, second) = (start().await, start().await);
    assert_ne!(std::fs::read(&first.bundle).unwrap(), std::fs::read(&second.bundle).unwrap());
    let files = files_under(&sandbox.path(""));
    assert!(files.contains(&first.bundle));
    for file in files {
        let content = std::fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains("PRIVATE KEY"), "{file:?}");
    }
    let folder = first.bundle.parent().unwrap().to_owned();
    first.signal(Signal::SIGTERM);
    assert_eq!(first.status().await, Some(143));
    assert!(!folder.exists());
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
    }
}

#[tokio::test]
async fn the_exit_status_is_the_commands() {
    let sandbox = Sandbox::new();
    sandbox.run(&["run", "--", "sh", "-c", "exit 42"]).await.assert_exit(42);
    sandbox.run(&["run", "--", "sh", "-c", "kill -KILL $$"]).await.assert_exit(137);
    sandbox.run(&["run", "--", "./absent"]).await.assert_exit(1).assert_says("cannot run ./absent");
}

#[tokio::test]
async fn arguments_reach_the_command_as_they_are() {
    let words = ["run", "--", "printf", "[%s]", "--config", "two words", "$HOME", ""];
    assert_eq!(Sandbox::new().run(&words).await.text(), "[--config][two words][$HOME][]");
}

#[tokio::test]
async fn signals_reach_the_command() {
    let sandbox = Sandbox::new();
    for (signal, status) in [(Signal::SIGTERM, 7), (Signal::SIGUSR1, 8), (Signal::SIGUSR2, 9)] {
        let trap = format!("trap 'exit {status}' {}", signal as i32);
        let agent = Agent::start(sandbox.command(&["run"]), &trap).await;
        agent.signal(signal);
        assert_eq!(agent.status().await, Some(status), "{signal}");
    }
}

#[tokio::test]
async fn under_nohup_the_command_still_ignores_a_hangup() {
    let sandbox = Sandbox::new();
    let mut nohup = sandbox.program("nohup");
    nohup.args([env!("CARGO_BIN_EXE_fetchgate"), "run", "--", "sh", "-c", "kill -HUP $$; exit 5"]);
    finish(&mut nohup).await.assert_exit(5);
}

#[tokio::test]
async fn the_proxy_raises_its_limit_on_open_files_and_leaves_the_commands_alone() {
    let sandbox = Sandbox::new();
    let mut shell = sandbox.program("sh");
    let lowered = "ulimit -Sn 100; exec \"$0\" run \"$@\"";
    shell.args(["-c", lowered, env!("CARGO_BIN_EXE_fetchgate")]);
    let agent = Agent::start(shell, "ulimit -Sn > limit").await;
    assert_eq!(sandbox.read("limit"), "100\n");
    let limits = format!("/proc/{}/limits", agent.run.id().unwrap());
    let is_raised = async || {
        let limits = std::fs::read_to_string(&limits).unwrap();
        let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
        line.split_whitespace().next() != Some("100")
    };
    until("the limit to rise", is_raised).await;
}

#[tokio::test]
async fn the_command_loses_the_policys_secrets_and_old_proxy_settings_and_keeps_the_rest() {
    let toml = "rule = [{ hosts = ['api.test'], credential = { env = 'API_KEY' } }]";
    let setup = Setup::new(&[], toml).await.env("API_KEY", "secret").env("OTHER", "kept");
    let setup = setup.env("no_proxy", "*").env("JAVA_TOOL_OPTIONS", "-Xmx1g");
    let printed = setup.run(&["run", "--", "env"]).await.assert_exit(0).text();
    let has = |start| printed.lines().any(|line| line.starts_with(start));
    assert!(has("OTHER=kept") && has("JAVA_TOOL_OPTIONS=-Xmx1g -Dhttp"), "{printed}");
    assert!(!has("API_KEY=") && !has("no_proxy=*"), "{printed}");
}

#[tokio::test]
async fn each_distinct_refusal_is_printed_once_and_counted_and_every_request_is_logged() {
    let origin = Origin::answering(|seen| match &*seen.target {
        "/missing" => Reply::status(404),
        _ => Reply::redirect("/other"),
    });
    let setup = Setup::new(&[&origin], "").await;
    let mut said = Vec::new();
    for quiet in [&[][..], &["--quiet"]] {
        let mut agent =
            Agent::start(setup.command(&[&["run", "--log", "audit.jsonl"], quiet].concat()), "")
                .await;
        for path in ["/a", "/b", "/missing", "/c"] {
            assert!(!agent.send(&origin, Request::get(origin.url(path))).await.is_success());
        }
        agent.send(&origin, Request::post(origin.url("/"), "")).await;
        drop(agent.run.stdin.take());
        let output = eventually("run to end", agent.run.wait_with_output()).await.unwrap();
        said.push(String::from_utf8(output.stderr).unwrap());
    }
    let [_policy, redirect, post, count] = said[0].lines().collect::<Vec<_>>()[..] else {
        panic!("{}", said[0])
    };
    assert!(
        redirect.contains("/a at 127.0.0.1: redirect_refused")
            && post.contains("method_not_allowed")
    );
    assert_eq!(
        count,
        "fetchgate: in all: 1 refused (method_not_allowed), 3 refused (redirect_refused)"
    );
    assert_eq!(said[1], "");
    assert_eq!(setup.sandbox.read("audit.jsonl").lines().count(), 10);
}

#[tokio::test]
async fn the_log_names_the_command_that_lets_a_running_agent_through() {
    let origin = Origin::serving(Reply::ok("ok"));
    let setup = Setup::new(&[&origin], "").await;
    let agent = Agent::start(setup.command(&["run"]), "").await;
    let post = || agent.send(&origin, Request::post(origin.url("/a"), "12345"));
    agent.send(&origin, Request::get(origin.url("/file"))).await.assert_ok("ok");
    for _ in 0..3 {
        post().await.assert_refused(403, "method_not_allowed");
    }
    let log = async || setup.run(&["log"]).await.assert_exit(0).text();
    until("the lines to be written", async || log().await.contains("3 x POST")).await;
    let summary = log().await;
    assert!(
        summary.contains("       4        3       0         0 B         2 B  files.test"),
        "{summary}"
    );
    let id = &summary.split_once("fetchgate allow ").unwrap().1[..6];
    setup.run(&["allow", id, "--yes"]).await.assert_exit(0);
    post().await.assert_ok("ok");

    for path in ["/b", "/c"] {
        agent
            .send(&origin, Request::post(origin.url(path), ""))
            .await
            .assert_refused(403, "method_not_allowed");
    }
    until("a command for each path", async || log().await.matches("1 x POST").count() == 2).await;

    setup.configure("policy.action = 'deny'");
    setup.sandbox.write("other.toml", "# another run's");
    setup.run(&["reload", "--config", "other.toml"]).await.assert_exit(1).assert_says("no daemon");
    post().await.assert_ok("ok");
    setup.run(&["reload"]).await.assert_exit(0);
    post().await.assert_refused(403, "host_denied");
    for file in files_under(&setup.sandbox.path("state/runs")) {
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn the_agent_can_neither_approve_itself_nor_reload_its_policy() {
    let origin = Origin::serving(Reply::ok("ok"));
    let setup = Setup::new(&[&origin], "").await;
    let script = r#"
        id=$(curl -s -d x "$1" | sed 's/.*fetchgate allow \([0-9a-f]*\).*/\1/')
        env -u FETCHGATE_URL "$0" allow "$id" --yes || echo -n "no "
        env -u FETCHGATE_URL "$0" reload || echo -n "no "
        curl -s -d x "$1" -o /dev/null -w '%{http_code}'"#;
    for (mode, why) in [("--no-isolate", "an agent cannot"), ("--quiet", "no running fetchgate")] {
        let (program, url) = (env!("CARGO_BIN_EXE_fetchgate"), origin.url("/"));
        let outcome = setup.run(&["run", mode, "--", "sh", "-c", script, program, &url]).await;
        assert_eq!(outcome.text(), "no no 403");
        // Where the system cannot isolate, the second is as the first.
        assert!(outcome.stderr.contains(why) || outcome.stderr.contains("not isolated"));
    }
}

#[tokio::test]
async fn the_links_listener_is_served_too() {
    let setup = Setup::new(&[], &format!("{LINKS}a2a.max_inline = 1")).await;
    let mut agent = Agent::start(setup.command(&["run"]), "").await;
    let mut notices = BufReader::new(agent.run.stderr.take().unwrap()).lines();
    let address = loop {
        let line = eventually("a notice", notices.next_line()).await.unwrap().unwrap();
        if let Some((_, address)) = line.split_once("links listener on ") {
            break address.parse().unwrap();
        }
    };
    let mut api = Connection::open(agent.proxy.parse().unwrap()).await;
    let body = api.send(Request::document("/v1/publish", r#"{"raw": "YWJj"}"#)).await.accepted();
    let link = Request::get(text(&body["document"]["url"]).replace("https://links.test", ""));
    Connection::open(address).await.send(link).await.assert_ok("abc");
}
