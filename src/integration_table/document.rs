//! Exports tables to a definitions document, and applies the tables of such a document.
//!
//! A document is applied in one catalog transaction. Storage is created before that transaction and committed or
//! discarded after it: waiting for storage while holding the catalog would deadlock with a run that holds storage and
//! saves its progress.

use super::connector::describe_visible_table;
use super::definition::{IntegrationTableInput, TABLE_KIND, TableDefinition};
use super::field::Field;
use super::pipeline::PendingDefinitions;
use super::record::layout;
use super::record_store::RecordStore;
use super::save::save_table;
use super::transaction::WriteTransaction;
use super::validation::{reject_added_update_ts, validate_name_and_fields, validate_table_chains};
use super::{add_fields, queries};
use crate::catalog::{Conn, Tx, check_version, retain_intact};
use crate::connector::Table;
use crate::data::{AppliedDefinition, is_same_name};
use crate::error::{Error, Problems, Result};

/// Omits corrupt definitions, and adds a warning for each.
pub(crate) async fn export_tables(conn: &mut Conn, warnings: &mut Vec<String>) -> Result<Vec<IntegrationTableInput>> {
    let mut tables = queries::list_tables(conn).await?;
    retain_intact(&mut tables, warnings, TableDefinition::require_intact);
    Ok(tables.into_iter().map(IntegrationTableInput::from).collect())
}

/// The tables of a document, validated and with their storage ready. `finish` must be called on it.
pub(crate) struct PreparedTables {
    records: RecordStore,
    plans: Vec<TablePlan>,
    /// Holds the locks and the uncommitted backfill of the tables that get new fields.
    backfill: Option<WriteTransaction>,
}

impl PreparedTables {
    /// Changes nothing that users can see. `code_package_names` are the packages of the same document. Fails with the
    /// problems of `inputs` and the earlier `problems` together.
    pub async fn prepare(
        records: &RecordStore,
        inputs: Vec<IntegrationTableInput>,
        code_package_names: &[String],
        problems: Problems,
    ) -> Result<Self> {
        let plans = plan_tables(records, inputs, code_package_names, problems).await?;
        let mut prepared = Self { records: records.clone(), plans, backfill: None };
        if let Err(error) = prepared.prepare_storage().await {
            prepared.finish().await?;
            return Err(error);
        }
        Ok(prepared)
    }

    async fn prepare_storage(&mut self) -> Result<()> {
        for plan in &mut self.plans {
            match &plan.stored {
                None => plan.desired.storage_name = self.records.storage().create_table(&plan.desired).await?,
                Some(stored) => plan.undeclared_names = self.records.get_metadata(stored).await?.undeclared_names,
            }
            if let Some((stored, added)) = plan.get_added_fields() {
                plan.column_claim = Some(add_fields::claim_columns(&self.records, stored, added).await?);
            }
        }
        let mut extended_tables: Vec<_> = self.plans.iter().filter_map(TablePlan::get_added_fields).collect();
        if extended_tables.is_empty() {
            return Ok(());
        }
        // All writers lock tables in id order, which prevents deadlocks.
        extended_tables.sort_by_key(|(stored, _)| stored.id);
        let mut transaction = self.records.begin_write().await?;
        for (stored, added) in extended_tables {
            add_fields::backfill_columns(&mut transaction, stored, added).await?;
        }
        self.backfill = Some(transaction);
        Ok(())
    }

    /// Takes `&mut self` because the open transaction is not `Sync`.
    pub async fn write_definitions(&mut self, tx: &mut Tx, author: &str) -> Result<Vec<AppliedDefinition>> {
        queries::lock_definitions(tx).await?;
        let mut applied = Vec::new();
        for plan in &self.plans {
            applied.push(plan.write_definition(tx, author).await?);
        }
        // One call validates the chains of all tables.
        if let Some(plan) = self.plans.first() {
            validate_table_chains(&queries::list_tables(tx).await?, &plan.desired)
                .map_err(|error| Error::invalid_field("integrationTables", error.to_string()))?;
        }
        Ok(applied)
    }

    /// Returns the tables as the data store `tables` will describe them after the commit.
    pub fn describe_tables(&self) -> Vec<Table> {
        self.plans.iter().map(|plan| describe_visible_table(&plan.desired, &plan.undeclared_names)).collect()
    }

    /// Commits or discards the prepared storage. Call it when the catalog transaction has ended: it reads the catalog to
    /// learn whether that committed.
    pub async fn finish(self) -> Result<()> {
        let Self { records, plans, backfill } = self;
        let current_tables = queries::list_tables(&mut records.catalog().get_connection().await?).await?;
        let mut are_fields_declared = true;
        let mut unused_storage_names = Vec::new();
        for TablePlan { stored, desired, column_claim, .. } in plans {
            let current = current_tables.iter().find(|table| table.storage_name == desired.storage_name);
            if column_claim.is_some() {
                are_fields_declared &= current.is_some_and(|table| table.settings.fields == desired.settings.fields);
            }
            if stored.is_none() && current.is_none() && !desired.storage_name.is_empty() {
                unused_storage_names.push(desired.storage_name);
            }
        }
        match backfill {
            Some(transaction) if are_fields_declared => add_fields::commit_backfill(transaction).await,
            Some(transaction) => transaction.roll_back().await,
            None => {}
        }
        for storage_name in unused_storage_names {
            let mut tx = records.catalog().begin().await?;
            queries::discard_storage(&mut tx, &storage_name).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}

/// The change that a document makes to one table.
struct TablePlan {
    /// None if the table is new.
    stored: Option<TableDefinition>,
    desired: TableDefinition,
    undeclared_names: Vec<String>,
    /// Set when columns have been added for new fields.
    column_claim: Option<String>,
}

impl TablePlan {
    fn new(input: IntegrationTableInput, all_tables: &[TableDefinition], problems: &mut Problems) -> Self {
        let (name, mut settings) = input.into_parts();
        validate_name_and_fields(&name, &settings.fields, problems);
        if let Some(retention) = &settings.retention {
            retention.validate("retention", problems);
        }
        let stored = all_tables.iter().find(|table| is_same_name(&table.name, &name)).cloned();
        let desired = match stored.clone() {
            None => TableDefinition::new_unsaved(name, settings),
            Some(stored) => {
                reject_added_update_ts(&stored, &settings.fields, "fields", problems);
                settings.fields = merge_fields(&stored.settings.fields, settings.fields, problems);
                TableDefinition { settings, corruption: None, ..stored }
            }
        };
        Self { stored, desired, undeclared_names: Vec::new(), column_claim: None }
    }

    /// Returns the stored table and the fields that it lacks, if it lacks any.
    fn get_added_fields(&self) -> Option<(&TableDefinition, &[Field])> {
        let stored = self.stored.as_ref()?;
        let added = &self.desired.settings.fields[stored.settings.fields.len()..];
        (!added.is_empty()).then_some((stored, added))
    }

    async fn write_definition(&self, tx: &mut Tx, author: &str) -> Result<AppliedDefinition> {
        let name = &self.desired.name;
        if let Some(stored) = &self.stored {
            let current_version = queries::reload_table_unchecked(tx, stored).await?.version;
            check_version(TABLE_KIND, name, Some(stored.version), current_version)?;
            if let Some(claim) = &self.column_claim {
                add_fields::require_claim(tx, stored, claim).await?;
            }
        } else {
            let current_version = queries::find_table(tx, name).await?.map_or(0, |table| table.version);
            check_version(TABLE_KIND, name, Some(0), current_version)?;
        }
        Ok(save_table(tx, self.stored.as_ref(), &self.desired, author).await?.1)
    }
}

/// Returns `stored` followed by the new fields of `desired`. The order of stored fields must not change, since the
/// inserted state of a record refers to them by index.
fn merge_fields(stored: &[Field], mut desired: Vec<Field>, problems: &mut Problems) -> Vec<Field> {
    for stored_field in stored {
        let is_same_field =
            |field: &Field| field.name == stored_field.name && field.to_data_type() == stored_field.to_data_type();
        match desired.iter().position(is_same_field) {
            Some(index) => drop(desired.remove(index)),
            None => {
                problems.add("fields", format!("The field \"{}\" cannot be dropped or changed.", stored_field.name))
            }
        }
    }
    [stored, desired.as_slice()].concat()
}

async fn plan_tables(
    records: &RecordStore,
    inputs: Vec<IntegrationTableInput>,
    code_package_names: &[String],
    mut problems: Problems,
) -> Result<Vec<TablePlan>> {
    let mut all_tables = queries::list_tables(&mut records.catalog().get_connection().await?).await?;
    for table in &mut all_tables {
        if table.has_damaged_fields() {
            table.settings.fields = infer_fields_from_storage(records, table).await?;
        }
    }
    let mut plans = Vec::new();
    for (index, input) in inputs.into_iter().enumerate() {
        let mut table_problems = Problems::default();
        plans.push(TablePlan::new(input, &all_tables, &mut table_problems));
        problems.add_nested(&format!("integrationTables[{index}]"), table_problems);
    }
    let desired_tables: Vec<_> = plans.iter().map(|plan| plan.desired.clone()).collect();
    let pending = PendingDefinitions { tables: &desired_tables, code_package_names };
    for (index, table) in desired_tables.iter().enumerate() {
        let result = records.compiler().validate_steps(table, pending).await;
        problems.collect_errors(&format!("integrationTables[{index}]"), result)?;
    }
    problems.into_result()?;
    Ok(plans)
}

/// Lets a document replace a definition whose list of fields is corrupt.
async fn infer_fields_from_storage(records: &RecordStore, table: &TableDefinition) -> Result<Vec<Field>> {
    let mut built_in_columns = layout::build_columns(&[], table.has_update_ts_field);
    built_in_columns.push(layout::get_pending_column());
    let stored_table = records.storage().describe_table(&table.storage_name).await?;
    let mut fields = Vec::new();
    for column in stored_table.map(|table| table.columns).unwrap_or_default() {
        if built_in_columns.iter().all(|built_in| built_in.name != column.name) {
            fields.push(Field::from_data_type(&column.name, column.data_type));
        }
    }
    Ok(fields)
}
