//! The version of a table.

use rusqlite::{Connection, OptionalExtension};

use super::errors::map_driver_error;
use crate::connector::TableVersion;
use crate::error::Result;

/// SQLite records neither the creation nor the truncation of a table. The file's schema version changes with any DDL.
pub fn get_version(connection: &Connection, table_name: &str) -> Result<Option<TableVersion>> {
    let query = "SELECT schema_version, sql NOT LIKE '%AUTOINCREMENT%',
            iif(type = 'view', (SELECT group_concat(sql) FROM sqlite_schema WHERE type = 'view'), NULL)
        FROM sqlite_schema, pragma_schema_version
        WHERE name = ?1 AND type IN ('table', 'view')";
    let version = connection.query_row(query, [table_name], |row| {
        let id = row.get::<_, i64>(0)?.to_string();
        let views = row.get::<_, Option<String>>(2)?;
        let definition = views.map(|sql| format!("{:x}", xxhash_rust::xxh3::xxh3_128(sql.as_bytes())));
        Ok(TableVersion { is_exact: false, reuses_keys: row.get(1)?, definition, ..TableVersion::exact(id) })
    });
    version.optional().map_err(map_driver_error)
}
