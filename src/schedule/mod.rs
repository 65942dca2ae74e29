//! Schedules: computing their ticks, storing them in the catalog, and starting a run for each tick.

mod model;
mod period;
mod queries;
mod retry_policy;
mod ticker;

pub use model::{Schedule, Scheduler};
pub use period::{Period, TimeUnit};
pub use queries::set_schedule;
pub use retry_policy::{RetryPolicy, RunSettings};
pub use ticker::start_scheduler;
