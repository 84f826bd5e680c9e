//! Writes a table so that every value keeps its row and its column, and appears once.

use std::fmt::Write;
use std::ops::Range;

use htmd::Element;
use htmd::element_handler::{Context, HandlerResult, Handlers};
use htmd::node::Node;

use super::grid::{Grid, is_one_of};

pub fn convert(handlers: &dyn Handlers, table: &Element) -> Option<HandlerResult> {
    let text_of =
        |node: &Node| handlers.walk_children_content(node, Context::BLOCK).trim().to_owned();
    let mut text = String::from("\n\n");
    for caption in table.node.children().iter().filter(|child| is_one_of(child, &["caption"])) {
        _ = writeln!(text, "{}\n", text_of(&caption));
    }
    let grid = Grid::of(table.node, text_of);
    let needs_lines = |node: &Node| is_one_of(node, &["table", "pre"]);
    let fits_on_lines = table.node.children().iter().all(|child| child.find(needs_lines).is_none());
    let is_dense = grid.height.saturating_mul(grid.width) <= grid.cells.len() * MOST_SLOTS_PER_CELL;
    let has_text = grid.cells.iter().any(|cell| !cell.text.is_empty());
    if has_text {
        text += &if fits_on_lines && is_dense { with_pipes(&grid) } else { as_list(&grid) };
    }
    Some((text + "\n").into())
}

/// Markdown's own table. It has no padding, which would repeat the widest cell's size in every row.
fn with_pipes(grid: &Grid) -> String {
    let mut rows = vec![vec![String::new(); grid.width]; grid.height];
    for cell in &grid.cells {
        for row in cell.rows.clone() {
            let mark = if row == cell.rows.start { "(merged left)" } else { "(merged up)" };
            rows[row][cell.columns.clone()].fill(mark.to_owned());
        }
        rows[cell.rows.start][cell.columns.start] = on_one_line(&cell.text);
    }
    // Markdown's first row is always a header, so a table that has none gets an empty one.
    let mut first_row = grid.cells.iter().take_while(|cell| cell.rows.start == 0);
    if !first_row.all(|cell| cell.is_heading || cell.text.is_empty()) {
        rows.insert(0, vec![String::new(); grid.width]);
    }
    rows.insert(1, vec!["---".to_owned(); grid.width]);
    rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect()
}

fn on_one_line(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines.join("<br>").replace('|', "\\|")
}

/// An item for each cell that has text. Its size does not depend on how far the cells span.
fn as_list(grid: &Grid) -> String {
    let mut list = String::from("Table:\n\n");
    for cell in grid.cells.iter().filter(|cell| !cell.text.is_empty()) {
        let (rows, columns) = (numbered("Row", &cell.rows), numbered("column", &cell.columns));
        let gap = if cell.text.contains('\n') { "\n  " } else { " " };
        _ = writeln!(list, "- {rows}, {columns}:{gap}{}", cell.text.replace('\n', "\n  "));
    }
    list
}

fn numbered(noun: &str, range: &Range<usize>) -> String {
    match range.len() {
        1 => format!("{noun} {}", range.end),
        _ => format!("{noun}s {} to {}", range.start + 1, range.end),
    }
}

/// Markdown's table writes out every slot, so a few cells with long spans could make it huge.
const MOST_SLOTS_PER_CELL: usize = 4;
