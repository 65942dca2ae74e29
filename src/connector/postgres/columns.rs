//! Describes the columns of tables and of queries, with a fixed number of catalog queries.

use std::collections::HashMap;

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::errors::map_driver_error;
use super::query::query_with_list;
use super::{money, types};
use crate::data::{Column, DataType, DatabaseKind};
use crate::error::Result;

/// Types with a lower OID are built in, and none of them is a domain or an enum.
const FIRST_CUSTOM_TYPE_OID: u32 = 10_000;

/// A type's OID and its modifier, such as a length.
type TypeId = (u32, i32);

/// A row of `pg_attribute`.
pub struct Attribute {
    pub column: Column,
    /// The type with all domains resolved.
    pub base_type: String,
    /// The SQL name of the ascending sequence that fills the column.
    pub sequence: Option<String>,
    /// The default expression, if this user can evaluate it outside an insert.
    pub default: Option<String>,
    /// `GENERATED ALWAYS AS IDENTITY`, which an update cannot set.
    pub is_generated_always: bool,
    /// `attnum`.
    pub number: i16,
}

impl Attribute {
    pub fn new(column: Column, base_type: String) -> Self {
        Self { column, base_type, sequence: None, default: None, is_generated_always: false, number: 0 }
    }

    /// `resolve_types` sets the data type.
    fn from_native_type(name: &str, native_type: String) -> Self {
        let dialect = Some(DatabaseKind::Postgres);
        Self::new(
            Column { native_type: native_type.clone(), dialect, ..Column::new(name, DataType::TEXT) },
            native_type,
        )
    }
}

/// Reads the columns of each of the quoted `tables`, without their defaults. A missing table has none.
pub async fn read_attributes(client: &Client, tables: &[String]) -> Result<Vec<Vec<Attribute>>> {
    let query = "SELECT n - 1 AS table_index, attnum, attname::text, atttypid, atttypmod, attnotnull,
            format_type(atttypid, atttypmod) AS native_type, attgenerated <> '' AS is_computed,
            attidentity <> '' OR atthasdef AND attgenerated = '' AS has_default, attidentity = 'a' AS is_generated_always
        FROM unnest($1) WITH ORDINALITY AS requested (name, n) JOIN pg_attribute ON attrelid = to_regclass(name)
        WHERE attnum > 0 AND NOT attisdropped ORDER BY n, attnum";
    let rows = query_with_list(client, query, tables).await?;
    let mut attributes = Vec::new();
    let mut type_ids = Vec::new();
    for row in &rows {
        let mut attribute = Attribute::from_native_type(row.get("attname"), row.get("native_type"));
        attribute.column.nullable = !row.get::<_, bool>("attnotnull");
        attribute.column.computed = row.get("is_computed");
        attribute.column.has_default = row.get("has_default");
        attribute.is_generated_always = row.get("is_generated_always");
        attribute.number = row.get("attnum");
        attributes.push(attribute);
        type_ids.push((row.get("atttypid"), row.get("atttypmod")));
    }
    resolve_types(client, &mut attributes, &type_ids).await?;
    let mut attributes_by_table: Vec<Vec<Attribute>> = tables.iter().map(|_| Vec::new()).collect();
    for (row, attribute) in rows.iter().zip(attributes) {
        attributes_by_table[row.get::<_, i64>("table_index") as usize].push(attribute);
    }
    Ok(attributes_by_table)
}

/// Describes the result columns of a prepared statement.
pub async fn describe_result_columns(client: &Client, columns: &[tokio_postgres::Column]) -> Result<Vec<Column>> {
    let type_ids: Vec<TypeId> = columns.iter().map(|column| (column.type_().oid(), column.type_modifier())).collect();
    let query = "SELECT format_type(id, modifier) FROM unnest($1, $2) WITH ORDINALITY AS requested (id, modifier, n)
        ORDER BY n";
    let rows = query_types(client, query, &type_ids).await?;
    let mut attributes = Vec::new();
    for (column, row) in columns.iter().zip(rows) {
        attributes.push(Attribute::from_native_type(column.name(), row.get(0)));
    }
    resolve_types(client, &mut attributes, &type_ids).await?;
    Ok(attributes.into_iter().map(|attribute| attribute.column).collect())
}

/// Sets the base type, the data type and the subtype of each of `attributes`. Planning a catalog query takes longer
/// than transferring a few rows, so each query runs only if a column needs it.
async fn resolve_types(client: &Client, attributes: &mut [Attribute], type_ids: &[TypeId]) -> Result<()> {
    let custom_types = read_custom_types(client, type_ids).await?;
    let mut money_type = None;
    for (attribute, type_id) in attributes.iter_mut().zip(type_ids) {
        let column = &mut attribute.column;
        if let Some(custom_type) = custom_types.get(type_id) {
            attribute.base_type.clone_from(&custom_type.base_type);
            column.enum_labels.clone_from(&custom_type.enum_labels);
        }
        column.data_type = types::parse_type(&attribute.base_type).unwrap_or(DataType::TEXT);
        column.subtype = types::parse_subtype(&attribute.base_type);
        if matches!(attribute.base_type.as_str(), "money" | "money[]") {
            let money_type = match &money_type {
                Some(money_type) => money_type,
                None => &*money_type.insert(money::read_money_type(client).await?),
            };
            money_type.apply_to(column, attribute.base_type.ends_with("[]"));
        }
    }
    Ok(())
}

struct CustomType {
    base_type: String,
    enum_labels: Vec<String>,
}

/// Resolves domains. An array of a domain becomes an array of its base type, unless that is an array too.
async fn read_custom_types(client: &Client, type_ids: &[TypeId]) -> Result<HashMap<TypeId, CustomType>> {
    let mut custom_ids: Vec<TypeId> = type_ids.iter().copied().filter(|id| id.0 >= FIRST_CUSTOM_TYPE_OID).collect();
    custom_ids.sort_unstable();
    custom_ids.dedup();
    if custom_ids.is_empty() {
        return Ok(HashMap::new());
    }
    let query = "WITH RECURSIVE types AS (
            SELECT n, id, modifier, false AS is_element, 0 AS depth
            FROM unnest($1, $2) WITH ORDINALITY AS requested (id, modifier, n)
            UNION ALL SELECT n, d.typbasetype, d.typtypmod, is_element OR d.oid <> t.oid, depth + 1
            FROM types JOIN pg_type t ON t.oid = types.id
            JOIN pg_type d ON d.oid = CASE t.typtype WHEN 'd' THEN t.oid ELSE t.typelem END AND d.typtype = 'd'
                AND (d.oid = t.oid OR d.typcategory <> 'A'))
        SELECT DISTINCT ON (n) format_type(id, modifier) || CASE WHEN is_element THEN '[]' ELSE '' END,
            ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = id AND NOT is_element ORDER BY enumsortorder)
        FROM types ORDER BY n, depth DESC";
    let rows = query_types(client, query, &custom_ids).await?;
    let custom_types = rows.iter().map(|row| CustomType { base_type: row.get(0), enum_labels: row.get(1) });
    Ok(custom_ids.into_iter().zip(custom_types).collect())
}

/// Binds the OIDs of `type_ids` to `$1`, and their modifiers to `$2`.
async fn query_types(client: &Client, query: &str, type_ids: &[TypeId]) -> Result<Vec<tokio_postgres::Row>> {
    let (oids, modifiers): (Vec<u32>, Vec<i32>) = type_ids.iter().copied().unzip();
    let rows = client.query_typed(query, &[(&oids, Type::OID_ARRAY), (&modifiers, Type::INT4_ARRAY)]).await;
    rows.map_err(map_driver_error)
}
