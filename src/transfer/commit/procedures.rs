//! Calls the stored procedures that a tree lists in `triggers`.

use super::{CommitCoordinator, finish_transaction};
use crate::connector::{TableName, Writer};
use crate::error::Result;
use crate::transfer::TriggerPoint;
use crate::transfer::plan::Plan;

/// Parents come first before a run's writes, and last after them.
fn list_procedures(plan: &Plan, point: TriggerPoint) -> Vec<TableName> {
    let mut transfers: Vec<_> = plan.transfers.iter().collect();
    if matches!(point, TriggerPoint::SourceAfter | TriggerPoint::DestinationAfter) {
        transfers.reverse();
    }
    let triggers = transfers.into_iter().flat_map(|transfer| &transfer.definition().triggers);
    triggers.filter(|trigger| trigger.at == point).map(|trigger| TableName::parse(&trigger.procedure)).collect()
}

pub fn has_procedures(plan: &Plan, point: TriggerPoint) -> bool {
    !list_procedures(plan, point).is_empty()
}

pub async fn call_procedures(plan: &Plan, writer: &mut dyn Writer, point: TriggerPoint) -> Result<()> {
    for procedure in list_procedures(plan, point) {
        let result = writer.call_procedure(&procedure).await;
        result.map_err(|error| error.with_context(format!("The trigger {procedure} failed.")))?;
    }
    Ok(())
}

impl CommitCoordinator {
    /// Calls them in one transaction of the source.
    pub async fn call_source_after_procedures(&self, plan: &Plan) -> Result<()> {
        if !has_procedures(plan, TriggerPoint::SourceAfter) {
            return Ok(());
        }
        let transaction = async {
            let mut writer = plan.source.begin_write().await?;
            let result = call_procedures(plan, &mut *writer, TriggerPoint::SourceAfter).await;
            finish_transaction(writer, result).await
        };
        let result = transaction.await;
        result.map_err(|error| error.with_context("The destination has committed, but the source's triggers did not."))
    }
}
