//! Catalog queries for revisions.

use chrono::NaiveDateTime;
use diesel::prelude::*;
use foldhash::{HashMap, HashSet};

use super::model::{Revision, RevisionAccess, RevisionContent};
use crate::catalog::schema::definition_revisions as revisions;
use crate::catalog::{Conn, JsonColumn, MAX_ROWS_PER_STATEMENT, Tx, query, select_page};
use crate::data::{DefinitionChange, DefinitionKind, PageRange, fold_case};
use crate::error::{Error, Result};

#[derive(Insertable)]
#[diesel(table_name = crate::catalog::schema::definition_revisions, treat_none_as_default_value = false)]
pub(super) struct NewRevision {
    pub kind: JsonColumn<DefinitionKind>,
    pub history_key: String,
    pub definition_id: Option<i64>,
    pub parent_id: Option<i64>,
    pub name: String,
    pub folded_name: String,
    pub version: i64,
    pub change: JsonColumn<DefinitionChange>,
    pub draft_owner: Option<String>,
    pub reveals_structure: bool,
    pub created_by: String,
    pub created_at: NaiveDateTime,
    pub byte_count: i64,
    pub definition: String,
    pub field_changes: String,
}

pub(super) async fn insert_revisions(tx: &mut Tx, rows: Vec<NewRevision>) -> Result<()> {
    query!(tx, diesel::insert_into(revisions::table).values(rows) => execute)?;
    Ok(())
}

/// Returns those of `history_keys` that have a revision.
pub(super) async fn find_recorded_keys(conn: &mut Conn, history_keys: &[String]) -> Result<HashSet<String>> {
    if history_keys.is_empty() {
        return Ok(HashSet::default());
    }
    let recorded = revisions::table.filter(revisions::history_key.eq_any(history_keys));
    Ok(query!(conn, recorded.select(revisions::history_key).distinct() => load::<String>)?.into_iter().collect())
}

/// Builds a boxed query of the revisions that a `RevisionAccess` allows. It is a macro, because the type differs for
/// each backend.
macro_rules! select_readable {
    ($access:expr) => {{
        let kinds: Vec<_> = $access.kinds.iter().copied().map(JsonColumn).collect();
        revisions::table
            .filter(revisions::kind.eq_any(kinds))
            .filter(revisions::draft_owner.is_null().or(revisions::draft_owner.eq($access.subject.clone())))
            .filter(revisions::reveals_structure.le($access.has_structure_scope))
            .into_boxed()
    }};
}

/// Builds a boxed query from a `RevisionFilter`.
macro_rules! select_matching {
    ($filter:expr) => {{
        let readable = select_readable!($filter.access);
        match &$filter.history_keys {
            Some(keys) => readable.filter(revisions::history_key.eq_any(keys.clone())),
            None => readable,
        }
    }};
}

pub(crate) struct RevisionFilter {
    access: RevisionAccess,
    /// None matches all definitions.
    history_keys: Option<Vec<String>>,
}

impl RevisionFilter {
    /// With `name`, matches the whole history of the latest definitions that have or have had that name.
    pub async fn new(conn: &mut Conn, access: RevisionAccess, name: Option<&str>) -> Result<Self> {
        let Some(name) = name else { return Ok(Self { access, history_keys: None }) };
        let keys = query!(conn, {
            let named = select_readable!(access).filter(revisions::folded_name.eq(fold_case(name)));
            named.order(revisions::id.desc()).select(revisions::history_key)
        } => load::<String>)?;
        let mut seen_keys = HashSet::default();
        let keys = keys.into_iter().filter(|key| seen_keys.insert(key.clone())).take(MAX_ROWS_PER_STATEMENT).collect();
        Ok(Self { access, history_keys: Some(keys) })
    }

    /// The list is in descending order of ids.
    pub async fn load_page(&self, conn: &mut Conn, range: &PageRange<i64>) -> Result<Vec<Revision>> {
        Ok(query!(conn, {
            select_page!(select_matching!(self), revisions::id, range.clone().reverse()).select(Revision::as_select())
        } => load::<Revision>)?)
    }

    pub async fn count_matches(&self, conn: &mut Conn) -> Result<i64> {
        Ok(query!(conn, select_matching!(self) => count)?)
    }
}

pub(crate) async fn find_revision(conn: &mut Conn, id: i64) -> Result<Option<Revision>> {
    Ok(query!(conn, revisions::table.find(id).select(Revision::as_select()) => get_result::<Revision>).optional()?)
}

/// Returns the newest revision of the definition to which `revision` belongs.
pub(crate) async fn get_latest_revision(conn: &mut Conn, revision: &Revision) -> Result<Revision> {
    let history = revisions::table.filter(revisions::history_key.eq(&revision.history_key));
    Ok(query!(conn, history.order(revisions::id.desc()).select(Revision::as_select()) => first::<Revision>)?)
}

/// Returns the newest revision that has `version`, and the kind, name and draft owner of `revision`.
pub(crate) async fn find_revision_at_version(
    conn: &mut Conn,
    revision: &Revision,
    version: i64,
) -> Result<Option<Revision>> {
    let named = revisions::table.filter(revisions::folded_name.eq(fold_case(&revision.name)));
    let at_version = named.filter(revisions::version.eq(version)).order(revisions::id.desc());
    let candidates = query!(conn, at_version.select(Revision::as_select()) => load::<Revision>)?;
    Ok(candidates.into_iter().find(|other| other.kind == revision.kind && other.draft_owner == revision.draft_owner))
}

/// Whether a definition of `kind` was deleted while it had `name`.
pub(crate) async fn has_deletion(conn: &mut Conn, kind: DefinitionKind, name: &str) -> Result<bool> {
    let named = revisions::table.filter(revisions::folded_name.eq(fold_case(name)));
    let history = query!(conn, named.select(Revision::as_select()) => load::<Revision>)?;
    Ok(history.iter().any(|revision| revision.kind.0 == kind && revision.change.0 == DefinitionChange::Deleted))
}

/// Returns the contents by revision id. `ids` are those of at most one page.
pub(crate) async fn load_contents(conn: &mut Conn, ids: &[i64]) -> Result<HashMap<i64, RevisionContent>> {
    let columns = (revisions::id, revisions::definition, revisions::field_changes);
    let selected = revisions::table.filter(revisions::id.eq_any(ids)).select(columns);
    let mut contents = HashMap::default();
    for (id, definition, field_changes) in query!(conn, selected => load::<(i64, String, String)>)? {
        let definition = serde_json::from_str(&definition)?;
        contents.insert(id, RevisionContent { definition, field_changes: serde_json::from_str(&field_changes)? });
    }
    Ok(contents)
}

pub(crate) async fn get_content(conn: &mut Conn, id: i64) -> Result<RevisionContent> {
    load_contents(conn, &[id]).await?.remove(&id).ok_or_else(|| Error::not_found("revision", id))
}

/// Returns 0 if there is no revision.
pub(super) async fn get_last_id(conn: &mut Conn) -> Result<i64> {
    let newest_ids = revisions::table.select(revisions::id).order(revisions::id.desc());
    Ok(query!(conn, newest_ids => first::<i64>).optional()?.unwrap_or(0))
}

/// Returns up to `limit` revisions with ids above `after_id`, oldest first, whoever may read them.
pub(super) async fn list_revisions_after(conn: &mut Conn, after_id: i64, limit: i64) -> Result<Vec<Revision>> {
    let following = revisions::table.filter(revisions::id.gt(after_id)).order(revisions::id).limit(limit);
    Ok(query!(conn, following.select(Revision::as_select()) => load::<Revision>)?)
}
