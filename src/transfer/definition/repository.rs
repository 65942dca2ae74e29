//! The entry point for reading and editing transfers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::comments::{self, Comment};
use super::editor::Editor;
use super::groups::{self, TransferGroup, TransferGroupInput};
use super::input::TransferInput;
use super::model::Transfer;
use super::queries;
use super::revisions::RecordedChanges;
use super::scopes::{self, TableAccess};
use super::snapshot::TransferSnapshot;
use crate::auth::{Caller, Scope};
use crate::catalog::{CacheKind, Catalog, Conn, Tx};
use crate::checkpoint::links;
use crate::data::{AppliedDefinition, DateTime, DefinitionKind, fold_case, is_same_name};
use crate::error::{Error, Result};
use crate::revision::lock_definitions;

/// Caches all transfers in memory. Each read compares the cache with the catalog's cache version, so none is stale.
#[derive(Clone)]
pub struct Transfers {
    catalog: Catalog,
    cached_snapshot: Arc<RwLock<Arc<TransferSnapshot>>>,
    /// Lets one reader at a time load changes.
    refresh_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Transfers {
    /// Starts loading in the background. If that fails, the first read tries again and returns the error.
    pub fn open(catalog: Catalog) -> Self {
        let transfers = Self { catalog, cached_snapshot: Arc::default(), refresh_lock: Arc::default() };
        let loader = transfers.clone();
        tokio::spawn(async move { loader.get_snapshot().await.map(drop) });
        transfers
    }

    pub async fn get_snapshot(&self) -> Result<Arc<TransferSnapshot>> {
        self.get_snapshot_since(self.catalog.get_cache_versions(Duration::ZERO).await?.transfers).await
    }

    /// Returns a snapshot of `cache_version` or a later one.
    pub async fn get_snapshot_since(&self, cache_version: i64) -> Result<Arc<TransferSnapshot>> {
        let find_cached =
            || Some(self.cached_snapshot.read().clone()).filter(|cached| cached.cache_version >= cache_version);
        if let Some(snapshot) = find_cached() {
            return Ok(snapshot);
        }
        let _guard = self.refresh_lock.lock().await;
        if let Some(snapshot) = find_cached() {
            return Ok(snapshot);
        }
        let mut tx = self.catalog.begin_snapshot().await?;
        let current_version = tx.read_cache_versions().await?.transfers;
        self.refresh_cache(&mut tx, current_version).await
    }

    /// Applies `change` atomically, and returns the resulting snapshot.
    pub async fn edit<T>(
        &self,
        caller: &Caller,
        change: impl FnOnce(&mut Editor) -> Result<T>,
    ) -> Result<(Arc<TransferSnapshot>, T)> {
        let mut tx = self.catalog.begin().await?;
        let (snapshot, output, _) = self.edit_in_transaction(&mut tx, caller, change).await?;
        tx.commit().await?;
        Ok((snapshot, output))
    }

    /// Applies the transfers of a document, as `Editor::replace` describes. Returns the snapshot that is current once
    /// `tx` commits, and the change to each transfer.
    pub async fn apply_trees(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        trees: Vec<TransferInput>,
        prune: bool,
    ) -> Result<(Arc<TransferSnapshot>, Vec<AppliedDefinition>)> {
        let (snapshot, members, mut recorded) =
            self.edit_in_transaction(tx, caller, |editor| editor.replace(trees, prune)).await?;
        let mut applied = Vec::new();
        for member in members {
            let change = recorded.remove(&member.id);
            applied
                .push(change.unwrap_or_else(|| AppliedDefinition::unchanged(DefinitionKind::Transfer, &member.code)));
        }
        Ok((snapshot, applied))
    }

    /// As `edit`. Call it at most once for each `tx`.
    async fn edit_in_transaction<T>(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        change: impl FnOnce(&mut Editor) -> Result<T>,
    ) -> Result<(Arc<TransferSnapshot>, T, RecordedChanges)> {
        lock_definitions(tx).await?;
        let cache_version = tx.increment_cache_version(CacheKind::Transfers).await?.transfers;
        let before = self.refresh_cache(tx, cache_version - 1).await?;
        let mut editor = Editor::new(&before, cache_version, caller);
        let output = tokio::task::block_in_place(|| change(&mut editor))?;
        let (after, recorded) = editor.save(tx).await?;
        let after = Arc::new(after);
        let transfers = self.clone();
        let committed = after.clone();
        tx.after_commit(move || transfers.cache_snapshot(committed));
        Ok((after, output, recorded))
    }

    /// Does not change the transfer's version.
    pub async fn add_comment(&self, caller: &Caller, code: &str, text: String) -> Result<Comment> {
        // An edit excludes a concurrent delete of the transfer.
        let find_transfer_id = |editor: &mut Editor| {
            editor.problems.require_non_blank("comment", &text);
            Ok(editor.snapshot.require(code)?.id)
        };
        let mut tx = self.catalog.begin().await?;
        let (_, transfer_id, _) = self.edit_in_transaction(&mut tx, caller, find_transfer_id).await?;
        let comment = Comment::new(transfer_id, text, caller.subject.clone(), DateTime::now());
        let comment = comments::insert_comment(&mut tx, comment).await?;
        tx.commit().await?;
        Ok(comment)
    }

    /// Calls `groups::save_group` in a transaction of its own.
    pub async fn save_group(
        &self,
        caller: &Caller,
        input: TransferGroupInput,
        expected_version: Option<i64>,
    ) -> Result<TransferGroup> {
        let snapshot = self.get_snapshot().await?;
        let mut tx = self.catalog.begin().await?;
        let (group, _) = groups::save_group(&mut tx, caller, &snapshot, input, expected_version).await?;
        tx.commit().await?;
        Ok(group)
    }

    /// Calls `groups::delete_group` in a transaction of its own.
    pub async fn delete_group(&self, caller: &Caller, name: &str, expected_version: Option<i64>) -> Result<()> {
        let mut tx = self.catalog.begin().await?;
        groups::delete_group(&mut tx, caller, name, expected_version).await?;
        tx.commit().await
    }

    /// What the tree of `transfer` does to integration tables. May take a catalog connection.
    pub async fn load_table_access(
        &self,
        snapshot: &TransferSnapshot,
        transfer: &Arc<Transfer>,
    ) -> Result<TableAccess> {
        let root = snapshot.get_root(transfer);
        if snapshot.walk_subtrees([root]).all(|member| scopes::list_link_storages(member).next().is_none()) {
            return Ok(scopes::get_store_access(snapshot, root));
        }
        let link_access = scopes::LinkAccess::load(&mut self.catalog.get_connection().await?).await?;
        Ok(scopes::get_table_access(snapshot, root, &link_access))
    }

    /// The access that protects the link storage `name` from `caller`.
    pub async fn load_link_access(&self, caller: &Caller, name: &str) -> Result<TableAccess> {
        // Such a caller passes every check, and the search parses every definition.
        if caller.has_scope(Scope::TablesWrite) {
            return Ok(TableAccess::None);
        }
        let snapshot = self.get_snapshot().await?;
        Ok(scopes::LinkAccess::load(&mut self.catalog.get_connection().await?).await?.get(&snapshot, name))
    }

    /// A link storage exists while it has links, or a transfer names it.
    pub async fn require_link_storage(&self, name: &str) -> Result<()> {
        if links::has_links(&mut self.catalog.get_connection().await?, name).await? {
            return Ok(());
        }
        let snapshot = self.get_snapshot().await?;
        let is_named = snapshot
            .walk_subtrees(snapshot.roots())
            .any(|transfer| scopes::list_link_storages(transfer).any(|storage_name| is_same_name(storage_name, name)));
        if is_named { Ok(()) } else { Err(Error::not_found("link storage", name)) }
    }

    /// Returns the names of all link storages in order. One that no transfer names has its folded name.
    pub async fn list_link_storage_names(&self) -> Result<Vec<String>> {
        let stored_names = links::list_storage_names(&mut self.catalog.get_connection().await?).await?;
        let mut names: BTreeMap<_, _> = stored_names.into_iter().map(|name| (name.clone(), name)).collect();
        let snapshot = self.get_snapshot().await?;
        tokio::task::block_in_place(|| {
            for transfer in snapshot.walk_subtrees(snapshot.roots()) {
                names.extend(scopes::list_link_storages(transfer).map(|name| (fold_case(name), name.to_owned())));
            }
        });
        Ok(names.into_values().collect())
    }

    /// `conn` must see exactly `cache_version`.
    async fn refresh_cache(&self, conn: &mut Conn, cache_version: i64) -> Result<Arc<TransferSnapshot>> {
        let cached = self.cached_snapshot.read().clone();
        if cached.cache_version >= cache_version {
            return Ok(cached);
        }
        let mut snapshot = queries::load_changes(conn, TransferSnapshot::clone(&cached)).await?;
        snapshot.cache_version = cache_version;
        let snapshot = Arc::new(snapshot);
        self.cache_snapshot(snapshot.clone());
        Ok(snapshot)
    }

    fn cache_snapshot(&self, snapshot: Arc<TransferSnapshot>) {
        let mut cached = self.cached_snapshot.write();
        if cached.cache_version < snapshot.cache_version {
            *cached = snapshot;
        }
    }
}
