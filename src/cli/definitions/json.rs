//! Parses JSON into nodes.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::node::{Content, Node, SyntaxError};
use crate::limits::MAX_QUERY_NESTING;

pub(super) fn parse_json(text: &str) -> Result<Node, SyntaxError> {
    let root: &RawValue = serde_json::from_str(text)
        .map_err(|error| SyntaxError { line: error.line(), message: format!("The JSON is invalid: {error}.") })?;
    let parser = JsonParser { text, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
    parser.build_node(root, 0)
}

struct JsonParser<'a> {
    text: &'a str,
    /// The offset of each line break in `text`.
    line_ends: Vec<usize>,
}

impl JsonParser<'_> {
    /// serde_json has no positions, but a raw value is a slice of `text`.
    fn build_node(&self, raw: &RawValue, depth: usize) -> Result<Node, SyntaxError> {
        let json = raw.get();
        let offset = json.as_ptr().addr() - self.text.as_ptr().addr();
        let line = self.line_ends.partition_point(|line_end| *line_end < offset) + 1;
        if depth > MAX_QUERY_NESTING {
            return Err(SyntaxError { line, message: format!("Values may nest at most {MAX_QUERY_NESTING} deep.") });
        }
        // The first parse has checked everything but the escapes of surrogates.
        let map_error = |_| SyntaxError { line, message: "A JSON string has an unpaired surrogate.".into() };
        let content = match json.as_bytes().first() {
            Some(b'"') => Content::Text(serde_json::from_str(json).map_err(map_error)?),
            Some(b'[') => {
                let mut items = Vec::new();
                for item in serde_json::from_str::<Vec<&RawValue>>(json).map_err(map_error)? {
                    items.push(self.build_node(item, depth + 1)?);
                }
                Content::List(items)
            }
            Some(b'{') => {
                let mut deserializer = serde_json::Deserializer::from_str(json);
                let mut fields = Vec::new();
                for (name, value) in deserializer.deserialize_map(MemberVisitor).map_err(map_error)? {
                    fields.push((name, self.build_node(value, depth + 1)?));
                }
                Content::Map(fields)
            }
            _ => Content::Plain(json.into()),
        };
        Ok(Node { line, content })
    }
}

/// Unlike a map, keeps both members that have the same name.
struct MemberVisitor;

impl<'de> Visitor<'de> for MemberVisitor {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = access.next_entry()? {
            members.push(member);
        }
        Ok(members)
    }
}
