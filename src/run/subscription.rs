//! Turns events into a stream of run states. A subscriber that may have missed an event reloads the runs from the
//! catalog, so a slow one needs no unbounded buffer and still receives each final state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDateTime;
use futures::stream::BoxStream;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::events::{Event, EventBus};
use super::listing::{self, RunFilter};
use super::model::Run;
use crate::catalog::Catalog;
use crate::data::{DateTime, PageRange};
use crate::error::Result;

const PAGE_SIZE: usize = 200;
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Implements `RunService::watch_runs`.
pub(super) fn subscribe(
    catalog: Catalog,
    events: EventBus,
    filter: RunFilter,
    starts_with_latest: bool,
) -> BoxStream<'static, Result<Arc<Run>>> {
    // Subscribes before the first poll, so that no change after this call is lost.
    let mut receiver = events.subscribe();
    let subscribed_at = DateTime::now().to_naive();
    let mut watermark = events.get_watermark();
    Box::pin(async_stream::try_stream! {
        let mut sent = SentStates::default();
        for run in load_page(&catalog, &filter, None, starts_with_latest.into()).await? {
            sent.insert(&run, watermark);
            yield Arc::new(run);
        }
        loop {
            let mut changes = receive_changes(&mut receiver, &filter, &events).await;
            if changes.has_gap {
                // A single run is reloaded whenever it ended, since its subscriber waits for the final state.
                let active_since = filter.id.is_none().then(|| subscribed_at.max(watermark));
                let filter = RunFilter { active_since, ..filter.clone() };
                let mut before_id = None;
                loop {
                    let page = load_page_with_retry(&catalog, &filter, before_id).await;
                    before_id = page.last().map(|run| run.id);
                    let is_last_page = page.len() < PAGE_SIZE;
                    for run in page.into_iter().rev() {
                        changes.runs.remove(&run.id);
                        if sent.insert(&run, changes.watermark) {
                            yield Arc::new(run);
                        }
                    }
                    if is_last_page {
                        break;
                    }
                }
            }
            for run in changes.runs.into_values() {
                if sent.insert(&run, changes.watermark) {
                    yield run;
                }
            }
            watermark = watermark.max(changes.watermark);
            sent.prune(watermark);
        }
    })
}

async fn load_page(catalog: &Catalog, filter: &RunFilter, before_id: Option<i64>, limit: usize) -> Result<Vec<Run>> {
    listing::list_runs(&mut catalog.get_connection().await?, filter, &PageRange::forward(before_id, limit)).await
}

/// Retries indefinitely, so that a subscription survives an outage of the catalog.
async fn load_page_with_retry(catalog: &Catalog, filter: &RunFilter, before_id: Option<i64>) -> Vec<Run> {
    loop {
        match load_page(catalog, filter, before_id, PAGE_SIZE).await {
            Ok(page) => return page,
            Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
    }
}

struct Changes {
    /// The newest state of each run, by id.
    runs: BTreeMap<i64, Arc<Run>>,
    /// Whether events were lost, so that the runs must be reloaded from the catalog.
    has_gap: bool,
    /// No later event or gap concerns a run that finished before this time.
    watermark: NaiveDateTime,
}

/// Waits for an event, and then drains the channel.
async fn receive_changes(receiver: &mut Receiver<Event>, filter: &RunFilter, events: &EventBus) -> Changes {
    let mut event = receiver.recv().await.unwrap_or(Event::Missed);
    let mut changes = Changes { runs: BTreeMap::new(), has_gap: false, watermark: events.get_watermark() };
    loop {
        match event {
            Event::Missed => changes.has_gap = true,
            Event::Changed(run) => {
                let is_newer = changes.runs.get(&run.id).is_none_or(|previous| previous.sequence < run.sequence);
                if is_newer && filter.matches_immutable_fields(&run) {
                    changes.runs.insert(run.id, run);
                }
            }
        }
        event = match receiver.try_recv() {
            Ok(event) => event,
            Err(TryRecvError::Lagged(_)) => Event::Missed,
            Err(TryRecvError::Empty | TryRecvError::Closed) => return changes,
        };
    }
}

/// Deduplicates states. Holds only the runs that a reload can return again: those that are active, or that finished
/// since the watermark.
#[derive(Default)]
struct SentStates {
    by_run_id: BTreeMap<i64, SentState>,
    count_after_pruning: usize,
}

struct SentState {
    sequence: i64,
    finished_at: Option<NaiveDateTime>,
}

impl SentState {
    fn can_be_reloaded(&self, watermark: NaiveDateTime) -> bool {
        self.finished_at.is_none_or(|finished_at| finished_at >= watermark)
    }
}

impl SentStates {
    /// Returns false if this state or a later one has been sent.
    fn insert(&mut self, run: &Run, watermark: NaiveDateTime) -> bool {
        if self.by_run_id.get(&run.id).is_some_and(|sent| sent.sequence >= run.sequence) {
            return false;
        }
        let state = SentState { sequence: run.sequence, finished_at: run.finished_at };
        if state.can_be_reloaded(watermark) {
            self.by_run_id.insert(run.id, state);
        } else {
            self.by_run_id.remove(&run.id);
        }
        true
    }

    /// Scans only when the map has doubled, so that the amortized cost of an event is constant.
    fn prune(&mut self, watermark: NaiveDateTime) {
        if self.by_run_id.len() > 2 * self.count_after_pruning {
            self.by_run_id.retain(|_, state| state.can_be_reloaded(watermark));
            self.count_after_pruning = self.by_run_id.len();
        }
    }
}
