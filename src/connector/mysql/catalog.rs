//! Lists and describes tables from `information_schema`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::dialect::DIALECT;
use super::driver::Connection;
use super::types::{CHARSET_CLAUSE, JSON_TEXT, UTC_COMMENT, parse_enum_labels, parse_subtype, parse_type};
use crate::connector::sql::{self, CatalogEntry};
use crate::connector::{Table, TableKind, TableName};
use crate::data::{Column, DatabaseKind};
use crate::error::{Error, Result};

/// The invisible primary key that a created table gets where the server requires one.
pub const SURROGATE_KEY: &str = "_ferryline_row_id";
/// Invisible columns that replace a missing primary key, and are not user data. MySQL generates the first.
const HIDDEN_KEYS: [&str; 2] = ["my_row_id", SURROGATE_KEY];

pub fn quote_text(text: &str) -> String {
    sql::quote_text(DIALECT, text)
}

/// The schema of `table` as a SQL expression.
pub fn format_schema(table: &TableName) -> String {
    table.schema.as_deref().map_or("database()".into(), quote_text)
}

/// A condition that matches only the catalog rows of `table`, although the catalog ignores case.
pub fn build_table_condition(table: &TableName, schema_column: &str) -> String {
    let name = quote_text(&table.name);
    format!(
        "{schema_column} = {} AND table_name = {name} AND CAST(table_name AS BINARY) = {name}",
        format_schema(table)
    )
}

/// Some tables of one schema, which one query on `information_schema` can cover.
pub struct SchemaGroup {
    schema: Option<String>,
    names: Vec<String>,
}

impl SchemaGroup {
    pub fn split(tables: &[TableName]) -> Vec<Self> {
        let mut names_by_schema = BTreeMap::<_, Vec<_>>::new();
        for table in tables {
            names_by_schema.entry(table.schema.clone()).or_default().push(table.name.clone());
        }
        names_by_schema.into_iter().map(|(schema, names)| Self { schema, names }).collect()
    }

    pub fn qualify(&self, name: String) -> TableName {
        TableName { schema: self.schema.clone(), name }
    }

    /// Like `build_table_condition`. MariaDB avoids opening the other tables only for an equality.
    pub fn build_condition(&self, schema_column: &str) -> String {
        if let [name] = &self.names[..] {
            return build_table_condition(&self.qualify(name.clone()), schema_column);
        }
        let schema = self.schema.as_deref().map_or("database()".into(), quote_text);
        let names = sql::join_list(self.names.iter().map(|name| quote_text(name)));
        format!("{schema_column} = {schema} AND CAST(table_name AS BINARY) IN ({names})")
    }
}

/// Lists the tables of the URL's database, and those of the schemas that qualify `table_names`.
pub async fn list_tables(connection: &mut Connection, table_names: &[String]) -> Result<Vec<CatalogEntry>> {
    let mut query = String::from(
        "SELECT table_schema, table_name, CAST(table_schema AS BINARY) = database(),
            table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
         FROM information_schema.tables WHERE table_schema = database()",
    );
    let schemas: BTreeSet<_> = table_names.iter().filter_map(|name| TableName::parse(name).schema).collect();
    for schema in schemas {
        query += &format!(" OR lower(table_schema) = lower({})", quote_text(&schema));
    }
    let mut entries = Vec::new();
    for (schema, name, is_visible, is_table) in connection.query::<(String, String, bool, bool)>(&query).await? {
        let kind = if is_table { TableKind::Table } else { TableKind::View };
        entries.push(CatalogEntry { schema, name, is_visible, kind });
    }
    Ok(entries)
}

/// See `Connector::describe_tables`.
pub async fn describe_tables(connection: &mut Connection, names: &[String]) -> Result<Vec<Option<Table>>> {
    let resolved_names = sql::resolve_table_names(&list_tables(connection, names).await?, names)?;
    let existing_names: Vec<_> = resolved_names.iter().flatten().cloned().collect();
    let tables_by_name = read_tables(connection, &existing_names).await?;
    let mut tables = Vec::new();
    for (name, resolved_name) in names.iter().zip(&resolved_names) {
        tables.push(match resolved_name.as_ref().map(|name| tables_by_name.get(name)) {
            Some(Some(table)) if !table.columns.is_empty() => Some(table.clone()),
            // The table is being renamed.
            Some(_) => describe_table(connection, name).await?,
            None => None,
        });
    }
    Ok(tables)
}

pub async fn describe_table(connection: &mut Connection, name: &str) -> Result<Option<Table>> {
    let requested_name = TableName::parse(name);
    let mut found_name = find_table(connection, name).await?;
    // During a RENAME TABLE, MariaDB lists neither table, or no columns. This query blocks until the rename ends.
    let table = sql::quote_table(DIALECT, found_name.as_ref().unwrap_or(&requested_name));
    match connection.query::<u8>(&format!("SELECT 1 FROM {table} LIMIT 0")).await {
        Ok(_) if found_name.is_none() => found_name = find_table(connection, name).await?,
        Err(outage @ Error::Unavailable(_)) => return Err(outage),
        _ => {}
    }
    match found_name {
        Some(name) => Ok(read_tables(connection, std::slice::from_ref(&name)).await?.remove(&name)),
        None => Ok(None),
    }
}

async fn find_table(connection: &mut Connection, name: &str) -> Result<Option<TableName>> {
    let tables = list_tables(connection, &[name.to_owned()]).await?;
    sql::find_catalog_entry(&tables, name)
}

/// Describes those tables with exactly these `names` that exist.
pub async fn read_tables(connection: &mut Connection, names: &[TableName]) -> Result<HashMap<TableName, Table>> {
    let mut tables = HashMap::new();
    for group in SchemaGroup::split(names) {
        let mut columns_by_table = read_columns(connection, &group).await?;
        let condition = group.build_condition("table_schema");
        let key_query = format!(
            "SELECT table_name, column_name FROM information_schema.statistics
             WHERE {condition} AND index_name = 'PRIMARY' ORDER BY seq_in_index"
        );
        let mut keys_by_table = HashMap::<String, Vec<String>>::new();
        for (table_name, column_name) in connection.query::<(String, String)>(&key_query).await? {
            keys_by_table.entry(table_name).or_default().push(column_name);
        }
        let query = format!(
            "SELECT table_name, t.table_type = 'VIEW', coalesce(e.transactions = 'YES', 1), coalesce(table_comment, '')
             FROM information_schema.tables AS t LEFT JOIN information_schema.engines AS e ON e.engine = t.engine
             WHERE {condition}"
        );
        let rows = connection.query::<(String, bool, bool, String)>(&query).await?;
        for (name, is_view, is_transactional, comment) in rows {
            let columns = columns_by_table.remove(&name).unwrap_or_default();
            let mut primary_key = keys_by_table.remove(&name).unwrap_or_default();
            // A surrogate key is hidden, and so is a column that the user may not read. The others are not unique.
            if primary_key.iter().any(|key_name| columns.iter().all(|column| column.name != *key_name)) {
                primary_key.clear();
            }
            let name = group.qualify(name);
            let can_roll_back = if is_view { can_roll_back(connection, &name).await? } else { is_transactional };
            let is_managed = comment == sql::MANAGED_TABLE_COMMENT;
            tables.insert(name.clone(), Table { can_roll_back, is_managed, ..Table::new(name, columns, primary_key) });
        }
    }
    Ok(tables)
}

/// Whether the storage engine is transactional. For a view, checks the tables of its definition, if the user may read
/// it.
async fn can_roll_back(connection: &mut Connection, table: &TableName) -> Result<bool> {
    let mut tables = vec![table.clone()];
    let mut index = 0;
    while let Some(table) = tables.get(index) {
        let condition = build_table_condition(table, "table_schema");
        let query = format!(
            "SELECT t.table_type = 'VIEW', coalesce(e.transactions <> 'YES', 0) FROM information_schema.tables AS t
             LEFT JOIN information_schema.engines AS e ON e.engine = t.engine WHERE {condition}"
        );
        match connection.query::<(bool, bool)>(&query).await?.pop() {
            Some((_, true)) => return Ok(false),
            Some((true, _)) => {
                let query =
                    format!("SELECT coalesce(view_definition, '') FROM information_schema.views WHERE {condition}");
                for definition in connection.query::<String>(&query).await? {
                    for source in list_view_sources(&definition) {
                        if !tables.contains(&source) {
                            tables.push(source);
                        }
                    }
                }
            }
            _ => {}
        }
        index += 1;
    }
    Ok(true)
}

/// The server stores a view's definition in a normal form, where each table follows `from` or `join` with its schema.
fn list_view_sources(definition: &str) -> Vec<TableName> {
    let mut sources = Vec::new();
    for keyword in ["from ", "join "] {
        for rest in definition.split(keyword).skip(1) {
            let parts: Vec<_> = rest.trim_start_matches('(').splitn(5, '`').collect();
            if let ["", schema, ".", name, _] = parts[..] {
                sources.push(TableName { schema: Some(schema.into()), name: name.into() });
            }
        }
    }
    sources
}

/// The table, name, type, character set and comment of a column, and whether it is nullable, is computed and has a
/// default.
type ColumnRow = (String, String, String, Option<String>, String, bool, bool, bool);

/// Returns the columns by the name of their table.
async fn read_columns(connection: &mut Connection, group: &SchemaGroup) -> Result<HashMap<String, Vec<Column>>> {
    // In MariaDB, `json` is an alias for `longtext` with a check constraint.
    let mut check_clauses = BTreeSet::new();
    if connection.is_mariadb {
        let condition = group.build_condition("constraint_schema");
        let query =
            format!("SELECT table_name, check_clause FROM information_schema.check_constraints WHERE {condition}");
        check_clauses.extend(connection.query::<(String, String)>(&query).await?);
    }
    let query = format!(
        "SELECT table_name, column_name, column_type, character_set_name, column_comment, is_nullable = 'YES',
            coalesce(generation_expression, '') <> '',
            coalesce(column_default, 'NULL') <> 'NULL' OR extra LIKE '%auto_increment%'
         FROM information_schema.columns WHERE {}
            AND NOT (column_name IN ({}) AND extra LIKE '%auto_increment%' AND extra LIKE '%INVISIBLE%')
         ORDER BY ordinal_position",
        group.build_condition("table_schema"),
        sql::join_list(HIDDEN_KEYS.map(quote_text))
    );
    let rows = connection.query::<ColumnRow>(&query).await?;
    let mut columns_by_table = HashMap::<String, Vec<Column>>::new();
    for (table_name, name, column_type, charset, comment, nullable, computed, has_default) in rows {
        let json_check = format!("json_valid({})", sql::quote_identifier(DIALECT, &name));
        let is_mariadb_json = check_clauses.contains(&(table_name.clone(), json_check));
        let native_type = match charset {
            _ if is_mariadb_json => "json".into(),
            Some(charset) if charset != "utf8mb4" => format!("{column_type}{CHARSET_CLAUSE}{charset}"),
            _ if comment == "UTC" && column_type.starts_with("datetime") => column_type + UTC_COMMENT,
            _ if comment == "JSON" && column_type == "longtext" => JSON_TEXT.into(),
            _ => column_type,
        };
        let data_type = parse_type(&native_type);
        columns_by_table.entry(table_name).or_default().push(Column {
            nullable,
            subtype: if is_mariadb_json { None } else { parse_subtype(&native_type) },
            enum_labels: parse_enum_labels(&native_type),
            native_type,
            dialect: Some(DatabaseKind::MySql),
            computed,
            has_default,
            ..Column::new(name, data_type)
        });
    }
    Ok(columns_by_table)
}

pub async fn find_auto_increment_column(connection: &mut Connection, table: &TableName) -> Result<Option<String>> {
    let condition = build_table_condition(table, "table_schema");
    let sql = format!(
        "SELECT column_name FROM information_schema.columns WHERE {condition} AND extra LIKE '%auto_increment%'"
    );
    Ok(connection.query(&sql).await?.pop())
}

pub async fn estimate_row_count(connection: &mut Connection, table: &TableName) -> Result<Option<u64>> {
    let sql = format!(
        "SELECT table_rows FROM information_schema.tables WHERE {}",
        build_table_condition(table, "table_schema")
    );
    Ok(connection.query::<Option<u64>>(&sql).await?.pop().flatten().filter(|row_count| *row_count > 0))
}

/// None for the binary collations that do not ignore trailing spaces.
pub async fn read_collation(connection: &mut Connection, table: &TableName, column: &Column) -> Result<Option<String>> {
    let condition = build_table_condition(table, "table_schema");
    let name = quote_text(&column.name);
    let sql =
        format!("SELECT collation_name FROM information_schema.columns WHERE {condition} AND column_name = {name}");
    let collation = connection.query::<Option<String>>(&sql).await?.pop().flatten();
    Ok(collation.filter(|name| !name.ends_with("_nopad_bin") && !name.ends_with("_0900_bin")))
}
