//! The step that evaluates JavaScript expressions.

use futures::{StreamExt, TryStreamExt};

use crate::data::{Batch, BatchBuilder, BatchStream, Cell, Row};
use crate::error::Result;
use crate::script::{Script, ScriptFailure};
use crate::transfer::execute::layout::{RowError, Sentinel};
use crate::transfer::plan::{MappingPlan, ScriptArgument};
use crate::transfer::rows::{get_cell, nest_row, write_row, write_scratch_row};

#[derive(Clone, Copy)]
pub struct ExpressionStep<'a> {
    pub mapping: &'a MappingPlan,
    pub script: &'a Script,
    pub arguments: &'a [ScriptArgument],
    /// The field that each expression of `script` fills.
    pub field_names: &'a [String],
}

impl<'a> ExpressionStep<'a> {
    /// Appends a cell for each expression. Evaluates up to `parallelism` batches at once, and keeps their order.
    pub fn append_results(self, rows: BatchStream<'a>, parallelism: usize) -> BatchStream<'a> {
        rows.map_ok(move |batch| self.evaluate_batch(batch)).try_buffered(parallelism).boxed()
    }

    async fn evaluate_batch(self, batch: Batch) -> Result<Batch> {
        let outcomes = self.script.run(self.build_arguments(&batch)).await?;
        let mut out = BatchBuilder::default();
        for (row, outcome) in batch.rows().zip(outcomes.iter()) {
            let result = match self.find_argument_error(row) {
                Some(error) => Err(error),
                None => outcome.result.map_err(|failure| self.to_row_error(failure)),
            };
            match result {
                Ok(results) => {
                    write_row(row.cells().chain(results.cells()), &mut out);
                }
                Err(error) => {
                    let sentinel = Sentinel::from_error(&error);
                    write_row(
                        row.cells().chain(std::iter::repeat_n(sentinel.as_cell(), self.field_names.len())),
                        &mut out,
                    );
                }
            }
        }
        Ok(out.finish())
    }

    /// The script gets null for an argument that an earlier step has failed to compute.
    fn build_arguments(self, batch: &Batch) -> Batch {
        let mut out = BatchBuilder::default();
        let mut scratch = BatchBuilder::default();
        for row in batch.rows() {
            let source_row = write_scratch_row(row.cells().take(self.mapping.table_column_count), &mut scratch);
            for argument in self.arguments {
                out.push_cell(match *argument {
                    ScriptArgument::SourceRow => nest_row(source_row),
                    ScriptArgument::Cell(index) => {
                        let cell = get_cell(row, index);
                        if Sentinel::get_error(cell).is_some() { Cell::Null } else { cell }
                    }
                });
            }
            out.end_row();
        }
        out.finish()
    }

    fn find_argument_error(self, row: Row<'_>) -> Option<RowError> {
        self.arguments.iter().find_map(|argument| match *argument {
            ScriptArgument::SourceRow => None,
            ScriptArgument::Cell(index) => Sentinel::get_error(get_cell(row, index)),
        })
    }

    fn to_row_error(self, failure: ScriptFailure) -> RowError {
        let field_name = self.field_names.get(failure.expression_index).map_or("", String::as_str);
        RowError::with_detail(format!("The expression for \"{field_name}\" failed."), failure.message)
    }
}
