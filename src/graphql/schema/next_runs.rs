//! The `nextRuns` field of transfers and extract configurations.

use async_graphql::Context;
use tokio::sync::Semaphore;

use crate::data::DateTime;
use crate::error::{Error, Result};
use crate::graphql::context::ContextExt;
use crate::graphql::long_list::LongList;
use crate::limits::MAX_NEXT_RUNS;
use crate::schedule::Schedule;

/// Bounds the blocking threads that all requests together use for `nextRuns`.
static SEARCH_PERMITS: Semaphore = Semaphore::const_new(2);

/// Searching a sparse cron expression takes milliseconds, so it runs on a blocking thread. A request queues for a
/// permit with one field at a time, so that many aliases cannot starve other requests.
pub(super) async fn list_next_runs(
    ctx: &Context<'_>,
    schedule: Option<Schedule>,
    count: i32,
) -> Result<LongList<DateTime>> {
    let Some(schedule) = schedule else { return Schedule::list_next_ticks(None, count).map(LongList) };
    ctx.count_response_objects(count.clamp(0, MAX_NEXT_RUNS as i32) as usize)?;
    let _request_guard = ctx.state().blocking_task_lock.lock().await;
    // The response may have exceeded its limit during the wait.
    ctx.meter().reserve(0).await?;
    let _permit = SEARCH_PERMITS.acquire().await.map_err(Error::internal)?;
    tokio::task::spawn_blocking(move || Schedule::list_next_ticks(Some(&schedule), count).map(LongList)).await?
}
