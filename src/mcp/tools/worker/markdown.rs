//! HTML as Markdown, with what the converter would lose or misplace put right.

mod grid;
mod table;
#[cfg(test)]
mod tests;

use std::io;

use htmd::element_handler::{HandlerResult, Handlers};
use htmd::node::Node;
use htmd::{Element, HtmlToMarkdown};

pub fn from_html(html: &str) -> io::Result<String> {
    HtmlToMarkdown::builder()
        .skip_tags(UNSEEN.to_vec())
        .add_handler(MEANINGFUL.to_vec(), keep_tags)
        .add_handler(vec!["math"], formula)
        .add_handler(vec!["table"], table::convert)
        .build()
        .convert(html)
}

/// Markdown may hold HTML. Without its tags, `2<sup>31</sup>` would read as 231.
fn keep_tags(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let (tag, content) =
        (element.tag, handlers.walk_children_content(element.node, element.context));
    let is_blank = content.trim().is_empty();
    Some(if is_blank { content } else { format!("<{tag}>{content}</{tag}>") }.into())
}

/// A formula's own text form is far shorter than its MathML.
fn formula(_: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let text = element.node.attr("alttext").filter(|text| !text.is_empty());
    Some(text.map_or_else(|| bare_mathml(element.node), |text| format!("${}$", &*text)).into())
}

/// The converter would join like neighbours, and so turn the 1 and 2 of a fraction into 12.
fn bare_mathml(node: &Node) -> String {
    match node.tag_name() {
        Some(tag) if UNSEEN.contains(&tag) => String::new(),
        Some(tag) => {
            let content: String = node.children().iter().map(|child| bare_mathml(&child)).collect();
            format!("<{tag}>{content}</{tag}>")
        }
        None => node.text().as_deref().unwrap_or_default().trim().to_owned(),
    }
}

const UNSEEN: [&str; 6] = ["script", "style", "template", "svg", "annotation", "annotation-xml"];
/// Elements that change what their text means, and that plain Markdown has no mark for.
const MEANINGFUL: [&str; 8] = ["del", "ins", "s", "strike", "sub", "sup", "q", "rt"];
