//! What integration tables need from transform steps. `crate::transform` implements these traits.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use super::definition::TableDefinition;
use super::record::inserted_state::RecordState;
use super::step_definition::TransformStep;
use crate::data::{Batch, BatchStream};
use crate::error::Result;

#[async_trait]
pub(crate) trait StepCompiler: Send + Sync {
    /// Compiles the steps of `table` for a write of records. It ignores `disable_transform_steps`.
    async fn compile_for_write(
        &self,
        table: &TableDefinition,
        start_from: RecordState,
    ) -> Result<Arc<dyn StepPipeline>>;

    /// Returns all problems of the steps of `table` as invalid input, syntax errors included.
    async fn validate_steps(&self, table: &TableDefinition, pending: PendingDefinitions<'_>) -> Result<()>;

    /// Returns `steps` with each `code_name` replaced by the latest code of that package.
    async fn inline_code_packages(&self, steps: &[TransformStep]) -> Result<Vec<TransformStep>>;
}

/// Definitions that steps may refer to although they are not stored yet, because they are saved together.
#[derive(Clone, Copy, Default)]
pub(crate) struct PendingDefinitions<'a> {
    pub tables: &'a [TableDefinition],
    pub code_package_names: &'a [String],
}

/// The compiled steps of one table.
pub(crate) trait StepPipeline: Send + Sync {
    fn has_steps(&self) -> bool;

    /// The state of each record that the first step receives.
    fn start_from(&self) -> RecordState;

    /// One target for each step that writes another table.
    fn targets(&self) -> &[StepTarget];

    /// Runs the steps on full record rows, and keeps their order. A record whose step fails gets `error` and a log entry.
    fn transform_records<'a>(self: Arc<Self>, records: BatchStream<'a>) -> BoxStream<'a, Result<TransformedBatch>>;
}

/// The table in which a step derives a record from each record of its own table.
pub(crate) struct StepTarget {
    pub table: TableDefinition,
    /// Identifies the step. The format is stored.
    pub origin_prefix: String,
}

impl StepTarget {
    /// Returns the `ORIGIN` of the record that the step derives from the record `source_id`.
    pub fn format_origin(&self, source_id: i64) -> String {
        format!("{}{source_id}", self.origin_prefix)
    }
}

/// A batch of records before and after the steps, and the steps' side outputs.
pub(crate) struct TransformedBatch {
    pub before: Batch,
    pub after: Batch,
    /// The number of records in `after` whose `error` is set.
    pub error_count: i64,
    pub undeclared_names: BTreeSet<String>,
    /// For each of `StepPipeline::targets`, a row for each record: the derived record, which is absent where the step
    /// writes nothing, or a row without cells if that step or an earlier one failed.
    pub derived_records: Vec<Batch>,
}
