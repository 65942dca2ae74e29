//! A change in the schema of a run's source.

use async_graphql::{Enum, SimpleObject};
use serde::{Deserialize, Serialize};

/// The kind of a schema change. A rename is a removal and an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SchemaChangeKind {
    /// `sourceTables` selects a table that the last successful run did not read.
    TableAdded,
    /// `sourceTables` no longer selects a table. Its destination table is left as it is.
    TableRemoved,
    /// The source table has a new column.
    ColumnAdded,
    /// The source table no longer has the column.
    ColumnRemoved,
    /// The column has another type or nullability.
    ColumnChanged,
}

/// A difference between the source's schema and its schema at the last successful run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject)]
pub struct SchemaChange {
    /// The kind of change.
    pub kind: SchemaChangeKind,
    /// The name of the source table.
    pub table: String,
    /// The name of the source column. Null for a change of a whole table.
    pub column: Option<String>,
    /// The column's previous type, such as `numeric(8,2) NOT NULL`. Null for a new column or a whole table.
    pub before: Option<String>,
    /// The column's current type. Null for a removed column or a whole table.
    pub after: Option<String>,
    /// Whether the destination follows the change. In a dry run, whether it would. False if the run has failed.
    pub applied: bool,
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn schema_change() {
        assert_stored_json::<SchemaChange>(
            r#"{"kind":"COLUMN_CHANGED","table":"t","column":"c","before":"int","after":"bigint","applied":true}"#,
        );
        assert_stored_json::<Vec<SchemaChangeKind>>(
            r#"["TABLE_ADDED","TABLE_REMOVED","COLUMN_ADDED","COLUMN_REMOVED"]"#,
        );
    }
}
