use std::sync::Arc;

use async_graphql::{Context, SimpleObject, Subscription};
use futures::{Stream, TryStreamExt};

use crate::auth::Scope;
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::graphql::schema::run::RunNode;
use crate::run::{Run, RunFilter, RunKind, RunStatus};

/// The progress of a whole-table test.
#[derive(SimpleObject)]
struct TransformTestProgress {
    /// The name of the tested integration table.
    table_name: String,
    /// The status of the test's run.
    transform_status: RunStatus,
    /// The progress from 0 to 100. Reaches 100 only if the test succeeds.
    transform_percent_complete: f64,
    /// The run that executes the test.
    run: RunNode,
}

impl From<Arc<Run>> for TransformTestProgress {
    fn from(run: Arc<Run>) -> Self {
        Self {
            table_name: run.subject.clone(),
            transform_status: *run.status,
            transform_percent_complete: run.progress.percent.unwrap_or(0.0),
            run: run.into(),
        }
    }
}

#[derive(Default)]
pub struct TransformSubscription;

#[Subscription]
impl TransformSubscription {
    /// Sends the state of the table's latest whole-table test, if there is one, and then each change. Stays open for
    /// later tests.
    async fn transform_test_progress(
        &self,
        ctx: &Context<'_>,
        #[graphql(desc = "The name of the integration table.")] table_name: String,
    ) -> Result<impl Stream<Item = Result<TransformTestProgress>> + use<>> {
        let services = ctx.require_scope(Scope::TablesRead)?;
        let table = services.transforms.tables.get_table(&table_name).await?;
        let filter = RunFilter::for_subject(RunKind::TransformTest, &table.get_subject_key());
        Ok(services.runs.watch_runs(filter, true).map_ok(TransformTestProgress::from))
    }
}
