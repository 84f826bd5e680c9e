//! HTML as Markdown, with what the converter would lose or misplace put right.

mod grid;
mod table;
#[cfg(test)]
mod tests;

use std::fmt::Write;
use std::io;

use htmd::element_handler::{Context, HandlerResult, Handlers};
use htmd::node::Node;
use htmd::{Element, HtmlToMarkdown};

use grid::is_one_of;

pub fn from_html(html: &str) -> io::Result<String> {
    HtmlToMarkdown::builder()
        .skip_tags(UNSEEN.to_vec())
        .add_handler(MEANINGFUL.to_vec(), keep_tags)
        .add_handler(vec!["span"], styled)
        .add_handler(vec!["math"], formula)
        .add_handler(vec!["a"], link)
        .add_handler(vec!["ol"], numbered_list)
        .add_handler(vec!["table"], table::convert)
        .build()
        .convert(html)
}

/// Markdown may hold HTML. Without its tags, `2<sup>31</sup>` would read as 231.
fn keep_tags(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    tagged(element.tag, handlers, element)
}

/// Word processors write those meanings as a style.
fn styled(handlers: &dyn Handlers, span: &Element) -> Option<HandlerResult> {
    let style = span.node.attr("style").map(|it| it.to_ascii_lowercase().replace(' ', ""));
    match STYLES.into_iter().find(|(rule, _)| style.as_ref().is_some_and(|it| it.contains(rule))) {
        Some((_, tag)) => tagged(tag, handlers, span),
        None => handlers.fallback(span),
    }
}

fn tagged(tag: &str, handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let content = handlers.walk_children_content(element.node, element.context);
    let is_blank = content.trim().is_empty();
    Some(if is_blank { content } else { format!("<{tag}>{content}</{tag}>") }.into())
}

/// A link's text is one line, so a table inside it goes before the link.
fn link(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let table = element.node.find(|node| is_one_of(node, &["table"]));
    let Some((_, target)) = table.zip(element.node.attr("href")) else {
        return handlers.fallback(element);
    };
    let content = handlers.walk_children_content(element.node, Context::BLOCK);
    Some(format!("{content}[Link]({})\n\n", &*target).into())
}

/// The converter only counts upwards from `start`. A list may also count down, or skip numbers.
fn numbered_list(handlers: &dyn Handlers, list: &Element) -> Option<HandlerResult> {
    let number_in = |node: &Node, name| node.attr(name)?.trim().parse::<i64>().ok();
    let (children, is_reversed) = (list.node.children(), list.node.attr("reversed").is_some());
    if !is_reversed && children.iter().all(|child| number_in(&child, "value").is_none()) {
        return handlers.fallback(list);
    }
    let count = children.iter().filter(|child| is_one_of(child, &["li"])).count();
    let (first, step) = if is_reversed { (count as i64, -1) } else { (1, 1) };
    let (mut text, mut next) =
        (String::from("\n\n"), number_in(list.node, "start").unwrap_or(first));
    for child in &children {
        let content =
            handlers.handle(&child, Context::BLOCK).map(|it| it.content).unwrap_or_default();
        let content = content.trim().replace('\n', "\n    ");
        if is_one_of(&child, &["li"]) {
            let number = number_in(&child, "value").unwrap_or(next);
            _ = writeln!(text, "{number}. {content}");
            next = number.saturating_add(step);
        } else if !content.is_empty() {
            _ = writeln!(text, "    {content}");
        }
    }
    Some((text + "\n").into())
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
const STYLES: [(&str, &str); 3] =
    [("line-through", "s"), ("vertical-align:super", "sup"), ("vertical-align:sub", "sub")];
