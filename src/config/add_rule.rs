//! Adds a rule to a policy file's text, and leaves every other byte as it is.

use toml::de::{DeTable, DeValue};

/// `keys` are the new rule's, one a line. It goes above the rule named `above`, or else last.
pub fn with_rule(text: &str, keys: &str, above: Option<&str>) -> Option<String> {
    let file = DeTable::parse(text).ok()?;
    let list = file.get_ref().get("rule");
    let rules = list.and_then(|list| list.get_ref().as_array()).map_or(&[][..], |rules| rules);
    let name_of = |number, rule: &DeValue| {
        let name = rule.get("name").and_then(|name| name.get_ref().as_str());
        name.map_or(format!("rule {number}"), str::to_owned)
    };
    let next =
        (1..).zip(rules).find(|(number, rule)| Some(&*name_of(*number, rule.get_ref())) == above);
    let next = next.map(|(_, rule)| rule.span().start);

    let (table, inline) = (
        format!("[[rule]]\n{keys}"),
        format!("{{ {} }}", keys.lines().collect::<Vec<_>>().join(", ")),
    );
    let in_brackets =
        list.map(|list| list.span()).filter(|span| !text[span.start..].starts_with("[["));
    let (at, new) = match (next, in_brackets) {
        (Some(next), Some(_)) => (next, format!("{inline}, ")),
        (None, Some(list)) => match rules.last() {
            Some(last) => (last.span().end, format!(", {inline}")),
            None => (list.start + 1, inline),
        },
        (Some(next), None) => (start_of_comments(text, next), format!("{table}\n")),
        (None, None) if text.ends_with('\n') => (text.len(), format!("\n{table}")),
        (None, None) => (text.len(), format!("\n\n{table}")),
    };
    let new = if text.contains("\r\n") { new.replace('\n', "\r\n") } else { new };
    Some([&text[..at], &new, &text[at..]].concat())
}

/// Where the comments start that stand directly above the line with `at`.
fn start_of_comments(text: &str, at: usize) -> usize {
    let before = text[..at].trim_end_matches([' ', '\t']);
    let mut start = before.len();
    for line in before.split_inclusive('\n').rev() {
        let line = line.trim_start_matches('\u{feff}');
        // Such a line could also be the end of a string of several lines.
        if !line.trim_start().starts_with('#') || line.contains("\"\"\"") || line.contains("'''") {
            break;
        }
        start -= line.len();
    }
    start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_goes_above_the_one_that_refused_and_its_comments_or_else_last() {
        for (marked, above, new) in [
            (
                "[policy]\n\n@# Why\n  [[rule]] # one\nname = 'a'\n",
                Some("a"),
                "[[rule]]\nx = 1\ny = 2\n\n",
            ),
            (
                "\u{feff}@[[rule]]\r\n[[rule]]\r\n",
                Some("rule 1"),
                "[[rule]]\r\nx = 1\r\ny = 2\r\n\r\n",
            ),
            ("[[rule]]\n[log] # end@", Some("a preset's"), "\n\n[[rule]]\nx = 1\ny = 2\n"),
            ("policy.action = 'deny'\n@", None, "\n[[rule]]\nx = 1\ny = 2\n"),
            ("rule = [{}, @{}]", Some("rule 2"), "{ x = 1, y = 2 }, "),
            ("rule = [\n  {}@, # last\n]", None, ", { x = 1, y = 2 }"),
            ("rule = [@]", None, "{ x = 1, y = 2 }"),
        ] {
            let written = with_rule(&marked.replace('@', ""), "x = 1\ny = 2\n", above).unwrap();
            assert_eq!(written, marked.replace('@', new));
            assert!(DeTable::parse(&written).is_ok(), "{written}");
        }
    }
}
