//! `fetchgate env`, and the variables that point a program at the proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Done, Failure, print};
use crate::config::{Client, Config, Source};
use crate::daemon::URL_VARIABLE;
use crate::observe::notice;
use crate::policy::Origin;
use crate::proxy::{TrustFile, TrustFiles};

pub const TOKEN_VARIABLE: &str = "FETCHGATE_TOKEN";

/// Print the environment variables that point a program at a running daemon
///
/// They name the proxy, and the certificate that the program has to trust.
#[derive(Args)]
#[command(after_help = "\
Examples:
  eval \"$(fetchgate env)\"
  fetchgate env --config fetchgate.toml --client invoices --format dotenv")]
pub struct Env {
    /// How to write them
    #[arg(long, value_enum, default_value_t = Format::Sh)]
    format: Format,

    /// Include the token of the [[client]] with this name in the policy file
    #[arg(long, value_name = "NAME")]
    client: Option<String>,

    /// Hosts that the program should reach directly, separated by commas
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    no_proxy: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Sh,
    Dotenv,
    Json,
}

impl Env {
    pub(super) fn run(self, source: &Source) -> Result<Done, Failure> {
        let config = source.load()?;
        let client = self.client.map(|name| client_named(&config, &name)).transpose()?;
        let trust = TrustFiles::at(&config.tls.publish_dir);
        if !trust.path(TrustFile::Bundle).exists() {
            notice(format_args!(
                "{} does not exist yet; `fetchgate serve` writes it",
                trust.path(TrustFile::Bundle).display()
            ));
        }
        let variables = variables([&config.listen.url(); 2], client, &trust, &self.no_proxy);
        let lines = |line: fn(&str, &str) -> String| {
            variables.iter().map(|(name, value)| line(name, value)).collect()
        };
        let text: String = match self.format {
            Format::Sh => lines(|name, value| format!("export {name}={}\n", shell_word(value))),
            Format::Dotenv => lines(|name, value| format!("{name}={}\n", dotenv_value(value))),
            Format::Json => {
                serde_json::to_string_pretty(&variables).map_err(std::io::Error::from)? + "\n"
            }
        };
        print(text)
    }
}

pub fn client_named<'a>(config: &'a Config, name: &str) -> Result<&'a Client, Failure> {
    let client = config.clients.iter().find(|client| client.name == name);
    client.ok_or_else(|| Failure::Usage(format!("no [[client]] is named {name:?}")))
}

/// From the URLs of the API and of the proxy: every spelling that a common client reads. `docs/http-clients.md` says who reads which.
pub fn variables(
    [api, url]: [&Origin; 2],
    client: Option<&Client>,
    trust: &TrustFiles,
    no_proxy: &str,
) -> BTreeMap<&'static str, String> {
    let path = |file| trust.path(file).display().to_string();
    let encode = |text| utf8_percent_encode(text, USERINFO);
    let userinfo =
        client.map(|client| format!("{}:{}@", encode(&client.name), encode(client.token.expose())));
    let proxy = format!("http://{}{}:{}", userinfo.unwrap_or_default(), url.host, url.port);

    let mut variables = BTreeMap::from([
        (URL_VARIABLE, api.to_string()),
        ("NODE_USE_ENV_PROXY", "1".to_owned()),
        ("WGETRC", path(TrustFile::Wgetrc)),
        ("JAVA_TOOL_OPTIONS", java_options(url, &path(TrustFile::JavaStore), no_proxy)),
    ]);
    variables.extend(PROXY.map(|name| (name, proxy.clone())));
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, no_proxy.to_owned())));
    variables.extend(BUNDLE.map(|name| (name, path(TrustFile::Bundle))));
    variables.extend(client.map(|client| (TOKEN_VARIABLE, client.token.expose().to_owned())));
    variables
}

/// The files of roots that the user's own variables name, which ours replace.
pub fn root_files() -> Vec<PathBuf> {
    // The system's roots are read from this one already.
    let names = BUNDLE.into_iter().filter(|&name| name != "SSL_CERT_FILE");
    let files: BTreeSet<_> = names.filter_map(std::env::var_os).map(PathBuf::from).collect();
    files.into_iter().filter(|file| file.is_file()).collect()
}

fn java_options(url: &Origin, trust_store: &str, no_proxy: &str) -> String {
    let direct = no_proxy.split(',').map(str::trim).filter(|host| !host.is_empty());
    let direct: Vec<_> = direct
        .map(|host| if host.starts_with('.') { format!("*{host}") } else { host.to_owned() })
        .collect();
    let properties = [
        ("http.proxyHost", url.host.bare()),
        ("http.proxyPort", url.port.to_string()),
        ("https.proxyHost", url.host.bare()),
        ("https.proxyPort", url.port.to_string()),
        // Even when empty: by default Java goes to loopback directly.
        ("http.nonProxyHosts", direct.join("|")),
        // Without this, Maven 3.9 reads none of the above.
        ("aether.connector.http.useSystemProperties", "true".to_owned()),
        ("javax.net.ssl.trustStore", trust_store.to_owned()),
    ];
    // The JVM splits at spaces and honours both kinds of quote, but has no escapes.
    let quoted = |value: String| match value
        .contains(|c: char| c.is_whitespace() || c == '"' || c == '\'')
    {
        true => format!("\"{}\"", value.replace('"', "\"'\"'\"")),
        false => value,
    };
    properties.map(|(name, value)| format!("-D{name}={}", quoted(value))).join(" ")
}

pub fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Bare where that is safe, since `docker run --env-file` takes quotes literally.
fn dotenv_value(value: &str) -> String {
    if value.chars().all(|c| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c)) {
        return value.to_owned();
    }
    if !value.contains(['\'', '\n', '\\']) {
        return format!("'{value}'");
    }
    let escape = |c| match c {
        '\n' => "\\n".to_owned(),
        '"' | '\\' | '$' | '`' => format!("\\{c}"),
        _ => c.to_string(),
    };
    format!("\"{}\"", value.chars().map(escape).collect::<String>())
}

const USERINFO: &percent_encoding::AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const PROXY: [&str; 8] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];

const BUNDLE: [&str; 14] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "MAMBA_SSL_VERIFY",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
