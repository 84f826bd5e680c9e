//! JSON with comments, or TOML, as one kind of tree that knows where each value stands in the text.

use std::ops::Range;
use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct Document<'a> {
    pub text: &'a str,
    pub syntax: Syntax,
    pub root: Node,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Toml,
}

pub struct Node {
    /// For a TOML table without braces, this is only its header or its key.
    pub span: Range<usize>,
    pub value: Value,
}

pub enum Value {
    Text(String),
    Boolean(bool),
    List(Vec<Node>),
    /// In the order of the text, repeated keys included.
    Table(Vec<Member>),
    Other,
}

pub struct Member {
    pub name: String,
    /// Where its key starts. Of a dotted key, that is the last part.
    pub start: usize,
    pub node: Node,
}

impl<'a> Document<'a> {
    /// An error does not quote the text, which may hold a secret.
    pub fn parse(text: &'a str, syntax: Syntax) -> Result<Self, String> {
        let root = match syntax {
            Syntax::Json => parse_json(text)?,
            Syntax::Toml => parse_toml(text)?,
        };
        Ok(Self { text, syntax, root })
    }
}

impl Syntax {
    pub fn of(path: &Path) -> Self {
        let is_toml = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
        if is_toml { Self::Toml } else { Self::Json }
    }
}

impl Node {
    /// Programs differ in which of two equal keys they read, so a repeated one is an error.
    pub fn get(&self, name: &str) -> Result<Option<&Member>, String> {
        let mut found = self.members().iter().filter(|member| member.name == name);
        match (found.next(), found.next()) {
            (member, None) => Ok(member),
            _ => Err(format!("the key {name:?} is repeated")),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.members().iter().any(|member| member.name == name)
    }

    pub fn members(&self) -> &[Member] {
        if let Value::Table(members) = &self.value { members } else { &[] }
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }
}

fn parse_json(text: &str) -> Result<Node, String> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &JSON_WITH_COMMENTS)
        .map_err(|error| format!("line {} is not JSON: {}", error.line_display(), error.kind()))?;
    let root = parsed.value.as_ref().map(from_json).filter(Node::is_table);
    root.ok_or_else(|| "it holds no JSON object; an empty configuration is {}".to_owned())
}

fn from_json(json: &ast::Value) -> Node {
    let member = |property: &ast::ObjectProp| Member {
        name: property.name.as_str().to_owned(),
        start: property.start(),
        node: from_json(&property.value),
    };
    let value = match json {
        ast::Value::StringLit(text) => Value::Text(text.value.to_string()),
        ast::Value::BooleanLit(boolean) => Value::Boolean(boolean.value),
        ast::Value::Array(array) => Value::List(array.elements.iter().map(from_json).collect()),
        ast::Value::Object(object) => Value::Table(object.properties.iter().map(member).collect()),
        _ => Value::Other,
    };
    Node { span: json.start()..json.end(), value }
}

fn parse_toml(text: &str) -> Result<Node, String> {
    let root = DeTable::parse(text).map_err(|error| {
        let before = text.bytes().take(error.span().unwrap_or_default().start);
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        format!("line {line} is not TOML: {}", error.message())
    })?;
    Ok(from_toml(&Spanned::new(root.span(), DeValue::Table(root.into_inner()))))
}

fn from_toml(toml: &Spanned<DeValue>) -> Node {
    let value = match toml.get_ref() {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Boolean(boolean) => Value::Boolean(*boolean),
        DeValue::Array(array) => Value::List(array.iter().map(from_toml).collect()),
        DeValue::Table(table) => {
            let members = table.iter().map(|(key, value)| Member {
                name: key.get_ref().to_string(),
                start: key.span().start,
                node: from_toml(value),
            });
            let mut members: Vec<_> = members.collect();
            members.sort_by_key(|member| member.start);
            Value::Table(members)
        }
        _ => Value::Other,
    };
    Node { span: toml.span(), value }
}

/// The most that any of the clients reads. The parser's default is all of JSON5, and more.
const JSON_WITH_COMMENTS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};
