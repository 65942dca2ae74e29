//! Records what a run is waiting for in its data stores. Connectors find the run's registry in a task-local variable.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// How long a stopped run waits for all its data stores to roll back.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

tokio::task_local! {
    static CURRENT: WaitRegistry;
}

/// Clones share their state.
#[derive(Clone)]
pub struct WaitRegistry(Arc<State>);

struct State {
    /// One for each wait in progress, oldest first.
    descriptions: Mutex<Vec<Arc<str>>>,
    stop: CancellationToken,
    stop_deadline: OnceLock<Instant>,
}

impl WaitRegistry {
    /// `stop` is cancelled when the run is stopped.
    pub fn new(stop: CancellationToken) -> Self {
        Self(Arc::new(State { descriptions: Mutex::default(), stop, stop_deadline: OnceLock::new() }))
    }

    /// Returns `STOP_TIMEOUT` after a stop of the run was first observed.
    pub(super) async fn wait_for_stop_deadline(&self) {
        self.0.stop.cancelled().await;
        tokio::time::sleep_until(*self.0.stop_deadline.get_or_init(|| Instant::now() + STOP_TIMEOUT)).await;
    }

    /// Collects the waits of the connections that `future` opens.
    pub fn collect_from<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), future)
    }

    pub fn get_oldest(&self) -> Option<String> {
        self.0.descriptions.lock().first().map(ToString::to_string)
    }

    /// None outside a run.
    pub(crate) fn get_current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    pub(crate) fn register(&self, description: String) -> WaitGuard {
        let description = Arc::<str>::from(description);
        self.0.descriptions.lock().push(description.clone());
        WaitGuard { registry: self.clone(), description }
    }
}

/// Removes its wait from the list when it is dropped.
pub(crate) struct WaitGuard {
    registry: WaitRegistry,
    description: Arc<str>,
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        self.registry.0.descriptions.lock().retain(|other| !Arc::ptr_eq(other, &self.description));
    }
}
