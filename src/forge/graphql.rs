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

/// For the query string of a GET. Any page may lie at `/graphql`, so one passes that has no parameter
/// of GraphQL's.
pub fn check_parameters(query_string: &str) -> Result<(), Doubt> {
    let parameters = |text| url::form_urlencoded::parse(str::as_bytes(text));
    // Some servers split at a semicolon too.
    if !query_string.split(';').flat_map(parameters).any(|(name, _)| is_graphqls(&name)) {
        return Ok(());
    }
    let is_input = |name: &str| matches!(name, "variables" | "operationName");
    let rest: Vec<_> = parameters(query_string).filter(|(name, _)| !is_input(name)).collect();
    match &rest[..] {
        [(name, query)] if name == "query" && !query_string.contains(';') => {
            (read_query(query)? == Effect::Read).then_some(()).ok_or("it holds a mutation".into())
        }
        _ => Err("its parameters are not only query, variables and operationName".into()),
    }
}

/// Servers name a stored operation by `extensions`, `id`, `documentId`, `queryId`, `operationName` and
/// the like. Some ignore case and leading spaces, and take `id[]` for `id`.
fn is_graphqls(parameter: &str) -> bool {
    let name = parameter.to_ascii_lowercase();
    let name = name.split(['[', ']']).map(str::trim).find(|it| !it.is_empty()).unwrap_or_default();
    let starts = ["query", "variables", "operation", "extensions", "persisted", "document"];
    starts.iter().any(|it| name.starts_with(it))
        || matches!(name, "id" | "doc_id" | "docid" | "hash" | "sha256hash")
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
