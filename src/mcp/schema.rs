//! What the relay reads in a tool's schemas.

use std::collections::VecDeque;

use crate::json::{Node, Step};

/// Whether a shortened string could break it.
pub fn constrains_strings(schema: Node) -> bool {
    let mut is_constrained = false;
    schema.walk(&mut |path, value| {
        let is_keyword =
            |key: &Step| ["pattern", "format", "minLength"].iter().any(|name| key.is(name));
        is_constrained |= !value.is_object() && path.last().is_some_and(is_keyword);
    });
    is_constrained
}

/// The schemas that describe the argument at `path`, or the list that it is in.
pub fn at<'a>(root: Node<'a>, path: &[Step]) -> Vec<Node<'a>> {
    // References may form a cycle, so the search has a budget, and goes breadth first.
    let (mut open, mut found) = (VecDeque::from([(root, path)]), Vec::new());
    for _ in 0..MAX_VISITS {
        let Some((schema, path)) = open.pop_front() else { break };
        let alternatives = ["anyOf", "oneOf", "allOf"]
            .into_iter()
            .filter_map(|key| schema.get(key))
            .flat_map(Node::items);
        open.extend(alternatives.chain(referenced(root, schema)).map(|schema| (schema, path)));
        found.extend(path.iter().all(|step| matches!(step, Step::Item)).then_some(schema));
        let inner = match path.first() {
            None => None,
            Some(Step::Item) => schema.get("items"),
            Some(Step::Key(key)) => {
                let named =
                    schema.get("properties").and_then(|properties| properties.get(&key.as_str()?));
                named.or(schema.get("additionalProperties"))
            }
        };
        open.extend(inner.map(|inner| (inner, &path[1..])));
    }
    found
}

fn referenced<'a>(root: Node<'a>, schema: Node) -> Option<Node<'a>> {
    root.pointer(schema.get_str("$ref")?.strip_prefix('#')?)
}

/// The arguments that the schema marks with `x-mcp-header`, each with its header's name.
pub fn mirrored(schema: Node, arguments: Node) -> Vec<(String, String)> {
    let mut headers = Vec::new();
    for (name, property) in schema.get("properties").into_iter().flat_map(Node::members) {
        let Some(value) = arguments.get(&name) else { continue };
        if value.is_object() {
            headers.extend(mirrored(property, value));
        } else if let Some(header) = property.get_str("x-mcp-header").filter(|_| !value.is_array())
        {
            headers.push((
                format!("mcp-param-{header}"),
                value.as_str().unwrap_or(value.text().into()).into_owned(),
            ));
        }
    }
    headers
}

const MAX_VISITS: usize = 1000;
