//! What the relay needs from tools' schemas.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use crate::json::{Node, Step};
use crate::sync::lock;

/// Each tool, as the client's `tools/list` calls showed it.
#[derive(Default)]
pub struct ToolSchemas(Mutex<HashMap<String, Tool>>);

struct Tool {
    input_schema: Arc<str>,
    constrains_output: bool,
}

impl ToolSchemas {
    pub fn learn(&self, result: Node) {
        let tools = result.get("tools").into_iter().flat_map(Node::items);
        let schemas = tools.filter_map(|tool| {
            let input_schema = tool.get("inputSchema")?.text().into();
            let constrains_output = tool.get("outputSchema").is_some_and(constrains_strings);
            Some((tool.get_str("name")?.into_owned(), Tool { input_schema, constrains_output }))
        });
        lock(&self.0).extend(schemas);
    }

    pub fn schema(&self, tool: &str) -> Option<Arc<str>> {
        lock(&self.0).get(tool).map(|tool| tool.input_schema.clone())
    }

    /// Whether a shortened string could break the `outputSchema` of `tool`, or else of any tool.
    pub fn constrains_output(&self, tool: Option<&str>) -> bool {
        let tools = lock(&self.0);
        match tool {
            Some(name) => tools.get(name).is_some_and(|tool| tool.constrains_output),
            None => tools.values().any(|tool| tool.constrains_output),
        }
    }
}

fn constrains_strings(schema: Node) -> bool {
    let mut is_constrained = false;
    schema.walk(&mut |path, value| {
        let is_keyword =
            |key: &Step| ["pattern", "format", "minLength"].iter().any(|name| key.is(name));
        is_constrained |= !value.is_object() && path.last().is_some_and(is_keyword);
    });
    is_constrained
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
            None if is_uri(schema) => return true,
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

/// `x-mcp-file` is the mark of the proposal for file transfer, which sends a data URL.
fn is_uri(schema: Node) -> bool {
    let format = schema.get_str("format").unwrap_or_default();
    matches!(&*format, "uri" | "uri-reference" | "url") || schema.get("x-mcp-file").is_some()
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
