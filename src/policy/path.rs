//! The patterns in a rule's `paths`, and the paths that no pattern can be trusted on.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    written: String,
    /// Empty for `=PATH`, which matches only a path that is sent with those very bytes.
    segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    /// Decoded, as the paths that it is matched against are.
    Literal(String),
    /// `*`
    One,
    /// `**`
    Any,
}

impl PathPattern {
    pub(super) fn exactly(raw: &str) -> Self {
        Self { written: format!("={raw}"), segments: Vec::new() }
    }

    pub fn is_exact(&self) -> bool {
        self.segments.is_empty()
    }

    /// For a path as it was sent, and decoded.
    pub fn matches(&self, raw: &str, path: &[u8]) -> bool {
        if let Some(exact) = self.written.strip_prefix('=') {
            return exact == raw;
        }
        let segments = path.strip_suffix(b"/").unwrap_or(path).split(|&byte| byte == b'/').skip(1);
        self.matches_all(segments, |own, segment| match own {
            Segment::Literal(own) => own.as_bytes() == segment,
            _ => !segment.is_empty(),
        })
    }

    /// For a path as it was sent. False for one that its server might read as another.
    pub fn surely_matches(&self, raw: &str) -> bool {
        let decoded: Vec<u8> = percent_decode_str(raw).collect();
        self.matches(raw, &decoded) && (self.is_exact() || !is_ambiguous(raw, &decoded))
    }

    /// Whether this matches every path that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        if let Some(exact) = other.written.strip_prefix('=') {
            return self.surely_matches(exact);
        }
        self.matches_all(other.segments.iter(), |own, other| {
            own == other || (*own == Segment::One && *other != Segment::Any)
        })
    }

    /// The segments before the first wildcard. A pattern covers another only if the other's begin
    /// with these.
    pub(super) fn literal_start(&self) -> Vec<&str> {
        let literals = self.segments.iter().map_while(|segment| match segment {
            Segment::Literal(text) => Some(text.as_str()),
            _ => None,
        });
        literals.collect()
    }

    /// Whether it might match `path` once an origin has tidied that up, which only ever drops pieces.
    pub fn might_match(&self, path: &[u8]) -> bool {
        let mut pieces = path.split(|byte| b"/\\;\0".contains(byte));
        self.segments.iter().all(|segment| match segment {
            Segment::Literal(text) => pieces.any(|piece| piece == text.as_bytes()),
            _ => true,
        })
    }

    /// Whether every path that it matches is refused as ambiguous.
    pub fn is_ambiguous(&self) -> bool {
        self.segments.iter().any(|segment| match segment {
            Segment::Literal(text) => text.is_empty() || is_misleading(text.as_bytes()),
            _ => false,
        })
    }

    /// Goes back only to the latest `**`, so the time is at most the product of the two lengths.
    fn matches_all<T>(
        &self,
        mut items: impl Iterator<Item = T> + Clone,
        is_met: impl Fn(&Segment, T) -> bool,
    ) -> bool {
        let (mut pattern, mut latest_any) = (&self.segments[..], None);
        loop {
            match pattern {
                [Segment::Any] => return true,
                [Segment::Any, rest @ ..] => {
                    (pattern, latest_any) = (rest, Some((rest, items.clone())));
                    continue;
                }
                _ => {}
            }
            match (pattern.split_first(), items.next()) {
                (first, None) => return first.is_none(),
                (Some((first, rest)), Some(item)) => {
                    if is_met(first, item) {
                        pattern = rest;
                        continue;
                    }
                }
                (None, Some(_)) => {}
            }
            let Some((rest, skipped)) = &mut latest_any else { return false };
            skipped.next();
            (pattern, items) = (*rest, skipped.clone());
        }
    }
}

/// A pattern without `**` is a prefix. One with it has to match to the end, or
/// `/**/git-upload-pack` would admit a push to a repository of that name.
impl FromStr for PathPattern {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        if let Some(raw) = text.strip_prefix('=') {
            let can_be_sent = |byte: u8| byte.is_ascii_graphic() && !b"?#".contains(&byte);
            let is_path = raw.starts_with('/') && raw.bytes().all(can_be_sent);
            return is_path.then(|| Self::exactly(raw)).ok_or(());
        }
        let mut segments = Vec::new();
        for written in text.strip_prefix('/').ok_or(())?.split('/') {
            match written {
                "*" => segments.push(Segment::One),
                "**" => segments.push(Segment::Any),
                _ if written.contains(['*', '?', '#']) => return Err(()),
                _ => {
                    let decoded = percent_decode_str(written).decode_utf8().map_err(drop)?;
                    segments.extend(decoded.split('/').map(|text| Segment::Literal(text.into())));
                }
            }
        }
        while segments.pop_if(|last| *last == Segment::Literal(String::new())).is_some() {}
        if !segments.contains(&Segment::Any) {
            segments.push(Segment::Any);
        }
        Ok(Self { written: text.to_owned(), segments })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

/// Whether an origin might read this path as another one than the rules do.
pub(super) fn is_ambiguous(raw: &str, decoded: &[u8]) -> bool {
    let segments = decoded.split(|&byte| byte == b'/');
    raw.contains("//")
        || segments.clone().count() != raw.split('/').count()
        || segments.into_iter().any(is_misleading)
}

fn is_misleading(segment: &[u8]) -> bool {
    matches!(segment, b"." | b"..") || segment.iter().any(|byte| b"\\;\0".contains(byte))
}
