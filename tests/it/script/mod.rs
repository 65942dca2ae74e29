//! The sandbox, through worker processes of the real binary.

mod errors;
mod expressions;
mod limits;
mod special_values;

use ferryline::data::{Batch, BatchBuilder, DataType, Value};
use ferryline::script::{Outcomes, ScriptFailure, ScriptInput, WorkerPool};

use crate::support::get_binary_path;

fn create_worker_pool() -> WorkerPool {
    WorkerPool::new(get_binary_path())
}

fn build_batch(values: impl IntoIterator<Item = Value<'static>>) -> Batch {
    let mut rows = BatchBuilder::default();
    for value in values {
        rows.push_value(&value, DataType::Any);
        rows.end_row();
    }
    rows.finish()
}

type EvaluationResult = Result<Value<'static>, ScriptFailure>;

fn get_first_values(outcomes: &Outcomes) -> Vec<EvaluationResult> {
    outcomes.iter().map(|outcome| outcome.result.map(|row| row.cell(0).decode(DataType::Any).into_owned())).collect()
}

/// Returns the expression's result for each value of `x`.
async fn evaluate(
    workers: &WorkerPool,
    expression: &str,
    values: impl IntoIterator<Item = Value<'static>>,
) -> Vec<EvaluationResult> {
    let script =
        workers.create_expression_script(vec![ScriptInput::value("x", DataType::Any)], vec![expression.into()]);
    get_first_values(&script.run(build_batch(values)).await.unwrap())
}

async fn evaluate_one(workers: &WorkerPool, expression: &str, x: Value<'static>) -> EvaluationResult {
    evaluate(workers, expression, [x]).await.remove(0)
}

#[track_caller]
fn assert_fails(result: &EvaluationResult, expected_text: &str) {
    assert!(
        result.as_ref().is_err_and(|failure| failure.message.contains(expected_text)),
        "{result:?} lacks {expected_text:?}"
    );
}
