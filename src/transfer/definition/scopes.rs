//! The `tables_*` scopes that a tree of transfers needs, because it reads or writes integration tables, and the
//! scope `admin` that a `sourceQuery` needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use diesel::prelude::*;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::model::Transfer;
use super::snapshot::TransferSnapshot;
use crate::auth::{Caller, Scope, Scopes};
use crate::catalog::{Conn, Tx, query, schema, settings};
use crate::checkpoint::links;
use crate::data::fold_case;
use crate::data_store::is_tables_store;
use crate::error::{Error, Result};

/// Followed by the folded name of a link storage.
const SETTING_PREFIX: &str = "link_access:";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TableAccess {
    #[default]
    None,
    Read,
    Write,
}

impl TableAccess {
    /// What a caller needs to save or run the tree, or to change its cursor or links.
    pub fn get_write_scopes(self) -> Scopes {
        match self {
            Self::None => Scopes::default(),
            Self::Read => Scopes::from_iter([Scope::TablesRead]),
            Self::Write => Scopes::from_iter([Scope::TablesWrite]),
        }
    }

    /// What a caller needs to see row values: the cursor, links, data errors and changes.
    pub fn get_row_scopes(self) -> Scopes {
        self.min(Self::Read).get_write_scopes()
    }
}

/// What the tree of `root` does to integration tables through its data stores. Disabled children count too, so that
/// the result does not depend on who enables one, or when.
pub(super) fn get_store_access(snapshot: &TransferSnapshot, root: &Arc<Transfer>) -> TableAccess {
    let is_tables = |store_name: &Option<String>| store_name.as_deref().is_some_and(is_tables_store);
    if is_tables(&root.definition().destination) {
        TableAccess::Write
    } else if !is_tables(&root.definition().source) {
        TableAccess::None
    } else if snapshot.walk_subtrees([root]).any(|member| member.definition().r#move) {
        TableAccess::Write
    } else {
        TableAccess::Read
    }
}

/// The link storages that `transfer` reads or writes.
pub(super) fn list_link_storages(transfer: &Transfer) -> impl Iterator<Item = &str> {
    transfer.definition().list_read_link_storages().chain(transfer.get_written_link_storage())
}

fn list_written_link_storages<'a>(snapshot: &'a TransferSnapshot, root: &'a Arc<Transfer>) -> Vec<&'a str> {
    snapshot.walk_subtrees([root]).filter_map(|member| member.get_written_link_storage()).collect()
}

/// A link storage holds record ids, so it has the widest access of the trees that write it or have written it.
pub(super) struct LinkAccess {
    /// Of trees that have since been changed or deleted, by folded storage name.
    persisted: HashMap<String, TableAccess>,
}

impl LinkAccess {
    pub async fn load(conn: &mut Conn) -> Result<Self> {
        let rows = schema::settings::table.filter(schema::settings::name.like(format!("{SETTING_PREFIX}%")));
        let mut persisted = HashMap::default();
        for (setting_name, json) in query!(conn, rows => load::<(String, String)>)? {
            if let Some(folded_name) = setting_name.strip_prefix(SETTING_PREFIX) {
                persisted.insert(folded_name.to_owned(), serde_json::from_str(&json)?);
            }
        }
        Ok(Self { persisted })
    }

    pub fn get(&self, snapshot: &TransferSnapshot, storage_name: &str) -> TableAccess {
        let folded_name = fold_case(storage_name);
        let current = snapshot.link_access.get_or_init(|| Arc::new(index_link_access(snapshot)));
        current.get(&folded_name).max(self.persisted.get(&folded_name)).copied().unwrap_or_default()
    }
}

/// All that the tree of `root` does to integration tables: through its data stores, and through link storages.
pub(super) fn get_table_access(
    snapshot: &TransferSnapshot,
    root: &Arc<Transfer>,
    link_access: &LinkAccess,
) -> TableAccess {
    let mut access = get_store_access(snapshot, root);
    for member in snapshot.walk_subtrees([root]) {
        for name in member.definition().list_read_link_storages() {
            access = access.max(link_access.get(snapshot, name).min(TableAccess::Read));
        }
        if let Some(name) = member.get_written_link_storage() {
            access = access.max(link_access.get(snapshot, name));
        }
    }
    access
}

/// The access of each link storage that a tree of `snapshot` protects, by folded name. Parses every root.
fn index_link_access(snapshot: &TransferSnapshot) -> HashMap<String, TableAccess> {
    let mut access_by_storage = HashMap::<String, TableAccess>::default();
    for root in snapshot.roots() {
        let tree_access = get_store_access(snapshot, root);
        if tree_access != TableAccess::None {
            for name in list_written_link_storages(snapshot, root) {
                let access = access_by_storage.entry(fold_case(name)).or_default();
                *access = tree_access.max(*access);
            }
        }
    }
    access_by_storage
}

/// Links outlive the definition that wrote them, so this is called before the tree of `root` is changed or deleted.
async fn persist_link_access(tx: &mut Tx, snapshot: &TransferSnapshot, root: &Arc<Transfer>) -> Result<()> {
    let access = get_store_access(snapshot, root);
    if access == TableAccess::None {
        return Ok(());
    }
    for name in list_written_link_storages(snapshot, root) {
        let setting_name = format!("{SETTING_PREFIX}{}", fold_case(name));
        let persisted = match settings::get(tx, &setting_name).await? {
            Some(json) => serde_json::from_str(&json)?,
            None => TableAccess::None,
        };
        if persisted < access && links::has_links(tx, name).await? {
            settings::set(tx, &setting_name, &serde_json::to_string(&access)?).await?;
        }
    }
    Ok(())
}

fn list_changed_roots<'a>(snapshot: &'a TransferSnapshot, changed_ids: &BTreeSet<i64>) -> Vec<&'a Arc<Transfer>> {
    let roots = changed_ids.iter().filter_map(|id| snapshot.get(*id)).map(|transfer| snapshot.get_root(transfer));
    roots.map(|root| (root.id, root)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// Returns the `sourceQuery` of `transfer`, with the folded name of the data store that executes it.
fn get_source_query<'a>(
    snapshot: &'a TransferSnapshot,
    transfer: &'a Arc<Transfer>,
) -> Option<(&'a str, Option<String>)> {
    let query = transfer.definition().source_query.as_deref().filter(|query| !query.trim().is_empty())?;
    Some((query, snapshot.get_root(transfer).definition().source.as_deref().map(fold_case)))
}

/// A `sourceQuery` can call any function that the data store's user can. So only `admin` may set, change, remove or
/// copy one, or direct it at another data store by changing the tree's `source` or the transfer's parent.
pub(super) fn authorize_source_queries(
    caller: &Caller,
    before: &TransferSnapshot,
    after: &TransferSnapshot,
    changed_ids: &BTreeSet<i64>,
) -> Result<()> {
    if caller.has_scope(Scope::Admin) {
        return Ok(());
    }
    for root in list_changed_roots(after, changed_ids) {
        for transfer in after.walk_subtrees([root]) {
            let previous_query = before.get(transfer.id).and_then(|previous| get_source_query(before, previous));
            if get_source_query(after, transfer) != previous_query {
                return Err(Error::Forbidden(format!(
                    "Setting or changing the sourceQuery of the transfer \"{}\", or its data store, requires the scope admin.",
                    transfer.code
                )));
            }
        }
    }
    Ok(())
}

/// Checks each changed tree as it will be, since its schedule runs without a caller, and as it was, since it keeps its
/// cursor. Deleting a whole tree needs no `tables_*` scope.
pub(super) async fn authorize_changes(
    tx: &mut Tx,
    caller: &Caller,
    before: &TransferSnapshot,
    after: &TransferSnapshot,
    changed_ids: &BTreeSet<i64>,
) -> Result<()> {
    authorize_source_queries(caller, before, after, changed_ids)?;
    // First, so that a change which unprotects a storage cannot also read it.
    for root in list_changed_roots(before, changed_ids) {
        persist_link_access(tx, before, root).await?;
    }
    authorize_table_access(tx, caller, before, after, changed_ids).await
}

pub(super) async fn authorize_table_access(
    conn: &mut Conn,
    caller: &Caller,
    before: &TransferSnapshot,
    after: &TransferSnapshot,
    changed_ids: &BTreeSet<i64>,
) -> Result<()> {
    if caller.has_scope(Scope::TablesWrite) {
        return Ok(());
    }
    let link_access = LinkAccess::load(conn).await?;
    for root in list_changed_roots(after, changed_ids) {
        caller.require_scopes(&get_table_access(after, root, &link_access).get_write_scopes())?;
    }
    for root in list_changed_roots(before, changed_ids).into_iter().filter(|root| after.get(root.id).is_some()) {
        caller.require_scopes(&get_table_access(before, root, &link_access).get_write_scopes())?;
    }
    Ok(())
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn table_access() {
        crate::catalog::assert_stored_json::<Vec<super::TableAccess>>(r#"["None","Read","Write"]"#);
    }
}
