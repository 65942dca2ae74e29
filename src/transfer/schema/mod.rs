//! Detects changes in the schema of a transfer's source, and follows them in the destination.
//!
//! 1. `review` compares a plan with the `saved` schemas of the last successful run. `columns`, `type_rules` and
//!    `primary_key` have the rules.
//! 2. If destination tables must be altered, the run is planned again for the altered tables. Their new fields change
//!    the checkpoint's mapping digest, so an incremental run compares all rows and fills the new columns.
//! 3. `alter` changes the tables before the first write. A dry run reads through `preview` instead.
//! 4. After the commit, the run saves the current schemas. Each step before that is safe to repeat.

mod alter;
mod columns;
mod preview;
mod primary_key;
mod review;
mod saved;
mod targets;
mod type_rules;

pub use alter::{alter_before_transaction, alter_in_transaction};
pub use preview::begin_preview_read;
pub use review::SchemaReview;
pub use saved::{SavedSchemas, SchemaUpdates};
