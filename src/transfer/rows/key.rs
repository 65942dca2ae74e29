//! The key of a row, for joins and comparisons.

use futures::TryStreamExt;

use super::cells::{get_cell, require_nested_row};
use crate::data::{BatchStream, Cell, Column, DataType, Row, Value};
use crate::error::Result;
use crate::operator::HashJoinBuilder;

/// Selects cells of a row, and encodes them as bytes that are equal exactly when the values are.
#[derive(Clone, Debug)]
pub struct Key {
    /// The index and the type of each cell.
    parts: Vec<(usize, DataType)>,
    /// Whether equal values have equal cells, so that the cells need no decoding.
    uses_cell_bytes: bool,
    /// The index of the cell that holds the row which `parts` refer to, if that row is nested.
    nested_row_index: Option<usize>,
}

/// The index of each key cell in its row, and its column.
type KeyColumns<'a> = Vec<(usize, &'a Column)>;

fn has_unique_encoding(data_type: DataType) -> bool {
    use DataType::*;
    !matches!(data_type, Float32 | Float64 | Decimal(_) | Text { padded: true, .. } | Json | Any)
}

impl Key {
    /// Creates a key to compare with keys of the same types.
    pub fn new(columns: KeyColumns<'_>) -> Self {
        let uses_cell_bytes = columns.iter().all(|(_, column)| has_unique_encoding(column.data_type));
        Self { uses_cell_bytes, ..Self::by_value(columns) }
    }

    /// Creates a key to compare with keys of any types, such as those of a link storage.
    pub fn by_value(columns: KeyColumns<'_>) -> Self {
        let parts = columns.iter().map(|(index, column)| (*index, column.data_type)).collect();
        Self { parts, uses_cell_bytes: false, nested_row_index: None }
    }

    /// Creates two keys to compare with each other.
    pub fn pair(left: KeyColumns<'_>, right: KeyColumns<'_>) -> (Self, Self) {
        let has_same_types = left.iter().zip(&right).all(|((_, left), (_, right))| left.data_type == right.data_type);
        if has_same_types { (Self::new(left), Self::new(right)) } else { (Self::by_value(left), Self::by_value(right)) }
    }

    /// Returns the same key, applied to the row that is nested in the cell at `cell_index`.
    pub fn nested_in(&self, cell_index: usize) -> Self {
        Self { nested_row_index: Some(cell_index), ..self.clone() }
    }

    /// Returns the same key with the encoding of `by_value`.
    pub fn to_untyped(&self) -> Self {
        Self { uses_cell_bytes: false, ..self.clone() }
    }

    pub fn len(&self) -> usize {
        self.parts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn indices(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().map(|(index, _)| *index)
    }

    #[inline]
    pub fn cells<'a>(&self, row: Row<'a>) -> impl Iterator<Item = Cell<'a>> {
        let row = self.nested_row_index.map_or(row, |index| require_nested_row(get_cell(row, index)));
        self.parts.iter().map(move |(index, _)| get_cell(row, *index))
    }

    /// Decodes the cells. The padding of `char(n)` is no part of a value.
    pub fn values<'a>(&self, row: Row<'a>) -> impl Iterator<Item = Value<'a>> {
        self.cells(row).zip(&self.parts).map(|(cell, (_, data_type))| match (cell.decode(*data_type), data_type) {
            (Value::Text(text), DataType::Text { padded: true, .. }) => {
                Value::text(text.trim_end_matches(' ').to_owned())
            }
            (value, _) => value,
        })
    }

    #[inline]
    pub fn has_null(&self, row: Row<'_>) -> bool {
        self.cells(row).any(|cell| matches!(cell, Cell::Null | Cell::Absent))
    }

    pub fn is_non_null_and_valid(&self, row: Row<'_>) -> bool {
        self.find_null_or_invalid_cell(row).is_none()
    }

    pub fn find_null_or_invalid_cell<'a>(&self, row: Row<'a>) -> Option<Cell<'a>> {
        self.cells(row).find(|cell| !matches!(cell, Cell::Bytes(_)))
    }

    /// Appends the encoded key of `row` to `out`.
    #[inline]
    pub fn write(&self, row: Row<'_>, out: &mut Vec<u8>) {
        if self.uses_cell_bytes {
            for cell in self.cells(row) {
                cell.write(out);
            }
            return;
        }
        for (cell, value) in self.cells(row).zip(self.values(row)) {
            match cell {
                Cell::Invalid(_) => cell.write(out),
                _ => value.write_canonical_key(out),
            }
        }
    }

    /// Returns the encoded key of `row`, which replaces the content of `buffer`.
    #[inline]
    pub fn encode<'b>(&self, row: Row<'_>, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        buffer.clear();
        self.write(row, buffer);
        buffer
    }

    /// Returns `write` as a closure, for the probe side of a join.
    pub fn to_writer(&self) -> impl Fn(Row<'_>, &mut Vec<u8>) + Send + Sync + use<> {
        let key = self.clone();
        move |row, out| key.write(row, out)
    }

    /// Returns the build side of a join. As in SQL, null matches nothing, so rows with a null in the key are omitted.
    pub async fn build_index(&self, mut rows: BatchStream<'_>) -> Result<HashJoinBuilder> {
        let mut index = HashJoinBuilder::default();
        let mut buffer = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            for row in batch.rows().filter(|row| !self.has_null(*row)) {
                index.push(self.encode(row, &mut buffer), row)?;
            }
        }
        Ok(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::BatchBuilder;

    fn encode_value(key: &Key, value: &Value<'_>, column: &Column) -> Vec<u8> {
        let mut builder = BatchBuilder::default();
        builder.push_value(value, column.data_type);
        key.encode(builder.end_row(), &mut Vec::new()).to_vec()
    }

    #[test]
    fn paired_keys_of_different_integer_types_match_by_value() {
        let narrow = Column::new("id", DataType::Int16);
        let wide = Column::new("id", DataType::Int64);
        let (narrow_key, wide_key) = Key::pair(vec![(0, &narrow)], vec![(0, &wide)]);
        let encoded = encode_value(&narrow_key, &Value::Int(7), &narrow);
        assert_eq!(encoded, encode_value(&wide_key, &Value::Int(7), &wide));
        assert_ne!(encoded, encode_value(&wide_key, &Value::Int(8), &wide));
    }

    #[test]
    fn padding_is_ignored_only_in_padded_columns() {
        for padded in [true, false] {
            let column = Column::new("code", DataType::Text { max_chars: Some(3), padded });
            let key = Key::new(vec![(0, &column)]);
            let is_equal =
                encode_value(&key, &Value::text("a"), &column) == encode_value(&key, &Value::text("a  "), &column);
            assert_eq!(is_equal, padded);
        }
    }
}
