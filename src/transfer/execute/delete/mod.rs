//! The delete stage, which works in three steps:
//!
//! 1. `find_rows_to_delete`, for each table before its inserts: the destination rows that the source lacks.
//! 2. `check_deletes`, once all tables are written: the guards against an incomplete source.
//! 3. `delete_rows`, for each table, children first.

mod cascades;
mod delete_all;
mod find;
mod guards;
mod key_scan;
mod keyless;
mod limit;
mod rows;

pub use delete_all::delete_all_rows;
pub use find::{DeleteInputs, PendingDeletes, build_obsolete_parents, find_rows_to_delete};
pub use guards::{check_deletes, check_replaced_table};
pub use rows::delete_rows;
