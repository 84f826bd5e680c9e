//! This same program, run again as `fetchgate serve`.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::Result;

pub struct Daemon {
    pub process: Child,
    /// It knows only the proxy's address and CA.
    pub proxied_client: reqwest::Client,
    pub relay_url: String,
}

impl Daemon {
    pub async fn start(folder: &Path, policy: &str, agent_port: u16) -> Result<Self> {
        std::fs::write(folder.join("policy.toml"), policy)?;
        let mut process = Command::new(std::env::current_exe()?)
            .args(["serve", "--listen", "127.0.0.1:0", "--a2a", &format!("0:{agent_port}")])
            .args(["--config", "policy.toml", "--state-dir", "state"])
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut stderr = BufReader::new(process.stderr.as_mut().ok_or("no stderr")?).lines();
        let (mut relay_url, mut last_words) = (None, String::new());
        let proxy_url = loop {
            let line = stderr.next_line().await?.ok_or(format!("no proxy: {last_words}"))?;
            if let Some((_, address)) = line.split_once("a2a listener on ") {
                relay_url = address.split_whitespace().next().map(|it| format!("http://{it}/"));
            }
            match line.split_once("listening on ") {
                Some((_, url)) => break url.to_owned(),
                None => last_words = line,
            }
        };
        let ca = std::fs::read(folder.join("state/public/ca.pem"))?;
        #[expect(clippy::disallowed_methods, reason = "this client goes through the proxy")]
        let proxied_client = reqwest::Client::builder()
            .proxy(reqwest::Proxy::all(proxy_url)?)
            .tls_certs_only([reqwest::Certificate::from_pem(&ca)?])
            .build()?;
        Ok(Self { process, proxied_client, relay_url: relay_url.ok_or("no A2A relay")? })
    }
}
