//! A call's arguments, as their tool's schema means them.

use rmcp::model::{JsonObject, Tool};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::wrong;
use crate::refusal::Refusal;

/// Models often write a count as `"5"` or `5.0`, and a boolean as `"true"`.
pub fn typed(mut arguments: JsonObject, tool: &Tool) -> Value {
    let properties = tool.input_schema.get("properties").unwrap_or(&Value::Null);
    for (name, value) in &mut arguments {
        let word = value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase);
        let word = word.trim();
        let meant = match properties[name]["type"].as_str() {
            Some("integer") => word.trim_end_matches(".0").parse::<u64>().ok().map(Value::from),
            Some("boolean") => word.parse::<bool>().ok().map(Value::from),
            _ => None,
        };
        if let Some(meant) = meant {
            *value = meant;
        }
    }
    arguments.into()
}

pub fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T, Refusal> {
    serde_json::from_value(arguments).map_err(|error| {
        wrong(
            format!("the arguments are wrong: {:.200}", error.to_string()),
            "Correct them, and call again.",
        )
    })
}
