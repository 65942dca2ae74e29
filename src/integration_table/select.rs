//! Runs a select that may refer to undeclared fields. The database does not know those, so they are extracted and
//! filtered here.

use futures::TryStreamExt;

use super::record::layout::{self, UNDECLARED, is_undeclared_column, reads_undeclared_field};
use super::record::undeclared::{parse_undeclared_fields, to_undeclared_value};
use crate::connector::{Reader, Select};
use crate::data::{BatchBuilder, BatchStream, Column, Condition, DataType, Row, RowMatcher, Value};
use crate::error::{Error, Result};

/// `select` must name the SQL table of the records.
pub(super) async fn select_records<'a>(reader: &'a mut dyn Reader, mut select: Select) -> Result<BatchStream<'a>> {
    let (local_conditions, sql_conditions): (Vec<_>, Vec<_>) =
        std::mem::take(&mut select.conditions).into_iter().partition(reads_undeclared_field);
    select.conditions = sql_conditions;
    let output_column_count = select.columns.len();
    // The output columns, followed by those that only `local_conditions` read.
    let mut columns = select.columns.clone();
    columns.extend(local_conditions.iter().flat_map(Condition::list_columns).cloned());
    require_declared_order_and_aggregates(&select, &columns)?;
    if !columns.iter().any(is_undeclared_column) {
        return reader.select(&select).await;
    }

    let matcher = RowMatcher::new(&local_conditions, &columns)?;
    let local_limit = if local_conditions.is_empty() { None } else { select.limit.take() };
    let mut remaining_row_count = local_limit.unwrap_or(u64::MAX);
    select.columns = vec![layout::get_built_in_column(UNDECLARED)];
    select.columns.extend(columns.iter().filter(|column| !is_undeclared_column(column)).cloned());
    let batches = reader.select(&select).await?.map_ok(move |batch| {
        let mut output = BatchBuilder::default();
        let mut buffer = BatchBuilder::default();
        for row in batch.rows() {
            let row = expand_undeclared_fields(row, &columns, &mut buffer);
            if remaining_row_count > 0 && matcher.matches(row) {
                remaining_row_count -= 1;
                for cell in row.cells().take(output_column_count) {
                    output.push_cell(cell);
                }
                output.end_row();
            }
        }
        output.finish()
    });
    Ok(Box::pin(batches))
}

/// `columns` are those that `select` outputs or filters locally.
fn require_declared_order_and_aggregates(select: &Select, columns: &[Column]) -> Result<()> {
    let sorted_name = select.order.iter().map(|order| &order.name).find(|name| {
        let is_aggregate = select.aggregates.iter().any(|aggregate| aggregate.name == **name);
        !is_aggregate && select.table.get_column(name).map_or(true, is_undeclared_column)
    });
    let aggregated_columns = select.aggregates.iter().filter_map(|aggregate| aggregate.column.as_ref());
    let aggregated_name = columns
        .iter()
        .chain(aggregated_columns)
        .find(|column| !select.aggregates.is_empty() && is_undeclared_column(column))
        .map(|column| &column.name);
    match sorted_name.or(aggregated_name) {
        Some(name) => Err(Error::invalid_input(format!(
            "Sorting and aggregating need declared fields. Declare \"{name}\" with addFields first."
        ))),
        None => Ok(()),
    }
}

/// Returns a row of `columns`. `row` has the `UNDECLARED` cell, followed by the cells of the declared `columns`.
fn expand_undeclared_fields<'b>(row: Row<'_>, columns: &[Column], buffer: &'b mut BatchBuilder) -> Row<'b> {
    let undeclared = parse_undeclared_fields(row.cell(0));
    let mut declared_cells = row.cells().skip(1);
    buffer.clear();
    for column in columns {
        if is_undeclared_column(column) {
            buffer.push_value(&undeclared.get(&column.name).map_or(Value::Null, to_undeclared_value), DataType::Any);
        } else if let Some(cell) = declared_cells.next() {
            buffer.push_cell(cell);
        }
    }
    buffer.end_row()
}
