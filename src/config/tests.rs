use std::fs;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::policy::{Action, Purpose, Settings};

fn source() -> Source {
    Source { state_dir: Some("/state".into()), ..Source::default() }
}

fn error(toml: &str) -> String {
    source().parse(toml).expect_err(toml).to_string()
}

fn settings_for(config: &Config, url: &str) -> Settings {
    let target = Target::parse(url).unwrap();
    config.policy.decide(&target, &http::Method::GET, None, Purpose::Service).rule.settings.clone()
}

/// A source whose file would be in a folder that holds `files`.
fn beside(files: &[(&str, &str)]) -> (TempDir, Source) {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let file = Some(folder.path().join("fetchgate.toml"));
    (folder, Source { file, ..Source::default() })
}

#[test]
fn the_annotated_default_is_the_built_in_one() {
    let annotated = Config { text: String::new(), ..source().parse(DEFAULT_FILE).unwrap() };
    assert_eq!(annotated, source().parse("").unwrap());
}

#[test]
fn the_annotated_default_and_the_manual_name_every_key() {
    let manual = include_str!("../../docs/configuration.md");
    let keys = include_str!("file.rs").split_once("\n    Listen {").unwrap().1.lines();
    let keys: Vec<_> = keys.filter_map(|line| Some(line.split_once(": ")?.0.trim())).collect();
    assert!(keys.contains(&"max_size"));
    for key in keys {
        assert!(DEFAULT_FILE.contains(&format!("{key} = ")), "the default lacks {key}");
        assert!(manual.contains(&format!("`{key}`")), "the manual lacks {key}");
    }
}

#[test]
fn a_mistake_gets_its_line_column_and_likely_fix() {
    for (toml, place, fix) in [
        ("[polcy]", "1:2", "did you mean \"policy\"?"),
        ("[policy]\nmax-size = 1", "2:1", "did you mean \"max_size\"?"),
        ("\u{feff}[policy]\r\n\tMAX_SIZE = 1", "2:2", "did you mean \"max_size\"?"),
        ("[policy]\naction = 'tunel'", "2:10", "did you mean \"tunnel\"?"),
        ("[policy]\naction = 'block'", "2:10", "fetch, browse, api, a2a, model, tunnel, deny"),
        ("[policy]\nmax_size = '50M'", "2:12", "such as \"50MiB\""),
        ("[policy]\ntimeout = 30", "2:11", "\"30s\""),
        ("[policy]\ntimeout = '0s'", "2:11", "above zero"),
        ("[policy]\nmax_redirects = 300", "2:17", "from 0 to 255"),
        ("[policy]\nallow_http = 'yes'", "2:14", "true or false"),
        ("[policy]\nports = [443, 0]", "2:15", "from 1 to 65535"),
        ("[policy]\ntypes = 'image/*'", "2:9", "in [brackets]"),
        ("[policy]\ntypes = ['pdf']", "2:10", "\"application/pdf\""),
        ("[policy]\nallow_networks = ['10.*']", "2:19", "\"10.20.0.0/16\""),
        ("[policy]\nhosts = ['a.test']", "2:9", "belongs in a [[rule]]"),
        ("[rule]\nhosts = ['a.test']", "1:1", "two brackets"),
        ("[[rule]]\nhosts = ['https://a.test']", "2:10", "no scheme or path"),
        ("[[rule]]\nname = ''", "2:8", "cannot be empty"),
        ("[[rule]]\nname = 'policy'", "2:8", "a rule's name cannot"),
        ("[[rule]]\nhosts = []", "2:9", "leave the key out"),
        ("[[rule]]\npaths = ['/a/*.pdf']", "2:10", "only as whole segments"),
        ("[[rule]]\nclients = ['a']", "2:12", "no [[client]] has this name"),
        ("[[rule]]\nforward_authorization = true", "1:1", "must name its hosts"),
        ("[[rule]]\naction = 'tunnel'\npaths = ['/a']", "1:1", "use action = \"api\""),
        ("[[rule]]\npaths = ['/a']\n[[rule]]\naction = 'tunnel'", "3:1", "put the tunnel first"),
        ("[[client]]\nname = 'a'", "1:1", "a name and a token"),
        ("[listen]\nproxy = 'localhost:3128'", "2:9", "\"127.0.0.1:3128\""),
        ("[listen]\nproxy = '0.0.0.0:3128'", "2:9", "set url = "),
        ("[listen]\nlinks = '127.0.0.1:8443'", "2:9", "set base_url"),
        ("[dns]\nnat64_prefixes = ['2001:db8::/33']", "2:19", "32, 40, 48, 56, 64 or 96"),
        ("[tls]\nextra_roots = ['missing.pem']", "2:16", "missing.pem"),
        ("[tls]\nca_cert = 'ca.pem'", "2:11", "set both ca_cert and ca_key"),
        ("[upstream]\nproxy = 'https://proxy.test'", "2:9", "write http://"),
        ("[limits]\nconnections = 0", "2:15", "above zero"),
        ("[store]\nlocation = 'gs://bucket'", "2:12", "s3://bucket/prefix"),
        ("[store]\nretention = '31d'", "2:13", "max_retention (30d)"),
    ] {
        let error = error(toml);
        let is_right =
            error.starts_with(&format!("fetchgate.toml:{place}: ")) && error.contains(fix);
        assert!(is_right, "{toml:?} gave {error}");
    }
}

#[test]
fn a_secret_written_into_the_file_is_refused_and_not_repeated() {
    for toml in [
        "[[client]]\nname = 'a'\ntoken = 'TOPSECRET'",
        "[[client]]\nname = 'a'\ntoken = TOPSECRET",
        "[[client]]\nname = 'a'\ntoken = { value = 'TOPSECRET' }",
        "[[rule]]\ncredential = 'Bearer TOPSECRET'",
        "[upstream]\nproxy = 'http://user:TOPSECRET@proxy.test'",
        "[links]\nkey = 'TOPSECRET'",
    ] {
        assert!(!error(toml).contains("TOPSECRET"), "{}", error(toml));
    }
}

#[test]
fn a_secret_file_is_read_as_editors_save_it_and_never_printed() {
    let (_folder, source) = beside(&[("token", "\u{feff}TOPSECRET\r\n")]);
    let toml = "[[client]]\nname = 'a'\ntoken = { file = 'token' }\n\
                [[rule]]\nhosts = ['a.test']\ncredential = { prefix = 'Bearer ', file = 'token' }";
    let config = source.parse(&format!("state_dir = 'state'\n{toml}")).unwrap();
    assert_eq!(config.client_with(&Secret::new("TOPSECRET")).unwrap().name, "a");
    assert!(config.client_with(&Secret::new("TOPSECRE")).is_none());
    assert!(!format!("{config:?}").contains("TOPSECRET"));
}

#[test]
fn relative_paths_start_at_the_files_folder() {
    let (folder, source) = beside(&[]);
    let config = source.parse("state_dir = 'state'\nlog.file = 'audit.jsonl'").unwrap();
    assert_eq!(config.log.file, Some(folder.path().join("audit.jsonl")));
    assert_eq!(config.tls.publish_dir, folder.path().join("state/public"));
    assert_eq!(config.store.location, Location::Folder(folder.path().join("state/files")));
}

#[test]
fn a_rule_replaces_the_keys_it_sets_but_adds_to_deny_networks() {
    let toml = "[policy]\nmax_size = 5\nports = [1]\ndeny_networks = ['10.0.0.0/8']\n\
                [[rule]]\nports = [2]\ndeny_networks = ['8.8.8.8']";
    let settings = settings_for(&source().parse(toml).unwrap(), "https://a.test/");
    assert_eq!((settings.max_size, settings.ports), (Size(5), vec![2]));
    assert_eq!(format!("{:?}", settings.deny_networks.concat()), "[10.0.0.0/8, 8.8.8.8/32]");
}

#[test]
fn rules_share_the_policy_tables_lists_of_networks() {
    let toml = "[policy]\nallow_networks = ['10.0.0.0/8']\ndeny_networks = ['10.1.0.0/16']\n\
                [[rule]]\ndeny_networks = ['8.8.8.8']";
    let config = source().parse(toml).unwrap();
    let (base, rule) = (config.default_settings(), &config.policy.rules()[0].settings);
    assert!(Arc::ptr_eq(&base.allow_networks, &rule.allow_networks));
    assert!(Arc::ptr_eq(&base.deny_networks[0], &rule.deny_networks[0]));
}

#[test]
fn two_clients_cannot_share_a_name_or_a_token() {
    let (_folder, source) = beside(&[("1", "one"), ("2", "two")]);
    for (name, token, why) in [("a", 2, "has this name"), ("b", 1, "has the same token")] {
        let toml = format!(
            "state_dir = 'state'\nclient = [{{ name = 'a', token = {{ file = '1' }} }}, \
             {{ name = '{name}', token = {{ file = '{token}' }} }}]"
        );
        let error = source.parse(&toml).unwrap_err().to_string();
        assert!(error.ends_with(why), "{error}");
    }
}

#[test]
fn flags_override_the_policy_table_but_come_after_the_files_rules() {
    let tunnel = vec!["*.test".parse().unwrap()];
    let source = Source { max_size: Some(Size(2)), tunnel, ..source() };
    let config =
        source.parse("policy.max_size = 1\n[[rule]]\nhosts = ['a.test']\nmax_size = 3").unwrap();
    let gist = |url| (settings_for(&config, url).action, settings_for(&config, url).max_size);
    assert_eq!(gist("https://a.test/"), (Action::Fetch, Size(3)));
    assert_eq!(gist("https://b.test/"), (Action::Tunnel, Size(2)));
    assert_eq!(gist("https://c.example/"), (Action::Fetch, Size(2)));
}

#[test]
fn the_default_budgets_grow_with_the_limits_that_they_would_undercut() {
    let budgets = |toml: &str| {
        let limits = source().parse(toml).unwrap().limits;
        [limits.memory, limits.bytes_per_document].map(|size| size.to_string())
    };
    assert_eq!(budgets(""), ["512MiB", "1GiB"]);
    let raised =
        "rule = [{ hosts = ['big.test'], max_size = '5GiB' }]\nlimits.json_body = '1GiB'\n";
    assert_eq!(budgets(raised), ["2GiB", "5GiB"]);
    assert_eq!(
        budgets(&format!("{raised}limits.memory = '16MiB'\nlimits.bytes_per_document = 7")),
        ["16MiB", "7B"]
    );
    assert!(error("limits.memory = 512").contains("at least 16MiB"));
    assert!(error("limits.threads = 0").contains("from 1 to 256"));
}

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, millis) in
        [("500ms", 500), ("1.5 s", 1500), ("5m", 300_000), ("2H", 7_200_000), ("0s", 0)]
    {
        assert_eq!(text.parse(), Ok(HumanDuration(Duration::from_millis(millis))), "{text}");
    }
    for text in ["", "30", "s", "-1s", "1h30m", "1,5s", "1y", "infs", "1e30d"] {
        assert!(text.parse::<HumanDuration>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Hints rely on this.
    #[test]
    fn a_printed_size_or_duration_reads_back_the_same(count in 0..4096u64, unit in 0..4u32) {
        for size in [Size(count * 1024u64.pow(unit)), Size(count * 1000u64.pow(unit))] {
            prop_assert_eq!(size.to_string().parse(), Ok(size));
        }
        for span in [count, count * 1000 * 60u64.pow(unit)].map(|ms| HumanDuration(Duration::from_millis(ms))) {
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn a_slip_anywhere_in_the_file_loads_or_is_located(at in 0..DEFAULT_FILE.len(), slip in "[ -~é\n]") {
        let text = format!("{}{slip}{}", &DEFAULT_FILE[..at], &DEFAULT_FILE[at + 1..]);
        if let Err(error) = source().parse(&text) {
            let error = error.to_string();
            prop_assert!(error.split(':').skip(1).take(2).all(|n| n.parse::<u16>().is_ok()), "{error}");
        }
    }
}

#[test]
fn the_browse_flag_and_its_file_are_the_same_policy() {
    let source = || Source { tunnel: vec!["model.test".parse().unwrap()], ..source() };
    let flag = Source { browse: true, max_size: "10GiB".parse().ok(), ..source() };
    let (flag, file) = (
        flag.parse("").unwrap(),
        source().parse(include_str!("../../config/browse.toml")).unwrap(),
    );
    let unnamed = |config: &Config| -> Vec<_> {
        let rules = config.policy.rules().iter().chain([config.policy.fallback()]);
        rules.map(|rule| crate::policy::Rule { name: None, ..(**rule).clone() }).collect()
    };
    assert_eq!(unnamed(&flag), unnamed(&file));
}

#[test]
fn the_browse_flag_raises_the_size_limit_for_the_agent_and_not_for_its_peers() {
    let config = Source { browse: true, ..source() }.parse("").unwrap();
    let limits = [Purpose::Service, Purpose::PeerFile].map(|purpose| {
        let url = Target::parse("https://files.test/a").unwrap();
        config.policy.decide(&url, &http::Method::GET, None, purpose).rule.max_size()
    });
    assert_eq!(limits, [Size::mib(10 << 10), Size::mib(50)]);
    assert_eq!(config.default_settings().max_size, Size::mib(50));
}

#[test]
fn flags_and_a_file_add_to_a_preset_and_a_closed_policy_stays_closed() {
    let run = Some(Run { forward: vec!["5432".parse().unwrap()], ..Run::default() });
    let source = Source { preset: "Codex".parse().ok(), run, ..source() };
    let action = |config: &Config, url| {
        let url = Target::parse(url).unwrap();
        config.policy.decide(&url, &http::Method::GET, None, Purpose::Service).action
    };
    let denial = "[[rule]]\nhosts = ['chatgpt.com']\naction = 'deny'";
    let config = source.parse(&format!("{DEFAULT_FILE}\n{denial}")).unwrap();
    let hosts =
        ["https://a.test", "https://api.openai.com", "https://chatgpt.com/backend-api/codex"];
    assert_eq!(
        hosts.map(|url| action(&config, url)),
        [Action::Browse, Action::Model, Action::Deny]
    );
    assert!(config.run.nested && config.run.command[0] == "codex" && config.run.forward.len() == 1);

    let config = source
        .parse("policy.action = 'deny'\nrun = {isolate = true, forward = ['db.test:5432']}")
        .unwrap();
    assert_eq!(hosts.map(|url| action(&config, url)), [Action::Deny, Action::Model, Action::Model]);
    assert_eq!((config.run.isolate, config.run.forward.len()), (Some(true), 2));
}

#[test]
fn the_browse_flag_keeps_a_max_size_that_was_given() {
    for (flag, toml) in [(Some(Size(7)), "policy.max_size = 9"), (None, "policy.max_size = 7")] {
        let config = Source { browse: true, max_size: flag, ..source() }.parse(toml).unwrap();
        assert_eq!(settings_for(&config, "https://a.test/").max_size, Size(7));
    }
}
