//! Binds a configuration to its source table. The plan says what the source computes and what the server computes.

mod filters;
mod model;
mod period;
mod planner;
mod validation;

pub use filters::FilterContext;
pub use model::{IncrementalRead, JournalIndices, Plan};
pub use period::convert_to_local_date;
pub use planner::build_plan;
pub use validation::{validate_against_schema, validate_balance_query};
