//! Reads an audit log in JSON.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::de::DeserializeOwned;

use super::Failure;
use crate::observe::{cannot, notice};

/// `-` is stdin.
pub fn read_file<T: DeserializeOwned>(path: &Path, each: impl FnMut(T)) -> Result<(), Failure> {
    if path == Path::new("-") {
        return read(io::stdin().lock(), "stdin", each);
    }
    let file = File::open(path).map_err(|error| cannot("read", path.display(), error))?;
    read(BufReader::new(file), &path.display().to_string(), each)
}

pub fn read<T: DeserializeOwned>(
    input: impl BufRead,
    name: &str,
    mut each: impl FnMut(T),
) -> Result<(), Failure> {
    let mut lines = (1..).zip(input.split(b'\n')).peekable();
    while let Some((number, line)) = lines.next() {
        let line = line.map_err(|error| cannot("read", format!("{name}:{number}"), error))?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        // A container's log holds the notices too.
        if line.is_empty() || line.starts_with(b"fetchgate: ") {
            continue;
        }
        match serde_json::from_slice(line) {
            Ok(line) => each(line),
            // The log is still being written, or its writer was killed.
            Err(error) if error.is_eof() && lines.peek().is_none() => {
                notice(format_args!("{name}:{number} is cut short, and was left out"));
            }
            Err(error) => {
                return Err(Failure::Usage(format!(
                    "{name}:{number} is not an audit line in JSON ({error}); \
                     the log needs format = \"json\" or \"auto\" under [log]"
                )));
            }
        }
    }
    Ok(())
}
