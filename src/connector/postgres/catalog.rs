//! Lists and describes tables from PostgreSQL's system catalogs.

use tokio_postgres::Client;

use super::columns::{describe_result_columns, read_attributes};
use super::dialect::DIALECT;
use super::errors::map_driver_error;
use super::query::{query_rows, query_with, query_with_list, quote_tables};
use super::{money, types};
use crate::connector::sql::{self, CatalogEntry};
use crate::connector::{Inheritance, Select, Table, TableKind, TableName};
use crate::data::Column;
use crate::error::Result;

/// A condition on a row `c` of `pg_class`.
const IS_USER_TABLE: &str = "c.relkind IN ('r', 'p', 'v', 'm', 'f')
    AND c.relnamespace::regnamespace::text !~ '^(\"?pg_|information_schema$)'";

pub async fn list_tables(client: &Client) -> Result<Vec<CatalogEntry>> {
    let query = format!(
        "SELECT n.nspname::text, c.relname::text, pg_table_is_visible(c.oid) IS TRUE, relispartition,
            relkind IN ('r', 'p')
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {IS_USER_TABLE}"
    );
    let mut entries = Vec::new();
    for row in query_rows(client, &query).await? {
        let kind = match (row.get::<_, bool>(3), row.get::<_, bool>(4)) {
            (true, _) => TableKind::Partition,
            (false, true) => TableKind::Table,
            (false, false) => TableKind::View,
        };
        entries.push(CatalogEntry { schema: row.get(0), name: row.get(1), is_visible: row.get(2), kind });
    }
    Ok(entries)
}

/// See `Connector::describe_tables`.
pub async fn describe_tables(client: &Client, names: &[String]) -> Result<Vec<Option<Table>>> {
    // A single name usually matches exactly, which avoids listing what may be thousands of tables.
    if let [name] = names
        && name.is_ascii()
        && !name.contains('.')
        && sql::check_identifier(DIALECT, name).is_ok()
    {
        let tables = read_tables(client, &[TableName::unqualified(name)]).await?;
        if tables.iter().all(Option::is_some) {
            return Ok(tables);
        }
    }
    let resolved_names = sql::resolve_table_names(&list_tables(client).await?, names)?;
    let existing_names: Vec<_> = resolved_names.iter().flatten().cloned().collect();
    let mut tables = read_tables(client, &existing_names).await?.into_iter();
    Ok(resolved_names.iter().map(|name| name.as_ref().and_then(|_| tables.next().flatten())).collect())
}

/// Describes the tables with exactly these `names`.
pub async fn read_tables(client: &Client, names: &[TableName]) -> Result<Vec<Option<Table>>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let quoted_names = quote_tables(names);
    let query = format!(
        "SELECT n - 1 AS table_index, relkind = 'v' AS is_view, relhasrules,
            row_security_active(oid) AS has_row_security,
            (SELECT (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index WHERE indrelid = c.oid AND indisprimary)
                AS key_numbers,
            EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgdeferrable AND NOT tginitdeferred)
                AS has_deferrable_foreign_key,
            ARRAY(SELECT attname::text FROM pg_constraint
                JOIN pg_attribute ON attrelid = confrelid AND attnum = ANY(confkey)
                WHERE conrelid = c.oid AND confrelid = conrelid AND confupdtype IN ('c', 'n', 'd'))
                AS self_cascading_columns,
            relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_children,
            (SELECT description FROM pg_description WHERE (objoid, classoid, objsubid) = (c.oid, c.tableoid, 0)) AS comment
        FROM unnest($1) WITH ORDINALITY AS requested (name, n) JOIN pg_class c ON c.oid = to_regclass(name)
        WHERE {IS_USER_TABLE}"
    );
    let (mut attributes_by_table, rows) =
        tokio::try_join!(read_attributes(client, &quoted_names), query_with_list(client, &query, &quoted_names))?;
    let mut tables = vec![None; names.len()];
    for row in rows {
        let index = row.get::<_, i64>("table_index") as usize;
        let attributes = std::mem::take(&mut attributes_by_table[index]);
        let mut primary_key = Vec::new();
        for number in row.get::<_, Option<Vec<i16>>>("key_numbers").unwrap_or_default() {
            if let Some(attribute) = attributes.iter().find(|attribute| attribute.number == number) {
                primary_key.push(attribute.column.name.clone());
            }
        }
        let has_row_security = if row.get::<_, bool>("is_view") {
            has_row_security_behind_view(client, &quoted_names[index]).await?
        } else {
            row.get("has_row_security")
        };
        let columns = attributes.into_iter().map(|attribute| attribute.column).collect();
        tables[index] = Some(Table {
            has_row_security,
            has_unreliable_row_counts: row.get("relhasrules"),
            has_deferrable_foreign_key: row.get("has_deferrable_foreign_key"),
            self_cascading_columns: row.get("self_cascading_columns"),
            is_managed: row.get::<_, Option<&str>>("comment") == Some(sql::MANAGED_TABLE_COMMENT),
            inheritance: if row.get("has_children") { Inheritance::IncludesChildren } else { Inheritance::NoChildren },
            ..Table::new(names[index].clone(), columns, primary_key)
        });
    }
    Ok(tables)
}

/// See `Connector::describe_query`. Afterwards the transaction has locked the relations that `query` names.
pub async fn describe_query(client: &Client, name: &str, query: &str) -> Result<Table> {
    let map_error = |error| sql::map_query_error(map_driver_error(error));
    client.prepare(query).await.map_err(map_error)?;
    let statement = client.prepare(&sql::build_wrapped_query(query)).await.map_err(map_error)?;
    let column_names: Vec<_> = statement.columns().iter().map(|column| column.name().to_owned()).collect();
    sql::check_distinct_names(&column_names)?;
    let columns = describe_result_columns(client, statement.columns()).await?;
    sql::build_query_table(name, query, statement.params().len(), columns)
}

/// Whether a policy filters one of the relations that the transaction has locked.
pub async fn has_row_security_in_locked_relations(client: &Client) -> Result<bool> {
    let query = "SELECT c.oid::regclass::text, relkind = 'v' FROM pg_locks JOIN pg_class c ON c.oid = relation
        WHERE pid = pg_backend_pid() AND relation >= 16384 AND (relkind = 'v' OR row_security_active(c.oid))";
    for row in query_rows(client, query).await? {
        let is_view: bool = row.get(1);
        if !is_view || has_row_security_behind_view(client, row.get(0)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a policy filters a table that the quoted `view` reads. A policy applies to the owner of the view that names
/// the table or, with `security_invoker`, to the current user.
async fn has_row_security_behind_view(client: &Client, view: &str) -> Result<bool> {
    let query = "WITH RECURSIVE reached (id, reader) AS (
            SELECT $1::regclass::oid, 0::oid
            UNION
            SELECT d.refobjid, CASE WHEN EXISTS (SELECT FROM pg_options_to_table(v.reloptions)
                    WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::bool END)
                THEN (SELECT oid FROM pg_roles WHERE rolname = current_user) ELSE v.relowner END
            FROM reached JOIN pg_class v ON v.oid = id AND v.relkind = 'v' JOIN pg_rewrite r ON r.ev_class = v.oid
            JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND r.ev_type = '1'
                AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> v.oid)
        SELECT FROM reached JOIN pg_class t ON t.oid = id JOIN pg_roles u ON u.oid = reader
        WHERE t.relrowsecurity AND NOT (u.rolsuper OR u.rolbypassrls)
            AND (t.relforcerowsecurity OR NOT pg_has_role(u.oid, t.relowner, 'USAGE'))";
    Ok(!query_with(client, query, view).await?.is_empty())
}

/// Removes the native type from each of `columns` whose enum, domain or other type this database lacks.
pub async fn replace_missing_types(client: &Client, columns: &mut [Column]) -> Result<()> {
    let unmapped_columns = columns.iter().filter(|column| types::has_unmapped_type(column));
    let type_names: Vec<_> = unmapped_columns.map(|column| column.native_type.clone()).collect();
    let query = "SELECT DISTINCT name FROM unnest($1) AS name WHERE to_regtype(name) IS NULL";
    let rows = query_with_list(client, query, &type_names).await?;
    let missing_names: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    for column in columns.iter_mut() {
        if types::has_unmapped_type(column) && missing_names.contains(&column.native_type) {
            *column = Column::new(&column.name, column.data_type);
        }
    }
    money::replace_foreign_money(client, columns).await
}

/// Counts the rows of a small table, and uses the planner's statistics for a large one.
pub async fn estimate_row_count(client: &Client, select: &Select) -> Result<Option<u64>> {
    if select.table.query.is_some() {
        return Ok(None);
    }
    let query = "SELECT reltuples::int8, relkind = 'r' AND NOT relhassubclass AND pg_relation_size(oid) < 4000000
        FROM pg_class WHERE oid = $1::regclass";
    let rows = query_with(client, query, &sql::quote_table(DIALECT, &select.table.name)).await?;
    let Some(row) = rows.first() else { return Ok(None) };
    let estimate: i64 = row.get(0);
    let is_small: bool = row.get(1);
    let row_count: i64 = if is_small {
        let count_query = format!("SELECT count(*) FROM ({}) AS counted", sql::build_select(DIALECT, select)?);
        client.query_typed_one(&count_query, &[]).await.map_err(map_driver_error)?.get(0)
    } else if select.reads_whole_table() && estimate > 0 {
        estimate
    } else {
        return Ok(None);
    };
    Ok(Some(select.apply_limit(row_count as u64)))
}

/// None for a deterministic collation. `citext` folds case by the default collation, regardless of the column's.
pub async fn read_collation(client: &Client, table: &TableName, column: &Column) -> Result<Option<String>> {
    if types::is_citext(column) {
        return Ok(Some("\"default\"".into()));
    }
    let query = format!(
        "SELECT c.oid::regcollation::text FROM pg_attribute a JOIN pg_collation c ON c.oid = a.attcollation
        WHERE a.attrelid = $1::regclass AND a.attname = {} AND NOT c.collisdeterministic",
        sql::quote_text(DIALECT, &column.name)
    );
    Ok(query_with(client, &query, &sql::quote_table(DIALECT, table)).await?.first().map(|row| row.get(0)))
}

pub async fn is_case_insensitive(client: &Client, table: &TableName, column: &Column) -> Result<bool> {
    if types::is_citext(column) {
        return Ok(true);
    }
    let Some(collation) = read_collation(client, table, column).await? else { return Ok(false) };
    Ok(!query_rows(client, &format!("SELECT WHERE 'a' = 'A' COLLATE {collation}")).await?.is_empty())
}
