//! Reads, creates, alters and deletes the definitions of integration tables.

use std::sync::Arc;

use async_graphql::MaybeUndefined;

use super::definition::{IntegrationTableInput, TABLE_KIND, TableDefinition, TableSettings};
use super::patch::IntegrationTablePatch;
use super::pipeline::PendingDefinitions;
use super::record_store::RecordStore;
use super::step_definition::list_target_names;
use super::validation::{
    reject_added_update_ts, validate_added_fields, validate_name_and_fields, validate_table_chains,
};
use super::{add_fields, maintenance, queries, save};
use crate::catalog::{Catalog, check_version};
use crate::data::is_same_name;
use crate::error::{Error, Problems, Result};
use crate::run::{Run, RunKind, RunService};

/// The kinds of run whose subject is an integration table.
const TABLE_RUN_KINDS: [RunKind; 2] = [RunKind::TransformTest, RunKind::TransformRerun];

/// The definitions of all integration tables. Names match ignoring case. Cloning is cheap.
#[derive(Clone)]
pub struct IntegrationTables {
    catalog: Catalog,
    runs: RunService,
    records: RecordStore,
}

impl IntegrationTables {
    pub(crate) fn new(catalog: Catalog, runs: RunService, records: RecordStore) -> Self {
        Self { catalog, runs, records }
    }

    /// Returns all tables in name order, corrupt ones included.
    pub async fn list_tables(&self) -> Result<Vec<TableDefinition>> {
        queries::list_tables(&mut self.catalog.get_connection().await?).await
    }

    /// Fails if the table does not exist or its definition is corrupt.
    pub async fn get_table(&self, name: &str) -> Result<TableDefinition> {
        queries::get_table(&mut self.catalog.get_connection().await?, name).await
    }

    /// Returns the tables in the order of `names`, corrupt ones included.
    pub async fn get_tables(&self, names: &[String]) -> Result<Vec<TableDefinition>> {
        let mut tables = Vec::new();
        for name in names {
            tables.push(self.get_table_unchecked(name).await?);
        }
        Ok(tables)
    }

    async fn get_table_unchecked(&self, name: &str) -> Result<TableDefinition> {
        queries::get_table_unchecked(&mut self.catalog.get_connection().await?, name).await
    }

    pub(crate) async fn find_table(&self, name: &str) -> Result<Option<TableDefinition>> {
        queries::find_table(&mut self.catalog.get_connection().await?, name).await
    }

    pub async fn create_table(&self, name: String, settings: TableSettings, author: &str) -> Result<TableDefinition> {
        let mut table = TableDefinition::new_unsaved(name, settings);
        let mut problems = Problems::default();
        validate_name_and_fields(&table.name, &table.settings.fields, &mut problems);
        self.validate_settings(&table, problems).await?;
        reject_existing_table(self.find_table(&table.name).await?)?;

        // The storage comes first, so that every definition has one.
        table.storage_name = self.records.storage().create_table(&table).await?;
        let mut tx = self.catalog.begin().await?;
        queries::lock_definitions(&mut tx).await?;
        let existing = queries::find_table(&mut tx, &table.name).await?;
        let all_tables = queries::list_tables(&mut tx).await?;
        if let Err(error) = reject_existing_table(existing).and(validate_table_chains(&all_tables, &table)) {
            queries::discard_storage(&mut tx, &table.storage_name).await?;
            tx.commit().await?;
            return Err(error);
        }
        let (created, _) = save::save_table(&mut tx, None, &table, author).await?;
        tx.commit().await?;
        Ok(created)
    }

    /// Validates the retention and the steps. Fails with their problems and `problems` together.
    async fn validate_settings(&self, table: &TableDefinition, mut problems: Problems) -> Result<()> {
        if let Some(retention) = &table.settings.retention {
            retention.validate("retention", &mut problems);
        }
        let step_result = self.records.compiler().validate_steps(table, PendingDefinitions::default()).await;
        if problems.collect_errors("", step_result)?.is_some() {
            let all_tables = self.list_tables().await?;
            problems.collect_errors("", validate_table_chains(&all_tables, table))?;
        }
        problems.into_result()
    }

    pub async fn alter_table(
        &self,
        name: &str,
        patch: IntegrationTablePatch,
        expected_version: Option<i64>,
        author: &str,
    ) -> Result<TableDefinition> {
        let table = self.get_table_unchecked(name).await?;
        let altered = patch.apply_to(table.clone());
        altered.require_intact()?;
        check_version(TABLE_KIND, &table.name, expected_version, table.version)?;
        let mut problems = Problems::default();
        validate_added_fields(&table.settings.fields, patch.get_added_fields(), "addFields", &mut problems);
        reject_added_update_ts(&table, patch.get_added_fields(), "addFields", &mut problems);
        self.validate_settings(&altered, problems).await?;

        if !patch.get_added_fields().is_empty() {
            // A task of its own cannot be cancelled between its two commits by a client that disconnects.
            let task =
                add_fields::save_patch_with_fields(self.records.clone(), table, patch, expected_version, author.into());
            return tokio::spawn(task).await?;
        }
        let mut tx = self.catalog.begin().await?;
        let saved = patch.save_to_catalog(&mut tx, &table, expected_version, author).await?;
        tx.commit().await?;
        Ok(saved)
    }

    /// Replaces the steps of the table `target_name` with those of `source_name`, and returns the target.
    pub async fn copy_steps(&self, source_name: &str, target_name: &str, author: &str) -> Result<TableDefinition> {
        let transform_steps = MaybeUndefined::Value(self.get_table(source_name).await?.settings.transform_steps);
        self.alter_table(target_name, IntegrationTablePatch { transform_steps, ..Default::default() }, None, author)
            .await
    }

    /// Gives the table the settings of `input`, or creates it empty. Fields that `input` lacks stay, since they hold
    /// values.
    pub async fn restore_table(
        &self,
        input: IntegrationTableInput,
        expected_version: Option<i64>,
        author: &str,
    ) -> Result<TableDefinition> {
        let (name, mut settings) = input.into_parts();
        let current = match self.get_table_unchecked(&name).await {
            Err(Error::NotFound(_)) => {
                check_version(TABLE_KIND, &name, expected_version, 0)?;
                return self.create_table(name, settings, author).await;
            }
            current => current?,
        };
        settings.fields.retain(|field| !current.settings.fields.contains(field));
        let patch = IntegrationTablePatch {
            add_fields: Some(settings.fields),
            transform_steps: MaybeUndefined::Value(settings.transform_steps),
            disable_transform_steps: MaybeUndefined::Value(settings.disable_transform_steps),
            log_transform_overwrites: MaybeUndefined::Value(settings.log_transform_overwrites),
            retention: settings.retention.map_or(MaybeUndefined::Null, MaybeUndefined::Value),
        };
        self.alter_table(&name, patch, expected_version, author).await
    }

    /// Stops the table's test and rerun, then deletes it with its records.
    pub async fn delete_table(&self, name: &str, author: &str) -> Result<()> {
        let table = self.get_table_unchecked(name).await?;
        reject_if_step_target(&self.list_tables().await?, &table)?;
        for kind in TABLE_RUN_KINDS {
            match self.stop_active_run(kind, &table).await {
                Ok(_) | Err(Error::NotRunning(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut tx = self.catalog.begin().await?;
        queries::lock_definitions(&mut tx).await?;
        let table = queries::reload_table_unchecked(&mut tx, &table).await?;
        reject_if_step_target(&queries::list_tables(&mut tx).await?, &table)?;
        for kind in TABLE_RUN_KINDS {
            RunService::require_no_active_run(&mut tx, kind, &table.get_subject_key()).await?;
        }
        save::delete_table(&mut tx, &table, author).await?;
        tx.commit().await?;
        maintenance::drop_discarded_tables(&self.records).await;
        Ok(())
    }

    /// Stops the table's run of `kind`, and returns it when it has ended. None if there is no active run.
    pub(crate) async fn stop_active_run(&self, kind: RunKind, table: &TableDefinition) -> Result<Option<Arc<Run>>> {
        match self.runs.find_latest_run(kind, &table.get_subject_key()).await? {
            Some(run) if !run.is_finished() => self.runs.stop_run(run.id).await.map(Some),
            _ => Ok(None),
        }
    }
}

fn reject_existing_table(existing: Option<TableDefinition>) -> Result<()> {
    match existing {
        Some(table) => Err(Error::AlreadyExists(format!("There is already an integration table \"{}\".", table.name))),
        None => Ok(()),
    }
}

fn reject_if_step_target(all_tables: &[TableDefinition], table: &TableDefinition) -> Result<()> {
    for other in all_tables {
        if list_target_names(&other.settings.transform_steps).iter().any(|name| is_same_name(name, &table.name)) {
            let message =
                format!("A step of \"{}\" writes the table \"{}\". Remove that step first.", other.name, table.name);
            return Err(Error::invalid_field("name", message));
        }
    }
    Ok(())
}
