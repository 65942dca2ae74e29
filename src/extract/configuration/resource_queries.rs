//! Catalog queries for named resources. All kinds share one table, and are stored as JSON.

use diesel::prelude::*;

use super::resources::{NamedResource, Versioned};
use crate::auth::Caller;
use crate::catalog::schema::extract_objects::dsl::{content, extract_objects, folded_name, kind, version};
use crate::catalog::{Conn, Corruption, Tx, query};
use crate::data::fold_case;
use crate::error::{Error, Result};

/// The inner result is an error if the stored JSON is corrupt. Such a resource can still be replaced or deleted.
pub async fn find_resource<T: NamedResource>(conn: &mut Conn, name: &str) -> Result<Option<Versioned<Result<T>>>> {
    let row = find_row(conn, T::KIND, name).await?;
    Ok(row.map(|row| Versioned { resource: parse_resource(&row.json, name), version: row.version }))
}

pub async fn get_resource<T: NamedResource>(conn: &mut Conn, name: &str) -> Result<Versioned<T>> {
    let stored = find_resource(conn, name).await?.ok_or_else(|| Error::not_found(T::KIND, name))?;
    Ok(Versioned { resource: stored.resource?, version: stored.version })
}

/// Returns the resources in name order, and fails if `caller` may not see one. A corrupt resource is skipped and
/// reported in `warnings`.
pub async fn list_resources<T: NamedResource>(
    conn: &mut Conn,
    caller: &Caller,
    warnings: &mut Vec<String>,
) -> Result<Vec<Versioned<T>>> {
    let mut resources = Vec::new();
    for row in list_rows(conn, T::KIND).await? {
        match parse_resource::<T>(&row.json, &row.folded_name) {
            Ok(resource) => {
                resource.require_structure_scope(caller)?;
                resources.push(Versioned { resource, version: row.version });
            }
            Err(error) => warnings.push(error.to_string()),
        }
    }
    Ok(resources)
}

pub async fn save_resource<T: NamedResource>(tx: &mut Tx, versioned: &Versioned<T>) -> Result<()> {
    let row = ResourceRow {
        folded_name: fold_case(versioned.resource.name()),
        json: serde_json::to_string(&versioned.resource)?,
        version: versioned.version,
    };
    upsert_row(tx, T::KIND, &row).await
}

pub async fn delete_resource(tx: &mut Tx, resource_kind: &str, name: &str) -> Result<()> {
    query!(tx, diesel::delete(extract_objects.find((resource_kind, fold_case(name)))) => execute)?;
    Ok(())
}

fn parse_resource<T: NamedResource>(json: &str, name: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|_| Corruption::default().to_error(T::KIND, name))
}

#[derive(Queryable)]
struct ResourceRow {
    folded_name: String,
    json: String,
    version: i64,
}

async fn find_row(conn: &mut Conn, resource_kind: &str, name: &str) -> Result<Option<ResourceRow>> {
    let by_name = extract_objects.find((resource_kind, fold_case(name))).select((folded_name, content, version));
    Ok(query!(conn, by_name => get_result::<ResourceRow>).optional()?)
}

async fn list_rows(conn: &mut Conn, resource_kind: &str) -> Result<Vec<ResourceRow>> {
    let by_kind = extract_objects.filter(kind.eq(resource_kind)).order(folded_name);
    Ok(query!(conn, by_kind.select((folded_name, content, version)) => load::<ResourceRow>)?)
}

async fn upsert_row(tx: &mut Tx, resource_kind: &str, row: &ResourceRow) -> Result<()> {
    let changes = (version.eq(row.version), content.eq(&row.json));
    let values = (kind.eq(resource_kind), folded_name.eq(&row.folded_name), changes);
    let insert = diesel::insert_into(extract_objects).values(values);
    query!(tx, insert.on_conflict((kind, folded_name)).do_update().set(changes) => execute)?;
    Ok(())
}
