//! Catalog queries for deliveries and their files.

use chrono::NaiveDateTime;
use diesel::prelude::*;

use super::model::{Delivery, DeliveryFile, DeliveryState, DeliveryStatus};
use crate::catalog::schema::{extract_deliveries as deliveries, extract_files as files};
use crate::catalog::{Conn, JsonColumn, MAX_ROWS_PER_STATEMENT, Tx, query};
use crate::data::DateTime;
use crate::error::Result;

/// Loads the deliveries that match `$condition`, oldest first.
macro_rules! load_where {
    ($conn:expr, $condition:expr) => {
        query!($conn, deliveries::table.filter($condition).order(deliveries::id) => load::<Delivery>)
    };
}

/// Returns the new id.
pub(super) async fn insert_delivery(tx: &mut Tx, delivery: &Delivery) -> Result<i64> {
    Ok(query!(tx, diesel::insert_into(deliveries::table).values(delivery).returning(deliveries::id) => get_result)?)
}

/// Compare-and-set: returns false if the stored state is no longer `delivery.state`. Also saves `completes_run_id`.
pub(super) async fn update_state(tx: &mut Tx, delivery: &Delivery, new_state: DeliveryState) -> Result<bool> {
    let unchanged = deliveries::table.find(delivery.id).filter(deliveries::state.eq(&delivery.state));
    let changes = (
        deliveries::state.eq(JsonColumn(new_state)),
        deliveries::ends_run_id.eq(delivery.completes_run_id),
        deliveries::changed_at.eq(DateTime::now().to_naive()),
    );
    Ok(query!(tx, diesel::update(unchanged).set(changes) => execute)? > 0)
}

pub(super) async fn delete_delivery(tx: &mut Tx, delivery_id: i64) -> Result<()> {
    query!(tx, diesel::delete(deliveries::table.find(delivery_id)) => execute)?;
    Ok(())
}

pub(super) async fn get_run_id(conn: &mut Conn, delivery_id: i64) -> Result<i64> {
    Ok(query!(conn, deliveries::table.find(delivery_id).select(deliveries::run_id) => get_result)?)
}

/// A run has at most one delivery for each attempt.
pub async fn list_run_deliveries(conn: &mut Conn, run_id: i64) -> Result<Vec<Delivery>> {
    Ok(load_where!(conn, deliveries::run_id.eq(run_id))?)
}

pub(super) async fn list_unfinished_deliveries(conn: &mut Conn, configuration_id: i64) -> Result<Vec<Delivery>> {
    let is_unfinished = deliveries::state.eq_any([DeliveryState::Writing, DeliveryState::Complete].map(JsonColumn));
    Ok(load_where!(conn, is_unfinished.clone().and(deliveries::configuration_id.eq(configuration_id)))?)
}

pub(super) async fn list_deliveries_abandoned_before(conn: &mut Conn, time: NaiveDateTime) -> Result<Vec<Delivery>> {
    let is_abandoned = deliveries::state.eq(JsonColumn(DeliveryState::Abandoned));
    Ok(load_where!(conn, is_abandoned.and(deliveries::changed_at.lt(time)))?)
}

pub async fn has_run_succeeded(conn: &mut Conn, run_id: i64) -> Result<bool> {
    let is_done = deliveries::state.eq(JsonColumn(DeliveryState::Done));
    Ok(!load_where!(conn, deliveries::ends_run_id.eq(run_id).and(is_done))?.is_empty())
}

pub(super) async fn insert_files(tx: &mut Tx, new_files: &[DeliveryFile]) -> Result<()> {
    for chunk in new_files.chunks(MAX_ROWS_PER_STATEMENT) {
        query!(tx, diesel::insert_into(files::table).values(chunk) => execute)?;
    }
    Ok(())
}

/// Compare-and-set: returns false if the stored status is no longer `expected_status`.
pub(super) async fn update_file(tx: &mut Tx, file: &DeliveryFile, expected_status: DeliveryStatus) -> Result<bool> {
    let has_status = files::status.eq(JsonColumn(expected_status));
    let unchanged = files::table.find((file.delivery_id, file.number)).filter(has_status);
    Ok(query!(tx, diesel::update(unchanged).set(file) => execute)? > 0)
}

pub(super) async fn list_files(conn: &mut Conn, delivery_id: i64) -> Result<Vec<DeliveryFile>> {
    Ok(query!(conn, files::table.filter(files::delivery_id.eq(delivery_id)).order(files::number) => load)?)
}

/// Returns the files that the run sent to D365, ordered by delivery.
pub(super) async fn list_files_sent_by(conn: &mut Conn, run_id: i64) -> Result<Vec<DeliveryFile>> {
    let sent = files::table.filter(files::sent_by_run_id.eq(run_id)).order((files::delivery_id, files::number));
    Ok(query!(conn, sent => load)?)
}
