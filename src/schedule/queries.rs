//! Schedules in the catalog. A subject has a row only while it has a future tick.

use chrono::NaiveDateTime;
use diesel::prelude::*;

use super::model::Schedule;
use crate::catalog::schema::schedules;
use crate::catalog::{Conn, JsonColumn, Tx, query};
use crate::data::DateTime;
use crate::error::{Problems, Result};
use crate::run::{RunKind, RunService};

#[derive(Queryable, Insertable)]
#[diesel(table_name = schedules)]
pub(super) struct ScheduleRow {
    pub kind: JsonColumn<RunKind>,
    pub subject_key: String,
    pub subject: String,
    /// A `Schedule`. It is parsed on demand, so that one corrupt row does not fail the query for all.
    #[diesel(column_name = timetable)]
    pub schedule_json: String,
    #[diesel(column_name = next_at)]
    pub next_tick: NaiveDateTime,
}

impl ScheduleRow {
    /// Returns None if the stored JSON is corrupt or invalid.
    pub fn parse_schedule(&self) -> Option<Schedule> {
        let schedule: Schedule = serde_json::from_str(&self.schedule_json).ok()?;
        let mut problems = Problems::default();
        schedule.scheduler.validate("scheduler", &mut problems);
        problems.is_empty().then_some(schedule)
    }
}

/// Sets the schedule of a subject, or removes it if `schedule` is None. Call it in every transaction that changes the
/// subject. The runs that it starts have a `tick`, and null as their parameters.
pub async fn set_schedule(
    tx: &mut Tx,
    kind: RunKind,
    subject_key: &str,
    subject: &str,
    schedule: Option<Schedule>,
) -> Result<()> {
    let old_row = remove_schedule(tx, kind, subject_key).await?;
    let Some(schedule) = schedule else { return Ok(()) };
    let next_tick = match old_row {
        // An edit that leaves the schedule unchanged must not skip a tick that is already due.
        Some(row) if row.parse_schedule().as_ref() == Some(&schedule) => Some(row.next_tick),
        _ => schedule.find_next_tick(DateTime::now()).map(DateTime::to_naive),
    };
    let Some(next_tick) = next_tick else { return Ok(()) };
    let row = ScheduleRow {
        kind: JsonColumn(kind),
        subject_key: subject_key.into(),
        subject: subject.into(),
        schedule_json: serde_json::to_string(&schedule)?,
        next_tick,
    };
    insert_schedule(tx, &row).await
}

/// Locks the subject until `tx` ends, and returns the deleted row.
pub(super) async fn remove_schedule(tx: &mut Tx, kind: RunKind, subject_key: &str) -> Result<Option<ScheduleRow>> {
    RunService::lock_subject(tx, kind, subject_key).await?;
    Ok(query!(tx, diesel::delete(schedules::table.find((JsonColumn(kind), subject_key))) => get_result).optional()?)
}

pub(super) async fn insert_schedule(tx: &mut Tx, row: &ScheduleRow) -> Result<()> {
    query!(tx, diesel::insert_into(schedules::table).values(row) => execute)?;
    Ok(())
}

/// Returns the schedules whose next tick is at or before `time`, earliest first. Skips rows of an unknown kind.
pub(super) async fn list_schedules_due_by(
    conn: &mut Conn,
    time: NaiveDateTime,
    offset: i64,
    limit: i64,
) -> Result<Vec<ScheduleRow>> {
    let due = schedules::table
        .filter(schedules::next_at.le(time))
        .filter(schedules::kind.eq_any(RunKind::ALL.map(JsonColumn)));
    Ok(
        query!(conn, due.order((schedules::next_at, schedules::subject_key)).limit(limit).offset(offset) => load::<ScheduleRow>)?,
    )
}
