//! Constraints from `information_schema`.

use std::collections::HashMap;

use super::catalog::{SchemaGroup, build_table_condition, format_schema, quote_text};
use super::driver::Connection;
use crate::connector::constraints::{ColumnDefinition, find_base_tables, find_input_columns};
use crate::connector::{Constraints, ForeignKey, References, ReferentialAction, TableName, UniqueKey, sql};
use crate::error::Result;

pub async fn read_constraints(connection: &mut Connection, table: &TableName) -> Result<Constraints> {
    let condition = build_table_condition(table, "table_schema");
    let schema = format_schema(table);
    let name = quote_text(&table.name);
    let columns = format!(
        "SELECT column_name, nullif(generation_expression, '') FROM information_schema.columns WHERE {condition}"
    );
    let columns: Vec<ColumnDefinition> = connection.query(&columns).await?;
    // Only MySQL has functional indexes.
    let part = if connection.is_mariadb { "column_name" } else { "coalesce(column_name, expression)" };
    let parts = format!(
        "SELECT index_name, {part} FROM information_schema.statistics WHERE {condition} AND non_unique = 0
        ORDER BY index_name, seq_in_index"
    );
    let parts: Vec<(String, String)> = connection.query(&parts).await?;
    let unique_keys = parts.chunk_by(|left, right| left.0 == right.0).map(|parts| UniqueKey {
        name: parts[0].0.clone(),
        columns: find_input_columns(&sql::join_list(parts.iter().map(|(_, part)| part.clone())), &columns),
        predicate_columns: Vec::new(),
    });
    // A view counts as a trigger, because it may hide a row that was written through it.
    let triggers = format!(
        "SELECT 1 FROM information_schema.triggers WHERE event_object_schema = {schema} AND event_object_table = {name}
        UNION ALL SELECT 1 FROM information_schema.tables WHERE {condition} AND table_type = 'VIEW' LIMIT 1"
    );
    Ok(Constraints {
        unique_keys: unique_keys.collect(),
        foreign_keys: list_foreign_keys(connection, std::slice::from_ref(table)).await?,
        has_triggers: !connection.query::<u8>(&triggers).await?.is_empty(),
    })
}

/// MariaDB opens every table on the server to answer this, so it is for rare cases.
pub async fn list_references(connection: &mut Connection, table: &TableName) -> Result<References> {
    let tables = format!(
        "SELECT DISTINCT {}, table_name FROM information_schema.referential_constraints
        WHERE unique_constraint_schema = {} AND referenced_table_name = {}",
        format_visible_schema("constraint_schema"),
        format_schema(table),
        quote_text(&table.name)
    );
    let mut foreign_keys = Vec::new();
    for (schema, name) in connection.query(&tables).await? {
        foreign_keys.extend(list_foreign_keys(connection, &[TableName { schema, name }]).await?);
    }
    foreign_keys.retain(|foreign_key| foreign_key.referenced_table == *table);
    // The catalog lists only the tables and triggers that the user has privileges on.
    Ok(References { foreign_keys, is_complete: has_global_privilege(connection, "'TRIGGER'").await? })
}

/// Any of these privileges on a table makes its foreign keys visible.
pub async fn can_list_all_foreign_keys(connection: &mut Connection) -> Result<bool> {
    has_global_privilege(connection, "'REFERENCES', 'TRIGGER', 'INSERT', 'UPDATE', 'DELETE'").await
}

/// Whether the user has one of `privileges`, a list of string literals, on all databases.
async fn has_global_privilege(connection: &mut Connection, privileges: &str) -> Result<bool> {
    let query = format!(
        "SELECT 1 FROM information_schema.user_privileges WHERE privilege_type IN ({privileges})
        AND CAST(grantee AS BINARY) = CAST(concat('''', replace(current_user(), '@', '''@'''), '''') AS BINARY)"
    );
    Ok(!connection.query::<u8>(&query).await?.is_empty())
}

/// See `Reader::list_base_tables`. A view is followed within its own database, if the user may see its definition.
pub async fn list_base_tables(connection: &mut Connection, table: &TableName) -> Result<Vec<String>> {
    let schema = format_schema(table);
    let relations = format!(
        "SELECT table_name, NULL FROM information_schema.tables WHERE table_schema = {schema} AND table_type <> 'VIEW'
        UNION ALL SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = {schema}"
    );
    let relations: Vec<(String, Option<String>)> = connection.query(&relations).await?;
    let location = format!("SELECT concat_ws(' ', hex(@@hostname), @@port, hex(@@datadir), hex({schema}))");
    let location = connection.query::<String>(&location).await?.concat();
    Ok(find_base_tables(&table.name, &relations).iter().map(|name| format!("{location} {name}")).collect())
}

/// The schema in `column` in the form of `TableName::schema`: null for the URL's database.
fn format_visible_schema(column: &str) -> String {
    format!("if(CAST({column} AS BINARY) = database(), NULL, {column})")
}

/// The table and the name of a foreign key, one of its columns, and the referenced schema, table and column.
type ForeignKeyRow = (String, String, String, Option<String>, String, String);

/// Returns the foreign keys that `tables` declare.
pub async fn list_foreign_keys(connection: &mut Connection, tables: &[TableName]) -> Result<Vec<ForeignKey>> {
    let mut foreign_keys = Vec::new();
    for group in SchemaGroup::split(tables) {
        let columns_query = format!(
            "SELECT table_name, constraint_name, column_name, {}, referenced_table_name, referenced_column_name
            FROM information_schema.key_column_usage WHERE {} AND referenced_table_name IS NOT NULL
            ORDER BY CAST(table_name AS BINARY), constraint_name, ordinal_position",
            format_visible_schema("referenced_table_schema"),
            group.build_condition("table_schema")
        );
        let rows: Vec<ForeignKeyRow> = connection.query(&columns_query).await?;
        if rows.is_empty() {
            continue;
        }
        let actions_query = format!(
            "SELECT table_name, constraint_name, update_rule, delete_rule
            FROM information_schema.referential_constraints WHERE {}",
            group.build_condition("constraint_schema")
        );
        let action_rows: Vec<(String, String, String, String)> = connection.query(&actions_query).await?;
        let mut actions = HashMap::new();
        for (table, name, on_update, on_delete) in action_rows {
            actions.insert((table, name), (ReferentialAction::parse(&on_update), ReferentialAction::parse(&on_delete)));
        }
        for parts in rows.chunk_by(|left, right| (&left.0, &left.1) == (&right.0, &right.1)) {
            let (table, name, _, schema, referenced_table, _) = parts[0].clone();
            // MariaDB hides the actions from a user with few privileges. Then the most destructive ones are assumed.
            let assumed_actions = (ReferentialAction::Reset, ReferentialAction::Cascade);
            let (on_update, on_delete) = actions.remove(&(table.clone(), name.clone())).unwrap_or(assumed_actions);
            foreign_keys.push(ForeignKey {
                name,
                table: group.qualify(table),
                columns: parts.iter().map(|(_, _, column, ..)| column.clone()).collect(),
                referenced_table: TableName { schema, name: referenced_table },
                referenced_columns: parts.iter().map(|(.., referenced_column)| referenced_column.clone()).collect(),
                on_update,
                on_delete,
                is_deferrable: false,
            });
        }
    }
    Ok(foreign_keys)
}
