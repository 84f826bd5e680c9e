//! Whether a GraphQL request holds nothing but queries.

use apollo_parser::Parser;
use apollo_parser::cst::Definition;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Doubt, object};
use crate::panics;
use crate::policy::Effect;

/// Any other member could name a stored operation, which the server would run in place of `query`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    query: String,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "operationName")]
    _operation_name: Option<String>,
}

pub fn read(body: &[u8]) -> Result<Effect, Doubt> {
    let Call { query, .. } = object(body)
        .ok_or("it is not one object with only query, variables and operationName, each once")?;
    read_query(&query)
}

/// Whether the query string of a GET could hold a mutation. Any page may lie at `/graphql`, so text
/// that lacks the keyword passes even if it is not GraphQL.
pub fn may_mutate(query_string: &str) -> bool {
    url::form_urlencoded::parse(query_string.as_bytes()).any(|(name, query)| {
        name == "query" && query.contains("mutation") && read_query(&query) != Ok(Effect::Read)
    })
}

fn read_query(query: &str) -> Result<Effect, Doubt> {
    // Servers disagree on which of these end a comment.
    let is_odd = |c: char| {
        (c.is_control() && !matches!(c, '\t' | '\n')) || matches!(c, '\u{2028}' | '\u{2029}')
    };
    if query.split("\r\n").any(|line| line.contains(is_odd)) {
        return Err("its query holds a control character or an unusual line break".into());
    }
    panics::contain(|| effect(query)).flatten().ok_or_else(|| {
        format!("its query is not GraphQL within {MAX_TOKENS} tokens and {MAX_DEPTH} levels").into()
    })
}

/// Every operation counts, whichever one `operationName` picks.
fn effect(query: &str) -> Option<Effect> {
    let tree = Parser::new(query).token_limit(MAX_TOKENS).recursion_limit(MAX_DEPTH).parse();
    if tree.errors().next().is_some() {
        return None;
    }
    let mut effect = None;
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => {
                // An operation with no keyword is a query.
                if operation.operation_type().is_some_and(|kind| kind.query_token().is_none()) {
                    return Some(Effect::Write);
                }
                effect = Some(Effect::Read);
            }
            Definition::FragmentDefinition(_) => {}
            _ => return None,
        }
    }
    effect
}

/// Spaces and commas count as tokens.
const MAX_TOKENS: usize = 50_000;
const MAX_DEPTH: usize = 64;
