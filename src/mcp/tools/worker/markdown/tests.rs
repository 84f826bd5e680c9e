use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::from_html;

#[test]
fn a_table_keeps_its_rows_and_columns() {
    for (rows, expected) in [
        (
            "<tr><th>Item<th>2024<th>2025<tr><th>Revenue<td>5<td>9",
            "| Item | 2024 | 2025 |\n| --- | --- | --- |\n| Revenue | 5 | 9 |",
        ),
        ("<tr><td>1<td>2<tr><td>3", "|  |  |\n| --- | --- |\n| 1 | 2 |\n| 3 |  |"),
        ("<tr><td><th>a<tr><td><td>1", "|  | a |\n| --- | --- |\n|  | 1 |"),
        (
            "<tr><th rowspan=0>a<th colspan=' 2px'>b<tr><td colspan=0>1<td colspan=100>2",
            "| a | b | (merged left) |\n| --- | --- | --- |\n| (merged up) | 1 | 2 |",
        ),
        (
            "<thead><tr><td rowspan=99999999999999999999999>a<td>b<tbody><tr><td>1<td>2",
            "| a | b |\n| --- | --- |\n| 1 | 2 |",
        ),
        (
            "<caption>Sales</caption><tfoot><tr><td>sum<tbody><tr><td>1<thead><tr><th>a<thead><tr><th>b",
            "Sales\n\n| a |\n| --- |\n| 1 |\n| b |\n| sum |",
        ),
        (
            "<tr><th>a|b <code>c|d</code><th>1<br>2<p>3",
            "| a\\|b `c\\|d` | 1<br>2<br>3 |\n| --- | --- |",
        ),
        (
            "<tr><td><td><table><tr><th>a<th>b</table><tr><td colspan=2>1",
            "Table:\n\n- Row 1, column 2:\n  | a | b |\n  | --- | --- |\n- Row 2, columns 1 to 2: 1",
        ),
        ("<tr><td><pre>a\n b</pre>", "Table:\n\n- Row 1, column 1:\n  a\n   b"),
        ("<tr><td><tr>", ""),
    ] {
        assert_eq!(from_html(&format!("<table>{rows}</table>")).unwrap(), expected, "{rows}");
    }
}

#[test]
fn markup_that_changes_a_number_stays() {
    for html in [
        "<del>40</del><ins>30</ins>",
        "<s>40</s>30",
        "2<sup>31</sup> and 101<sub>2</sub>",
        "<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>",
    ] {
        assert_eq!(from_html(html).unwrap(), html);
    }
    for (html, expected) in [
        ("<math alttext='2^{31}'><msup><mn>2</mn><mn>31</mn></msup></math>", "$2^{31}$"),
        ("<code>2<sup>31</sup></code>", "`2<sup>31</sup>`"),
        ("<pre><code>2<sup>31</sup></code></pre>", "```\n2<sup>31</sup>\n```"),
        ("1<sup></sup>0", "10"),
        ("<span style='Text-Decoration: line-through'>40</span><span>30</span>", "<s>40</s>30"),
        ("2<span style='color:red; vertical-align: super'>31</span>", "2<sup>31</sup>"),
        ("<ol><li>a <li value=9>b <li>c</ol>", "1. a\n9. b\n10. c"),
        ("<ol reversed> <li>a <li>b</ol>", "2. a\n1. b"),
        ("<a href=/x><table><tr><th>1<th>2</table></a>", "| 1 | 2 |\n| --- | --- |\n\n[Link](/x)"),
        ("<select><option>10<option>20</select>", "10\n\n20"),
    ] {
        assert_eq!(from_html(html).unwrap(), expected);
    }
}

#[test]
fn no_wide_cell_or_long_span_multiplies_a_table() {
    let rows = "<tr><td>1".repeat(4000);
    for first_row in [
        format!("<th>{}", "w".repeat(40_000)),
        format!("<th colspan=1000 rowspan=0>{}", "w".repeat(40_000)),
        "<th>w".repeat(4000),
    ] {
        let html = format!("<table><tr>{first_row}{rows}");
        let markdown = from_html(&html).unwrap();
        assert!(markdown.len() < 4 * html.len(), "{} bytes", markdown.len());
        assert_eq!(places_in(&markdown)["1"].0, 4000..4001);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_value_keeps_its_row_and_its_column(
        width in 1..8_usize,
        heights in vec(1..6_usize, 1..4),
        wishes in vec(wishes(), 1..40),
    ) {
        let (html, expected) = tile(width, &heights, &wishes);
        let markdown = from_html(&html).unwrap();
        let mut found = places_in(&markdown);
        // With an empty header row there is no telling whether the table had it. Values count from
        // the last row, which `tile` always fills.
        let extra = found["end"].0.start - expected["end"].0.start;
        prop_assert!(extra == 0 || (extra == 1 && markdown.starts_with("|  |")));
        for (rows, _) in found.values_mut() {
            *rows = rows.start - extra..rows.end - extra;
        }
        prop_assert_eq!(found, expected, "{}\n{}", html, markdown);
    }
}

/// Each value's rows and columns.
type Places = BTreeMap<String, (Range<usize>, Range<usize>)>;

/// What the next cell is to be like, as far as there is room.
#[derive(Clone, Debug)]
struct Wish {
    height: usize,
    width: usize,
    tag: &'static str,
    is_empty: bool,
    is_closed: bool,
    /// What follows its value.
    filler: &'static str,
}

fn wishes() -> impl Strategy<Value = Wish> {
    let span = || prop_oneof![3 => Just(1), 1 => 2..7_usize];
    let tag = prop_oneof![Just("td"), Just("th")];
    let filler = prop_oneof![
        20 => Just(""),
        4 => Just(" a|b"),
        4 => Just("<br>more"),
        1 => Just(" <table><tr><td>inner</table>"),
    ];
    (span(), span(), tag, prop::bool::weighted(0.2), any::<bool>(), filler).prop_map(
        |(height, width, tag, is_empty, is_closed, filler)| Wish {
            height,
            width,
            tag,
            is_empty,
            is_closed,
            filler,
        },
    )
}

/// Covers a grid with cells, in a group of rows for each of `heights`, and writes it as HTML.
fn tile(width: usize, heights: &[usize], wishes: &[Wish]) -> (String, Places) {
    let (mut html, mut places, mut top) = (String::from("<table>"), Places::new(), 0);
    let mut wishes = wishes.iter().cycle();
    for &height in heights {
        html += if top == 0 && heights.len() == 3 { "<thead>" } else { "<tbody>" };
        let mut is_free = vec![vec![true; width]; height];
        for row in 0..height {
            html += "<tr>";
            while let Some(column) = is_free[row].iter().position(|&is_free| is_free) {
                let wish @ Wish { tag, filler, .. } = wishes.next().unwrap();
                let room = is_free[row][column..].iter().take_while(|&&is_free| is_free).count();
                let (rows, columns) = (wish.height.min(height - row), wish.width.min(room));
                for line in &mut is_free[row..row + rows] {
                    line[column..column + columns].fill(false);
                }
                _ = write!(html, "<{tag} rowspan={rows} colspan={columns}>");
                if !wish.is_empty {
                    let value = format!("v{}", places.len());
                    _ = write!(html, "{value}{filler}");
                    places.insert(value, (top + row..top + row + rows, column..column + columns));
                }
                if wish.is_closed {
                    _ = write!(html, "</{tag}>");
                }
            }
        }
        top += height;
    }
    places.insert("end".to_owned(), (top..top + 1, width - 1..width));
    (format!("{html}<tbody><tr>{}end</table>", "<td>".repeat(width)), places)
}

/// Reads either form of a table. A cell's value is its first word.
fn places_in(markdown: &str) -> Places {
    let value = |text: &str| text.trim().split([' ', '<', '\n']).next().unwrap().to_owned();
    if let Some(list) = markdown.strip_prefix("Table:\n") {
        let range = |words: &str| {
            let numbers: Vec<usize> =
                words.split(' ').filter_map(|word| word.parse().ok()).collect();
            numbers[0] - 1..numbers[numbers.len() - 1]
        };
        let items = list.split("\n- ").skip(1).map(|item| item.split_once(':').unwrap());
        return items
            .map(|(place, text)| {
                let (rows, columns) = place.split_once(',').unwrap();
                (value(text), (range(rows), range(columns)))
            })
            .collect();
    }
    let markdown = markdown.replace("\\|", "");
    let lines = markdown.lines().filter(|line| !line.starts_with("| ---"));
    let rows: Vec<Vec<_>> =
        lines.map(|line| line.split_terminator('|').skip(1).map(str::trim).collect()).collect();
    let mut places = Places::new();
    for (row, slots) in rows.iter().enumerate() {
        for (column, text) in slots.iter().enumerate() {
            if !text.is_empty() && !text.starts_with("(merged") {
                let below = rows[row + 1..].iter().take_while(|it| it[column] == "(merged up)");
                let beside = slots[column + 1..].iter().take_while(|it| **it == "(merged left)");
                let place = (row..row + 1 + below.count(), column..column + 1 + beside.count());
                places.insert(value(text), place);
            }
        }
    }
    places
}
