//! What a data store can do. Code outside `connector` tests these fields, and never the type of a store.

use crate::data::DataType;

/// The features and the behavior of one type of data store.
#[derive(Debug)]
pub struct Capabilities {
    /// Such as `PostgreSQL`. Stores of different types never share rows.
    pub store_type: &'static str,
    /// Readers apply `Select::order` and `Select::aggregates`, and can compare values with a bound in the store.
    pub supports_queries: bool,
    /// Writers update and delete rows by key, in a transaction.
    pub supports_row_writes: bool,
    /// `Writer::call_procedure` is implemented.
    pub supports_procedures: bool,
    /// `Connector::describe_query` is implemented.
    pub supports_source_queries: bool,
    /// `Connector::describe_file_set` is implemented.
    pub supports_file_sets: bool,
    /// `Connector::plan_alteration` and `Connector::alter_table` are implemented.
    pub can_alter_tables: bool,
    /// `Writer::alter_table` is implemented: a rollback undoes it.
    pub has_transactional_ddl: bool,
    /// A commit replaces a table with the rows that were inserted into it.
    pub replaces_tables: bool,
    /// Each table is parsed with the store's options, so a failure to read one says nothing about the others.
    pub parses_tables: bool,
    /// The store may change a row before it stores it. See `Table::lookup_key` and `Table::mapped_columns`.
    pub transforms_rows: bool,
    pub write_lock_scope: WriteLockScope,
    /// `Connector::list_open_transactions` may miss a writer, so a time cursor must stay behind the clock by default.
    pub requires_cursor_lookback: bool,
    /// Rows are read in pages and without a snapshot, so one that moves meanwhile may be skipped. See
    /// `Connector::require_second_pass` and `Table::path_fields`.
    pub is_paged: bool,
    /// A constraint may be checked at the commit instead of by the statement that violates it.
    pub can_defer_constraints: bool,
    /// `Writer::defer_constraints` also defers the foreign keys that are not declared deferrable.
    pub defers_all_foreign_keys: bool,
    /// Foreign keys are checked after each row of a statement, instead of at its end.
    pub checks_foreign_keys_per_row: bool,
    /// The number of levels at which a cascading delete fails. None if there is no practical limit.
    pub max_cascade_depth: Option<u64>,
    /// A trigger can change or delete rows of the table that fired it.
    pub triggers_can_write_own_table: bool,
}

/// What an open writer blocks for other runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteLockScope {
    /// The tables that it passes to `Writer::acquire_write_locks`.
    Tables,
    /// The whole database, from `Connector::begin_write` on.
    Database,
    /// The connector takes its own locks when it writes, or needs none.
    Internal,
}

impl Capabilities {
    /// A database server that follows the SQL standard. Each database overrides the fields in which it differs.
    pub(super) const STANDARD_SQL: Self = Self {
        store_type: "SQL",
        supports_queries: true,
        supports_row_writes: true,
        supports_procedures: true,
        supports_source_queries: true,
        supports_file_sets: false,
        can_alter_tables: true,
        has_transactional_ddl: true,
        replaces_tables: false,
        parses_tables: false,
        transforms_rows: false,
        write_lock_scope: WriteLockScope::Tables,
        requires_cursor_lookback: false,
        is_paged: false,
        can_defer_constraints: true,
        defers_all_foreign_keys: false,
        checks_foreign_keys_per_row: false,
        max_cascade_depth: None,
        triggers_can_write_own_table: true,
    };

    pub const INTEGRATION_TABLES: Self = Self {
        store_type: "integration tables",
        supports_procedures: false,
        supports_source_queries: false,
        can_alter_tables: false,
        has_transactional_ddl: false,
        transforms_rows: true,
        write_lock_scope: WriteLockScope::Internal,
        can_defer_constraints: false,
        ..Self::STANDARD_SQL
    };

    /// A directory on disk or in S3.
    pub const FILES: Self = Self {
        store_type: "files",
        supports_file_sets: true,
        supports_queries: false,
        supports_row_writes: false,
        supports_procedures: false,
        supports_source_queries: false,
        can_alter_tables: false,
        has_transactional_ddl: false,
        replaces_tables: true,
        parses_tables: true,
        write_lock_scope: WriteLockScope::Internal,
        can_defer_constraints: false,
        ..Self::STANDARD_SQL
    };

    pub const HTTP_API: Self = Self {
        store_type: "HTTP API",
        supports_queries: false,
        supports_row_writes: false,
        supports_procedures: false,
        supports_source_queries: false,
        can_alter_tables: false,
        has_transactional_ddl: false,
        write_lock_scope: WriteLockScope::Internal,
        requires_cursor_lookback: true,
        is_paged: true,
        can_defer_constraints: false,
        ..Self::STANDARD_SQL
    };

    /// Whether a run must open its writer on this destination before it opens its reader on `source`.
    ///
    /// A run waits for the destination's locks first, because the run that holds them may need the source's tables in
    /// order to finish. But it must not lock a whole database while it waits for a source on another server.
    pub fn should_open_before(&self, source: &Self) -> bool {
        match self.write_lock_scope {
            WriteLockScope::Tables => true,
            WriteLockScope::Database => source.write_lock_scope == WriteLockScope::Database,
            WriteLockScope::Internal => false,
        }
    }
}

/// How the database that described a column stores and compares its values.
#[derive(Debug)]
pub struct ColumnCapabilities {
    /// A select with `Condition::KeyIn` can be cheaper than a full scan.
    pub supports_key_lookup: bool,
    /// Text may contain U+0000.
    pub accepts_nul: bool,
    /// No cell is ever invalid, and no primary key contains a null.
    pub is_strictly_typed: bool,
    /// Columns of unrelated types, such as text and an integer, can be compared for equality.
    pub compares_unrelated_types: bool,
    /// The native JSON type may change a number, even one that the database has printed itself.
    pub may_alter_json_numbers: bool,
    pub(super) invalid_values: InvalidValues,
}

/// The columns that can contain a value outside their declared type.
#[derive(Debug)]
pub(super) enum InvalidValues {
    Never,
    InTemporalColumns,
    InAnyColumn,
}

impl ColumnCapabilities {
    /// For a column that no database has described, such as that of a file.
    pub(super) const UNKNOWN: Self = Self {
        supports_key_lookup: false,
        accepts_nul: true,
        is_strictly_typed: false,
        compares_unrelated_types: true,
        may_alter_json_numbers: false,
        invalid_values: InvalidValues::InAnyColumn,
    };

    /// Whether a column of `data_type` can contain a value that is read as `Cell::Invalid`.
    pub fn can_be_invalid(&self, data_type: DataType) -> bool {
        use DataType::{Date, Instant, Time, Timestamp};
        match self.invalid_values {
            InvalidValues::Never => false,
            InvalidValues::InTemporalColumns => matches!(data_type, Date | Time(_) | Timestamp(_) | Instant(_)),
            InvalidValues::InAnyColumn => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_lock_is_not_held_while_waiting_for_a_server() {
        let server = Capabilities::STANDARD_SQL;
        let embedded = Capabilities { write_lock_scope: WriteLockScope::Database, ..Capabilities::STANDARD_SQL };
        assert!(server.should_open_before(&embedded));
        assert!(embedded.should_open_before(&embedded));
        assert!(!embedded.should_open_before(&server));
        assert!(!Capabilities::INTEGRATION_TABLES.should_open_before(&embedded));
    }
}
