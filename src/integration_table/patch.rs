//! A partial change to the definition of a table.

use async_graphql::{InputObject, MaybeUndefined};

use super::definition::{TABLE_KIND, TableDefinition};
use super::field::Field;
use super::queries;
use super::save::save_table;
use super::step_definition::TransformStep;
use super::validation::validate_table_chains;
use crate::catalog::{Tx, check_version};
use crate::error::Result;
use crate::schedule::Period;

/// Changes to an integration table. An omitted field keeps its value; null resets it to its default.
#[derive(Clone, Debug, Default, InputObject)]
pub struct IntegrationTablePatch {
    /// Fields to declare. Values that records hold under these names move into the new columns.
    pub add_fields: Option<Vec<Field>>,
    /// Replaces all steps. Stored records do not change until a rerun.
    pub transform_steps: MaybeUndefined<Vec<TransformStep>>,
    /// If true, records are stored without running the steps; tests and reruns still run them.
    pub disable_transform_steps: MaybeUndefined<bool>,
    /// If true, each attempt by a script to write a field that is not null is logged.
    pub log_transform_overwrites: MaybeUndefined<bool>,
    /// How long records are kept after their `create_ts`. Null means indefinitely.
    pub retention: MaybeUndefined<Period>,
}

impl IntegrationTablePatch {
    pub(super) fn get_added_fields(&self) -> &[Field] {
        self.add_fields.as_deref().unwrap_or_default()
    }

    pub(super) fn apply_to(&self, mut table: TableDefinition) -> TableDefinition {
        let settings = &mut table.settings;
        settings.fields.extend_from_slice(self.get_added_fields());
        apply_change(&self.transform_steps, &mut settings.transform_steps);
        apply_change(&self.disable_transform_steps, &mut settings.disable_transform_steps);
        apply_change(&self.log_transform_overwrites, &mut settings.log_transform_overwrites);
        self.retention.update_to(&mut settings.retention);
        let is_set = |stored_key: &str| match stored_key {
            "transform_steps" => !self.transform_steps.is_undefined(),
            "disable_transform_steps" => !self.disable_transform_steps.is_undefined(),
            "log_transform_overwrites" => !self.log_transform_overwrites.is_undefined(),
            "retention" => !self.retention.is_undefined(),
            _ => false,
        };
        table.corruption.take_if(|corruption| corruption.is_repaired_by(is_set));
        table
    }

    /// Applies the patch to the current definition and stores the result. `table` is the definition against which the
    /// patch was validated.
    pub(super) async fn save_to_catalog(
        &self,
        tx: &mut Tx,
        table: &TableDefinition,
        expected_version: Option<i64>,
        author: &str,
    ) -> Result<TableDefinition> {
        queries::lock_definitions(tx).await?;
        let current = queries::reload_table_unchecked(tx, table).await?;
        check_version(TABLE_KIND, &current.name, expected_version, current.version)?;
        // Steps were validated against the fields, and added fields against the steps.
        let is_validation_stale = current.settings.fields != table.settings.fields
            || (!self.get_added_fields().is_empty() && current.settings != table.settings);
        if is_validation_stale {
            return Err(table.build_conflict_error(&current));
        }
        let altered = self.apply_to(current.clone());
        validate_table_chains(&queries::list_tables(tx).await?, &altered)?;
        Ok(save_table(tx, Some(&current), &altered, author).await?.0)
    }
}

fn apply_change<T: Clone + Default>(change: &MaybeUndefined<T>, value: &mut T) {
    if !change.is_undefined() {
        *value = change.value().cloned().unwrap_or_default();
    }
}
