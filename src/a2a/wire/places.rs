//! Where an answer has its files, and where it may be cut, as far as a path alone can tell.

use super::document::CONTAINERS;
use super::{ARTIFACTS, Dialect, PART_LISTS, TASK_ID};
use crate::json::{Level, Place};

pub fn places(path: &[Level]) -> Place {
    let is_part_list = |key: &str| PART_LISTS.contains(&key);
    let (outer, place) = match path {
        [outer @ .., Level::Key(list), Level::Item, Level::Key(key)]
        | [outer @ .., Level::Key(list), Level::Item, Level::Key(_), Level::Key(key)]
            if is_part_list(list) && is_bytes(key, &path[outer.len() + 2..]) =>
        {
            (outer, Place::File)
        }
        // An empty part tells the parts beside it that they may be pieces of one file.
        [outer @ .., Level::Key(list), Level::Item] if is_part_list(list) => {
            let is_in_artifact = outer.iter().filter_map(Level::key).any(is_artifact);
            let filler = if is_in_artifact { r#"{"raw":""}"# } else { "null" };
            (outer, Place::Item { cut_at: WITHIN_A_TASK, filler })
        }
        [outer @ .., Level::Key(list), Level::Item] if leads_to_parts(list) => {
            let cut_at = if list == "tasks" { BETWEEN_TASKS } else { WITHIN_A_TASK };
            (outer, Place::Item { cut_at, filler: "null" })
        }
        [outer @ .., Level::Key(key)] if key == "id" || TASK_ID.contains(&&**key) => {
            (outer, Place::Heading { levels: 1 })
        }
        [outer @ .., Level::Key(status), Level::Key(key)]
            if status == "status" && key == "state" =>
        {
            (outer, Place::Heading { levels: 2 })
        }
        _ => return Place::Other,
    };
    if outer.iter().filter_map(Level::key).all(leads_to_parts) { place } else { Place::Other }
}

/// `within` is the path from the part.
fn is_bytes(key: &str, within: &[Level]) -> bool {
    let is_nested = matches!(within, [Level::Key(file), _] if file == "file");
    let has_key = |dialect: &Dialect| {
        dialect.nests_file() == is_nested && dialect.keys().bytes.contains(&key)
    };
    (is_nested || within.len() == 1) && Dialect::ALL.iter().any(has_key)
}

fn leads_to_parts(key: &str) -> bool {
    CONTAINERS.contains(&key) || is_artifact(key)
}

fn is_artifact(key: &str) -> bool {
    ARTIFACTS.contains(&key)
}

const BETWEEN_TASKS: u64 = 4 << 20;
/// Only once a section is full, since a file before such a cut may not be known to be whole.
const WITHIN_A_TASK: u64 = u64::MAX;
