//! MCP's image, audio and blob members, which are files whatever their size.

use std::ops::Range;

use percent_encoding::percent_decode_str;

use super::note::{self, text_block};
use crate::json::{DataUrlHeader, Edit, Node, Object, Step, quote};
use crate::net::base_name;
use crate::policy::{Label, MediaType};

pub struct Typed<'a> {
    pub string: Node<'a>,
    pub label: Option<Label>,
    pub filename: Option<String>,
    pub block: Option<Block>,
}

/// A content block that a client would display. With a handle in place of its bytes it would be a
/// broken picture, so the whole block is replaced.
pub struct Block {
    range: Range<usize>,
    placement: Placement,
    /// What its media type has to start with, such as `image/`. `None` if clients know no such
    /// block.
    family: Option<&'static str>,
    /// The object that has the bytes and their `mimeType`.
    holder: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Placement {
    /// In a tool's `content`.
    List,
    /// A prompt's message holds just one block.
    Single,
    /// In the `contents` of `resources/read`, which are not content blocks.
    Resource,
}

impl<'a> Typed<'a> {
    /// `is_protocol` is false in a server's own data, where nothing is displayed.
    pub fn read(root: Node, object: Node<'a>, path: &[Step], is_protocol: bool) -> Option<Self> {
        let kind = object.get("type").map(|kind| kind.prefix(16));
        let (holder, key, family) = match kind.as_deref() {
            Some("image") => (object, "data", Some("image/")),
            Some("audio") => (object, "data", Some("audio/")),
            Some("blob") if object.get("data").is_some() => (object, "data", None),
            Some("resource") => (object.get("resource")?, "blob", Some("")),
            _ => (object.get("uri").map(|_| object)?, "blob", Some("")),
        };
        let string = holder.get(key).filter(|string| !string.content().is_empty())?;
        let placement = match (path, kind) {
            ([.., key, Step::Item], Some(_)) if key.is("content") => Some(Placement::List),
            ([.., key], Some(_)) if key.is("content") => Some(Placement::Single),
            ([.., key, Step::Item], None) if key.is("contents") => Some(Placement::Resource),
            _ => None,
        };
        let (range, label) = (object.range_in(root), label_of(holder));
        let block = placement.filter(|_| is_protocol).map(|placement| Block {
            range,
            placement,
            family,
            holder: holder.range_in(root),
        });
        Some(Self { string, label, filename: filename_in(holder), block })
    }
}

impl Block {
    pub fn can_show(&self, media_type: &MediaType) -> bool {
        self.family.is_some_and(|family| media_type.as_str().starts_with(family))
    }

    pub fn is_image(&self) -> bool {
        self.family == Some("image/")
    }

    pub fn has_caption(&self, is_shown: bool) -> bool {
        self.placement == Placement::List || (is_shown && self.placement == Placement::Resource)
    }

    /// The edit that replaces the block by text. `None` if the block stays, with the handle in
    /// place of its bytes.
    pub fn replaced(&self, root: Node, handle: &str, caption: &str) -> Option<Edit> {
        let object = root.at(self.range.clone());
        let members =
            ["annotations", "_meta"].into_iter().filter_map(|name| Some((name, object.get(name)?)));
        let first =
            members.fold(text_block(handle), |block, (name, value)| block.with(name, value.text()));
        let blocks = match self.placement {
            Placement::List => format!("{first},{}", self.caption(root, caption)),
            Placement::Single => first.to_string(),
            Placement::Resource => return None,
        };
        Some((self.range.clone(), blocks))
    }

    /// The edits that leave the block in place, correct its `mimeType`, and add the handle after it
    /// if it is in a list.
    pub fn shown(
        &self,
        root: Node,
        media_type: &MediaType,
        handle: &str,
        caption: &str,
    ) -> Vec<Edit> {
        let (holder, true_type) = (root.at(self.holder.clone()), quote(media_type.as_str()));
        let last = self.holder.end - 1;
        let label = (label_of(holder).unwrap_or(Label::NONE).media_type != *media_type).then(
            || match holder.pointer("/mimeType") {
                Some(label) => (label.range_in(root), true_type),
                None => (last..last, format!(",\"mimeType\":{true_type}")),
            },
        );
        let more = match self.placement {
            Placement::List => {
                Some(format!(",{},{}", text_block(handle), self.caption(root, caption)))
            }
            Placement::Single => None,
            Placement::Resource => {
                Some(format!(",{}", note::resource(holder, &format!("{handle}\n{caption}"))))
            }
        };
        label.into_iter().chain(more.map(|more| (self.range.end..self.range.end, more))).collect()
    }

    fn caption(&self, root: Node, caption: &str) -> Object<'static> {
        let uri = root.at(self.holder.clone()).get("uri").map(|uri| uri.prefix(MAX_NAME));
        let uri = uri.filter(|uri| DataUrlHeader::parse(uri).is_none());
        let source = uri.map(|uri| format!(" It is the resource {uri}")).unwrap_or_default();
        // A block that was meant for the user alone needs no caption for the model.
        let annotations = root.at(self.range.clone()).get("annotations");
        let block = text_block(&format!("{caption}{source}"));
        annotations.into_iter().fold(block, |block, value| block.with("annotations", value.text()))
    }
}

/// What an object calls the file that it holds.
pub fn filename_in(object: Node) -> Option<String> {
    let named = |key| object.get(key).map(|name| name.prefix(MAX_NAME));
    let in_uri = || {
        let uri = named("uri").filter(|uri| DataUrlHeader::parse(uri).is_none())?;
        let path = uri.split(['?', '#']).next()?.split_once("://")?.1.split_once('/')?.1;
        Some(percent_decode_str(path).decode_utf8_lossy().into_owned())
    };
    let name = ["filename", "fileName", "file_name", "name"].into_iter().find_map(named);
    base_name(&name.or_else(in_uri)?).map(str::to_owned)
}

fn label_of(holder: Node) -> Option<Label> {
    holder.get("mimeType").map(|label| Label::parse(&label.prefix(MAX_NAME)))
}

const MAX_NAME: usize = 256;
