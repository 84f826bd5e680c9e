//! The policies in `config/` load, and do what their comments say.

use std::path::Path;

use crate::harness::{Outcome, Sandbox, finish};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config");

async fn under(policy: impl AsRef<Path>, args: &[&str]) -> Outcome {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(args);
    command.env("FETCHGATE_CONFIG", Path::new(FOLDER).join(policy));
    let secrets = ["PEER_TOKEN", "INVOICES_TOKEN", "RESEARCH_TOKEN", "PROXY_PASSWORD"];
    finish(command.envs(secrets.map(|name| (name, name)))).await
}

#[tokio::test]
async fn every_example_policy_loads() {
    let policies: Vec<_> = ["", "presets"]
        .iter()
        .flat_map(|it| Path::new(FOLDER).join(it).read_dir().unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    assert!(policies.len() >= 8);
    for policy in policies {
        under(policy, &["check"]).await.assert_exit(0);
    }
}

/// With `--address`, `explain` neither resolves nor connects.
#[tokio::test]
async fn the_examples_allow_and_refuse_what_they_say() {
    let table = "
        laptop      https://files.example.net/a     8.8.8.8     fetch
        laptop      https://router.example.net/     192.168.1.1 address_blocked
        laptop      http://localhost:11434/api/chat 127.0.0.1   api --method POST
        laptop      http://localhost:8080/          127.0.0.1   scheme_not_allowed
        laptop      https://git.example.com/team/project.git/git-receive-pack 8.8.8.8 method_not_allowed --method POST
        allow-list  https://files.example.net/a     8.8.8.8     host_denied
        allow-list  https://api.example.com/        8.8.8.8     model
        allow-list  https://agent.example.org/a2a   8.8.8.8     api --method POST
        allow-list  https://agent.example.org/a2a   8.8.8.8     host_denied
        corporate   https://objects.corp.example:9000/invoices/a 10.20.1.1  fetch --client invoices
        corporate   https://objects.corp.example:9000/invoices/a 10.20.99.1 address_blocked --client invoices
        corporate   https://objects.corp.example:9000/payroll/a  10.20.1.1  port_not_allowed --client invoices
        corporate   https://objects.corp.example:9000/invoices/a 10.20.1.1  port_not_allowed --client research";
    for row in table.trim().lines() {
        let words: Vec<_> = row.split_whitespace().collect();
        let [policy, url, address, verdict, flags @ ..] = &words[..] else { panic!("{row}") };
        let args = [&["explain", "--json", url, "--address", address], flags].concat();
        let said = under(format!("{policy}.toml"), &args).await.json();
        assert_eq!(
            said[if said["allowed"] == true { "action" } else { "code" }],
            *verdict,
            "{row}"
        );
    }
}
