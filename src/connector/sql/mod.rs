//! What the SQL databases share: statement builders, the connection pool and timeouts.
//!
//! Nothing here knows a specific database. The builders ask a [`Dialect`] for each fragment of SQL that differs.

mod aggregate;
mod alteration;
mod collation;
mod condition;
mod database;
mod dialect;
mod errors;
mod expression;
mod monitor;
mod pool;
mod query;
mod savepoints;
mod schema;
mod source_query;
mod staging;
mod syntax;
mod temporal;
mod types;

pub use database::{Database, Session};
pub use dialect::Dialect;
pub use schema::build_create_table;
pub use syntax::{quote_identifier, quote_table, quote_text};
pub use types::format_column_type;

pub(super) use alteration::{add_alteration_context, plan_alteration};
pub(super) use condition::build_conjunction;
pub(super) use database::Registration;
pub(super) use dialect::{CollatedJoin, ColumnConstraint, HashedComparison};
pub(super) use errors::{
    describe_bad_value, describe_lock_timeout, describe_missing_schema, describe_skipped_insert, is_network_failure,
    map_read_error,
};
pub(super) use expression::{build_column_reference, get_parsed_type_name, is_text};
pub(super) use monitor::Monitor;
pub(super) use pool::{CONNECT_TIMEOUT, Driver, Lease, Pool};
pub(super) use query::{build_dangling_references_query, build_select, format_insert_target};
pub(super) use savepoints::{
    BEGIN_SUBTRANSACTION, ROLL_BACK_TO_SAVEPOINT, SET_SAVEPOINT, Savepoint, build_end_subtransaction,
};
pub(super) use schema::{
    CatalogEntry, MANAGED_TABLE_COMMENT, build_column_definition, build_table_elements, find_catalog_entry,
    list_user_tables, plan_new_table, plan_table_schema, resolve_table_names,
};
pub(super) use source_query::{
    build_query_table, build_wrapped_query, check_distinct_names, get_query_version, map_query_error, trim_query,
};
pub(super) use staging::{OperandPair, Staging, build_equalities};
pub(super) use syntax::{
    check_identifier, check_table_name, format_literal, format_table_source, join_list, quote_column_list,
    write_standard_literal,
};
pub(super) use temporal::parse_canonical_temporal;
pub(super) use types::{TypeDeclaration, format_with_precision, get_enforced_type};
