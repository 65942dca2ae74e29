//! Accumulates the side outputs of steps over all batches of one write.

use crate::data::{BatchBuilder, Column, Row};
use crate::error::{Error, Result};
use crate::integration_table::pipeline::{StepPipeline, TransformedBatch};
use crate::integration_table::record::inserted_state::RecordState;
use crate::integration_table::record::layout::ID;
use crate::integration_table::record::undeclared::track_undeclared_names;
use crate::operator::Spool;

/// Small, since a table may have a target for each of its steps.
const SPOOL_BUDGET_BYTES: usize = 256 << 10;

pub(super) struct StepOutputs {
    pub error_count: i64,
    pub undeclared_names: Vec<String>,
    /// For each of `StepPipeline::targets`.
    pub targets: Vec<TargetOutput>,
    /// Steps that start from the inserted state replace what they derived before, so a record that now fails loses it.
    tracks_failed_ids: bool,
}

pub(super) struct TargetOutput {
    pub derived_records: Spool,
    /// The ids of the source records whose derived record must be deleted.
    pub failed_source_ids: Spool,
}

impl StepOutputs {
    pub fn new(pipeline: &dyn StepPipeline) -> Self {
        let create_output = |_| TargetOutput {
            derived_records: Spool::with_budget(SPOOL_BUDGET_BYTES),
            failed_source_ids: Spool::with_budget(SPOOL_BUDGET_BYTES),
        };
        Self {
            error_count: 0,
            undeclared_names: Vec::new(),
            targets: pipeline.targets().iter().map(create_output).collect(),
            tracks_failed_ids: pipeline.start_from() == RecordState::Inserted,
        }
    }

    pub fn add_batch(&mut self, batch: &mut TransformedBatch) -> Result<()> {
        self.error_count += batch.error_count;
        track_undeclared_names(&mut self.undeclared_names, std::mem::take(&mut batch.undeclared_names));
        let mut buffer = BatchBuilder::default();
        for (output, derived_records) in self.targets.iter_mut().zip(&batch.derived_records) {
            for (derived, source) in derived_records.rows().zip(batch.after.rows()) {
                if derived.cells().next().is_some() {
                    output.derived_records.push_row(derived)?;
                } else if self.tracks_failed_ids {
                    buffer.clear();
                    buffer.push_cell(source.cell(ID));
                    output.failed_source_ids.push_row(buffer.end_row())?;
                }
            }
        }
        Ok(())
    }
}

/// A transfer would not find a record whose key the steps have changed, and would insert it again in every run.
pub(super) fn require_unchanged_keys(
    batch: &TransformedBatch,
    columns: &[Column],
    key_indices: &[usize],
) -> Result<()> {
    if key_indices.is_empty() {
        return Ok(());
    }
    for (before, after) in batch.before.rows().zip(batch.after.rows()) {
        if let Some(index) = key_indices.iter().find(|index| is_value_changed(before, after, **index, columns)) {
            let message = format!(
                "A step of the table changes the key field \"{}\", so the record could not be found again. \
                 Make that change in the mapping's expression, or have the step write another field.",
                columns[*index].name
            );
            return Err(Error::BadRows { message, detail: None, violation: None });
        }
    }
    Ok(())
}

fn is_value_changed(before: Row<'_>, after: Row<'_>, index: usize, columns: &[Column]) -> bool {
    let data_type = columns[index].data_type;
    let before = before.cell(index);
    let after = after.cell(index);
    before != after && !before.decode(data_type).is_equivalent(&after.decode(data_type), data_type)
}
