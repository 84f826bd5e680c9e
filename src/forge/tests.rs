use serde_json::json;

use super::errors::Report;
use super::push::MAX_COMMANDS;
use super::{MAX_BODY, Tool, parse};
use crate::policy::{Effect, Protocol};

fn effect(protocol: Protocol, body: impl AsRef<[u8]>) -> &'static str {
    parse(protocol, body.as_ref()).0.as_str()
}

#[test]
fn a_graphql_document_is_a_read_only_if_every_operation_is_a_query() {
    let (deep, long) = ("{a".repeat(9000) + &"}".repeat(9000), "{a}".repeat(20_000));
    for (query, expected) in [
        ("{ a }", "read"),
        ("query mutation($a: ID!) { mutation(a: $a) { ...F } } fragment F on T { b }", "read"),
        (
            "# mutation { a }\r\n{ a(b: \"} mutation { c }\", d: \"\"\" \\\"\"\" mutation \"\"\") }",
            "read",
        ),
        ("mutation { a }", "write"),
        ("\u{feff}, mutation{a}", "write"),
        ("# query\nmutation { a }", "write"),
        ("query A { a } mutation B { b }", "write"),
        ("{ a(b: \"#\") } mutation { c }", "write"),
        ("{ a(b: \"\\\\\") } mutation { c }", "write"),
        ("subscription { a }", "write"),
        ("{ a } #\rmutation { b }", "unknown"),
        ("{ a } #\u{2028}mutation { b }", "unknown"),
        ("{ a } MUTATION { b }", "unknown"),
        ("{ a } type T { b: ID }", "unknown"),
        ("fragment F on T { a }", "unknown"),
        ("{ a", "unknown"),
        ("", "unknown"),
        (&deep, "unknown"),
        (&long, "unknown"),
    ] {
        let body = json!({"query": query, "operationName": "A", "variables": {}}).to_string();
        assert_eq!(effect(Protocol::GraphQl, body), expected, "{query:.80}");
    }
}

#[test]
fn a_graphql_body_that_could_run_another_document_is_no_read() {
    for body in [
        r#"[{"query": "{a}"}, {"query": "mutation{a}"}]"#,
        r#"["{a}", null, null]"#,
        r#"{"query": "mutation{a}", "query": "{a}"}"#,
        r#"{"query": "{a}", "quer\u0079": "mutation{a}"}"#,
        r#"{"query": "{a}", "Query": "mutation{a}"}"#,
        r#"{"query": "{a}"} {"query": "mutation{a}"}"#,
        r#"{"query": "{a}", "extensions": {"persistedQuery": {"sha256Hash": "00"}}}"#,
        r#"{"query": "{a}", "documentId": "merge"}"#,
        r#"{"operationName": "merge"}"#,
        r#"{"query": "\u006dutation{a}"}"#,
        &format!(r#"{{"query": "{{a}}"}}{}"#, " ".repeat(MAX_BODY)),
    ] {
        assert_ne!(effect(Protocol::GraphQl, body), "read", "{body:.80}");
    }
}

#[test]
fn an_lfs_batch_is_a_read_only_as_a_download() {
    for (members, expected) in [
        (r#""operation": "download", "ref": null, "transfers": ["basic"]"#, "read"),
        (r#""operation": "upload", "ref": {"name": "refs/heads/a"}"#, "push"),
        (r#""operation": "upload", "operation": "download""#, "unknown"),
        (r#""operation": "download", "Operation": "upload""#, "unknown"),
        (r#""operation": "Download""#, "unknown"),
    ] {
        let body = format!(r#"{{"objects": [], {members}}}"#);
        assert_eq!(effect(Protocol::LfsBatch, body), expected, "{members}");
    }
}

/// `OLD`, `NEW` and `NONE` stand for object ids.
fn push(lines: &[&str], digits: usize, rest: &str) -> (Effect, Tool) {
    let packets = lines.iter().map(|line| {
        let ids = [("OLD", "a"), ("NEW", "B"), ("NONE", "0")];
        let fill =
            |line: String, (name, digit): &(&str, &str)| line.replace(name, &digit.repeat(digits));
        let line = ids.iter().fold(line.to_string(), fill);
        format!("{:04x}{line}", line.len() + 4)
    });
    parse(Protocol::GitPush, (packets.collect::<String>() + "0000" + rest).as_bytes())
}

#[test]
fn a_push_is_read_to_the_end_of_its_commands() {
    let signed = |header, last| {
        let start = ["push-cert\0 atomic", "certificate version 0.1\n", header, "\n"];
        let end = ["-----BEGIN SSH SIGNATURE-----\n", last, "push-cert-end\n"];
        [&start[..], &["OLD NEW refs/a\n"], &end].concat()
    };
    for (lines, rest, expected) in [
        (vec!["NONE NEW refs/a\0 report-status"], "PACK", "push refs/a"),
        (vec!["shallow OLD", "OLD NEW refs/a\0", "OLD NEW refs/b\n"], "PACK", "push refs/a refs/b"),
        (signed("nonce 1\n", "U1NI\n"), "PACK", "push refs/a"),
        (signed("nonce 1\n", "OLD NEW refs/b\n"), "PACK", "push refs/a refs/b"),
        (signed("push-option a\n", "U1NI\n"), "PACK", "write refs/a"),
        (signed("nonce 1\n\nOLD NEW refs/b\n", "U1NI\n"), "PACK", "unknown"),
        (signed("nonce 1\n", "aaaa"), "PACK", "unknown"),
        (vec!["OLD NEW refs/a", "OLD NONE refs/b"], "", "write refs/a refs/b"),
        (vec!["OLD NEW refs/a\0push-options"], "0005a0000PACK", "write refs/a"),
        (vec!["OLD NEW refs/a"], "0005a0000PACK", "unknown"),
        (vec!["OLD NEW refs/a", "OLD NEW refs/b\0push-options"], "PACK", "unknown"),
        (vec!["OLD NEW refs/a", "push-cert\0"], "PACK", "unknown"),
        (vec!["OLD NEW refs/heads/agent/../main"], "PACK", "unknown"),
        (vec!["OLD NEW refs/*"], "PACK", "unknown"),
        (vec!["OLD NEW HEAD"], "PACK", "unknown"),
        (vec![], "", "push"),
        (vec![], "PACK", "unknown"),
        (vec!["OLD NEW refs/a"; MAX_COMMANDS / 90], "PACK", "unknown"),
    ] {
        for digits in [40, 64] {
            let (effect, _) = push(&lines, digits, rest);
            let refs = effect.refs().unwrap_or_default().join(" ");
            assert_eq!(
                format!("{} {refs}", effect.as_str()).trim(),
                expected,
                "{:?}",
                lines.get(..8).unwrap_or(&lines)
            );
        }
    }
}

#[test]
fn a_push_is_told_of_a_refusal_in_the_way_that_it_asked_for() {
    let report = |has_sideband| Tool::Push(Report { refs: vec!["refs/a".into()], has_sideband });
    for (line, expected) in [
        ("OLD NEW refs/a\0 report-status-v2 side-band-64k", report(true)),
        ("OLD NEW refs/a\0report-status", report(false)),
        ("OLD NEW refs/a", Tool::Other),
    ] {
        assert_eq!(push(&[line], 40, "PACK").1, expected);
    }
}
