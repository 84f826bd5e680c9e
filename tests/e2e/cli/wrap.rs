//! `wrap`

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use serde_json::{Value, json};

use crate::harness::{Outcome, Sandbox, finish};

#[tokio::test]
async fn servers_are_wrapped_in_the_files_own_layout_and_tools_is_added() {
    let before = r#"{
  // Mine.
  "mcpServers": {
    "files": {
      "command": "npx",
      "args": [
        "server", // pinned
      ],
      "env": { "KEY": "hunter2" }
    },
    "time": {
      "command": "time-server"
    }
  }
}
"#;
    let after = r#"{
  // Mine.
  "mcpServers": {
    "files": {
      "command": "FETCHGATE",
      "args": [
        "mcp",
        "--",
        "npx",
        "server", // pinned
      ],
      "env": { "KEY": "hunter2" }
    },
    "time": {
      "command": "FETCHGATE",
      "args": [ "mcp", "--", "time-server" ]
    },
    "fetchgate": { "command": "FETCHGATE", "args": ["tools", "--max-redirects", "5"] }
  }
}
"#;
    let home = home_with("a.json", before);
    let report = wrap(&home, &["a.json"]).await.assert_exit(0).text();
    assert_eq!(home.read("a.json"), after.replace("FETCHGATE", FETCHGATE));
    assert!(report.contains("\n  files: wrapped\n") && report.contains("\"--dir\""), "{report}");
}

#[tokio::test]
async fn json_in_any_layout_is_wrapped_once_and_undone_to_the_byte() {
    let entries = [
        r#"{"command":"s"}"#,
        r#"{"command": "s", "args": []}"#,
        r#"{ "args": [ ], "command": "\u0073" }"#,
        "{\n\t\"command\": \"s\" , // a, b\n\t\"env\": {},\n}",
        "{\"command\": \"s\", \"args\": [\n  // none, yet\n]}",
    ];
    for (entry, end) in entries.into_iter().zip(["", ",", " /* , */ ", " // é\n", ",\n"]) {
        for text in as_saved(&format!("{{\"mcpServers\": {{\"s\": {entry}{end}}}}}")) {
            let wrapped = round_trip(".mcp.json", &text).await;
            assert_eq!(wrapped["mcpServers"]["s"]["args"], json!(["mcp", "--", "s"]), "{text}");
            assert_eq!(wrapped["mcpServers"]["fetchgate"], tools(), "{text}");
        }
    }
}

#[tokio::test]
async fn toml_in_any_layout_is_wrapped_once_and_undone_to_the_byte() {
    let layouts = [
        "[mcp_servers.s]\ncommand = 's' # mine",
        "[mcp_servers.s]\n  command = \"s\"\n  args = []\n\n[mcp_servers.s.env]\nA = 'b'\n\n# end",
        "[mcp_servers]\ns = { command = 's' }",
        "[mcp_servers]\ns.command = '''s'''\ns.env.A = 'b'\n\n",
        "mcp_servers.\"s\".command = 's'",
        "mcp_servers = { s = { command = 's', args = [] } }\n[projects.'/a']\ntrust_level = 'x'",
    ];
    for text in layouts.into_iter().flat_map(as_saved) {
        let wrapped = round_trip("a.TOML", &text).await;
        assert_eq!(wrapped["mcp_servers"]["s"]["args"], json!(["mcp", "--", "s"]), "{text}");
        assert_eq!(wrapped["mcp_servers"]["fetchgate"], tools(), "{text}");
    }
}

#[tokio::test]
async fn a_file_with_no_servers_gets_tools_in_its_clients_shape() {
    let json = ["{}", "{\n}", "{\n  \"a\": 1\n}", r#"{"mcpServers": {}}"#, r#"{"mcpServers":{ }}"#];
    for text in json.into_iter().flat_map(as_saved) {
        assert_eq!(round_trip(".mcp.json", &text).await["mcpServers"]["fetchgate"], tools());
    }
    for text in ["", "model = 'a'", "[mcp_servers]", "mcp_servers = {}"].map(as_saved).concat() {
        let wrapped = round_trip(".codex/config.toml", &text).await;
        assert_eq!(wrapped["mcp_servers"]["fetchgate"], tools());
    }
    assert_eq!(round_trip(".vscode/mcp.json", "{}").await["servers"]["fetchgate"]["type"], "stdio");
}

#[tokio::test]
async fn claude_codes_servers_for_each_project_are_wrapped_too() {
    let server = json!({"type": "stdio", "command": "s", "args": ["a"], "env": {}});
    let text = json!({"projects": {"/a": {"mcpServers": {"s": server}}, "/b": {"mcpServers": {}}}});
    let wrapped = round_trip(".claude.json", &format!("{text:#}")).await;
    assert_eq!(
        wrapped["projects"]["/a"]["mcpServers"]["s"]["args"],
        json!(["mcp", "--", "s", "a"])
    );
    assert_eq!(wrapped["projects"]["/b"]["mcpServers"], json!({}));
    assert_eq!(wrapped["mcpServers"]["fetchgate"], tools());
}

#[tokio::test]
async fn a_folder_named_fetchgate_does_not_pass_for_the_relay() {
    let text = r#"{"servers": {"s": {"command": "uv", "args": ["/fetchgate", "run", "mcp"]}}}"#;
    assert_eq!(round_trip("a.json", text).await["servers"]["s"]["command"], FETCHGATE);
}

#[tokio::test]
async fn a_binary_under_another_name_wraps_nothing() {
    let home = home_with("a.json", ONE_SERVER);
    symlink(FETCHGATE, home.path("gate")).unwrap();
    let mut command = home.program(home.path("gate").to_str().unwrap());
    let outcome = finish(command.args(["wrap", "a.json"]).env_remove("PATH")).await;
    outcome.assert_exit(1).assert_says("rename it to fetchgate");
    assert_eq!(home.read("a.json"), ONE_SERVER);
}

#[tokio::test]
async fn what_cannot_be_wrapped_with_certainty_is_left_alone_with_the_reason() {
    let cases = [
        (r#"{"url": "https://a.test/hunter2"}"#, "it is remote"),
        (r#"{"httpUrl": "https://a.test", "command": "s"}"#, "it is remote"),
        (r#"{"type": "hunter2", "command": "s"}"#, "its type is not stdio"),
        (r#""hunter2""#, "it has no command"),
        (r#"{"command": ["s", "hunter2"]}"#, "its command is not a string"),
        (r#"{"command": "s --key hunter2"}"#, "put any arguments in args"),
        (r#"{"command": "s", "args": "hunter2"}"#, "its args are not a list"),
        (r#"{"command": "s", "args": [1]}"#, "its args are not all strings"),
        (r#"{"command": "s", "command": "t"}"#, "\"command\" is repeated"),
        (r#"{"command": "s"}, "s": {"command": "t"}"#, "\"s\" is repeated"),
        (r#"{"command": "s", "sandboxEnabled": true}"#, "sandbox"),
        (r#"{"command": "s", "experimental_environment": "remote"}"#, "another machine"),
        (r#"{"command": "fetchgate", "args": ["mcp", "--", "s"]}"#, "already runs"),
        (r#"{"command": "fetchgate", "args": ["--verbose", "mcp", "s"]}"#, "already runs"),
        (r#"{"command": "sh", "args": ["-c", "fetchgate mcp -- s"]}"#, "already runs"),
    ];
    for (entry, reason) in cases {
        let text = format!(r#"{{"servers": {{"s": {entry}, "fetchgate": {{"url": "a"}}}}}}"#);
        let home = home_with("a.json", &text);
        let report = wrap(&home, &["a.json"]).await.assert_exit(0).text();
        assert!(report.contains(reason) && report.contains("fetchgate is taken"), "{report}");
        wrap(&home, &["--undo", "a.json"]).await.assert_exit(0);
        assert_eq!(home.read("a.json"), text);
    }
}

#[tokio::test]
async fn a_file_that_is_not_understood_stays_and_the_next_is_still_wrapped() {
    let cases = [
        ("a.json", "{\n\"a\": hunter2}", "a.json: line 2 is not JSON"),
        ("a.json", "", "no JSON object"),
        ("a.json", r#"{"name": "a package"}"#, "needs one table mcpServers or servers"),
        ("a.json", r#"{"servers": []}"#, "servers is not a table"),
        ("a.json", r#"{"servers": {}, "servers": {}}"#, "is repeated"),
        ("a.toml", "\na = hunter2", "a.toml: line 2 is not TOML"),
        ("a.toml", "mcp_servers = { s.command = 's' }", "dotted keys inside braces"),
    ];
    for (name, text, reason) in cases {
        let home = home_with(name, text);
        home.write(".mcp.json", "{}");
        wrap(&home, &[name, ".mcp.json"]).await.assert_exit(2).assert_says(reason);
        assert_eq!(home.read(name), text);
        assert_eq!(parsed(&home, ".mcp.json")["mcpServers"]["fetchgate"], tools());
    }
    wrap(&Sandbox::new(), &["a.json"]).await.assert_exit(1).assert_says("cannot read a.json");
}

#[tokio::test]
async fn undo_keeps_what_the_user_wrote_in_between() {
    let home = home_with("a.json", ONE_SERVER);
    wrap(&home, &["a.json"]).await.assert_exit(0);
    let wrapped = home.read("a.json");
    let edits = [
        (r#""5"]"#, r#""5", "--dir", "/a"]"#, "by hand"),
        (r#""5"]"#, r#""5"], "env": {"A": "b"}"#, "by hand"),
        (r#""5"]"#, r#""5" /* mine */]"#, "a comment"),
        (r#""mcp", "#, r#""mcp", "--guard", "#, "by hand"),
        (r#""mcp", "#, r#""mcp", /* mine */ "#, "a comment"),
        (r#""a"]"#, r#""a", "b"]"#, "unwrapped"),
        (r#" "fetchgate":"#, " // mine, too\n\"fetchgate\":", "removed"),
    ];
    for (old, new, said) in edits {
        home.write("a.json", wrapped.replace(old, new));
        let report = wrap(&home, &["--undo", "a.json"]).await.assert_exit(0).text();
        let kept = new.trim_end_matches("\"fetchgate\":");
        assert!(report.contains(said) && home.read("a.json").contains(kept), "{new}: {report}");
    }
}

#[tokio::test]
async fn undo_works_after_the_client_has_rewritten_the_file() {
    let home = home_with("a.json", ONE_SERVER);
    wrap(&home, &["a.json"]).await.assert_exit(0);
    // The keys come out sorted, so the added entry is now the first.
    home.write("a.json", format!("{:#}", parsed(&home, "a.json")));
    wrap(&home, &["--undo", "a.json"]).await.assert_exit(0);
    assert_eq!(home.read("a.json"), format!("{:#}", ONE_SERVER.parse::<Value>().unwrap()));
}

#[tokio::test]
async fn config_and_state_dir_are_carried_as_full_paths_and_can_be_changed() {
    let home = home_with("a.json", ONE_SERVER);
    home.write("policy.toml", "# The built-in policy.");
    wrap(&home, &["a.json", "--config", "missing.toml"]).await.assert_exit(2);
    assert_eq!(home.read("a.json"), ONE_SERVER);
    wrap(&home, &["a.json", "--state-dir", "old"]).await.assert_exit(0);
    wrap(&home, &["a.json", "--state-dir", "new", "--config", "policy.toml"]).await.assert_exit(0);
    wrap(&home, &["a.json"]).await.assert_exit(0);

    let folder = home.path("").canonicalize().unwrap();
    let (config, state) = (folder.join("policy.toml"), folder.join("new"));
    let servers = &parsed(&home, "a.json")["mcpServers"];
    let relay = json!(["mcp", "--config", config, "--state-dir", state, "--", "s", "a"]);
    let tools = json!(["tools", "--config", config, "--state-dir", state, "--max-redirects", "5"]);
    assert_eq!([&servers["s"]["args"], &servers["fetchgate"]["args"]], [&relay, &tools]);
    let report = wrap(&home, &["--undo", "a.json"]).await.assert_exit(0).text();
    assert!(report.contains("dropped --config"), "{report}");
    assert_eq!(home.read("a.json"), ONE_SERVER);
}

#[tokio::test]
async fn a_second_wrap_mends_the_path_and_prefers_a_link_on_the_search_path() {
    let home = home_with("a.json", ONE_SERVER);
    wrap(&home, &["a.json"]).await.assert_exit(0);
    let changed = home.read("a.json").replace(r#""5""#, r#""9""#);
    home.write("a.json", &changed);
    let link = home.path("fetchgate");
    symlink(FETCHGATE, &link).unwrap();
    let mut command = home.program(FETCHGATE);
    finish(command.args(["wrap", "a.json"]).env("PATH", home.path(""))).await.assert_exit(0);
    assert_eq!(home.read("a.json"), changed.replace(FETCHGATE, link.to_str().unwrap()));
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_names_stay_text() {
    let text = r#"{"servers": {"a\u001b[2J\n": {"command": "s", "args": ["hunter2"]}}}"#;
    let home = home_with("a.json", text);
    let report = wrap(&home, &["--dry-run", "a.json"]).await.assert_exit(0).text();
    assert!(
        report.contains(r"a\u{1b}[2J\n: wrapped") && report.contains("not written"),
        "{report}"
    );
    assert_eq!(home.read("a.json"), text);
}

#[tokio::test]
async fn a_link_a_mode_and_an_owner_are_kept_and_a_read_only_file_is_refused() {
    let home = home_with("dotfiles/a.json", ONE_SERVER);
    let target = home.path("dotfiles/a.json");
    symlink(&target, home.path("a.json")).unwrap();
    fs::set_permissions(&target, Permissions::from_mode(0o440)).unwrap();
    wrap(&home, &["a.json"]).await.assert_exit(1).assert_says("read-only");

    fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
    // Only root can give a file away.
    _ = chown(&target, Some(1234), Some(1234));
    let access = || target.metadata().map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
    let before = access();
    wrap(&home, &["a.json"]).await.assert_exit(0);
    assert_eq!(parsed(&home, "dotfiles/a.json")["mcpServers"]["fetchgate"], tools());
    assert_eq!(access(), before);
    assert!(home.path("a.json").is_symlink());
}

#[tokio::test]
async fn with_no_file_it_lists_the_users_and_the_projects_configurations() {
    let home = Sandbox::new();
    assert!(wrap(&home, &[]).await.assert_exit(0).text().starts_with("No MCP client"));
    wrap(&home, &["--undo"]).await.assert_exit(2);
    let apps = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let files = [
        ("Claude Desktop", &*format!("{apps}/Claude/claude_desktop_config.json")),
        ("Claude Code", ".claude.json"),
        ("Claude Code", "project/.mcp.json"),
        ("Cursor", ".cursor/mcp.json"),
        ("VS Code", &format!("{apps}/Code/User/mcp.json")),
        ("VS Code", "project/.vscode/mcp.json"),
        ("Codex", "moved/config.toml"),
        ("Gemini CLI", ".gemini/settings.json"),
    ];
    files.iter().for_each(|(_, file)| write(&home, file, ""));
    let mut command = home.command(&["wrap"]);
    command.current_dir(home.path("project")).env("CODEX_HOME", home.path("moved"));
    let list = finish(&mut command).await.assert_exit(0).text();
    assert_eq!(list.lines().count(), files.len() + 1, "{list}");
    for (line, (client, file)) in list.lines().zip(files) {
        assert!(line.starts_with(client) && line.ends_with(file), "{list}");
    }
}

/// Wraps twice and undoes. Returns what a client would have read in between.
async fn round_trip(name: &str, text: &str) -> Value {
    let home = home_with(name, text);
    wrap(&home, &[name]).await.assert_exit(0);
    let (wrapped, value) = (home.read(name), parsed(&home, name));
    if text.contains("\r\n") {
        assert!(!wrapped.replace("\r\n", "").contains('\n'), "{wrapped:?}");
    }
    assert!(wrap(&home, &[name]).await.assert_exit(0).text().contains("nothing to change"));
    assert_eq!(home.read(name), wrapped);
    wrap(&home, &["--undo", name]).await.assert_exit(0);
    assert_eq!(home.read(name), text, "{wrapped}");
    value
}

/// Also checks that the secret in the samples is never printed.
async fn wrap(home: &Sandbox, args: &[&str]) -> Outcome {
    let outcome = finish(home.program(FETCHGATE).env_remove("PATH").arg("wrap").args(args)).await;
    assert!(!(outcome.text() + &outcome.stderr).contains("hunter2"), "{outcome:?}");
    outcome
}

/// With no final line break, with one, and as Windows saves it.
fn as_saved(text: &str) -> [String; 3] {
    [text.to_owned(), format!("{text}\n"), format!("\u{feff}{text}\n").replace('\n', "\r\n")]
}

fn home_with(name: &str, text: &str) -> Sandbox {
    let home = Sandbox::new();
    write(&home, name, text);
    home
}

fn write(home: &Sandbox, name: &str, text: &str) {
    fs::create_dir_all(home.path(name).parent().unwrap()).unwrap();
    home.write(name, text);
}

fn parsed(home: &Sandbox, name: &str) -> Value {
    let text = home.read(name);
    if name.to_lowercase().ends_with(".toml") {
        return toml::from_str(&text).unwrap();
    }
    jsonc_parser::parse_to_serde_value(&text, &Default::default()).unwrap()
}

fn tools() -> Value {
    json!({"command": FETCHGATE, "args": ["tools", "--max-redirects", "5"]})
}

const FETCHGATE: &str = env!("CARGO_BIN_EXE_fetchgate");

const ONE_SERVER: &str = r#"{"mcpServers": {"s": {"command": "s", "args": ["a"]}}}"#;
