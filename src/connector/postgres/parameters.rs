//! Writes a few rows as statement parameters. COPY needs two more round trips, and creating a temporary table takes
//! longer than the write and leaves dead rows in the system catalogs.

use bytes::BytesMut;
use futures::{StreamExt, TryStreamExt};
use tokio_postgres::Client;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::dialect::DIALECT;
use super::errors::map_statement_error;
use super::types;
use crate::connector::{TableName, sql};
use crate::data::{Batch, BatchStream, Cell, Column, DataType, Row};
use crate::error::Result;
use crate::operator::stream_batches;

/// Above this size, planning the statement takes longer than filling a staging table.
const MAX_PARAMETER_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct ParameterRows<'a> {
    columns: &'a [Column],
    batches: Vec<Batch>,
}

impl<'a> ParameterRows<'a> {
    /// Consumes `rows` if they fit into `MAX_PARAMETER_BYTES`. Otherwise returns None, and `rows` still yields them
    /// all.
    pub async fn try_collect(columns: &'a [Column], rows: &mut BatchStream<'_>) -> Result<Option<Self>> {
        // A domain may reject the null by which `build_values_query` declares its type.
        if columns.iter().any(types::has_unmapped_type) {
            return Ok(None);
        }
        Ok(collect_if_small(rows, MAX_PARAMETER_BYTES).await?.map(|batches| Self { columns, batches }))
    }

    /// The rows as a subquery with the names of `staged_columns`. A first row of nulls, which matches no key, declares
    /// the column types: a cast of each value would truncate or round what the column must reject.
    pub fn build_values_query(&self, staged_columns: &[Column]) -> String {
        let nulls = self.columns.iter().map(|column| format!("NULL::{}", sql::format_column_type(DIALECT, column)));
        let null_row = format!("({})", sql::join_list(nulls));
        let values = sql::join_list(std::iter::once(null_row).chain(self.list_placeholder_rows()));
        format!("(SELECT * FROM (VALUES {values}) AS given ({}))", sql::quote_column_list(DIALECT, staged_columns))
    }

    /// None if there are no rows.
    pub fn build_insert(&self, table: &TableName) -> Option<String> {
        let target = sql::format_insert_target(DIALECT, table, self.columns);
        let values = sql::join_list(self.list_placeholder_rows());
        (!values.is_empty()).then(|| format!("INSERT INTO {target} VALUES {values}"))
    }

    /// Yields `($1, $2)`, `($3, $4)` and so on.
    fn list_placeholder_rows(&self) -> impl Iterator<Item = String> {
        let row_count = self.batches.iter().map(Batch::len).sum();
        let column_count = self.columns.len();
        (0..row_count).map(move |row_index| {
            let placeholders = (1..=column_count).map(|number| format!("${}", row_index * column_count + number));
            format!("({})", sql::join_list(placeholders))
        })
    }

    /// Returns the number of rows that `statement` changed or returned.
    pub async fn execute(&self, client: &Client, statement: &str) -> Result<u64> {
        let cells = self.batches.iter().flat_map(Batch::rows).flat_map(Row::cells);
        let parameters: Vec<_> =
            cells.zip(self.columns.iter().cycle()).map(|(cell, column)| Parameter { cell, column }).collect();
        let typed_parameters: Vec<_> =
            parameters.iter().map(|parameter| (parameter as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
        let row_count = client.execute_typed(statement, &typed_parameters).await;
        row_count.map_err(|error| map_statement_error(error, self.columns))
    }
}

/// Consumes `rows` if they have at most `max_bytes`. Otherwise returns None, and `rows` still yields them all.
pub async fn collect_if_small(rows: &mut BatchStream<'_>, max_bytes: usize) -> Result<Option<Vec<Batch>>> {
    let mut batches = Vec::new();
    let mut byte_count = 0;
    while byte_count <= max_bytes {
        let Some(batch) = rows.try_next().await? else { return Ok(Some(batches)) };
        byte_count += batch.bytes().len();
        batches.push(batch);
    }
    let remaining_rows = std::mem::replace(rows, futures::stream::empty().boxed());
    *rows = stream_batches(batches.into_iter().map(Ok)).chain(remaining_rows).boxed();
    Ok(None)
}

#[derive(Debug)]
struct Parameter<'a> {
    cell: Cell<'a>,
    column: &'a Column,
}

impl ToSql for Parameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self.cell {
            Cell::Null => return Ok(IsNull::Yes),
            Cell::Bytes(bytes) => out.extend_from_slice(bytes),
            Cell::Absent | Cell::Invalid(_) => return Err("an absent or invalid cell was passed to a writer".into()),
        }
        Ok(IsNull::No)
    }

    /// A cell is in PostgreSQL's binary format, except that JSON lacks the version byte of `jsonb`.
    fn encode_format(&self, _: &Type) -> Format {
        if self.column.data_type == DataType::Json { Format::Text } else { Format::Binary }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
