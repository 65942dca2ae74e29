//! A `recordPath`: a field name, followed by a path into that field's JSON.

use serde_json::Value as Json;

use crate::data::{ConversionError, check_not_repeated, find_by_name};
use crate::error::{Error, Result};
use crate::limits::{MAX_RECORD_DEPTH, MAX_WRITTEN_ARRAY_INDEX};

#[derive(Clone, Debug)]
pub(super) struct RecordPath {
    pub field_name: String,
    segments: Vec<PathSegment>,
}

#[derive(Clone, Debug)]
enum PathSegment {
    Key(String),
    Index(usize),
    /// The last item of an array.
    Last,
}

impl RecordPath {
    /// Returns None if `text` is malformed, or has more than `MAX_RECORD_DEPTH` segments.
    pub fn parse(text: &str) -> Option<Self> {
        let (field_name, mut rest) = parse_name(text)?;
        let mut segments = Vec::new();
        while !rest.is_empty() && segments.len() < MAX_RECORD_DEPTH {
            let (segment, remainder) = parse_segment(rest)?;
            segments.push(segment);
            rest = remainder;
        }
        rest.is_empty().then_some(Self { field_name, segments })
    }

    pub fn is_whole_field(&self) -> bool {
        self.segments.is_empty()
    }

    /// Returns null if the path does not exist in `root`.
    pub fn read_value<'a>(&self, root: &'a Json) -> &'a Json {
        let value = self.segments.iter().try_fold(root, |json, segment| match segment {
            PathSegment::Key(key) => json.get(key),
            PathSegment::Index(index) => json.get(index),
            PathSegment::Last => json.as_array()?.last(),
        });
        value.unwrap_or(&Json::Null)
    }

    /// Returns the column that it names in the object of a CSV row, if it has exactly one key.
    pub fn get_column_name(&self) -> Option<&str> {
        if let [PathSegment::Key(name)] = &self.segments[..] { Some(name) } else { None }
    }

    /// As `read_value`, for the object of a CSV row. Its keys match ignoring case, as a transfer's column names do.
    pub fn read_csv_column<'a>(&self, root: &'a Json) -> Result<&'a Json> {
        let ([PathSegment::Key(name)], Json::Object(cells)) = (&self.segments[..], root) else {
            return Ok(self.read_value(root));
        };
        if let Some(cell) = cells.get(name) {
            return Ok(cell);
        }
        // This runs for each mapping of each record, so keys are compared without allocating where possible.
        let candidates =
            cells.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name) || !key.is_ascii() || !name.is_ascii());
        if let Some((_, cell)) = find_by_name(candidates, name, |(key, _)| key)? {
            return Ok(cell);
        }
        check_not_repeated(cells.keys().map(String::as_str), name)?;
        // A missing column is null, but a name that differs only in punctuation is almost certainly a mistake.
        match cells.keys().find(|key| strip_punctuation(key).eq(strip_punctuation(name))) {
            None => Ok(&Json::Null),
            Some(key) => Err(Error::invalid_input(format!(
                "The CSV has no column {name:?}, but has {key:?}. Use the recordPath {}[{key:?}], or rename the column.",
                self.field_name
            ))),
        }
    }

    /// Creates missing objects and arrays along the path.
    pub fn write_value(&self, root: &mut Json, value: Json) -> Result<(), ConversionError> {
        let mut json = root;
        for segment in &self.segments {
            if json.is_null() {
                *json = match segment {
                    PathSegment::Key(_) => Json::Object(serde_json::Map::new()),
                    PathSegment::Index(_) | PathSegment::Last => Json::Array(Vec::new()),
                };
            }
            json = match (segment, json) {
                (PathSegment::Key(key), Json::Object(members)) => members.entry(key).or_insert(Json::Null),
                (PathSegment::Index(index), Json::Array(items)) => get_or_create_item(items, *index)?,
                (PathSegment::Last, Json::Array(items)) => {
                    let last_index = items.len().saturating_sub(1);
                    get_or_create_item(items, last_index)?
                }
                _ => return Err(ConversionError::new("has another type where recordPath needs an object or an array")),
            };
        }
        *json = value;
        Ok(())
    }
}

fn get_or_create_item(items: &mut Vec<Json>, index: usize) -> Result<&mut Json, ConversionError> {
    if index >= items.len() {
        if index > MAX_WRITTEN_ARRAY_INDEX {
            return Err(format!("would need an index past the limit of {MAX_WRITTEN_ARRAY_INDEX}").into());
        }
        items.resize(index + 1, Json::Null);
    }
    Ok(&mut items[index])
}

fn strip_punctuation(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase).filter(|character| character.is_alphanumeric())
}

/// Returns the segment at the start of `text`, and the remaining text.
fn parse_segment(text: &str) -> Option<(PathSegment, &str)> {
    match text.split_at_checked(1)? {
        (".", rest) => parse_name(rest).map(|(name, rest)| (PathSegment::Key(name), rest)),
        ("[", rest) if rest.starts_with('"') => {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter();
            let key = strings.next()?.ok()?;
            Some((PathSegment::Key(key), rest[strings.byte_offset()..].strip_prefix(']')?))
        }
        ("[", rest) => match rest.split_once(']')? {
            ("last", rest) => Some((PathSegment::Last, rest)),
            (index, rest) => Some((PathSegment::Index(index.parse().ok()?), rest)),
        },
        _ => None,
    }
}

/// Returns the unquoted name at the start of `text`, and the remaining text.
fn parse_name(text: &str) -> Option<(String, &str)> {
    let (name, rest) = text.split_at(text.find(['.', '[', ']']).unwrap_or(text.len()));
    (!name.is_empty()).then(|| (name.into(), rest))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_creates_the_path_that_a_read_follows() {
        let path = RecordPath::parse(r#"field.a[1]["b.c"][last]"#).unwrap();
        let mut root = Json::Null;
        path.write_value(&mut root, json!(7)).unwrap();
        assert_eq!(root, json!({ "a": [null, { "b.c": [7] }] }));
        assert_eq!(path.read_value(&root), &json!(7));
        assert_eq!(path.read_value(&json!({ "a": 1 })), &Json::Null);
        assert!(path.write_value(&mut json!({ "a": 1 }), json!(7)).is_err());
    }

    #[test]
    fn malformed_paths_are_rejected() {
        for text in ["", ".a", "a.", "a..b", "a[", "a[-1]", "a[b]", r#"a["b""#, "a]"] {
            assert!(RecordPath::parse(text).is_none(), "{text}");
        }
    }
}
