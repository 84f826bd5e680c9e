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

/// Whether the query string of a GET could hold a mutation, or name a stored one. Any page may lie
/// at `/graphql`, so one passes that has no parameter of GraphQL's.
pub fn may_mutate(query_string: &str) -> bool {
    let parameters = |text| url::form_urlencoded::parse(str::as_bytes(text));
    // Some servers split at a semicolon too.
    let is_call = query_string.split(';').flat_map(parameters).any(|(name, _)| is_graphqls(&name));
    let is_query = || {
        !query_string.contains(';')
            && parameters(query_string).any(|(name, _)| name == "query")
            && parameters(query_string).all(|(name, value)| match &*name {
                "query" => read_query(&value) == Ok(Effect::Read),
                name => matches!(name, "variables" | "operationName"),
            })
    };
    is_call && !is_query()
}

/// Servers name a stored operation by `extensions`, `id`, `doc_id`, `documentId`, `queryId`, `hash`,
/// `operationName` and the like. Some ignore case and leading spaces, and take `id[]` for `id`.
fn is_graphqls(parameter: &str) -> bool {
    let name = parameter.to_ascii_lowercase();
    let name = name.split(['[', ']']).map(str::trim).find(|it| !it.is_empty()).unwrap_or_default();
    let starts = ["query", "variables", "operation", "extensions", "persisted", "document"];
    starts.iter().any(|it| name.starts_with(it)) || name.ends_with("id") || name.ends_with("hash")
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
