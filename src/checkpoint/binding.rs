//! Identifies the tables that a checkpoint describes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sample::RowSample;
use crate::connector::{Connector, Table, TableVersion};
use crate::data::Column;
use crate::error::Result;

/// Where a table is stored. A difference is only a reason to check its rows, since a migrated database differs too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableIdentity {
    /// See `DataStore::get_location`.
    pub location: String,
    /// The name as the store reports it.
    pub name: String,
    pub version: Option<TableVersion>,
}

impl TableIdentity {
    /// The sequence that fills `sequence_column` is part of the version. Opens a connection.
    pub async fn read(
        store: &dyn Connector,
        location: &str,
        table: &Table,
        sequence_column: Option<&Column>,
    ) -> Result<Self> {
        let version = store.get_table_version(table, sequence_column).await?;
        Ok(Self { location: location.into(), name: table.name.to_string(), version })
    }

    pub fn has_same_address(&self, other: &Self) -> bool {
        self.location == other.location && self.name == other.name
    }

    pub fn has_same_version(&self, other: &Self) -> bool {
        self.version.as_ref().map(|version| &version.id) == other.version.as_ref().map(|version| &version.id)
    }

    pub fn has_same_definition(&self, other: &Self) -> bool {
        self.version.as_ref().and_then(|version| version.definition.as_ref())
            == other.version.as_ref().and_then(|version| version.definition.as_ref())
    }

    pub fn has_exact_version(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.is_exact)
    }

    pub fn reuses_keys(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.reuses_keys)
    }

    /// Whether the table is known to have been migrated, truncated, rewritten or created again since `saved`.
    pub fn has_new_storage(&self, saved: &Self) -> bool {
        let is_comparable = self.has_exact_version() && saved.has_exact_version();
        !self.has_same_address(saved) || (is_comparable && !self.has_same_version(saved))
    }
}

/// The destination of a transfer, as its last run left it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DestinationBinding {
    /// Digest of every setting that determines the content of the upserted rows.
    pub mapping_digest: String,
    /// The generation of each link storage that the run used.
    pub link_generations: BTreeMap<String, i64>,
    /// The folded name of the link storage that each transfer wrote, by transfer id.
    pub link_storages: BTreeMap<i64, String>,
    /// By transfer id. Empty without a cursor.
    pub tables: BTreeMap<i64, TableBinding>,
    /// A full compare rejected rows that no watermark would make the next run read again.
    pub needs_full_compare: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableBinding {
    pub identity: TableIdentity,
    pub sample: RowSample,
}

/// Hashes the JSON of `value`. Digests are stored, so neither this function nor its inputs may change.
pub fn compute_digest(value: &impl Serialize) -> Result<String> {
    Ok(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(value)?)))
}
