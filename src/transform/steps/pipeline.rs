//! Runs compiled steps on batches of records.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use super::mapping::{Mapping, RecordMapper};
use super::output::StepOutput;
use super::start_state::build_start_state;
use crate::data::{Batch, BatchBuilder, BatchStream, Column, Row, Value};
use crate::error::Result;
use crate::integration_table::record::draft::RecordDraft;
use crate::integration_table::record::inserted_state::encode_derived_state;
use crate::integration_table::record::layout::{self, Cells, INSERTED, UNDECLARED};
use crate::integration_table::record::undeclared::list_undeclared_names;
use crate::integration_table::record::validation::validate_changes;
use crate::integration_table::{RecordState, StepPipeline, StepTarget, TableDefinition, TransformedBatch};
use crate::limits::MAX_CONSECUTIVE_INSERT_TIMEOUTS;
use crate::script::Script;

/// Enough batches in flight to keep a worker busy while results are being stored.
const BATCHES_PER_WORKER: usize = 3;

/// What a pipeline is used for, which decides how its scripts are scheduled.
#[derive(Clone, Copy)]
pub enum Workload {
    /// An insert or an update. It tolerates more timeouts, since it stores those records with their error.
    Write,
    /// A whole-table test or a rerun.
    Background,
    /// A few records for which a client is waiting.
    Interactive,
}

pub struct Pipeline {
    table_name: String,
    columns: Vec<Column>,
    steps: Vec<CompiledStep>,
    targets: Vec<StepTarget>,
    start_from: RecordState,
    max_concurrent_batches: usize,
}

pub(super) enum CompiledStep {
    Script(Script),
    JsonToFields(Vec<Mapping>),
    FieldsToJson(Vec<Mapping>),
    DeriveRecords(DeriveStep),
}

/// A step that writes a record in another table for each record.
pub(super) struct DeriveStep {
    /// The index in `Pipeline::targets`.
    pub target_index: usize,
    pub target_columns: Vec<Column>,
    pub mappings: Vec<Mapping>,
    /// The names of `source_table` and `source_id`, as the target declares them.
    pub source_table_field: String,
    pub source_id_field: String,
}

impl Pipeline {
    pub(super) fn new(
        table: &TableDefinition,
        steps: Vec<CompiledStep>,
        targets: Vec<StepTarget>,
        worker_count: usize,
    ) -> Self {
        Self {
            table_name: table.name.clone(),
            columns: table.get_columns(),
            steps,
            targets,
            start_from: RecordState::Stored,
            max_concurrent_batches: BATCHES_PER_WORKER * worker_count,
        }
    }

    pub fn configure(mut self, start_from: RecordState, workload: Workload) -> Self {
        self.start_from = start_from;
        if let Workload::Interactive = workload {
            self.max_concurrent_batches = 1;
        }
        for step in &mut self.steps {
            let CompiledStep::Script(script) = step else { continue };
            *script = match workload {
                Workload::Write => script.clone().with_max_consecutive_timeouts(MAX_CONSECUTIVE_INSERT_TIMEOUTS),
                Workload::Background => continue,
                Workload::Interactive => script.clone().with_high_priority(),
            };
        }
        self
    }

    /// Transforms a prefix of `stored`, and also returns the remaining records. It leaves some if scripts make the
    /// records large.
    async fn transform_prefix(&self, stored: Batch) -> Result<(TransformedBatch, Batch)> {
        let mut records = build_start_state(&stored, &self.columns, self.start_from, self.has_steps());
        let mut derived_records = Vec::new();
        for (step, step_number) in self.steps.iter().zip(1..) {
            let mut output = StepOutput::new(&self.columns, step_number);
            match step {
                CompiledStep::Script(script) => {
                    let outcomes = script.run_partial(records.clone()).await?;
                    for (record, outcome) in records.rows().zip(outcomes.iter()) {
                        output.push_record(record, outcome.result.map_err(|failure| failure.message), outcome.log);
                    }
                }
                CompiledStep::JsonToFields(mappings) => {
                    self.map_records(&records, &mut output, |mapper| mapper.copy_json_to_fields(mappings));
                }
                CompiledStep::FieldsToJson(mappings) => {
                    self.map_records(&records, &mut output, |mapper| mapper.copy_fields_to_json(mappings));
                }
                CompiledStep::DeriveRecords(step) => {
                    derived_records.push(self.derive_records(step, &records, &mut output)?);
                }
            }
            records = output.finish();
        }

        let mut error_count = 0;
        let mut undeclared_names = BTreeSet::new();
        for record in records.rows() {
            error_count += i64::from(layout::has_error(record));
            undeclared_names.extend(list_undeclared_names(record.cell(UNDECLARED)));
        }
        let record_count = records.len();
        let derived_records = derived_records.iter().map(|batch| batch.split_at(record_count).0).collect();
        let (before, remaining) =
            if record_count < stored.len() { stored.split_at(record_count) } else { (stored, Batch::default()) };
        Ok((TransformedBatch { before, after: records, error_count, undeclared_names, derived_records }, remaining))
    }

    fn map_records<'a>(
        &'a self,
        records: &'a Batch,
        output: &mut StepOutput<'_>,
        copy_values: impl Fn(&mut RecordMapper<'a>) -> Result<(), String>,
    ) {
        let mut changes = BatchBuilder::default();
        for record in records.rows() {
            let mut mapper = RecordMapper::new(&self.columns, record);
            changes.clear();
            let result = copy_values(&mut mapper).map(|()| mapper.push_changes(&mut changes));
            output.push_record(record, result.map(|()| changes.end_row()), None);
        }
    }

    /// Returns an item of `TransformedBatch::derived_records`.
    fn derive_records(&self, step: &DeriveStep, records: &Batch, output: &mut StepOutput<'_>) -> Result<Batch> {
        let mut derived_records = BatchBuilder::default();
        let mut row_buffer = BatchBuilder::default();
        let mut state_buffer = BatchBuilder::default();
        for record in records.rows() {
            let mut result = Ok(Row::new(&[]));
            if !layout::has_error(record) {
                match self.derive_record(step, record, layout::get_record_id(record)?, &mut row_buffer) {
                    Ok(derived) => {
                        let mut cells: Cells = derived.cells().collect();
                        cells[INSERTED] = encode_derived_state(&cells, &mut state_buffer);
                        for cell in &cells {
                            derived_records.push_cell(*cell);
                        }
                    }
                    Err(message) => result = Err(message),
                }
            }
            derived_records.end_row();
            output.push_record(record, result, None);
        }
        Ok(derived_records.finish())
    }

    fn derive_record<'b>(
        &self,
        step: &DeriveStep,
        source: Row<'_>,
        source_id: i64,
        buffer: &'b mut BatchBuilder,
    ) -> Result<Row<'b>, String> {
        let mut draft = RecordDraft::new(&step.target_columns, None);
        RecordMapper::new(&self.columns, source).copy_json_to_draft(&mut draft, &step.mappings)?;
        draft.set_value(&step.source_table_field, Value::text(&self.table_name))?;
        draft.set_value(&step.source_id_field, Value::Int(source_id))?;
        draft.set_origin(self.targets[step.target_index].format_origin(source_id));
        buffer.clear();
        draft.push_changes(buffer);
        let derived = buffer.end_row();
        validate_changes(&step.target_columns, None, derived)?;
        Ok(derived)
    }
}

impl StepPipeline for Pipeline {
    fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    fn start_from(&self) -> RecordState {
        self.start_from
    }

    fn targets(&self) -> &[StepTarget] {
        &self.targets
    }

    fn transform_records<'a>(self: Arc<Self>, records: BatchStream<'a>) -> BoxStream<'a, Result<TransformedBatch>> {
        let pipeline = self.clone();
        let spawn_task = move |batch: Result<Batch>| {
            let pipeline = pipeline.clone();
            // Separate tasks make progress while the consumer of the stream is storing results.
            AbortOnDropHandle::new(tokio::spawn(async move { pipeline.transform_prefix(batch?).await }))
        };
        let mut results = records.map(spawn_task).buffered(self.max_concurrent_batches).boxed();
        Box::pin(async_stream::try_stream! {
            while let Some(result) = results.try_next().await? {
                let (mut transformed, mut remaining) = result?;
                while !remaining.is_empty() {
                    yield transformed;
                    (transformed, remaining) = self.transform_prefix(remaining).await?;
                }
                yield transformed;
            }
        })
    }
}
