//! Row utilities that planning, execution and commit share: keys, reads by key, and access to cells.

mod cells;
mod key;
mod parent_row;
mod read;
mod streams;

pub use cells::{
    encode_flag, get_bytes, get_cell, get_last_cell, get_nested_row, nest_optional_row, nest_row, require_nested_row,
    write_row, write_scratch_row,
};
pub use key::Key;
pub use parent_row::{ParentRow, RootTag};
pub use read::{
    MAX_KEYS_PER_STATEMENT, ScanStrategy, estimate_max_lookup_keys, has_rows, list_distinct_keys, read_by_keys,
    read_matching_rows, read_rows,
};
pub use streams::{
    append_rows, copy_rows, count_batch_rows, empty_stream, filter_rows, for_each_row, index_keys, partition_by_match,
};
