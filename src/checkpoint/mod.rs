//! The state that a transfer or an extract keeps between runs: a cursor, deduplication sets, and links between keys.
//!
//! The catalog and a destination commit separately, so a checkpoint is saved by two-phase commit:
//!
//! 1. The run fills a `PendingCheckpoint`, and stores it with `CheckpointStore::prepare_checkpoint`.
//! 2. It commits its destination.
//! 3. It calls `PreparedCheckpoint::commit`.
//!
//! After a crash between 1 and 3, `find_prepared_checkpoint` returns the checkpoint that is in doubt, and its owner
//! commits or aborts it according to the state of the destination.
//!
//! A checkpoint also has *bindings*: the identity and a sample of each table that it describes. `reset` lists the
//! reasons why saved state stops applying, and what a run does then.

mod binding;
mod cursor;
mod data;
mod deduplication;
mod encoded_value;
pub mod links;
mod pending;
mod prepared;
mod queries;
mod reset;
mod sample;
mod store;

pub use binding::{DestinationBinding, TableBinding, TableIdentity, compute_digest};
pub use cursor::{Cursor, CursorSource};
pub use deduplication::{DeduplicationSet, DigestLayout};
pub use pending::PendingCheckpoint;
pub use prepared::{PreparedCheckpoint, find_last_commit, find_prepared_checkpoint};
pub use reset::{MismatchPolicy, ResetCause};
pub use sample::{RowSample, RowState, SampledRow, Sampler};
pub use store::{CheckpointStore, delete_checkpoints};
