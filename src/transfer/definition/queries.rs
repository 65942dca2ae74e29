//! Transfers in the catalog. Each row, and each deleted id, records the cache version that last changed it.

use std::pin::pin;
use std::sync::{Arc, OnceLock};

use chrono::NaiveDateTime;
use diesel::dsl::Eq;
use diesel::prelude::*;
use futures::{TryFutureExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::task::{block_in_place, spawn_blocking};

use super::model::{Transfer, TransferType};
use super::snapshot::TransferSnapshot;
use super::stored::StoredDefinition;
use crate::catalog::schema::{deleted_transfers, transfers};
use crate::catalog::{Backend, Conn, MAX_ROWS_PER_STATEMENT, Tx, query, with_timeout};
use crate::data::DateTime;
use crate::error::{Error, Result};

/// Rows are loaded in chunks, since all of them at once would double the memory of the snapshot.
const ROWS_PER_CHUNK: usize = 256;

#[derive(Queryable, Selectable, Insertable, AsChangeset)]
#[diesel(table_name = transfers, treat_none_as_null = true, treat_none_as_default_value = false)]
struct TransferRow {
    id: i64,
    parent_id: Option<i64>,
    /// JSON, like `description` and `definition`. They are parsed per row, so that corruption affects only that row.
    transfer_type: String,
    code: String,
    description: String,
    definition: String,
    version: i64,
    created_at: NaiveDateTime,
    updated_at: Option<NaiveDateTime>,
    updated_by: Option<String>,
}

/// A row with the columns that are written but never selected.
type RowValues<'a> = (TransferRow, Eq<transfers::folded_code, &'a str>, Eq<transfers::revision, i64>);

fn build_row_values(transfer: &Transfer, cache_version: i64) -> Result<RowValues<'_>> {
    let row = TransferRow {
        id: transfer.id,
        parent_id: transfer.parent_id,
        transfer_type: serde_json::to_string(&transfer.transfer_type)?,
        code: transfer.code.clone(),
        description: serde_json::to_string(&transfer.description)?,
        definition: transfer.stored_definition.to_json()?,
        version: transfer.version,
        created_at: transfer.created_at.to_naive(),
        updated_at: transfer.updated_at.map(DateTime::to_naive),
        updated_by: transfer.updated_by.clone(),
    };
    Ok((row, transfers::folded_code.eq(&*transfer.folded_code), transfers::revision.eq(cache_version)))
}

impl TransferRow {
    fn into_transfer(self) -> Transfer {
        let (transfer_type, definition_json) = match (serde_json::from_str(&self.transfer_type), self.parent_id) {
            (Ok(transfer_type), _) => (transfer_type, self.definition),
            (Err(_), None) => (TransferType::Transfer, self.definition),
            // A child's definition is meaningless without its type. Empty text parses as a corrupt definition.
            (Err(_), Some(_)) => (TransferType::SubTransfer, String::new()),
        };
        Transfer {
            id: self.id,
            parent_id: self.parent_id,
            transfer_type,
            code: self.code,
            description: serde_json::from_str(&self.description).unwrap_or(self.description),
            stored_definition: StoredDefinition::from_json(definition_json),
            version: self.version,
            created_at: self.created_at.into(),
            updated_at: self.updated_at.map(DateTime::from),
            updated_by: self.updated_by,
            folded_code: Arc::default(),
            search_text: OnceLock::new(),
        }
    }
}

/// Applies all changes that were saved after the cache version of `snapshot`.
pub(super) async fn load_changes(conn: &mut Conn, mut snapshot: TransferSnapshot) -> Result<TransferSnapshot> {
    let cache_version = snapshot.cache_version;
    let deleted = deleted_transfers::table.filter(deleted_transfers::revision.gt(cache_version));
    for id in query!(conn, deleted.select(deleted_transfers::id) => load::<i64>)? {
        snapshot.remove(id);
    }
    // Indexing the rows takes as long as reading them, so it runs on another thread.
    let (sender, mut receiver) = mpsc::channel::<Vec<TransferRow>>(4);
    let indexing = spawn_blocking(move || {
        for row in std::iter::from_fn(|| receiver.blocking_recv()).flatten() {
            snapshot.insert(row.into_transfer());
        }
        snapshot
    });
    send_changed_rows(conn, cache_version, sender).await?;
    Ok(indexing.await?)
}

async fn send_changed_rows(conn: &mut Conn, after_version: i64, sender: mpsc::Sender<Vec<TransferRow>>) -> Result<()> {
    let changed = transfers::table.filter(transfers::revision.gt(after_version));
    match conn.backend() {
        Backend::Postgres(conn) => {
            let rows = diesel_async::RunQueryDsl::load_stream(changed.select(TransferRow::as_select()), conn);
            let mut chunks = pin!(with_timeout(rows).await?.try_chunks(ROWS_PER_CHUNK));
            while let Some(chunk) = with_timeout(chunks.try_next().map_err(|error| error.1)).await? {
                sender.send(chunk).await.map_err(Error::internal)?;
            }
            Ok(())
        }
        Backend::Sqlite(conn) => block_in_place(|| {
            let mut rows = changed.select(TransferRow::as_select()).load_iter(conn)?.peekable();
            while rows.peek().is_some() {
                let chunk = rows.by_ref().take(ROWS_PER_CHUNK).collect::<QueryResult<_>>()?;
                sender.blocking_send(chunk).map_err(Error::internal)?;
            }
            Ok(())
        }),
    }
}

#[derive(Default)]
pub(super) struct TransferChanges<'a> {
    pub added: Vec<&'a Transfer>,
    pub updated: Vec<&'a Transfer>,
    pub deleted: Vec<&'a Transfer>,
}

pub(super) async fn save_changes(tx: &mut Tx, cache_version: i64, changes: &TransferChanges<'_>) -> Result<()> {
    for chunk in changes.deleted.chunks(MAX_ROWS_PER_STATEMENT) {
        let ids: Vec<_> = chunk.iter().map(|transfer| transfer.id).collect();
        let select_deleted = || transfers::table.filter(transfers::id.eq_any(&ids));
        let tombstones =
            select_deleted().select((transfers::id, cache_version.into_sql::<diesel::sql_types::BigInt>()));
        query!(tx, diesel::insert_into(deleted_transfers::table).values(tombstones) => execute)?;
        query!(tx, diesel::delete(select_deleted()) => execute)?;
    }
    for transfer in &changes.updated {
        let values = build_row_values(transfer, cache_version)?;
        query!(tx, diesel::update(transfers::table.find(transfer.id)).set(values) => execute)?;
    }
    for chunk in changes.added.chunks(MAX_ROWS_PER_STATEMENT) {
        let rows =
            chunk.iter().map(|transfer| build_row_values(transfer, cache_version)).collect::<Result<Vec<_>>>()?;
        query!(tx, diesel::insert_into(transfers::table).values(rows) => execute)?;
    }
    Ok(())
}
