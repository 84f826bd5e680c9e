use proptest::prelude::*;

use super::{policy, seeded};
use crate::policy::PathPattern;

fn matches(pattern: &str, path: &str) -> bool {
    pattern.parse::<PathPattern>().unwrap().matches(path, path.as_bytes())
}

#[test]
fn a_pattern_is_a_prefix_unless_it_holds_two_stars() {
    for (pattern, matched, unmatched) in [
        ("/", &["/", "/a/b"][..], &[][..]),
        ("/a/", &["/a", "/a/", "/a/b"], &["/ab", "/", "/A"]),
        ("/a/*/c", &["/a/b/c", "/a/b/c/d"], &["/a/c", "/a/b/b/c", "/a//c"]),
        ("/a/*", &["/a/b", "/a/b/c"], &["/a", "/a/"]),
        ("/**/c", &["/c", "/a/b/c", "/c/c/"], &["/a/c/d", "/ac", "/"]),
        ("/**/c/**", &["/c", "/a/c/d"], &["/a/d"]),
        ("/a/**/b/*/c", &["/a/b/x/c", "/a/b/b/x/c"], &["/a/b/c"]),
        ("/%2A/a%20b", &["/*/a b"], &["/x/a b"]),
        ("=/a/*", &["/a/*"], &["/a/b", "/a/*/", "/a/*/c", "/a/%2A", "/a"]),
    ] {
        matched.iter().for_each(|path| assert!(matches(pattern, path), "{pattern} {path}"));
        unmatched.iter().for_each(|path| assert!(!matches(pattern, path), "{pattern} {path}"));
    }
    for malformed in ["a", "/a*", "/***", "/*.pdf", "/a?b", "/%ff", "=a", "=/a?b", "=/a b"] {
        assert!(malformed.parse::<PathPattern>().is_err(), "{malformed}");
    }
}

#[test]
fn a_rule_is_reported_only_if_an_earlier_one_takes_all_its_requests() {
    for (earlier, later, is_hidden) in [
        ("hosts = ['*.a.test']", "hosts = ['b.a.test:8443', '*.c.a.test']", true),
        ("hosts = ['*.a.test']", "hosts = ['b.a.test', 'a.test']", false),
        ("hosts = ['a.test:443']", "hosts = ['a.test']", false),
        ("action = 'deny'", "hosts = ['a.test'], action = 'tunnel'", true),
        ("methods = ['GET', 'POST']", "methods = ['POST']", true),
        ("methods = ['POST']", "hosts = ['a.test']", false),
        ("paths = ['/a/*']", "paths = ['/a/b/**/c']", true),
        ("paths = ['/**/c']", "paths = ['/a/c']", false),
        ("action = 'api'", "action = 'api'", true),
        // A peer's URL skips the first, and reaches the second.
        ("action = 'api'", "action = 'fetch'", false),
        ("hosts = ['a.test']", "paths = ['/a/../b', '/a//b']", true),
    ] {
        let warnings =
            policy(&format!("rule = [{{ {earlier} }}, {{ {later} }}]")).unreachable_rules();
        assert_eq!(warnings.len(), usize::from(is_hidden), "{earlier}, then {later}");
    }
}

/// The definition, which takes exponential time.
fn by_recursion(pattern: &[&str], path: &[&str]) -> bool {
    match (pattern, path) {
        ([], _) => path.is_empty(),
        (["**", rest @ ..], _) => {
            (0..=path.len()).any(|skipped| by_recursion(rest, &path[skipped..]))
        }
        ([first, rest @ ..], [segment, more @ ..]) => {
            (*first == "*" || first == segment) && by_recursion(rest, more)
        }
        (_, []) => false,
    }
}

const PATTERN: &str = r"(/(a|b|\*|\*\*)){1,5}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn matching_agrees_with_its_definition(pattern in PATTERN, path in "(/[ab]){1,7}") {
        let mut segments: Vec<_> = pattern.split('/').collect();
        if !segments.contains(&"**") {
            segments.push("**");
        }
        prop_assert_eq!(matches(&pattern, &path), by_recursion(&segments, &path.split('/').collect::<Vec<_>>()));
    }

    #[test]
    fn a_pattern_matches_all_that_one_it_covers_does(wide in PATTERN, narrow in PATTERN, path in "(/[ab]){1,7}") {
        let covers = wide.parse::<PathPattern>().unwrap().covers(&narrow.parse().unwrap());
        prop_assert!(!covers || !matches(&narrow, &path) || matches(&wide, &path));
    }
}
