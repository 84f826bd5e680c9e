//! A route's query parameters.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::config::{Deliver, HumanDuration};
use crate::mcp::handles::{Document, StowOptions};
use crate::policy::TypeSet;
use crate::refusal::{Code, Refusal};

#[derive(Default)]
pub struct Query {
    pub accept: Option<TypeSet>,
    pub retention: Option<Duration>,
    pub filename: Option<String>,
    pub deliver: Option<Deliver>,
    pub partial: bool,
    pub join: bool,
    pub once: bool,
    pub encode_twice: bool,
    pub stow: StowOptions,
}

impl Query {
    /// A parameter that is not `allowed` is an error: a misspelt `accept` would skip a check.
    pub fn parse(text: &str, allowed: &[&str]) -> Result<Self, Refusal> {
        let mut query = Self::default();
        let (mut accepted, mut shown) = (Vec::new(), Vec::new());
        for pair in text.split('&').filter(|pair| !pair.is_empty() && !allowed.is_empty()) {
            let (name, raw) = pair.split_once('=').unwrap_or((pair, "true"));
            let invalid = |why: String| {
                Refusal::new(
                    Code::InvalidRequest,
                    format!("the parameter {name:.32} is wrong: {why:.200}"),
                )
            };
            let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let value = decode(&raw.replace('+', " "));
            match name {
                _ if !allowed.contains(&name) => {
                    return Err(invalid(format!("this route takes only {}", allowed.join(", "))));
                }
                "accept" | "show" => {
                    let types = if name == "show" { &mut shown } else { &mut accepted };
                    // A plus inside a type, as in image/svg+xml, is meant as itself.
                    for item in decode(raw).split(',').map(|item| item.trim_matches(['+', ' '])) {
                        types.push(
                            input_mode(item)
                                .parse()
                                .map_err(|why| invalid(format!("{item:?} is {why}")))?,
                        );
                    }
                }
                "retention" => {
                    query.retention = Some(value.parse::<HumanDuration>().map_err(invalid)?.0)
                }
                "deliver" => query.deliver = Some(value.parse().map_err(invalid)?),
                "maxText" => query.stow.max_text = Some(value.parse().map_err(invalid)?),
                "keepStructured" => query.stow.keep_structured = flag(&value).map_err(invalid)?,
                "document" => query.stow.document = Document::named(&value),
                "forApp" => query.stow.is_for_app = flag(&value).map_err(invalid)?,
                "once" => query.once = flag(&value).map_err(invalid)?,
                "filename" => query.filename = Some(value),
                "encodeTwice" => query.encode_twice = flag(&value).map_err(invalid)?,
                "partial" => query.partial = flag(&value).map_err(invalid)?,
                _ => query.join = flag(&value).map_err(invalid)?,
            }
        }
        query.accept = (!accepted.is_empty()).then(|| accepted.into_iter().collect());
        query.stow.show = (!shown.is_empty()).then(|| shown.into_iter().collect());
        Ok(query)
    }
}

/// Many Agent Cards say just "text".
fn input_mode(mode: &str) -> &str {
    if mode.eq_ignore_ascii_case("text") { "text/plain" } else { mode }
}

fn flag(value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("it takes true or false".to_owned()),
    }
}
