//! Which fields identify a row of a deduplication set, and how sets that were saved for other fields are matched.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::checkpoint::encoded_value::EncodedValue;
use crate::connector::Table;
use crate::data::{Column, DataType, DecimalSize, Row, Value};
use crate::error::{Error, Result};

/// Integration tables lacked this column in format 1.
const FORMAT_2_COLUMN: &str = "update_ts";

/// What the digests of a set are computed from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DigestLayout {
    #[serde(rename = "fields")]
    field_names: Vec<String>,
    /// Of the filters that selected the rows.
    pub(super) filter_digest: String,
    /// The encoding of each field, if digests are computed from undecoded cells.
    encodings: BTreeMap<String, DataType>,
    /// The highest cursor value in the set. Rows below it are identified by their `VersionKey`.
    #[serde(rename = "highest")]
    pub(super) highest_cursor_value: Option<EncodedValue>,
    #[serde(skip)]
    pub(super) columns: Vec<Column>,
    #[serde(skip)]
    format_1_field_names: Vec<String>,
    #[serde(skip)]
    pub(super) version_key: Option<VersionKey>,
}

impl DigestLayout {
    /// `columns` are those of `table` that identify a row.
    pub fn new(table: &Table, columns: &[Column], filter_digest: String) -> Self {
        let field_names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        let is_new_in_format_2 = |name: &String| {
            name == FORMAT_2_COLUMN
                && table.get_column(name).is_ok_and(|column| column.computed)
                && table.identity.is_some()
        };
        Self {
            format_1_field_names: field_names.iter().filter(|name| !is_new_in_format_2(name)).cloned().collect(),
            field_names,
            filter_digest,
            encodings: BTreeMap::new(),
            highest_cursor_value: None,
            columns: columns.to_vec(),
            version_key: None,
        }
    }

    /// For digests of undecoded rows, which change when a column gets a type that encodes the same value differently.
    pub fn with_encodings(self) -> Self {
        let get_encoding = |column: &Column| match column.data_type {
            exact @ (DataType::Int16 | DataType::Int32 | DataType::Text { padded: true, .. }) => exact,
            DataType::Decimal(size) => DataType::Decimal(size.map(|size| DecimalSize { precision: 0, ..size })),
            other => other.to_unbounded(),
        };
        let encodings = self.columns.iter().map(|column| (column.name.clone(), get_encoding(column))).collect();
        Self { encodings, ..self }
    }

    /// For rows of `table` that include `cursor_column`. Has no effect on a table without a primary key.
    pub fn with_version_key(self, table: &Table, cursor_column: &Column) -> Self {
        let key_indices = table.primary_key.iter().map(|name| self.find_field(name)).collect::<Option<Vec<_>>>();
        let version_key = match (key_indices, self.find_field(&cursor_column.name)) {
            (Some(key_indices), Some(cursor_index)) if !key_indices.is_empty() => {
                Some(VersionKey { key_indices, cursor_index, cursor_column: cursor_column.clone() })
            }
            _ => None,
        };
        Self { version_key, ..self }
    }

    fn find_field(&self, name: &str) -> Option<usize> {
        self.field_names.iter().position(|field_name| field_name == name)
    }

    /// Returns the indices of the fields that the digests of a saved set cover, or None if they cover all in order.
    /// `saved` is None for a set of format 1. Fails if those digests cannot be computed from the present fields.
    pub(super) fn find_saved_projection(&self, saved: Option<&Self>) -> Result<Option<Vec<usize>>> {
        let retyped_field = saved.into_iter().flat_map(|saved| &saved.encodings).find_map(|(name, saved_encoding)| {
            self.encodings.get(name).is_some_and(|encoding| encoding != saved_encoding).then_some(name)
        });
        if let Some(name) = retyped_field {
            return Err(Error::failed(format!(
                "Rows that were delivered can no longer be recognized, because the source field \"{name}\" has a new \
                 type. Call setTransferCursor with the first value to deliver."
            )));
        }
        let saved_names = saved.map_or(&self.format_1_field_names, |saved| &saved.field_names);
        if *saved_names == self.field_names {
            return Ok(None);
        }
        let mut projection = Vec::new();
        for (saved_index, name) in saved_names.iter().enumerate() {
            // A renamed field keeps its index.
            let is_renamed =
                saved_names.len() == self.field_names.len() && !saved_names.contains(&self.field_names[saved_index]);
            let Some(index) = self.find_field(name).or(is_renamed.then_some(saved_index)) else {
                return Err(Error::failed(format!(
                    "Rows that were delivered can no longer be recognized, because the source field \"{name}\" is \
                     gone. Call setTransferCursor or setExtractCursor with the first value to deliver."
                )));
            };
            projection.push(index);
        }
        Ok(Some(projection))
    }
}

/// A row's primary key and cursor value. They identify a row that is read again only because the watermark lags, so
/// that an edit which keeps its cursor value does not deliver it twice. At the highest cursor value a row is identified
/// by all its cells, since a second update may fall within the same clock tick.
#[derive(Clone, Debug)]
pub(super) struct VersionKey {
    key_indices: Vec<usize>,
    cursor_index: usize,
    cursor_column: Column,
}

impl VersionKey {
    pub fn compute_digest(&self, row: Row<'_>) -> u128 {
        // No row starts with these bytes, so the digest differs from that of every whole row.
        let mut bytes = vec![u8::MAX; 2];
        for index in self.key_indices.iter().chain([&self.cursor_index]) {
            row.cell(*index).write(&mut bytes);
        }
        xxh3_128(&bytes)
    }

    pub fn is_row_below(&self, row: Row<'_>, bound: &Value<'_>) -> bool {
        let value = row.cell(self.cursor_index).decode(self.cursor_column.data_type);
        self.cursor_column.to_comparable(value).is_ok_and(|value| is_below(&value, bound))
    }
}

pub(super) fn is_below(value: &Value<'_>, bound: &Value<'_>) -> bool {
    value.compare(bound).is_some_and(|order| order.is_lt())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connector::TableName;

    fn build_layout(names: &[&str]) -> DigestLayout {
        let columns: Vec<_> = names.iter().map(|name| Column::new(*name, DataType::Int64)).collect();
        let table = Table::new(TableName::unqualified("events"), columns.clone(), Vec::new());
        DigestLayout::new(&table, &columns, String::new())
    }

    #[test]
    fn saved_fields_are_found_after_a_schema_change() {
        let saved = build_layout(&["id", "name"]);
        let find_projection = |names: &[&str]| build_layout(names).find_saved_projection(Some(&saved));
        assert_eq!(find_projection(&["id", "name"]).unwrap(), None);
        assert_eq!(find_projection(&["id", "added", "name"]).unwrap(), Some(vec![0, 2]));
        assert_eq!(find_projection(&["id", "renamed"]).unwrap(), Some(vec![0, 1]));
        assert!(find_projection(&["id"]).is_err());
    }
}
