//! A few rows of a table, saved as keys and digests. Unlike the ids of a database's catalog, they survive a dump and
//! restore, and they work on every database, so they distinguish a migrated table from a truncated or unrelated one.

use std::cmp::Ordering;
use std::sync::Arc;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::encoded_value::EncodedValue;
use crate::connector::{Reader, Select, Table};
use crate::data::{Column, Condition, KeySet, Rounding, Row, Value};
use crate::error::Result;

const NULL_DIGEST: u32 = 0;
const MAX_KEYS_PER_SELECT: usize = 2_000;

pub type KeyValues = Vec<Value<'static>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RowSample {
    key_fields: Vec<String>,
    /// The fields of `SampledRow::digests`. They are matched by name, so columns may be added or dropped.
    fields: Vec<String>,
    pub rows: Vec<SampledRow>,
}

impl RowSample {
    pub fn get_key_fields(&self) -> &[String] {
        &self.key_fields
    }

    pub fn get_fields(&self) -> &[String] {
        &self.fields
    }

    /// Whether the field at `index` distinguishes `row` from other rows, as a name does and a status does not: most
    /// sampled rows have a unique value in it, and `row` is one of them.
    fn is_distinctive(&self, row: &SampledRow, index: usize) -> bool {
        let is_unique = |row: &SampledRow| {
            let digest = row.digests.get(index);
            digest.is_some_and(|digest| *digest != NULL_DIGEST)
                && self.rows.iter().all(|other| other.key == row.key || other.digests.get(index) != digest)
        };
        is_unique(row) && 2 * self.rows.iter().filter(|row| is_unique(row)).count() > self.rows.len()
    }

    pub(super) fn has_distinctive_fields(&self) -> bool {
        (0..self.fields.len()).any(|index| self.rows.iter().any(|row| self.is_distinctive(row, index)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledRow {
    key: Vec<EncodedValue>,
    pub(super) cursor: Option<EncodedValue>,
    digests: Vec<u32>,
}

impl SampledRow {
    pub fn get_key(&self) -> KeyValues {
        self.key.iter().map(|part| part.0.clone()).collect()
    }
}

/// How a sampled row compares with the table now, from the best match to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowState {
    Intact,
    /// Its cursor value has increased, as it does with an update.
    Advanced,
    /// It has changed, but in no distinctive field: see `RowSample::is_distinctive`.
    Recognized,
    /// Some of its distinctive fields are equal, and some differ.
    Edited,
    /// Only fields that many rows share are equal, so it may be another row.
    Overwritten,
    /// Its key exists, but all of its fields differ or its cursor value has decreased.
    Replaced,
    Missing,
}

impl RowState {
    /// Whether the row has changed in place, and a distinctive field shows that it is still the same row.
    pub fn is_edit(self) -> bool {
        matches!(self, Self::Recognized | Self::Edited)
    }

    /// Whether its key exists, and nothing shows that it is still the same row.
    pub fn may_be_other_row(self) -> bool {
        matches!(self, Self::Overwritten | Self::Replaced)
    }
}

/// Reads samples of one table. Its selects return `key`, then `cursor`, then `fields`.
pub struct Sampler<'a> {
    pub table: &'a Table,
    /// Need not be unique.
    pub key: Vec<Column>,
    pub(super) cursor: Option<Column>,
    pub(super) fields: Vec<Column>,
}

pub(super) fn encode_key(key: &[Value<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in key {
        value.write_canonical_key(&mut bytes);
    }
    bytes
}

pub(super) fn compare_keys(left: &[Value<'_>], right: &[Value<'_>]) -> Ordering {
    let mut orders = left.iter().zip(right).filter_map(|(left, right)| left.compare(right));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Also true of a UUID that is stored as text, or as 16 bytes.
pub(super) fn is_uuid(value: &Value<'_>) -> bool {
    match value {
        Value::Uuid(_) => true,
        Value::Binary(bytes) => bytes.len() == 16,
        Value::Text(text) => text.len() == uuid::fmt::Hyphenated::LENGTH && uuid::Uuid::try_parse(text).is_ok(),
        _ => false,
    }
}

fn is_valid(value: &Value<'_>) -> bool {
    !matches!(value, Value::Null | Value::Absent | Value::Invalid(_))
}

impl<'a> Sampler<'a> {
    /// Those of `columns` that are not in `key` get digests.
    pub fn new(table: &'a Table, key: Vec<Column>, columns: &[Column]) -> Self {
        let fields = columns.iter().filter(|column| key.iter().all(|part| part.name != column.name)).cloned().collect();
        Self { table, key, cursor: None, fields }
    }

    pub(super) fn with_cursor(mut self, cursor: &Column) -> Self {
        self.fields.retain(|column| column.name != cursor.name);
        Self { cursor: Some(cursor.clone()), ..self }
    }

    pub fn build_select(&self) -> Select {
        Select::new(self.table, self.key.iter().chain(&self.cursor).chain(&self.fields).cloned().collect())
    }

    pub fn build_sample(&self, rows: Vec<SampledRow>) -> RowSample {
        let list_names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect();
        RowSample { key_fields: list_names(&self.key), fields: list_names(&self.fields), rows }
    }

    /// Whether rows of `sample` can be mixed with the rows that this sampler reads.
    pub fn has_same_fields(&self, sample: &RowSample) -> bool {
        self.has_same_key(sample) && self.fields.iter().map(|column| &column.name).eq(&sample.fields)
    }

    pub(super) fn has_same_key(&self, sample: &RowSample) -> bool {
        self.key.iter().map(|column| &column.name).eq(&sample.key_fields)
    }

    /// Samples a row that has the columns of `build_select`. None if its key is null or invalid.
    pub fn sample_row(&self, row: Row<'_>) -> Option<SampledRow> {
        let columns = self.key.iter().chain(&self.cursor).chain(&self.fields);
        let mut values = row.decode_values(columns.map(|column| column.data_type));
        let encode = |value: Value<'_>| is_valid(&value).then(|| EncodedValue(value.into_owned()));
        let key = values.by_ref().take(self.key.len()).map(encode).collect::<Option<_>>()?;
        let cursor = self.cursor.as_ref().and_then(|_| values.next()).and_then(encode);
        let compute_digest = |value: Value<'_>| match value.is_null() {
            true => NULL_DIGEST,
            false => xxhash_rust::xxh3::xxh3_64(&encode_key(&[value])) as u32 | 1,
        };
        Some(SampledRow { key, cursor, digests: values.map(compute_digest).collect() })
    }

    /// `key` in the types of the key's columns. None if no row can have it.
    pub(super) fn convert_key<'v>(&self, key: impl IntoIterator<Item = Value<'v>>) -> Option<KeyValues> {
        let key: Vec<_> = key.into_iter().collect();
        if key.len() != self.key.len() {
            return None;
        }
        let convert = |(value, column): (Value<'_>, &Column)| {
            value.convert(column.data_type.to_unbounded(), Rounding::Never).ok().filter(is_valid).map(Value::into_owned)
        };
        key.into_iter().zip(&self.key).map(convert).collect()
    }

    pub(super) async fn read_rows(&self, reader: &mut dyn Reader, select: &Select) -> Result<Vec<SampledRow>> {
        let mut batches = reader.select(select).await?;
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            rows.extend(batch.rows().filter_map(|row| self.sample_row(row)));
        }
        Ok(rows)
    }

    /// The rows that the store finds first, which needs neither an index nor a scan.
    pub async fn read_first(&self, reader: &mut dyn Reader, row_count: u64) -> Result<Vec<SampledRow>> {
        self.read_rows(reader, &Select { limit: Some(row_count), ..self.build_select() }).await
    }

    /// Calls `visit` for each row that has one of `keys`.
    pub(super) async fn visit_keys(
        &self,
        reader: &mut dyn Reader,
        keys: &[KeyValues],
        mut visit: impl FnMut(SampledRow) + Send,
    ) -> Result<()> {
        for keys in keys.chunks(MAX_KEYS_PER_SELECT).filter(|_| !self.key.is_empty()) {
            let keys = keys.iter().filter_map(|key| self.convert_key(key.iter().cloned())).collect();
            let condition = Condition::KeyIn(Arc::new(KeySet { columns: self.key.clone(), keys }));
            let select = self.build_select().filter([condition]);
            let mut batches = reader.select(&select).await?;
            while let Some(batch) = batches.try_next().await? {
                for row in batch.rows().filter_map(|row| self.sample_row(row)) {
                    visit(row);
                }
            }
        }
        Ok(())
    }

    /// One row for each distinct key that the table has, in the order of `keys`.
    pub async fn read_keys(&self, reader: &mut dyn Reader, keys: &[KeyValues]) -> Result<Vec<SampledRow>> {
        let encoded_keys: Vec<_> = keys.iter().map(|key| encode_key(key)).collect();
        let mut found = vec![None; keys.len()];
        let keep_first = |row: SampledRow| {
            let key = encode_key(&row.get_key());
            if let Some(index) = encoded_keys.iter().position(|expected| *expected == key) {
                found[index].get_or_insert(row);
            }
        };
        self.visit_keys(reader, keys, keep_first).await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The state of each row of `sample`.
    pub async fn compare(&self, reader: &mut dyn Reader, sample: &RowSample) -> Result<Vec<RowState>> {
        let mut states = vec![RowState::Missing; sample.rows.len()];
        if !self.has_same_key(sample) {
            return Ok(states);
        }
        let keys: Vec<_> = sample.rows.iter().map(SampledRow::get_key).collect();
        let encoded_keys: Vec<_> = keys.iter().map(|key| encode_key(key)).collect();
        let update_states = |current: SampledRow| {
            let key = encode_key(&current.get_key());
            for index in (0..encoded_keys.len()).filter(|index| encoded_keys[*index] == key) {
                states[index] = states[index].min(self.get_state(sample, &sample.rows[index], &current));
            }
        };
        self.visit_keys(reader, &keys, update_states).await?;
        Ok(states)
    }

    fn get_state(&self, sample: &RowSample, saved: &SampledRow, current: &SampledRow) -> RowState {
        match saved.cursor.as_ref().zip(current.cursor.as_ref()).and_then(|(old, new)| new.0.compare(&old.0)) {
            Some(Ordering::Greater) => return RowState::Advanced,
            Some(Ordering::Less) => return RowState::Replaced,
            _ => {}
        }
        let mut has_equal = false;
        let mut has_different = false;
        let mut has_equal_distinctive = false;
        let mut has_different_distinctive = false;
        for (column, digest) in self.fields.iter().zip(&current.digests) {
            let Some(index) = sample.fields.iter().position(|name| *name == column.name) else { continue };
            let is_equal = saved.digests.get(index) == Some(digest);
            has_equal |= is_equal && *digest != NULL_DIGEST;
            has_different |= !is_equal;
            if sample.is_distinctive(saved, index) {
                has_equal_distinctive |= is_equal;
                has_different_distinctive |= !is_equal;
            }
        }
        match (has_equal_distinctive, has_different_distinctive) {
            _ if !has_different => RowState::Intact,
            (true, false) => RowState::Recognized,
            (true, true) => RowState::Edited,
            (false, _) if has_equal => RowState::Overwritten,
            (false, _) => RowState::Replaced,
        }
    }
}
