//! A number of bytes, as people write it.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// A limit to suggest for a file of this size: a power of two, with room for the next file.
    pub fn with_headroom(self) -> Self {
        let wanted = self.0.saturating_add(self.0 / 4).max(1 << 10);
        Self(wanted.checked_next_power_of_two().unwrap_or(u64::MAX).min(MAX as u64))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let error = || format!("{text:?} is not a size; write bytes, or a size such as \"50MiB\"");
        let trimmed = text.trim();
        let number = trimmed.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = &trimmed[number.len()..];
        let unit = if unit.is_empty() { "B" } else { unit };
        let mut units = UNITS.iter();
        let (_, scale) =
            units.find(|(name, _)| name.eq_ignore_ascii_case(unit)).ok_or_else(error)?;
        let bytes = number.trim_end().parse::<f64>().map_err(|_| error())? * *scale as f64;
        let is_whole = *scale > 1 || bytes.fract() == 0.0;
        if !is_whole || !(0.0..=MAX).contains(&bytes) {
            return Err(error());
        }
        Ok(Self(bytes.round() as u64))
    }
}

/// The largest unit that is exact, so that the text parses back to the same size.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(_, scale): &&(_, u64)| self.0 >= *scale && self.0.is_multiple_of(*scale);
        let (unit, scale) = UNITS.iter().find(exact).unwrap_or(&("B", 1));
        write!(f, "{}{unit}", self.0 / scale)
    }
}

/// Every whole number up to here is exact in an `f64`.
const MAX: f64 = (1u64 << 53) as f64;

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1_000),
    ("B", 1),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in [
            ("50MiB", 50 << 20),
            ("50 MB", 50_000_000),
            (" 1.5 gib ", 3 << 29),
            ("512kb", 512_000),
            ("1025", 1025),
            ("0", 0),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
            assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
        }
    }

    #[test]
    fn doubtful_sizes_are_errors() {
        for text in ["", "MiB", "-1", "1.5", "50M", "1,5MB", "nan", "9999999TiB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
