//! Loads a new table without its primary key. Building the index from all rows is faster than inserting each into it.

use tokio_postgres::Client;

use super::copy::copy_in_with_options;
use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::inserts;
use super::query::{query_rows, query_with};
use super::relation::Relation;
use crate::connector::{TableName, WriteTarget, sql};
use crate::data::BatchStream;
use crate::error::Result;

/// For fewer rows, rebuilding the index takes longer than it saves.
pub const MIN_BULK_LOAD_BYTES: usize = 1 << 20;

/// The statements to run before and after the load, in the same transaction.
pub struct KeyRebuild {
    pub drop_key: String,
    pub add_key: String,
}

/// None unless `table` has a primary key that the user can drop, and on which nothing depends.
pub async fn plan_key_rebuild(client: &Client, table: &TableName) -> Result<Option<KeyRebuild>> {
    let query = "SELECT quote_ident(conname), pg_get_constraintdef(k.oid)
        FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
        WHERE conrelid = $1::regclass AND contype = 'p' AND relkind = 'r' AND NOT relhassubclass AND NOT relispartition
            AND pg_has_role(relowner, 'USAGE') AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid)
            AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype = 'n'
                AND (refclassid, refobjid) IN ((k.tableoid, k.oid), (c.tableoid, conindid)))";
    let table = sql::quote_table(DIALECT, table);
    Ok(query_with(client, query, &table).await?.first().map(|row| {
        let name: &str = row.get(0);
        let definition: &str = row.get(1);
        KeyRebuild {
            drop_key: format!("ALTER TABLE {table} DROP CONSTRAINT {name}"),
            add_key: format!("ALTER TABLE {table} ADD CONSTRAINT {name} {definition}"),
        }
    }))
}

/// Inserts `rows` after `KeyRebuild::drop_key`, whose lock keeps other sessions from adding any. An empty table gets
/// them frozen, which spares the index build and the first readers a visibility check of each.
pub async fn load_rows(
    client: &Client,
    relation: &Relation,
    target: &WriteTarget,
    rows: BatchStream<'_>,
) -> Result<u64> {
    let table = sql::quote_table(DIALECT, &target.table.name);
    let query = format!(
        "SELECT WHERE has_table_privilege({}, 'TRUNCATE') AND NOT EXISTS (SELECT FROM {table})",
        sql::quote_text(DIALECT, &table)
    );
    // Without `supports_copy`, a policy may hide rows from the query.
    if !relation.supports_copy || query_rows(client, &query).await?.is_empty() {
        return inserts::insert(client, relation, target, rows).await;
    }
    // FREEZE needs a table that was created or truncated in the same subtransaction.
    client.batch_execute(&format!("TRUNCATE {table}")).await.map_err(map_driver_error)?;
    let insert_target = sql::format_insert_target(DIALECT, &target.table.name, &target.columns);
    copy_in_with_options(client, &insert_target, "FREEZE, ", relation, &target.columns, rows).await
}
