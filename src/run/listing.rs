//! Filtered lists of runs, newest first.

use chrono::NaiveDateTime;
use diesel::dsl::{self, sql};
use diesel::prelude::*;
use diesel::sql_types::{Bool, Text};

use super::model::{Run, RunKind, RunStatus};
use super::queries::replace_nul;
use crate::catalog::schema::runs;
use crate::catalog::{Backend, Conn, JsonColumn, query, select_page};
use crate::data::{DateTime, PageRange};
use crate::error::{Error, Result};
use crate::limits::MAX_NESTED_RUNS;

/// A run matches if it satisfies all fields that are set.
#[derive(Clone, Default)]
pub struct RunFilter {
    pub id: Option<i64>,
    pub kinds: Option<Vec<RunKind>>,
    pub status: Option<RunStatus>,
    pub dry_run: Option<bool>,
    pub subject: Option<String>,
    pub subject_key: Option<String>,
    /// Matches runs that are active, or that finished at this time or later.
    pub active_since: Option<NaiveDateTime>,
    /// Exclusive, like `created_before`.
    pub created_after: Option<DateTime>,
    pub created_before: Option<DateTime>,
    /// The subject of a caller. Excludes the runs that have another `owner`.
    pub viewer: Option<String>,
}

impl RunFilter {
    pub fn for_subject(kind: RunKind, subject_key: &str) -> Self {
        Self { kinds: Some(vec![kind]), subject_key: Some(subject_key.into()), ..Self::default() }
    }

    pub fn has_time_range(&self) -> bool {
        self.created_after.is_some() || self.created_before.is_some()
    }

    /// Compares only the fields that identify runs and their readers, which is all that a subscription sets.
    pub(super) fn matches_immutable_fields(&self, run: &Run) -> bool {
        self.id.is_none_or(|id| id == run.id)
            && self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&run.kind))
            && self.subject.as_ref().is_none_or(|subject| *subject == run.subject)
            && self.subject_key.as_ref().is_none_or(|key| *key == run.subject_key)
            && self.viewer.as_ref().is_none_or(|viewer| run.is_visible_to(viewer))
    }

    /// Returns `viewer`, unless the filter excludes extracts, whose runs are the only ones with an owner.
    fn get_effective_viewer(&self) -> Option<String> {
        let includes_extracts = self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&RunKind::Extract));
        self.viewer.as_deref().filter(|_| includes_extracts).map(replace_nul)
    }
}

/// Boxes `$query`, and applies all fields of a `RunFilter` except `viewer`. It is a macro, because the type differs for
/// each backend.
macro_rules! filter_runs {
    ($query:expr, $filter:expr) => {{
        let mut matching = $query.into_boxed();
        if let Some(id) = $filter.id {
            matching = matching.filter(runs::id.eq(id));
        }
        // With a time range, a concatenation keeps SQLite from preferring the index of the kind or the status.
        let has_time_range = $filter.has_time_range();
        if let Some(kinds) = $filter.kinds.as_ref().filter(|kinds| kinds.len() < RunKind::ALL.len()) {
            let values: Vec<_> = kinds.iter().copied().map(JsonColumn).collect();
            matching = match kinds[..] {
                _ if has_time_range => matching.filter(runs::kind.concat("").eq_any(values)),
                // PostgreSQL reads an index in order only for an equality, not for an array.
                [kind] => matching.filter(runs::kind.eq(JsonColumn(kind))),
                _ => matching.filter(runs::kind.eq_any(values)),
            };
        }
        matching = match $filter.status.map(JsonColumn) {
            Some(status) if has_time_range => matching.filter(runs::status.concat("").eq(status)),
            Some(status) => matching.filter(runs::status.eq(status)),
            None => matching,
        };
        if let Some(dry_run) = $filter.dry_run {
            matching = matching.filter(runs::dry_run.eq(dry_run));
        }
        if let Some(subject) = &$filter.subject {
            matching = matching.filter(runs::subject.eq(replace_nul(subject)));
        }
        if let Some(key) = &$filter.subject_key {
            matching = matching.filter(runs::subject_key.eq(key));
        }
        if let Some(since) = $filter.active_since {
            matching = matching.filter(runs::finished_at.is_null().or(runs::finished_at.ge(since)));
        }
        if let Some(time) = $filter.created_after {
            matching = matching.filter(runs::created_at.gt(time.to_naive()));
        }
        if let Some(time) = $filter.created_before {
            matching = matching.filter(runs::created_at.lt(time.to_naive()));
        }
        matching
    }};
}

/// As `filter_runs!`, but also applies `viewer`.
macro_rules! filter_visible_runs {
    ($query:expr, $filter:expr) => {{
        let matching = filter_runs!($query, $filter);
        match $filter.get_effective_viewer() {
            Some(viewer) => matching.filter(runs::owner.is_null().or(runs::owner.eq(viewer))),
            None => matching,
        }
    }};
}

/// The keys of `range` are ids.
pub(super) async fn list_runs(conn: &mut Conn, filter: &RunFilter, range: &PageRange<i64>) -> Result<Vec<Run>> {
    Ok(query!(conn, {
        let matching = filter_visible_runs!(runs::table, filter);
        select_page!(matching, runs::id, range.clone().reverse()).select(Run::as_select())
    } => load)?)
}

/// The keys of `range` are the creation time and the id, so that one index serves both a time range and the order.
pub(super) async fn list_runs_by_creation(
    conn: &mut Conn,
    filter: &RunFilter,
    range: &PageRange<(NaiveDateTime, i64)>,
) -> Result<Vec<Run>> {
    Ok(query!(conn, {
        let matching = filter_visible_runs!(runs::table, filter);
        select_page!(matching, (runs::created_at, runs::id), range.clone().reverse()).select(Run::as_select())
    } => load)?)
}

/// Subtracts the few runs of other owners, so that the main count reads only an index.
pub(super) async fn count_runs(conn: &mut Conn, filter: &RunFilter) -> Result<i64> {
    let total_count = query!(conn, filter_runs!(runs::table, filter) => count)?;
    let Some(viewer) = filter.get_effective_viewer() else { return Ok(total_count) };
    let has_other_owner = sql::<Bool>("id IN (SELECT id FROM runs WHERE owner IS NOT NULL AND owner <> ")
        .bind::<Text, _>(viewer)
        .sql(")");
    let hidden_count = query!(conn, filter_runs!(runs::table, filter).filter(has_other_owner) => count)?;
    Ok((total_count - hidden_count).max(0))
}

/// Selects among the runs of each of several subjects.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SubjectRunFilter {
    pub kind: RunKind,
    pub status: Option<RunStatus>,
    pub dry_run: Option<bool>,
    /// See `RunFilter::viewer`.
    pub viewer: String,
}

/// Returns the runs in `range` for each of `subject_keys`, with one statement. The keys of `range` are ids.
pub(super) async fn list_subject_runs(
    conn: &mut Conn,
    filter: &SubjectRunFilter,
    subject_keys: &[String],
    range: &PageRange<i64>,
) -> Result<Vec<Run>> {
    let mut conditions = format!("own.kind = '{}'", serde_json::to_string(&filter.kind)?);
    if let Some(status) = filter.status {
        // The concatenation keeps the databases from using the index of the status.
        conditions += &format!(" AND own.status || '' = '{}'", serde_json::to_string(&status)?);
    }
    if let Some(dry_run) = filter.dry_run {
        conditions += &format!(" AND own.dry_run = {dry_run}");
    }
    if let Some(id) = range.after {
        conditions += &format!(" AND own.id < {id}");
    }
    if let Some(id) = range.before {
        conditions += &format!(" AND own.id > {id}");
    }
    let direction = if range.is_backward { "ASC" } else { "DESC" };
    let (subjects_function, page_join) = match conn.backend() {
        // With an equality on `subject_key`, PostgreSQL may scan the whole primary key for a subject without runs.
        Backend::Postgres(_) => (
            "json_array_elements_text(CAST(",
            " AS json)) AS subjects (value) CROSS JOIN LATERAL (SELECT own.id FROM runs AS own \
             WHERE own.subject_key BETWEEN subjects.value AND subjects.value",
        ),
        Backend::Sqlite(_) => (
            "json_each(",
            ") AS subjects CROSS JOIN runs AS page ON page.id IN (SELECT own.id FROM runs AS own \
             WHERE own.subject_key = subjects.value",
        ),
    };
    let page_alias = if matches!(conn.backend(), Backend::Postgres(_)) { " AS page" } else { "" };
    let is_in_page = sql::<Bool>(&format!("id IN (SELECT page.id FROM {subjects_function}"))
        .bind::<Text, _>(serde_json::to_string(subject_keys)?)
        .sql(&format!("{page_join} AND {conditions} AND (own.owner IS NULL OR own.owner = "))
        .bind::<Text, _>(replace_nul(&filter.viewer))
        .sql(&format!(
            ") ORDER BY own.subject_key {direction}, own.id {direction} LIMIT {}){page_alias} LIMIT {})",
            range.limit,
            MAX_NESTED_RUNS + 1
        ));
    let mut found = query!(conn, runs::table.filter(is_in_page).select(Run::as_select()) => load::<Run>)?;
    check_nested_run_count(found.len())?;
    found.sort_by_key(|run| if range.is_backward { run.id } else { -run.id });
    Ok(found)
}

/// Omits the subjects without a matching run.
pub(super) async fn count_subject_runs(
    conn: &mut Conn,
    filter: &SubjectRunFilter,
    subject_keys: &[String],
) -> Result<Vec<(String, i64)>> {
    let filter = RunFilter {
        kinds: Some(vec![filter.kind]),
        status: filter.status,
        dry_run: filter.dry_run,
        viewer: Some(filter.viewer.clone()),
        ..RunFilter::default()
    };
    let counts = runs::table
        .filter(runs::subject_key.eq_any(subject_keys))
        .group_by(runs::subject_key)
        .select((runs::subject_key, dsl::count_star()));
    Ok(query!(conn, filter_visible_runs!(counts, filter) => load::<(String, i64)>)?)
}

pub fn check_nested_run_count(run_count: usize) -> Result<()> {
    if run_count > MAX_NESTED_RUNS {
        return Err(Error::LimitExceeded(format!(
            "The nested lists of a query may hold at most {MAX_NESTED_RUNS} runs. Lower `first` or `last`."
        )));
    }
    Ok(())
}
