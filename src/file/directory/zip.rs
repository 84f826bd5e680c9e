//! The central directory of PKWARE's APPNOTE, section 4.3.

use memchr::memmem;

use super::{Source, number};

pub fn entries(file: &impl Source) -> Option<Vec<String>> {
    let (start, size) = locate(file)?;
    let directory = file.read(start, size.min(MOST_READ) as usize)?;
    let mut rest = &directory[..];
    let next = || {
        rest.starts_with(b"PK\x01\x02").then_some(())?;
        let [name, extra, comment] = [28, 30, 32].map(|at| number::<2>(rest, at));
        let path = rest.get(HEADER..)?.get(..name? as usize)?;
        rest = rest.get(HEADER + (name? + extra? + comment?) as usize..)?;
        // Some Windows programs write their own separator.
        Some(String::from_utf8_lossy(&path[..path.len().min(LONGEST_NAME)]).replace('\\', "/"))
    };
    Some(std::iter::from_fn(next).collect())
}

/// The directory's offset and size, from the record at the file's end.
fn locate(file: &impl Source) -> Option<(u64, u64)> {
    let length = file.len().min(LONGEST_END);
    let tail = file.read(file.len() - length, length as usize)?;
    let end = memmem::rfind(&tail, b"PK\x05\x06")?;
    match end.checked_sub(20).map(|at| &tail[at..]).filter(|it| it.starts_with(b"PK\x06\x07")) {
        Some(locator) => {
            let zip64 = file.read(number::<8>(locator, 8)?, 56)?;
            Some((number::<8>(&zip64, 48)?, number::<8>(&zip64, 40)?))
        }
        None => Some((number::<4>(&tail, end + 16)?, number::<4>(&tail, end + 12)?)),
    }
}

const HEADER: usize = 46;
/// The record, the longest comment, and the locator of ZIP64's record.
const LONGEST_END: u64 = 22 + 0xffff + 20;
/// Some five thousand entries.
const MOST_READ: u64 = 512 << 10;
const LONGEST_NAME: usize = 256;
