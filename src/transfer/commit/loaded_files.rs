//! The files that a transfer with `newFilesOnly` has loaded, as two row sets of its checkpoint. Each row is JSON.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{CheckpointStore, PendingCheckpoint};
use crate::data::{BatchBuilder, Cell, Column};
use crate::error::Result;
use crate::operator::Spool;

const FILES_ROW_SET: &str = "loaded files";
const TABLE_ROW_SET: &str = "loaded files table";

#[derive(Default)]
pub(super) struct LoadedFiles {
    /// None until a run has loaded a file.
    pub table: Option<LoadedTable>,
    /// By name.
    pub files: BTreeMap<String, LoadedFile>,
}

/// What the last files were loaded as. A run without new files is planned with these columns.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LoadedTable {
    pub destination_table: String,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LoadedFile {
    /// See `ListedFile::compute_stamp`. While it is the same, the content is not read again.
    pub stamp: String,
    pub content_hash: String,
    /// The contents that were loaded under this name before, oldest first. Only an append-only tree keeps them, since
    /// one that upserts must apply a file that returns to an earlier content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_hashes: Vec<String>,
    pub run_id: i64,
    pub has_rejected_rows: bool,
}

impl LoadedFiles {
    pub async fn load(checkpoint_store: &CheckpointStore) -> Result<Self> {
        let table = load_rows::<LoadedTable>(checkpoint_store, TABLE_ROW_SET).await?.pop();
        let files = load_rows::<(String, LoadedFile)>(checkpoint_store, FILES_ROW_SET).await?;
        Ok(Self { table, files: files.into_iter().collect() })
    }

    pub fn save_to(&self, checkpoint: &mut PendingCheckpoint) -> Result<()> {
        checkpoint.add_row_set(TABLE_ROW_SET, encode_rows(&self.table)?);
        checkpoint.add_row_set(FILES_ROW_SET, encode_rows(&self.files)?);
        Ok(())
    }
}

async fn load_rows<T: DeserializeOwned>(checkpoint_store: &CheckpointStore, name: &str) -> Result<Vec<T>> {
    let mut rows = checkpoint_store.load_row_set(name).await?;
    let mut items = Vec::new();
    for batch in rows.read()? {
        for row in batch?.rows() {
            items.push(serde_json::from_slice(row.bytes_at(0))?);
        }
    }
    Ok(items)
}

fn encode_rows(items: impl IntoIterator<Item = impl Serialize>) -> Result<Spool> {
    let mut rows = Spool::default();
    let mut row = BatchBuilder::default();
    for item in items {
        row.clear();
        row.push_cell(Cell::Bytes(&serde_json::to_vec(&item)?));
        rows.push_row(row.end_row())?;
    }
    Ok(rows)
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn loaded_files() {
        assert_eq!([FILES_ROW_SET, TABLE_ROW_SET], ["loaded files", "loaded files table"]);
        assert_stored_json::<LoadedTable>(r#"{"destination_table":"orders","columns":[],"primary_key":["id"]}"#);
        assert_stored_json::<LoadedFile>(
            r#"{"stamp":"ab","content_hash":"cd","earlier_hashes":["ef"],"run_id":7,"has_rejected_rows":false}"#,
        );
        assert_stored_json::<(String, LoadedFile)>(
            r#"["inbox/a.csv",{"stamp":"ab","content_hash":"cd","run_id":7,"has_rejected_rows":true}]"#,
        );
    }
}
