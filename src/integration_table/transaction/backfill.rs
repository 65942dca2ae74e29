//! Moves the values of undeclared fields into the columns of newly declared fields.
//!
//! The catalog commits the declaration, and the storage commits the backfill afterwards, together with
//! `TableMetadata::backfilled_field_count`. So the next reader or writer detects a lost commit, and repeats the backfill.

use futures::TryStreamExt;

use crate::connector::sql::Session;
use crate::connector::{Select, Table, WriteTarget};
use crate::data::{Batch, BatchBuilder, Column, DataType, Value};
use crate::error::{Error, Result};
use crate::integration_table::record::declared_values::{DeclaredValues, FieldConversionError};
use crate::integration_table::record::layout::{self, ID, UNDECLARED, UPDATE_TS};
use crate::operator::Spool;

/// The columns that a backfill reads and writes before those of the new fields.
const LEADING_COLUMNS: [usize; 3] = [ID, UPDATE_TS, UNDECLARED];
/// The index of `UNDECLARED` in `LEADING_COLUMNS`.
const UNDECLARED_CELL: usize = 2;

/// What to do with a record whose value does not fit its field.
#[derive(Clone, Copy, PartialEq)]
pub enum OnConversionError {
    /// The fields are not declared yet, so the declaration can be rejected.
    Fail,
    /// The fields are declared, and a failure would block the table. The record keeps its undeclared values.
    SkipRecord,
}

pub(super) async fn move_undeclared_values(
    session: &mut dyn Session,
    table: &Table,
    fields: &[Column],
    update_ts: &Value<'static>,
    on_error: OnConversionError,
) -> Result<()> {
    let mut columns = LEADING_COLUMNS.map(|index| table.columns[index].clone()).to_vec();
    columns.extend_from_slice(fields);
    let has_undeclared_fields = layout::build_not_null_condition(&table.columns[UNDECLARED]);
    let select = Select::new(table, columns.clone()).filter([has_undeclared_fields]);
    let mut updates = Spool::default();
    let mut batches = session.select(&select).await?;
    while let Some(batch) = batches.try_next().await? {
        push_updates(&batch, fields, update_ts, on_error, &mut updates)?;
    }
    drop(batches);
    if !updates.is_empty() {
        session.update(&WriteTarget::new(table, columns), 1, updates.stream()?).await?;
    }
    Ok(())
}

/// The rows of `batch` and `updates` have `LEADING_COLUMNS`, followed by `fields`.
fn push_updates(
    batch: &Batch,
    fields: &[Column],
    update_ts: &Value<'_>,
    on_error: OnConversionError,
    updates: &mut Spool,
) -> Result<()> {
    let mut buffer = BatchBuilder::default();
    for row in batch.rows() {
        let values = match DeclaredValues::extract(row.cell(UNDECLARED_CELL), fields) {
            Ok(Some(values)) => values,
            Err(FieldConversionError { field_index, cause }) if on_error == OnConversionError::Fail => {
                let id = layout::get_record_id(row)?;
                let message = format!("In record {id}, the value of \"{}\" {cause}.", fields[field_index].name);
                return Err(Error::invalid_field(format!("addFields[{field_index}].type"), message));
            }
            Ok(None) | Err(_) => continue,
        };
        let mut field_cells: Vec<_> = row.cells().skip(LEADING_COLUMNS.len()).collect();
        buffer.clear();
        buffer.push_cell(row.cell(ID));
        buffer.push_value(update_ts, DataType::INSTANT);
        buffer.push_cell(values.move_into(&mut field_cells));
        for cell in field_cells {
            buffer.push_cell(cell);
        }
        updates.push_row(buffer.end_row())?;
    }
    Ok(())
}
