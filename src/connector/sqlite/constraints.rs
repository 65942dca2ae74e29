//! Constraints from SQLite's pragmas and, where those lack a detail, from the text of the schema.

use rusqlite::{Connection, OptionalExtension, Result};

use crate::connector::constraints::{ColumnDefinition, find_base_tables, find_input_columns};
use crate::connector::{Constraints, ForeignKey, References, ReferentialAction, TableName, UniqueKey};

pub fn read_constraints(connection: &Connection, table: &TableName) -> Result<Constraints> {
    let columns = list_column_definitions(connection, &table.name)?;
    let mut unique_keys = Vec::new();
    // A rowid is a primary key without an index.
    let primary_key = list_primary_key(connection, &table.name)?;
    if !primary_key.is_empty() {
        unique_keys.push(UniqueKey { name: "PRIMARY KEY".into(), columns: primary_key, predicate_columns: Vec::new() });
    }
    let mut indexes = connection.prepare(
        "SELECT i.name, (SELECT group_concat(name, ', ') FROM pragma_index_info(i.name)),
            (SELECT sql FROM sqlite_schema WHERE type = 'index' AND name = i.name)
        FROM pragma_index_list(?1) AS i WHERE \"unique\" AND origin <> 'pk'",
    )?;
    let mut rows = indexes.query([&table.name])?;
    while let Some(row) = rows.next()? {
        let (column_names, sql): (Option<String>, Option<String>) = (row.get(1)?, row.get(2)?);
        let (parts, predicate) = match &sql {
            Some(sql) => split_first_list(sql),
            None => (column_names.as_deref().into_iter().collect(), ""),
        };
        unique_keys.push(UniqueKey {
            name: row.get(0)?,
            columns: find_input_columns(&parts.join(","), &columns),
            predicate_columns: find_input_columns(predicate, &columns),
        });
    }
    let mut triggers =
        connection.prepare("SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE")?;
    let foreign_keys = list_foreign_keys(connection, "t.name = ?1", &table.name)?;
    Ok(Constraints { unique_keys, foreign_keys, has_triggers: triggers.exists([&table.name])? })
}

pub fn list_references(connection: &Connection, table: &TableName) -> Result<References> {
    let foreign_keys = list_foreign_keys(connection, "f.\"table\" = ?1 COLLATE NOCASE", &table.name)?;
    Ok(References { foreign_keys, is_complete: true })
}

/// A condition on a row of `sqlite_schema`.
pub const HAS_DEFERRABLE_FOREIGN_KEY: &str = "type = 'table' AND sql LIKE '%REFERENCES%DEFERRABLE%'";

/// Returns the foreign keys that `tables` declare.
pub fn list_declared_foreign_keys(connection: &Connection, tables: &[TableName]) -> Result<Vec<ForeignKey>> {
    let names = serde_json::Value::from_iter(tables.iter().map(|table| table.name.clone()));
    list_foreign_keys(connection, "t.name IN (SELECT value FROM json_each(?1))", &names.to_string())
}

pub fn list_self_cascading_columns(connection: &Connection, table: &TableName) -> Result<Vec<String>> {
    let mut statement = connection.prepare_cached(
        "SELECT c.name FROM pragma_foreign_key_list(?1) AS f, pragma_table_xinfo(?1) AS c
        WHERE f.\"table\" = ?1 COLLATE NOCASE AND f.on_update NOT IN ('NO ACTION', 'RESTRICT')
            AND iif(f.\"to\" IS NULL, c.pk > 0, c.name = f.\"to\" COLLATE NOCASE)",
    )?;
    statement.query_map([&table.name], |row| row.get(0))?.collect()
}

/// See `Reader::list_base_tables`. SQLite resolves symbolic links in the file's path.
pub fn list_base_tables(connection: &Connection, table: &TableName) -> Result<Vec<String>> {
    let sql = "SELECT name, iif(type = 'view', sql, NULL) FROM sqlite_schema WHERE type IN ('table', 'view')";
    let mut statement = connection.prepare(sql)?;
    let relations: Result<Vec<(String, Option<String>)>> =
        statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect();
    let path: String =
        connection.query_row("SELECT file FROM pragma_database_list WHERE seq = 0", [], |row| row.get(0))?;
    Ok(find_base_tables(&table.name, &relations?).iter().map(|name| format!("{path} {name}")).collect())
}

fn list_primary_key(connection: &Connection, table: &str) -> Result<Vec<String>> {
    let mut statement = connection.prepare("SELECT name FROM pragma_table_info(?1) WHERE pk > 0 ORDER BY pk")?;
    statement.query_map([table], |row| row.get(0))?.collect()
}

fn list_column_definitions(connection: &Connection, table: &str) -> Result<Vec<ColumnDefinition>> {
    let sql = "SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ?1";
    let create: Option<String> = connection.query_row(sql, [table], |row| row.get(0)).optional()?;
    // Column definitions precede table constraints, in the order of the columns.
    let mut definitions = split_first_list(create.as_deref().unwrap_or("")).0.into_iter();
    let mut statement = connection.prepare("SELECT name, hidden > 1 FROM pragma_table_xinfo(?1) ORDER BY cid")?;
    let columns = statement.query_map([table], |row| {
        let is_generated: bool = row.get(1)?;
        Ok((row.get(0)?, definitions.next().filter(|_| is_generated).map(str::to_owned)))
    });
    columns?.collect()
}

/// `condition` selects among the tables `t` and their foreign keys `f` by the parameter `table`.
fn list_foreign_keys(connection: &Connection, condition: &str, table: &str) -> Result<Vec<ForeignKey>> {
    // A declaration may write names in another case, and may omit the columns of a referenced primary key.
    let mut statement = connection.prepare(&format!(
        "SELECT t.name, f.seq, f.\"from\", p.name, c.name, f.on_update, f.on_delete, t.is_deferrable
        FROM (SELECT name, type, {HAS_DEFERRABLE_FOREIGN_KEY} AS is_deferrable FROM sqlite_schema) AS t,
            pragma_foreign_key_list(t.name) AS f, sqlite_schema AS p, pragma_table_xinfo(p.name) AS c
        WHERE t.type = 'table' AND {condition} AND p.type = 'table' AND p.name = f.\"table\" COLLATE NOCASE
            AND iif(f.\"to\" IS NULL, c.pk = f.seq + 1, c.name = f.\"to\" COLLATE NOCASE)
        ORDER BY t.name, f.id, f.seq"
    ))?;
    let mut rows = statement.query([table])?;
    let mut foreign_keys = Vec::<ForeignKey>::new();
    while let Some(row) = rows.next()? {
        if row.get::<_, i64>(1)? == 0 {
            let table = TableName::unqualified(row.get::<_, String>(0)?);
            let referenced_table = TableName::unqualified(row.get::<_, String>(3)?);
            foreign_keys.push(ForeignKey {
                // The pragma does not return a constraint's name.
                name: format!("{table}({}) REFERENCES {referenced_table}", row.get::<_, String>(2)?),
                is_deferrable: row.get(7)?,
                table,
                columns: Vec::new(),
                referenced_table,
                referenced_columns: Vec::new(),
                on_update: ReferentialAction::parse(&row.get::<_, String>(5)?),
                on_delete: ReferentialAction::parse(&row.get::<_, String>(6)?),
            });
        }
        if let Some(foreign_key) = foreign_keys.last_mut() {
            foreign_key.columns.push(row.get(2)?);
            foreign_key.referenced_columns.push(row.get(4)?);
        }
    }
    Ok(foreign_keys)
}

/// The comma-separated items between the first pair of parentheses in `sql`, and the text after it.
pub fn split_first_list(sql: &str) -> (Vec<&str>, &str) {
    const QUOTE_AND_COMMENT_DELIMITERS: [(&str, &str); 6] =
        [("'", "'"), ("\"", "\""), ("`", "`"), ("[", "]"), ("--", "\n"), ("/*", "*/")];
    let mut items = Vec::new();
    let mut depth = 0;
    let mut item_start = 0;
    let mut offset = 0;
    while let Some(character) = sql[offset..].chars().next() {
        if let Some((opening, closing)) =
            QUOTE_AND_COMMENT_DELIMITERS.iter().find(|(opening, _)| sql[offset..].starts_with(opening))
        {
            offset += opening.len();
            offset = sql[offset..].find(closing).map_or(sql.len(), |length| offset + length + closing.len());
            continue;
        }
        match (character, depth) {
            ('(', 0) => (depth, item_start) = (1, offset + 1),
            ('(', _) => depth += 1,
            (',' | ')', 1) => {
                items.push(&sql[item_start..offset]);
                item_start = offset + 1;
                if character == ')' {
                    return (items, &sql[item_start..]);
                }
            }
            (')', _) => depth -= 1,
            _ => {}
        }
        offset += character.len_utf8();
    }
    (items, "")
}

#[cfg(test)]
mod tests {
    use super::split_first_list;

    #[test]
    fn commas_in_quotes_comments_and_calls_do_not_split() {
        let (items, rest) = split_first_list("CREATE INDEX \"i(\" ON t (max(a, b),'x,' /* , */) WHERE c");
        assert_eq!(items, ["max(a, b)", "'x,' /* , */"]);
        assert_eq!(rest, " WHERE c");
    }
}
