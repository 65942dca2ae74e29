//! JSON records as a table: each record is an object, and each property of any record is a column.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::syntax::syntax_error;
use crate::data::{Column, DataType, Subtype, Value};
use crate::error::Result;
use crate::format::contract::remove_length_limit;
use crate::format::scan::CellSource;
use crate::format::text::{MalformedLineCounter, check_column_count, line_error};
use crate::format::{FileSchema, Scan, TypeInference, build_json_column};

pub const DESCRIBE_CHUNK_BYTES: u64 = 4 << 20;

/// Splits a file into records.
pub trait RecordSplitter {
    /// Returns the line on which the next record starts, and its text on one line. It may not be valid JSON.
    fn split_record(&mut self) -> Result<Option<(u64, &str)>>;
}

/// Reads the whole file, since a property may first appear in its last record.
pub fn describe_records(records: &mut dyn RecordSplitter) -> Result<FileSchema> {
    let mut columns = Vec::<(String, TypeInference)>::new();
    let mut indices = HashMap::<String, usize>::default();
    let mut malformed_lines = MalformedLineCounter::default();
    while let Some((line, record)) = records.split_record()? {
        let previous_count = columns.len();
        let mut properties = SmallVec::<(usize, &str), 32>::new();
        let result = visit_properties(record, line, |name, json| {
            let index = indices.get(name).copied().unwrap_or(columns.len());
            if index == columns.len() {
                indices.insert(name.to_owned(), index);
                columns.push((name.to_owned(), TypeInference::default()));
            }
            properties.push((index, json));
        });
        // A malformed record contributes neither columns nor types.
        if result.is_ok() {
            for (index, json) in properties {
                columns[index].1.add_json(json);
            }
        } else {
            for (name, _) in columns.drain(previous_count..) {
                indices.remove(&name);
            }
        }
        malformed_lines.add_line(result);
        check_column_count(columns.len(), line)?;
    }
    malformed_lines.check_ratio()?;
    Ok(FileSchema::with_line_column(
        columns.iter().map(|(name, inference)| build_json_column(name, *inference)).collect(),
    ))
}

/// A property that a record lacks is null.
pub fn scan_records(records: &mut dyn RecordSplitter, scan: &mut Scan) -> Result<()> {
    let names: Vec<_> = scan.columns().iter().map(|column| column.name.clone()).collect();
    let indices: HashMap<_, _> = names.iter().enumerate().map(|(index, name)| (name.as_str(), index)).collect();
    let sources = scan.resolve_columns(names.iter().map(|name| (name.as_str(), DataType::Any)))?;
    while let Some((line, record)) = records.split_record()? {
        let mut properties: SmallVec<Option<&str>, 32> = std::iter::repeat_n(None, names.len()).collect();
        let mut has_duplicate = false;
        let mut result = visit_properties(record, line, |name, json| {
            has_duplicate |= indices.get(name).is_some_and(|index| properties[*index].replace(json).is_some());
        });
        if has_duplicate && result.is_ok() {
            result = Err(line_error(line, "has two properties of the same name. Remove one."));
        }
        if let Err(error) = result {
            scan.push_malformed_row(error, |index| if index == 0 { record.as_bytes() } else { b"" })?;
            continue;
        }
        for source in &sources {
            match *source {
                CellSource::Column(index) => {
                    scan.push_converted(index, &properties[index].map_or(Value::Null, Value::from_json_text));
                }
                CellSource::LineNumber => scan.push_line_number(line),
            }
        }
        scan.end_row()?;
    }
    Ok(())
}

pub fn choose_column_type(column: &Column) -> DataType {
    match column.subtype {
        Some(Subtype::Array { .. }) => DataType::Json,
        _ => remove_length_limit(column.data_type),
    }
}

/// Calls `visit` with the name and the JSON text of each property of the object `record`.
pub fn visit_properties<'a>(record: &'a str, line: u64, visit: impl FnMut(&str, &'a str)) -> Result<()> {
    if !record.starts_with('{') {
        return Err(line_error(line, "is not a JSON object. Each record of a table must be one."));
    }
    let mut parser = serde_json::Deserializer::from_str(record);
    let result = parser.deserialize_map(PropertyVisitor(visit)).and_then(|()| parser.end());
    result.map_err(|error| syntax_error(&error, line))
}

/// Borrowed from the input unless it has escapes.
#[derive(Deserialize)]
struct PropertyName<'a>(#[serde(borrow)] Cow<'a, str>);

struct PropertyVisitor<F>(F);

impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for PropertyVisitor<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<(), A::Error> {
        while let Some((PropertyName(name), json)) = object.next_entry::<PropertyName, &RawValue>()? {
            self.0(&name, json.get());
        }
        Ok(())
    }
}
