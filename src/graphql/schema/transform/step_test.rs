//! The arguments and the result of `testIntegrationTableTransformSteps`.

use std::sync::Arc;

use async_graphql::{Context, Enum, Object, SimpleObject};

use super::record::RecordNode;
use crate::data::FieldChange;
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::schema::run::RunNode;
use crate::run::Run;
use crate::transform::{RecordSelection, RecordTestResult, StepOverrides, StepTests};

/// The records that a test runs on.
#[derive(Clone, Copy, PartialEq, Eq, Enum)]
pub enum TestTransformScope {
    /// All records that exist now. This whole-table test is a background run, and replaces the test table.
    AllRecords,
    /// Stops the running whole-table test, and deletes its test table.
    Stop,
    /// The record with the lowest id.
    FirstRecord,
    /// The record with the highest id.
    LastRecord,
    /// The records in `ids`.
    SpecificRecords,
}

/// The result of `testIntegrationTableTransformSteps`.
#[derive(SimpleObject)]
pub struct TransformTest {
    /// The tested records, in the order of `ids`. Empty for `ALL_RECORDS` and `STOP`.
    records: Vec<TestedRecordNode>,
    /// The run of the whole-table test, for `ALL_RECORDS` and `STOP`. Null for the other scopes.
    run: Option<RunNode>,
}

impl From<Arc<Run>> for TransformTest {
    fn from(run: Arc<Run>) -> Self {
        Self { records: Vec::new(), run: Some(run.into()) }
    }
}

struct TestedRecordNode(RecordTestResult);

/// A record before and after the tested steps.
#[Object(name = "TestedRecord")]
impl TestedRecordNode {
    /// The record as it is stored.
    fn record_before_being_transformed(&self) -> RecordNode {
        RecordNode(self.0.before.clone())
    }

    /// The record that a rerun with the same steps and `startFrom` would store, except for `updateTs`.
    fn record_after_being_transformed(&self) -> RecordNode {
        RecordNode(self.0.after.clone())
    }

    /// The fields that differ between the two records.
    fn changes(&self, ctx: &Context<'_>) -> Result<Vec<FieldChange>> {
        let changes = self.0.before.list_changes(&self.0.after);
        ctx.count_response_objects(changes.len())?;
        Ok(changes.into_iter().map(|(field, [before, after])| FieldChange::new(field, before, after)).collect())
    }
}

/// Calls the method of `tests` that `scope` selects.
pub async fn test_steps(
    ctx: &Context<'_>,
    tests: &StepTests,
    table_name: &str,
    scope: TestTransformScope,
    ids: Option<Vec<i64>>,
    overrides: StepOverrides,
) -> Result<TransformTest> {
    use TestTransformScope::{AllRecords, FirstRecord, LastRecord, SpecificRecords, Stop};
    let selection = match (scope, ids.filter(|ids| !ids.is_empty())) {
        (Stop, _) => return Ok(tests.stop_table_test(table_name).await?.into()),
        (SpecificRecords, Some(ids)) => RecordSelection::Ids(ids),
        (SpecificRecords, None) => return Err(Error::invalid_field("ids", "SPECIFIC_RECORDS needs at least one id.")),
        (_, Some(_)) => return Err(Error::invalid_field("ids", "Only SPECIFIC_RECORDS takes ids.")),
        (AllRecords, None) => {
            return Ok(tests.start_table_test(table_name, overrides, &ctx.caller().subject).await?.into());
        }
        (FirstRecord, None) => RecordSelection::First,
        (LastRecord, None) => RecordSelection::Last,
    };
    let results = tests.test_selected_records(table_name, selection, overrides).await?;
    // Each result is a `TestedRecord` and two `Record`s.
    ctx.count_response_objects(3 * results.len())?;
    Ok(TransformTest { records: results.into_iter().map(TestedRecordNode).collect(), run: None })
}
