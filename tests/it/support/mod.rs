//! The test harness: temporary databases, the server process and API clients.

mod client;
mod paging;
pub mod private_mysql;
mod proxy;
mod python;
mod server;
pub mod servers;
mod subscriptions;

use std::time::{Duration, Instant};

pub use client::{Client, RUN_FIELDS};
pub use paging::Connection;
pub use proxy::{DatabaseProxy, DisconnectPoint};
pub use python::run_python_in;
pub use serde_json::{Value, json};
pub use server::{Catalog, Server, ServerBuilder, get_binary_path};
pub use subscriptions::{Socket, Subscription};

/// The limit on any single wait. It is long, because tests run in parallel on a loaded machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(180);

/// Generates the tests `name::sqlite` and `name::postgres` from `async fn name(catalog: Catalog)`.
macro_rules! on_both_catalogs {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$name($crate::support::Catalog::Sqlite).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$name($crate::support::Catalog::Postgres).await;
            }
        }
    )+};
}

/// Polls `probe` until it returns `Some`. Panics with `description` after `TEST_TIMEOUT`.
pub async fn wait_until<T>(description: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(started_at.elapsed() < TEST_TIMEOUT, "timed out waiting for {description}");
        // A probe of a debug build takes milliseconds of CPU time, which the other tests need.
        let interval = (started_at.elapsed() / 3).clamp(Duration::from_millis(25), Duration::from_millis(200));
        tokio::time::sleep(interval).await;
    }
}

/// Reads a count or a seed from the environment variable `name`.
pub fn get_env_u64(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Returns an array with the value at the JSON pointer `pointer`, such as `/code`, of each element of `items`.
pub fn pluck(items: &Value, pointer: &str) -> Value {
    items
        .as_array()
        .unwrap_or_else(|| panic!("not an array: {items}"))
        .iter()
        .map(|item| item.pointer(pointer).cloned())
        .collect()
}
