//! Ingest endpoints: secret URLs that can only insert records into one table. The catalog stores only the hashes of
//! their secrets. They are credentials and not definitions, so they have no revisions and are not exported.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::NaiveDateTime;
use diesel::prelude::*;

use super::definition::TableDefinition;
use super::queries;
use crate::catalog::schema::{ingest_endpoints, integration_tables};
use crate::catalog::{Catalog, query};
use crate::data::{DateTime, compute_sha256_hex};
use crate::error::{Error, Result};
use crate::limits::MAX_INGEST_ENDPOINTS;
use crate::revision;

const ENDPOINT_KIND: &str = "ingest endpoint";

#[derive(Queryable, Selectable)]
pub struct IngestEndpoint {
    pub id: i64,
    pub created_by: String,
    pub created_at: NaiveDateTime,
}

/// The ingest endpoints of all integration tables. Deleting a table deletes its endpoints.
pub struct IngestEndpoints<'a>(pub &'a Catalog);

impl IngestEndpoints<'_> {
    /// Returns the endpoint and the path of its URL, which cannot be retrieved later.
    pub async fn create_endpoint(&self, table_name: &str, author: &str) -> Result<(IngestEndpoint, String)> {
        let mut tx = self.0.begin().await?;
        revision::lock_definitions(&mut tx).await?;
        let table = queries::get_table(&mut tx, table_name).await?;
        let of_table = ingest_endpoints::table.filter(ingest_endpoints::table_id.eq(table.id));
        if query!(tx, of_table => count)? >= MAX_INGEST_ENDPOINTS {
            return Err(Error::LimitExceeded(format!(
                "The table \"{}\" already has {MAX_INGEST_ENDPOINTS} ingest endpoints. Delete one first.",
                table.name
            )));
        }
        let secret = URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let row = (
            ingest_endpoints::table_id.eq(table.id),
            ingest_endpoints::secret_hash.eq(compute_sha256_hex(secret.as_bytes())),
            ingest_endpoints::created_by.eq(author),
            ingest_endpoints::created_at.eq(DateTime::now().to_naive()),
        );
        let insert = diesel::insert_into(ingest_endpoints::table).values(row);
        let endpoint = query!(tx, insert.returning(IngestEndpoint::as_returning()) => get_result::<IngestEndpoint>)?;
        tx.commit().await?;
        Ok((endpoint, format!("/ingest/{secret}")))
    }

    pub async fn delete_endpoint(&self, id: i64) -> Result<()> {
        let mut tx = self.0.begin().await?;
        if query!(tx, diesel::delete(ingest_endpoints::table.find(id)) => execute)? == 0 {
            return Err(Error::not_found(ENDPOINT_KIND, id));
        }
        tx.commit().await
    }

    pub async fn get_endpoint(&self, id: i64) -> Result<IngestEndpoint> {
        let mut conn = self.0.get_connection().await?;
        let by_id = ingest_endpoints::table.find(id);
        let endpoint = query!(conn, by_id.select(IngestEndpoint::as_select()) => get_result::<IngestEndpoint>);
        endpoint.optional()?.ok_or_else(|| Error::not_found(ENDPOINT_KIND, id))
    }

    /// Returns the endpoints of a table, oldest first.
    pub async fn list_endpoints(&self, table_id: i64) -> Result<Vec<IngestEndpoint>> {
        let mut conn = self.0.get_connection().await?;
        let of_table = ingest_endpoints::table.filter(ingest_endpoints::table_id.eq(table_id));
        let ordered = of_table.order(ingest_endpoints::id);
        Ok(query!(conn, ordered.select(IngestEndpoint::as_select()) => load::<IngestEndpoint>)?)
    }

    /// Returns the id and the table of the endpoint whose path ends in `secret`. No error quotes `secret`.
    pub async fn resolve_secret(&self, secret: &str) -> Result<(i64, TableDefinition)> {
        let mut conn = self.0.get_connection().await?;
        let by_secret = ingest_endpoints::table
            .inner_join(integration_tables::table)
            .filter(ingest_endpoints::secret_hash.eq(compute_sha256_hex(secret.as_bytes())))
            .select((ingest_endpoints::id, integration_tables::id, integration_tables::name));
        let row = query!(conn, by_secret => get_result::<(i64, i64, String)>).optional()?;
        if let Some((id, table_id, table_name)) = row
            && let Some(table) = queries::find_table(&mut conn, &table_name).await?
            // Between the two queries, another table may have replaced it.
            && table.id == table_id
        {
            return Ok((id, table));
        }
        Err(Error::NotFound("The ingest endpoint does not exist, or has been deleted.".into()))
    }
}
