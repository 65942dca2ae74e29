//! The kinds of row that pass between the stages. A row is only bytes, and each type here is a view that names its
//! cells without copying them.
//!
//! | Kind | Cells | Made by |
//! | --- | --- | --- |
//! | `WorkRow` | The selected source columns, the parent row, and the result of each mapping step | `read`, `join` |
//! | `MappedRow` | A value for each mapped field, and then `RowMetadata` | `map` |
//! | Destination row | A value for each of `PlanNode::destination_columns`, which start with the mapped fields | The destination |
//! | `UpdateRow` | A mapped row, and the destination row that it replaces | `diff` |
//! | `DeleteRow` | A destination row, and the source key of its link if it has one | `delete` |
//! | `rows::ParentRow` | What the children of a row need of it | `outcomes` |
//!
//! The index of a mapped field is the same in mapped rows and destination rows, so `MappingPlan::key` applies to both.

mod mapped_row;
mod sentinel;
mod work_row;

pub use mapped_row::{DeleteRow, MappedRow, RowMetadata, UpdateRow};
pub use sentinel::{RowError, Sentinel};
pub use work_row::WorkRow;
