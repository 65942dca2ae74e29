//! A transaction on the records of any number of tables. This file takes the locks; `write` inserts and updates.

pub(super) mod backfill;
mod step_outputs;
pub(crate) mod write;

use std::sync::Arc;

use self::backfill::OnConversionError;
use super::definition::TableDefinition;
use super::pipeline::{StepCompiler, StepPipeline};
use super::queries;
use super::record::inserted_state::RecordState;
use super::record::layout::FIRST_FIELD;
use super::step_definition::list_target_names;
use super::storage::{Storage, TableMetadata, WriteLockGuard, with_lock_timeout};
use crate::catalog::Catalog;
use crate::connector::sql::Session;
use crate::connector::{Select, Table, WaitRegistry};
use crate::data::{Column, is_same_name};
use crate::error::{Error, Result};
use crate::limits::RUN_LOCK_TIMEOUT;
use crate::operator::{Spool, collect_into_spool};

/// Dropping it rolls back.
pub(crate) struct WriteTransaction {
    pub(super) session: Box<dyn Session>,
    catalog: Catalog,
    storage: Arc<Storage>,
    compiler: Arc<dyn StepCompiler>,
    _guard: WriteLockGuard,
}

/// A table whose write lock the transaction holds.
pub(crate) struct LockedTable {
    /// As read after the lock was taken.
    pub definition: TableDefinition,
    /// The SQL table of the records.
    pub table: Table,
    /// Changes take effect with `WriteTransaction::save_metadata`.
    pub metadata: TableMetadata,
    /// The indices of the columns by which a transfer finds the records that it writes. Steps must not change them.
    pub lookup_key_indices: Vec<usize>,
}

impl WriteTransaction {
    pub(super) async fn begin(
        catalog: Catalog,
        storage: Arc<Storage>,
        compiler: Arc<dyn StepCompiler>,
        guard: WriteLockGuard,
    ) -> Result<Self> {
        let mut session = storage.database().begin_session().await?;
        let is_in_run = WaitRegistry::get_current().is_some();
        if is_in_run && storage.is_postgres() {
            session.execute(&format!("SET LOCAL lock_timeout = {}", RUN_LOCK_TIMEOUT.as_millis())).await?;
        }
        Ok(Self { session, catalog, storage, compiler, _guard: guard })
    }

    pub async fn commit(self) -> Result<()> {
        self.session.commit().await
    }

    /// Returns when the database has released the locks.
    pub async fn roll_back(self) {
        self.session.close().await;
    }

    pub(super) async fn lock_table(&mut self, table: &TableDefinition) -> Result<LockedTable> {
        let mut locked = with_lock_timeout(Some(&table.name), self.acquire_locks(table)).await?;
        self.complete_backfill(&mut locked).await?;
        Ok(locked)
    }

    /// Locks `table` and all tables that its steps can write. All writers lock in id order, which prevents deadlocks.
    /// `complete_backfill` must follow.
    pub(super) async fn acquire_locks(&mut self, table: &TableDefinition) -> Result<LockedTable> {
        let mut reachable_tables = list_reachable_tables(&self.catalog, table).await?;
        reachable_tables.sort_by_key(|table| table.id);
        let mut metadata = None;
        for reachable in reachable_tables {
            let locked_metadata = self.storage.lock_metadata(&mut *self.session, &reachable.storage_name).await?;
            if reachable.id == table.id {
                metadata = Some(locked_metadata);
            }
        }
        let metadata = metadata.ok_or_else(|| Error::internal("a table is not reachable from itself"))?;
        let definition = queries::reload_table(&mut self.catalog.get_connection().await?, table).await?;
        let table = self.storage.build_table(&definition.storage_name, definition.get_columns());
        Ok(LockedTable { definition, table, metadata, lookup_key_indices: Vec::new() })
    }

    /// Repeats the backfill of added fields if its commit was lost.
    pub(super) async fn complete_backfill(&mut self, locked: &mut LockedTable) -> Result<()> {
        let backfilled_count = locked.metadata.backfilled_field_count;
        let field_count = locked.definition.settings.fields.len();
        if backfilled_count >= field_count {
            return Ok(());
        }
        let added = locked.table.columns[FIRST_FIELD + backfilled_count..].to_vec();
        self.backfill_fields(locked, &added, field_count, OnConversionError::SkipRecord).await
    }

    /// Moves undeclared values into `fields`, which are the last of the table's `field_count` fields.
    pub(super) async fn backfill_fields(
        &mut self,
        locked: &mut LockedTable,
        fields: &[Column],
        field_count: usize,
        on_error: OnConversionError,
    ) -> Result<()> {
        // The list of names is bounded, so records may hold a name that it lacks. Only an empty list is conclusive.
        if !locked.metadata.undeclared_names.is_empty() {
            let update_ts = locked.metadata.advance_timestamp();
            backfill::move_undeclared_values(&mut *self.session, &locked.table, fields, &update_ts, on_error).await?;
        }
        locked.metadata.backfilled_field_count = field_count;
        self.save_metadata(locked).await
    }

    pub async fn save_metadata(&mut self, locked: &LockedTable) -> Result<()> {
        self.storage.save_metadata(&mut *self.session, &locked.definition.storage_name, &locked.metadata).await
    }

    /// Must follow each delete.
    pub(super) async fn subtract_deleted_records(
        &mut self,
        locked: &mut LockedTable,
        deleted_count: u64,
    ) -> Result<()> {
        locked.metadata.record_count -= deleted_count as i64;
        self.save_metadata(locked).await
    }

    /// Reads all rows of `select`, because the session cannot write while it reads.
    pub async fn read_into_spool(&mut self, select: &Select) -> Result<Spool> {
        collect_into_spool(self.session.select(select).await?).await
    }

    /// Compiles the steps that a write to `table` runs. Without steps, records start as stored whatever `start_from` is,
    /// so that they keep what earlier steps wrote.
    pub(super) async fn compile_steps(
        &mut self,
        table: &TableDefinition,
        start_from: RecordState,
    ) -> Result<Arc<dyn StepPipeline>> {
        if table.settings.disable_transform_steps || table.settings.transform_steps.is_empty() {
            let mut table = table.clone();
            table.settings.transform_steps.clear();
            return self.compiler.compile_for_write(&table, RecordState::Stored).await;
        }
        self.compiler.compile_for_write(table, start_from).await
    }
}

/// Returns `table` and the tables that its steps write, directly or through other tables.
async fn list_reachable_tables(catalog: &Catalog, table: &TableDefinition) -> Result<Vec<TableDefinition>> {
    let mut tables = vec![table.clone()];
    let mut next_index = 0;
    while let Some(source) = tables.get(next_index) {
        let target_names: Vec<_> =
            list_target_names(&source.settings.transform_steps).into_iter().map(String::from).collect();
        for name in target_names {
            if !tables.iter().any(|table| is_same_name(&table.name, &name)) {
                tables.extend(queries::find_table(&mut catalog.get_connection().await?, &name).await?);
            }
        }
        next_index += 1;
    }
    Ok(tables)
}
