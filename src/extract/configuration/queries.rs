//! Catalog queries for configurations. A configuration is live if it is submitted and has not ended.

use diesel::prelude::*;
use diesel::sql_types::Text;

use super::model::{Configuration, ExtractStatus};
use crate::catalog::schema::extract_configurations::dsl::{
    end_date, extract_configurations, folded_name, holder as draft_owner, id, search_text, start_date,
};
use crate::catalog::schema::extract_versions;
use crate::catalog::{Conn, Tx, query, select_page};
use crate::data::{DateTime, PageRange, fold_case};
use crate::error::Result;

// Implements a substring search on both backends. Unlike LIKE, it has no wildcards and no case rules of its own.
diesel::define_sql_function!(fn replace(text: Text, from: Text, to: Text) -> Text);

macro_rules! is_live {
    () => {
        draft_owner.is_null().and(end_date.is_null().or(end_date.gt(DateTime::now().to_naive())))
    };
}

/// Loads the configurations that match `$condition`, in name order.
macro_rules! load_where {
    ($conn:expr, $condition:expr) => {{
        let matching = extract_configurations.filter($condition).order((folded_name, id));
        query!($conn, matching.select(Configuration::as_select()) => load::<Configuration>)
    }};
}

pub async fn find_by_id(conn: &mut Conn, configuration_id: i64) -> Result<Option<Configuration>> {
    Ok(load_where!(conn, id.eq(configuration_id))?.pop())
}

/// Omits the configurations that do not exist.
pub async fn list_by_id(conn: &mut Conn, configuration_ids: &[i64]) -> Result<Vec<Configuration>> {
    Ok(load_where!(conn, id.eq_any(configuration_ids))?)
}

pub async fn find_live(conn: &mut Conn, name: &str) -> Result<Option<Configuration>> {
    Ok(load_where!(conn, is_live!().and(folded_name.eq(fold_case(name))))?.pop())
}

pub async fn list_live(conn: &mut Conn) -> Result<Vec<Configuration>> {
    Ok(load_where!(conn, is_live!())?)
}

/// Includes the configurations of this name that have ended.
pub async fn list_submitted(conn: &mut Conn, name: &str) -> Result<Vec<Configuration>> {
    Ok(load_where!(conn, draft_owner.is_null().and(folded_name.eq(fold_case(name))))?)
}

pub async fn find_draft(conn: &mut Conn, owner: &str, name: &str) -> Result<Option<Configuration>> {
    Ok(load_where!(conn, draft_owner.eq(owner).and(folded_name.eq(fold_case(name))))?.pop())
}

/// Returns the configuration that submitting `draft` would replace: the one that it was created from, unless that
/// has ended or is deleted and a live one has the draft's name.
pub async fn find_replaced(conn: &mut Conn, draft: &Configuration) -> Result<Option<Configuration>> {
    let Some(origin_id) = draft.replaces_id else { return find_live(conn, &draft.name).await };
    match find_by_id(conn, origin_id).await? {
        Some(origin) if !origin.definition.has_ended() => Ok(Some(origin)),
        origin => Ok(find_live(conn, &draft.name).await?.or(origin)),
    }
}

/// Inserts or updates `configuration` with a new version, and returns it as stored.
pub async fn save_configuration(tx: &mut Tx, mut configuration: Configuration) -> Result<Configuration> {
    let name = fold_case(&configuration.name);
    configuration.version = allocate_version(tx, &name, configuration.version).await?;

    let settings = &configuration.definition.settings;
    let derived_columns = (
        search_text.eq(format!("{name}\n{}", fold_case(settings.description.as_deref().unwrap_or_default()))),
        folded_name.eq(&name),
        start_date.eq(configuration.definition.start_date.to_naive()),
        end_date.eq(settings.end_date.map(DateTime::to_naive)),
    );
    if configuration.id == 0 {
        let insert = diesel::insert_into(extract_configurations).values((&configuration, derived_columns));
        configuration.id = query!(tx, insert.returning(id) => get_result)?;
    } else {
        let update = diesel::update(extract_configurations.find(configuration.id));
        query!(tx, update.set((&configuration, derived_columns)) => execute)?;
    }
    Ok(configuration)
}

/// Returns a version above `current_version` and above every version that the folded `name` has ever had. Drafts and
/// deleted configurations share this counter, so that an `expectedVersion` cannot match the wrong one.
async fn allocate_version(tx: &mut Tx, name: &str, current_version: i64) -> Result<i64> {
    let select = extract_versions::table.find(name).select(extract_versions::version);
    let last_version = query!(tx, select => get_result::<i64>).optional()?;
    let version = current_version.max(last_version.unwrap_or(0)) + 1;
    let set_version = extract_versions::version.eq(version);
    let insert =
        diesel::insert_into(extract_versions::table).values((extract_versions::folded_name.eq(name), set_version));
    query!(tx, insert.on_conflict(extract_versions::folded_name).do_update().set(set_version) => execute)?;
    Ok(version)
}

pub async fn delete_configuration(tx: &mut Tx, configuration_id: i64) -> Result<()> {
    query!(tx, diesel::delete(extract_configurations.find(configuration_id)) => execute)?;
    Ok(())
}

/// Selects among the submitted configurations and the drafts of one caller.
pub struct ConfigurationFilter {
    /// The caller's subject.
    pub subject: String,
    /// A case-insensitive substring of the name or the description.
    pub search: Option<String>,
    pub status: Option<ExtractStatus>,
}

/// Builds a boxed query from a `ConfigurationFilter`. It is a macro, because the type differs for each backend.
macro_rules! filter_configurations {
    ($filter:expr) => {{
        let all = extract_configurations.into_boxed();
        let now = DateTime::now().to_naive();
        let matching = match $filter.status {
            None => all.filter(draft_owner.is_null().or(draft_owner.eq(&$filter.subject))),
            Some(ExtractStatus::Draft) => all.filter(draft_owner.eq(&$filter.subject)),
            Some(ExtractStatus::Submitted) => all.filter(draft_owner.is_null()),
            Some(ExtractStatus::Active) => all.filter(is_live!().and(start_date.le(now))),
            Some(ExtractStatus::Inactive) => {
                all.filter(draft_owner.is_null().and(start_date.gt(now).or(end_date.le(now))))
            }
        };
        match $filter.search.as_deref().map(fold_case).filter(|search| !search.is_empty()) {
            Some(search) => matching.filter(replace(search_text, search, "").ne(search_text)),
            None => matching,
        }
    }};
}

impl ConfigurationFilter {
    /// Returns the matches in `range`, whose keys are the name and the id.
    pub async fn load_page(&self, conn: &mut Conn, range: &PageRange<(String, i64)>) -> Result<Vec<Configuration>> {
        let range = range.clone().map_keys(|(name, number)| (fold_case(&name), number));
        Ok(query!(conn, {
            select_page!(filter_configurations!(self), (folded_name, id), &range).select(Configuration::as_select())
        } => load)?)
    }

    pub async fn count_matches(&self, conn: &mut Conn) -> Result<i64> {
        Ok(query!(conn, filter_configurations!(self) => count)?)
    }
}
