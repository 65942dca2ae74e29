//! The steps and options of one test or rerun.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::integration_table::{RecordState, TableDefinition, TransformStep};

/// Steps and options that replace the table's own. They are stored in the parameters of runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepOverrides {
    steps: Option<Vec<TransformStep>>,
    log_overwrites: Option<bool>,
    #[serde(default)]
    pub(super) start_from: RecordState,
}

impl StepOverrides {
    /// For a test. By default, a test of the table's own steps starts from the inserted state, as a rerun does. A test of
    /// other `steps` starts from the stored state, and so shows the effect of appending them.
    pub fn new(
        steps: Option<Vec<TransformStep>>,
        log_overwrites: Option<bool>,
        start_from: Option<RecordState>,
    ) -> Self {
        let default_state = if steps.is_some() { RecordState::Stored } else { RecordState::Inserted };
        Self { steps, log_overwrites, start_from: start_from.unwrap_or(default_state) }
    }

    /// Returns the steps in `parameters_json`, which belongs to a table test or a rerun.
    pub fn parse_run_steps(parameters_json: &str) -> Result<Option<Vec<TransformStep>>> {
        #[derive(Deserialize)]
        struct Parameters {
            #[serde(rename = "trial")]
            overrides: StepOverrides,
        }
        Ok(serde_json::from_str::<Parameters>(parameters_json)?.overrides.steps)
    }

    pub(super) fn apply_to(&self, mut table: TableDefinition) -> TableDefinition {
        if let Some(steps) = &self.steps {
            table.settings.transform_steps.clone_from(steps);
        }
        if let Some(log_overwrites) = self.log_overwrites {
            table.settings.log_transform_overwrites = log_overwrites;
        }
        table
    }
}
