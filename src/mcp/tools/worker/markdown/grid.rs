//! Finds each cell's rows and columns, by the HTML standard's "forming a table" (section 4.9.12).

use std::ops::Range;

use htmd::node::Node;

/// The cells of a table, in reading order.
#[derive(Default)]
pub struct Grid {
    pub cells: Vec<Cell>,
    pub height: usize,
    pub width: usize,
}

pub struct Cell {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub is_heading: bool,
    pub text: String,
}

impl Grid {
    pub fn of(table: &Node, text_of: impl Fn(&Node) -> String) -> Self {
        let children = table.children();
        let mut groups: Vec<_> = children
            .iter()
            .filter(|child| is_one_of(child, &["thead", "tbody", "tfoot"]))
            .collect();
        // A browser shows the first header at the top, and the first footer at the bottom.
        if let Some(at) = groups.iter().position(|group| is_one_of(group, &["thead"])) {
            groups[..=at].rotate_right(1);
        }
        if let Some(at) = groups.iter().position(|group| is_one_of(group, &["tfoot"])) {
            groups[at..].rotate_left(1);
        }
        let mut grid = Self::default();
        for group in &groups {
            grid.add_rows(group, &text_of);
        }
        // Pages write `colspan=100` to mean "to the last column".
        grid.width = grid.cells.iter().map(|cell| cell.columns.start + 1).max().unwrap_or(0);
        for cell in &mut grid.cells {
            cell.columns.end = cell.columns.end.min(grid.width);
        }
        grid
    }

    /// No cell reaches beyond the rows of its `group`.
    fn add_rows(&mut self, group: &Node, text_of: impl Fn(&Node) -> String) {
        let children = group.children();
        let rows: Vec<_> = children.iter().filter(|child| is_one_of(child, &["tr"])).collect();
        let end = self.height + rows.len();
        // The columns that cells from earlier rows take, each with the row at which it is free again.
        let mut taken: Vec<(Range<usize>, usize)> = Vec::new();
        for (row, node) in (self.height..).zip(rows) {
            taken.retain(|(_, free_at)| *free_at > row);
            taken.sort_by_key(|(columns, _)| columns.start);
            let (mut ahead, mut column, first) = (taken.iter().peekable(), 0, self.cells.len());
            for cell in node.children().iter().filter(|child| is_one_of(child, &["td", "th"])) {
                while let Some((columns, _)) = ahead.next_if(|(columns, _)| columns.start <= column)
                {
                    column = column.max(columns.end);
                }
                let width = span(&cell, "colspan").clamp(1, MOST_COLUMNS_SPANNED);
                let height = match span(&cell, "rowspan") {
                    0 => end - row,
                    height => height.min(end - row),
                };
                self.cells.push(Cell {
                    rows: row..row + height,
                    columns: column..column + width,
                    is_heading: is_one_of(&cell, &["th"]) || is_one_of(group, &["thead"]),
                    text: text_of(&cell),
                });
                column += width;
            }
            taken.extend(
                self.cells[first..].iter().map(|cell| (cell.columns.clone(), cell.rows.end)),
            );
        }
        self.height = end;
    }
}

pub fn is_one_of(node: &Node, tags: &[&str]) -> bool {
    node.tag_name().is_some_and(|tag| tags.contains(&tag))
}

/// HTML reads the digits at the start of a number, so `2px` is 2.
fn span(cell: &Node, attribute: &str) -> usize {
    let value = cell.attr(attribute);
    let number = value.as_deref().unwrap_or_default().trim_ascii_start();
    let digits =
        number.strip_prefix('+').unwrap_or(number).split(|c: char| !c.is_ascii_digit()).next();
    digits
        .filter(|digits| !digits.is_empty())
        .map_or(1, |digits| digits.parse().unwrap_or(usize::MAX))
}

/// The standard's limit.
const MOST_COLUMNS_SPANNED: usize = 1000;
