//! What the relay needs from tools' input schemas.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use crate::json::{Node, Step};
use crate::sync::lock;

/// Each tool's `inputSchema`, as the client's `tools/list` calls showed it.
#[derive(Default)]
pub struct Tools(Mutex<HashMap<String, Arc<str>>>);

impl Tools {
    pub fn learn(&self, result: Node) {
        let tools = result.get("tools").into_iter().flat_map(Node::items);
        let schemas = tools.filter_map(|tool| {
            Some((tool.get_str("name")?.into_owned(), tool.get("inputSchema")?.text().into()))
        });
        lock(&self.0).extend(schemas);
    }

    pub fn schema(&self, tool: &str) -> Option<Arc<str>> {
        lock(&self.0).get(tool).cloned()
    }
}

/// Whether the schema says that the argument at `path` is a URL.
pub fn wants_uri(root: Node, path: &[Step]) -> bool {
    // References may form a cycle, so the search has a budget, and goes breadth first.
    let mut open = VecDeque::from([(root, path)]);
    for _ in 0..MAX_VISITS {
        let Some((schema, path)) = open.pop_front() else { break };
        let alternatives = ["anyOf", "oneOf", "allOf"]
            .into_iter()
            .filter_map(|key| schema.get(key))
            .flat_map(Node::items);
        open.extend(alternatives.chain(referenced(root, schema)).map(|schema| (schema, path)));
        let inner = match path.first() {
            None if schema
                .get_str("format")
                .is_some_and(|format| matches!(&*format, "uri" | "uri-reference" | "url")) =>
            {
                return true;
            }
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
    false
}

fn referenced<'a>(root: Node<'a>, schema: Node) -> Option<Node<'a>> {
    let reference = schema.get_str("$ref")?;
    let mut steps = reference.strip_prefix('#')?.split('/').skip(1);
    steps.try_fold(root, |node, step| node.get(&step.replace("~1", "/").replace("~0", "~")))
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
