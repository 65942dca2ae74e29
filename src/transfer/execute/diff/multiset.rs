//! The diff of a table without a key: both sides are multisets of whole rows, so a changed row is an insert and a delete.

use futures::TryStreamExt;

use super::changes::Changes;
use super::identical_rows::{Side, WINDOW_BYTES, skip_identical_rows};
use crate::connector::Reader;
use crate::data::{BatchStream, DataType, Row, RowMatcher, Value};
use crate::error::{Error, Result};
use crate::operator::{HashJoinBuilder, JoinPartition, Spool};
use crate::transfer::execute::context::TableContext;
use crate::transfer::execute::equality::is_row_changed;
use crate::transfer::plan::MappedField;
use crate::transfer::rows::{Key, read_rows};

pub async fn diff_multisets(
    table: TableContext<'_>,
    rows: BatchStream<'_>,
    destination: &mut dyn Reader,
) -> Result<Changes> {
    let fields = &table.node.mapping.fields;
    let hashed_fields = fields.iter().enumerate().filter(|(_, field)| is_hashable(field));
    let hash_key = Key::new(hashed_fields.map(|(index, field)| (index, &field.column)).collect());

    let mut source_rows = HashJoinBuilder::default();
    let mut destination_rows = Spool::default();
    let mut buffer = Vec::new();
    let mut index_source_row = |row: Row<'_>| {
        buffer.clear();
        write_hash_key(&hash_key, row, &mut buffer);
        source_rows.push(&buffer, row)
    };
    let sides = [
        Side { rows, on_unpaired: &mut index_source_row },
        Side {
            rows: read_rows(destination, &table.select_destination_rows()),
            on_unpaired: &mut |row| destination_rows.push_row(row),
        },
    ];
    skip_identical_rows(sides, fields.len(), WINDOW_BYTES, |count| table.count_unchanged(count)).await?;

    // The remaining rows may still be equal by value, or lie too far apart for the window.
    let mut changes = Changes::default();
    let mut missing_rows = Spool::default();
    let mut partitions =
        source_rows.partition_probe_rows(destination_rows.stream()?, |row, out| write_hash_key(&hash_key, row, out));
    while let Some(JoinPartition { build_rows, mut probe_rows }) = partitions.try_next().await? {
        let mut unmatched_by_group: Vec<Vec<Row<'_>>> = Vec::new();
        for group in 0..build_rows.group_count() {
            unmatched_by_group.push(build_rows.get_group_rows(group).collect());
        }
        let mut unchanged_count = 0;
        while let Some(batch) = probe_rows.try_next().await? {
            for destination_row in batch.rows() {
                buffer.clear();
                write_hash_key(&hash_key, destination_row, &mut buffer);
                if let Some(group) = build_rows.find_group(&buffer)
                    && let Some(index) =
                        unmatched_by_group[group].iter().rposition(|row| !is_row_changed(fields, *row, destination_row))
                {
                    unmatched_by_group[group].swap_remove(index);
                    unchanged_count += 1;
                } else {
                    missing_rows.push_row(destination_row)?;
                }
            }
        }
        table.count_unchanged(unchanged_count);
        for row in unmatched_by_group.into_iter().flatten() {
            changes.writes.inserts.push_row(row)?;
        }
    }
    if !table.definition().delete && !changes.writes.inserts.is_empty() {
        require_no_missing_rows(table, &mut missing_rows, changes.writes.inserts.len())?;
    }
    changes.missing_rows = Some(missing_rows);
    Ok(changes)
}

/// Without `delete`, a missing row would stay beside a new one, which may be its edited or masked version.
fn require_no_missing_rows(table: TableContext<'_>, missing_rows: &mut Spool, new_row_count: u64) -> Result<()> {
    let node = table.node;
    let filters = RowMatcher::new(&node.destination_filters, &node.destination_columns)?;
    let mut missing_row_count = 0;
    for batch in missing_rows.read()? {
        missing_row_count += batch?.rows().filter(|row| filters.matches(*row)).count();
    }
    if missing_row_count == 0 {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{}: The table has no key, so the run cannot tell whether {new_row_count} new rows are edits of the \
         {missing_row_count} destination rows that the source lacks. Nothing was changed. Set delete to remove those \
         rows, name a key in tableLinks, or set disableDestLookup to insert all source rows.",
        table.describe()
    )))
}

/// Whether two values of `field` that `is_row_changed` finds equal have the same canonical encoding.
fn is_hashable(field: &MappedField) -> bool {
    let may_get_default = field.may_be_absent && field.column.has_default;
    !field.insert_only && !may_get_default && !matches!(field.column.data_type, DataType::Json | DataType::Any)
}

fn write_hash_key(key: &Key, row: Row<'_>, out: &mut Vec<u8>) {
    for value in key.values(row) {
        match value {
            Value::Absent => Value::Null.write_canonical_key(out),
            value => value.write_canonical_key(out),
        }
    }
}
