//! Upgrades tables of storage format 1, which lack `update_ts` and the inserted state.
//!
//! The storage commits first and the catalog second. Each stage checks whether it is already done, so a start that is
//! interrupted, or that races with another node's, is safe.

use futures::TryStreamExt;

use super::definition::TableDefinition;
use super::queries;
use super::record::layout::{self, CREATE_TS, INSERTED, UPDATE_TS, UPDATE_TS_NAME, is_update_ts};
use super::record_store::RecordStore;
use super::step_definition::TransformStepMethod;
use super::storage::Storage;
use crate::connector::sql::{format_column_type, quote_identifier};
use crate::connector::{Reader, Select, Table};
use crate::data::{Batch, DataType, Value, is_same_name};
use crate::error::{Error, Result};
use crate::operator::{Aggregate, AggregateFunction};

pub(crate) async fn upgrade_tables(records: &RecordStore) -> Result<()> {
    let outdated_tables = queries::list_outdated_tables(&mut records.catalog().get_connection().await?).await?;
    for table in &outdated_tables {
        tracing::info!(table = table.name, "upgrading the integration table");
        let result = upgrade_table(records, table, &outdated_tables).await;
        result.map_err(|error| error.with_context(format!("Cannot upgrade the table \"{}\".", table.name)))?;
    }
    Ok(())
}

async fn upgrade_table(records: &RecordStore, table: &TableDefinition, all_tables: &[TableDefinition]) -> Result<()> {
    let storage = records.storage();
    let storage_name = &table.storage_name;
    let is_used_by_steps =
        is_update_ts_used_by_script(records, table).await? || is_update_ts_written_by_mapping(table, all_tables);
    let mut transaction = records.begin_write().await?;
    let mut metadata = storage.lock_metadata(&mut *transaction.session, storage_name).await?;
    let stored = storage.describe_table(storage_name).await?;
    let stored = stored.ok_or_else(|| Error::internal(format!("the SQL table {storage_name} is missing")))?;
    let has_update_ts_field = if is_upgraded(&stored) {
        has_column(&stored, &layout::build_columns(&[], true)[UPDATE_TS].name)
    } else {
        is_used_by_steps
            || stored.columns.iter().any(|column| is_update_ts(&column.name))
            || metadata.undeclared_names.iter().any(|name| is_update_ts(name))
    };

    if let Some(test_table) = &table.test_table
        && storage.describe_table(&test_table.storage_name).await?.is_some_and(|stored| !is_upgraded(&stored))
    {
        let mut session = storage.get_database_for(&test_table.storage_name).begin_session().await?;
        session.execute(&build_upgrade_sql(storage, &test_table.storage_name, has_update_ts_field)).await?;
        session.commit().await?;
    }
    if !is_upgraded(&stored) {
        let session = &mut *transaction.session;
        session.execute(&build_upgrade_sql(storage, storage_name, has_update_ts_field)).await?;
        // Later timestamps must exceed all stored ones, even if a clock was ahead when those were taken.
        if let Some(micros) = read_max_create_ts(&mut *session, storage, storage_name).await? {
            metadata.last_timestamp_micros = Some(micros);
        }
        storage.save_metadata(session, storage_name, &metadata).await?;
    }
    transaction.commit().await?;

    let mut tx = records.catalog().begin().await?;
    queries::mark_upgraded(&mut tx, table.id, has_update_ts_field).await?;
    tx.commit().await?;
    if table.corruption.is_none() {
        // Completes a backfill whose commit was lost.
        records.get_metadata(table).await?;
    }
    Ok(())
}

/// A script may write a field `update_ts` that no record has yet.
async fn is_update_ts_used_by_script(records: &RecordStore, table: &TableDefinition) -> Result<bool> {
    let steps = records.compiler().inline_code_packages(&table.settings.transform_steps).await?;
    let member_access = format!("record.{UPDATE_TS_NAME}");
    Ok(steps.iter().any(|step| step.code.as_ref().is_some_and(|code| code.contains(&member_access))))
}

fn is_update_ts_written_by_mapping(table: &TableDefinition, all_tables: &[TableDefinition]) -> bool {
    all_tables.iter().any(|owner| {
        owner.settings.transform_steps.iter().any(|step| {
            step.transform_step_method != TransformStepMethod::TableFieldsToJson
                && is_same_name(step.target_table_name.as_ref().unwrap_or(&owner.name), &table.name)
                && step.get_mappings().iter().any(|mapping| is_update_ts(&mapping.field_name))
        })
    })
}

/// `update_ts` starts as `create_ts`. The inserted state starts as null, so the stored fields count as inserted.
fn build_upgrade_sql(storage: &Storage, storage_name: &str, has_update_ts_field: bool) -> String {
    let dialect = storage.dialect();
    let table = storage.quote_table_name(storage_name);
    let columns = layout::build_columns(&[], has_update_ts_field);
    let mut statements = Vec::new();
    for column in [&columns[UPDATE_TS], &columns[INSERTED]] {
        let name = quote_identifier(dialect, &column.name);
        statements.push(format!("ALTER TABLE {table} ADD COLUMN {name} {}", format_column_type(dialect, column)));
    }
    let update_ts = quote_identifier(dialect, &columns[UPDATE_TS].name);
    if storage.is_postgres() {
        // Unlike an UPDATE, this rewrite leaves no dead rows. The pending column was json, and is null between writes.
        let pending = quote_identifier(dialect, &layout::get_pending_column().name);
        statements.push(format!(
            "ALTER TABLE {table} ALTER {update_ts} TYPE timestamptz USING create_ts, ALTER {update_ts} SET NOT NULL, \
             DROP COLUMN IF EXISTS {pending}, ADD COLUMN {pending} bytea"
        ));
    } else {
        statements.push(format!("UPDATE {table} SET {update_ts} = create_ts"));
    }
    statements.join("; ")
}

/// Returns None if the table is empty.
async fn read_max_create_ts(reader: &mut dyn Reader, storage: &Storage, storage_name: &str) -> Result<Option<i64>> {
    let table = storage.build_table(storage_name, layout::build_columns(&[], false));
    let mut select = Select::new(&table, Vec::new());
    let column = Some(table.columns[CREATE_TS].clone());
    select.aggregates.push(Aggregate { function: AggregateFunction::Max, column, name: "max_create_ts".into() });
    let batches: Vec<Batch> = reader.select(&select).await?.try_collect().await?;
    let row = batches.iter().flat_map(Batch::rows).next();
    Ok(match row.map(|row| row.cell(0).decode(DataType::INSTANT)) {
        Some(Value::Instant(micros)) => Some(micros),
        _ => None,
    })
}

fn has_column(table: &Table, name: &str) -> bool {
    table.columns.iter().any(|column| column.name == name)
}

fn is_upgraded(table: &Table) -> bool {
    has_column(table, &layout::get_built_in_column(INSERTED).name)
}
