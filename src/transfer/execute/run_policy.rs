//! Decides the timeout of a transfer's run, and whether it may be retried.

use serde::{Deserialize, Serialize};

use super::TransferEngine;
use crate::error::Result;
use crate::run::{Run, RunPolicy};
use crate::transfer::{Transfer, TransferStatus};

/// The parameters of a run that `runTransfer` has started. Other runs have null.
#[derive(Serialize, Deserialize)]
pub(super) struct ManualRunParameters {
    was_live: bool,
}

impl ManualRunParameters {
    pub fn new(root: &Transfer) -> Self {
        Self { was_live: is_live(root) }
    }
}

fn is_live(root: &Transfer) -> bool {
    root.definition().status == TransferStatus::Live
}

/// A transfer that has been deleted, disabled or taken out of production since the run started is not retried.
pub(super) async fn load_run_policy(engine: &TransferEngine, root_id: i64, run: &Run) -> Result<RunPolicy> {
    let snapshot = engine.transfers.get_snapshot().await?;
    let Some(root) = snapshot.get(root_id) else { return Ok(RunPolicy::default()) };
    let is_active = if run.is_scheduled() {
        root.get_schedule().is_some_and(|schedule| schedule.is_enabled())
    } else {
        let parameters: Option<ManualRunParameters> = run.load_parameters(&engine.catalog).await?;
        root.is_active() && (is_live(root) || parameters.is_none_or(|parameters| !parameters.was_live))
    };
    Ok(root.definition().get_run_settings().build_policy(run, is_active))
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn manual_run_parameters() {
        crate::catalog::assert_stored_json::<super::ManualRunParameters>(r#"{"was_live":true}"#);
    }
}
