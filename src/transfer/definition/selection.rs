//! `sourceTables`: which tables one transfer replicates.

use async_graphql::{InputObject, SimpleObject};
use serde::{Deserialize, Serialize};

use super::mapping::FieldMapping;
use crate::data::{Defaulted, Filter};

/// The source tables of a transfer that replicates many. They are matched again at each run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "TableSelectionInput")]
#[serde(deny_unknown_fields)]
pub struct TableSelection {
    /// Names or patterns, as `table` or `schema.table`, ignoring case. `*` matches any text, so `*` alone matches the
    /// tables of all schemas. Patterns match only tables; a view must be named.
    pub include: Vec<String>,
    /// Names or patterns of tables to leave out although `include` matches them. Empty by default.
    #[serde(default)]
    pub exclude: Defaulted<Vec<String>>,
    /// Attributes for single tables. Empty by default.
    #[serde(default)]
    pub overrides: Defaulted<Vec<TableOverride>>,
}

/// Attributes for one table of `sourceTables`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "TableOverrideInput")]
#[serde(deny_unknown_fields)]
pub struct TableOverride {
    /// The source table: `name` or `schema.name`, without `*`.
    pub table: String,
    /// The table to write. Null means the transfer's `destinationTable` template.
    pub destination_table: Option<String>,
    /// The key of this table. Null means the transfer's `tableLinks`.
    pub table_links: Option<Vec<FieldMapping>>,
    /// Mappings in addition to the transfer's `fieldMappings`, over which they take precedence. Null for none.
    pub field_mappings: Option<Vec<FieldMapping>>,
    /// Source fields to leave out in addition to the transfer's `excludeFields`. Null for none.
    pub exclude_fields: Option<Vec<String>>,
    /// Which source rows to read. Null means the transfer's `sourceFilters`.
    pub source_filters: Option<Vec<Filter>>,
    /// Which destination rows may be deleted. Null means the transfer's `destinationFilters`.
    pub destination_filters: Option<Vec<Filter>>,
    /// The field that makes this table incremental. Null means the transfer's `cursorField`.
    pub cursor_field: Option<String>,
}
