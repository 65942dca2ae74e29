//! Relational operators over streams of rows: spool, hash join, sort and aggregate. Each works in memory up to a
//! budget, and past it spills to temporary files that have no name and so vanish with the process. Those files are
//! accessed with blocking calls, which the page cache keeps short.

mod accumulator;
mod aggregate;
mod hash_join;
mod keyed_row;
mod multimap;
mod partitions;
mod sort;
mod sort_key;
mod spool;
#[cfg(test)]
mod test_rows;

pub use accumulator::{Aggregate, AggregateFunction};
pub use aggregate::{Aggregation, aggregate_rows};
pub use hash_join::{HashJoinBuilder, JoinPartition};
pub use multimap::{GroupRows, RowMultimap};
pub use sort::{ExternalSorter, sort_rows};
pub use sort_key::{write_identity_key, write_sort_key};
pub use spool::{Spool, SpoolReader, collect_into_spool, stream_batches};

/// The memory budget of one join, sort or aggregation.
const DEFAULT_BUDGET_BYTES: usize = 16 << 20;
