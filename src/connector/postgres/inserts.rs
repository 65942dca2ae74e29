//! Inserts, generated keys, and advancing sequences past inserted values.

use futures::TryStreamExt;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::copy::{copy_in, copy_out};
use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::relation::Relation;
use super::{statements, types};
use crate::connector::sql::{self, Staging};
use crate::connector::{TableName, WriteTarget};
use crate::data::{Batch, BatchBuilder, BatchStream, Column, Rounding, Row, Value};
use crate::error::{Error, Result};

pub async fn insert(client: &Client, relation: &Relation, target: &WriteTarget, rows: BatchStream<'_>) -> Result<u64> {
    if relation.supports_copy {
        let insert_target = sql::format_insert_target(DIALECT, &target.table.name, &target.columns);
        return copy_in(client, &insert_target, relation, &target.columns, rows).await;
    }
    let staging = Staging::new(DIALECT, target, 0);
    client.batch_execute(&statements::build_create_staging(&staging)).await.map_err(map_driver_error)?;
    copy_in(client, &staging.format_staging_target(), relation, &target.columns, rows).await?;
    client.execute_typed(&statements::build_insert(&staging), &[]).await.map_err(map_driver_error)
}

/// Statements that advance the sequences of `columns` to the maximum stored value. They never decrease a sequence.
pub fn build_sequence_updates(relation: &Relation, table: &TableName, columns: &[Column]) -> Result<Vec<String>> {
    let table = sql::quote_table(DIALECT, table);
    let mut statements = Vec::new();
    for column in columns {
        let Some(sequence) = &relation.get_attribute(column)?.sequence else { continue };
        let sequence_literal = sql::quote_text(DIALECT, sequence);
        let name = sql::quote_identifier(DIALECT, &column.name);
        statements.push(format!(
            "SELECT setval(seqrelid, least(max_value, seqmax)::int8)
             FROM pg_sequence, {sequence} AS s, (SELECT max({name}) AS max_value FROM {table}) AS t
             WHERE seqrelid = {sequence_literal}::regclass AND max_value >= s.last_value"
        ));
    }
    Ok(statements)
}

/// Evaluates the defaults of the `generated` columns first, so that the rows can still be sent by COPY.
pub async fn insert_returning(
    client: &Client,
    relation: &Relation,
    target: &WriteTarget,
    rows: Batch,
    generated: &[Column],
) -> Result<Batch> {
    let mut defaults = Vec::new();
    for column in generated {
        let is_provided = target.columns.iter().any(|provided| provided.name == column.name);
        match &relation.get_attribute(column)?.default {
            Some(default) if !is_provided && !relation.rewrites_rows => {
                defaults.push(format!("({default})::{}", types::format_type(column.data_type)));
            }
            _ => return insert_row_by_row(client, target, &rows, generated).await,
        }
    }
    let query = format!("SELECT {} FROM generate_series(1, {})", defaults.join(", "), rows.len());
    let key_batches: Vec<Batch> = copy_out(client, query).try_collect().await?;
    let mut keys = BatchBuilder::default();
    let mut keyed_rows = BatchBuilder::default();
    for (row, key) in rows.rows().zip(key_batches.iter().flat_map(Batch::rows)) {
        for cell in row.cells().chain(key.cells()) {
            keyed_rows.push_cell(cell);
        }
        keyed_rows.end_row();
        keys.push_row(key);
    }
    let target = WriteTarget::new(&target.table, [&target.columns, generated].concat());
    // A partition's trigger may skip a row.
    if insert(client, relation, &target, keyed_rows.finish().into_stream()).await? != rows.len() as u64 {
        return Err(sql::describe_skipped_insert());
    }
    Ok(keys.finish())
}

/// If a trigger may set the key, only a single-row insert associates a key with its row. All statements are sent in
/// one message.
async fn insert_row_by_row(client: &Client, target: &WriteTarget, rows: &Batch, generated: &[Column]) -> Result<Batch> {
    let insert_target = sql::format_insert_target(DIALECT, &target.table.name, &target.columns);
    let returned_columns = sql::quote_column_list(DIALECT, generated);
    let mut statements = String::new();
    for row in rows.rows() {
        let values = build_values_clause(row, &target.columns)?;
        statements += &format!("INSERT INTO {insert_target} {values} RETURNING {returned_columns};");
    }
    let mut keys = BatchBuilder::default();
    for message in client.simple_query(&statements).await.map_err(map_driver_error)? {
        let SimpleQueryMessage::Row(row) = message else { continue };
        for (index, column) in generated.iter().enumerate() {
            let text = row.get(index).map_or(Value::Null, Value::text);
            let value = text
                .convert(column.data_type, Rounding::Never)
                .map_err(|error| Error::failed(error.format_for_field(&column.name)))?;
            keys.push_value(&value, column.data_type);
        }
        keys.end_row();
    }
    if keys.len() != rows.len() {
        return Err(sql::describe_skipped_insert());
    }
    Ok(keys.finish())
}

fn build_values_clause(row: Row<'_>, columns: &[Column]) -> Result<String> {
    if columns.is_empty() {
        return Ok("DEFAULT VALUES".into());
    }
    let mut literals = Vec::new();
    for (cell, column) in row.cells().zip(columns) {
        let value = cell.decode(column.data_type);
        let literal = sql::format_literal(DIALECT, &value);
        let mut literal = literal.map_err(|error| sql::describe_bad_value(column, &value, &error))?;
        // An untyped literal would be parsed in the format of the locale.
        if matches!(value, Value::Text(_)) && types::find_money_subtype(column).is_some() {
            literal += "::numeric[]";
        }
        literals.push(literal);
    }
    Ok(format!("OVERRIDING SYSTEM VALUE VALUES ({})", literals.join(", ")))
}
