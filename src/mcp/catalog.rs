//! The server's tools, as it has listed them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::schema;
use crate::json::Node;
use crate::sync::lock;

#[derive(Default)]
pub struct Catalog(Mutex<Listed>);

#[derive(Default)]
struct Listed {
    tools: HashMap<String, Tool>,
    /// The relay has asked for the list itself, so asking again would tell nothing new.
    is_complete: bool,
}

#[derive(Clone)]
pub struct Tool {
    definition: Arc<str>,
    constrains_output: bool,
    is_stale: bool,
}

impl Catalog {
    pub fn learn(&self, result: Node) {
        let tools = result.get("tools").into_iter().flat_map(Node::items).filter_map(|tool| {
            let constrains_output =
                tool.get("outputSchema").is_some_and(schema::constrains_strings);
            let learnt =
                Tool { definition: tool.text().into(), constrains_output, is_stale: false };
            Some((tool.get_str("name")?.into_owned(), learnt))
        });
        lock(&self.0).tools.extend(tools);
    }

    /// The server says that its list has changed.
    pub fn doubt(&self) {
        let mut listed = lock(&self.0);
        listed.tools.values_mut().for_each(|tool| tool.is_stale = true);
        listed.is_complete = false;
    }

    /// Whether the relay should list the tools to learn about this one. It says so only once.
    pub fn should_list_for(&self, name: &str) -> bool {
        let mut listed = lock(&self.0);
        listed.tools.get(name).is_none_or(|tool| tool.is_stale)
            && !std::mem::replace(&mut listed.is_complete, true)
    }

    pub fn get(&self, name: &str) -> Option<Tool> {
        lock(&self.0).tools.get(name).cloned()
    }

    /// Whether a shortened string could break the `outputSchema` of `tool`, or else of any tool.
    pub fn constrains_output(&self, tool: Option<&str>) -> bool {
        let Listed { tools, .. } = &*lock(&self.0);
        match tool {
            Some(name) => tools.get(name).is_some_and(|tool| tool.constrains_output),
            None => tools.values().any(|tool| tool.constrains_output),
        }
    }
}

impl Tool {
    /// The member of a tool's `_meta` by which it says that it reads and gives handles itself.
    pub const HANDLES: &str = "fetchgate/handles";

    pub fn definition(&self) -> Node<'_> {
        Node::trusted(&self.definition)
    }

    pub fn knows_handles(&self) -> bool {
        self.meta(Self::HANDLES).is_some_and(Node::is_true)
    }

    /// Only an MCP App calls it, so no model sees its results.
    pub fn is_hidden_from_model(&self) -> bool {
        let visibility = self.meta("ui").and_then(|ui| ui.get("visibility"));
        visibility.is_some_and(|list| list.is_array() && !list.items().any(|to| to.is("model")))
    }

    pub fn has_app(&self) -> bool {
        let uri = self.meta("ui").and_then(|ui| ui.get("resourceUri"));
        uri.or(self.meta("ui/resourceUri")).is_some()
    }

    fn meta(&self, name: &str) -> Option<Node<'_>> {
        self.definition().get("_meta")?.get(name)
    }
}
