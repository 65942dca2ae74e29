//! Transfer groups. The members of a group are the root transfers whose `group` is its name, whether or not the group
//! is saved. Saving it adds a description, a schedule, a timeout and retries.

use std::sync::Arc;

use async_graphql::InputObject;
use chrono::NaiveDateTime;
use diesel::prelude::*;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::model::Transfer;
use super::scopes::{LinkAccess, get_table_access};
use super::snapshot::TransferSnapshot;
use crate::auth::{Caller, Scope};
use crate::catalog::schema::transfer_groups;
use crate::catalog::{Conn, LenientJsonColumn, LenientParse, Tx, check_version, query, retain_intact};
use crate::data::{AppliedDefinition, DateTime, DefinitionKind, fold_case};
use crate::error::{Error, Problems, Result};
use crate::revision::{Change, DefinitionState, lock_definitions, record_change};
use crate::run::RunKind;
use crate::schedule::{Period, RetryPolicy, RunSettings, Schedule, Scheduler, set_schedule};

const KIND: DefinitionKind = DefinitionKind::TransferGroup;

/// The whole definition of a transfer group. Its members are the main transfers whose `group` is its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, InputObject)]
#[serde(default, deny_unknown_fields)]
pub struct TransferGroupInput {
    /// A case-insensitive name of at most 200 characters.
    pub name: String,
    /// The purpose of the group, as free text.
    pub description: Option<String>,
    /// When the `LIVE` members run automatically. Null if the group only runs on request.
    pub scheduler: Option<Scheduler>,
    /// A run of the group fails if all its members together take longer. Null means no limit.
    pub timeout: Option<Period>,
    /// How a run of the group is retried after an outage. Null means 3 attempts for a scheduled run, and no retry for a
    /// manual one.
    pub retry: Option<RetryPolicy>,
}

impl LenientParse for TransferGroupInput {
    fn make_placeholder() -> Self {
        Self::default()
    }
}

impl TransferGroupInput {
    pub fn get_run_settings(&self) -> RunSettings {
        RunSettings { timeout: self.timeout, retry: self.retry }
    }

    fn validate(&self) -> Result<()> {
        let mut problems = Problems::default();
        problems.validate_name("name", &self.name);
        if let Some(scheduler) = &self.scheduler {
            scheduler.validate("scheduler", &mut problems);
        }
        self.get_run_settings().validate(&mut problems);
        problems.into_result()
    }
}

#[derive(Clone, Debug, Queryable, Insertable, AsChangeset)]
#[diesel(table_name = transfer_groups, primary_key(folded_name))]
pub struct TransferGroup {
    /// The key of the group's runs and of its schedule.
    pub folded_name: String,
    pub name: String,
    pub version: i64,
    pub definition: LenientJsonColumn<TransferGroupInput>,
    created_at: NaiveDateTime,
}

impl TransferGroup {
    /// Fails if the stored definition cannot be parsed.
    pub fn require_intact(&self) -> Result<()> {
        self.definition.require_intact(KIND.get_name(), &self.name)
    }

    /// None without a scheduler, or if the definition is corrupt.
    pub fn get_schedule(&self) -> Option<Schedule> {
        self.require_intact().ok()?;
        Some(Schedule { scheduler: self.definition.scheduler.clone()?, from: self.created_at.into(), until: None })
    }

    fn to_state(&self) -> DefinitionState {
        DefinitionState::new(&self.name, self.version, &self.definition.0)
            .retain_if_intact(self.require_intact().is_ok())
    }
}

/// Returns the members of the group `name` in code order, which is the order in which they run.
pub fn list_members<'a>(snapshot: &'a TransferSnapshot, name: &str) -> Vec<&'a Arc<Transfer>> {
    let folded_name = Some(fold_case(name));
    snapshot.roots().filter(|root| root.definition().group.as_deref().map(fold_case) == folded_name).collect()
}

/// As `list_members`, for all groups by folded name.
pub fn index_members(snapshot: &TransferSnapshot) -> HashMap<String, Vec<Arc<Transfer>>> {
    let mut members = HashMap::<String, Vec<Arc<Transfer>>>::default();
    for root in snapshot.roots() {
        if let Some(name) = &root.definition().group {
            members.entry(fold_case(name)).or_default().push(root.clone());
        }
    }
    members
}

/// Returns the saved groups in name order.
pub async fn list_groups(conn: &mut Conn) -> Result<Vec<TransferGroup>> {
    Ok(query!(conn, transfer_groups::table.order(transfer_groups::folded_name) => load::<TransferGroup>)?)
}

pub async fn find_group(conn: &mut Conn, name: &str) -> Result<Option<TransferGroup>> {
    Ok(query!(conn, transfer_groups::table.find(fold_case(name)) => get_result::<TransferGroup>).optional()?)
}

/// A corrupt definition is skipped, and reported in `warnings`.
pub async fn export_groups(conn: &mut Conn, warnings: &mut Vec<String>) -> Result<Vec<TransferGroupInput>> {
    let mut groups = list_groups(conn).await?;
    retain_intact(&mut groups, warnings, TransferGroup::require_intact);
    Ok(groups.into_iter().map(|group| group.definition.0).collect())
}

/// Creates or replaces a group. A group that would not change keeps its version.
pub async fn save_group(
    tx: &mut Tx,
    caller: &Caller,
    snapshot: &TransferSnapshot,
    input: TransferGroupInput,
    expected_version: Option<i64>,
) -> Result<(TransferGroup, AppliedDefinition)> {
    input.validate()?;
    lock_definitions(tx).await?;
    let old = find_group(tx, &input.name).await?;
    let old_version = old.as_ref().map_or(0, |old| old.version);
    check_version(KIND.get_name(), &input.name, expected_version, old_version)?;
    if let Some(old) = old.as_ref().filter(|old| *old.definition == input && old.require_intact().is_ok()) {
        return Ok((old.clone(), AppliedDefinition::unchanged(KIND, &old.name)));
    }
    let group = TransferGroup {
        folded_name: fold_case(&input.name),
        name: input.name.clone(),
        version: old_version + 1,
        definition: input.into(),
        created_at: old.as_ref().map_or_else(|| DateTime::now().to_naive(), |old| old.created_at),
    };
    let schedule = group.get_schedule();
    if schedule.as_ref().is_some_and(Schedule::is_enabled) {
        authorize_schedule(tx, caller, snapshot, &group.name).await?;
    }
    if old.is_some() {
        query!(tx, diesel::update(transfer_groups::table.find(&group.folded_name)).set(&group) => execute)?;
    } else {
        query!(tx, diesel::insert_into(transfer_groups::table).values(&group) => execute)?;
    }
    set_schedule(tx, RunKind::TransferGroup, &group.folded_name, &group.name, schedule).await?;
    let change = Change::new(KIND, old.as_ref().map(TransferGroup::to_state), Some(group.to_state()));
    let applied = record_change(tx, &caller.subject, change).await?;
    Ok((group, applied))
}

/// A schedule runs the members without a caller. Whoever adds a member later needs the same scopes to save it.
async fn authorize_schedule(tx: &mut Tx, caller: &Caller, snapshot: &TransferSnapshot, name: &str) -> Result<()> {
    if caller.has_scope(Scope::TablesWrite) {
        return Ok(());
    }
    let link_access = LinkAccess::load(tx).await?;
    for member in list_members(snapshot, name) {
        caller.require_scopes(&get_table_access(snapshot, member, &link_access).get_write_scopes())?;
    }
    Ok(())
}

/// Also deletes the group's schedule. Its members are unchanged.
pub async fn delete_group(
    tx: &mut Tx,
    caller: &Caller,
    name: &str,
    expected_version: Option<i64>,
) -> Result<AppliedDefinition> {
    lock_definitions(tx).await?;
    let group = find_group(tx, name).await?.ok_or_else(|| Error::not_found("saved transfer group", name))?;
    check_version(KIND.get_name(), &group.name, expected_version, group.version)?;
    query!(tx, diesel::delete(transfer_groups::table.find(&group.folded_name)) => execute)?;
    set_schedule(tx, RunKind::TransferGroup, &group.folded_name, &group.name, None).await?;
    record_change(tx, &caller.subject, Change::new(KIND, Some(group.to_state()), None)).await
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn definition() {
        crate::catalog::assert_stored_json::<super::TransferGroupInput>(concat!(
            r#"{"name":"n","description":"d","#,
            r#""scheduler":{"frequency":null,"cron":"0 * * * *","time_zone":null,"disabled":false},"#,
            r#""timeout":{"count":1,"unit":"HOURS"},"retry":{"max_attempts":2,"delay":null}}"#,
        ));
    }
}
