//! Decides the timeout of an extract's run, and whether it may be retried.

use super::spec::{ExtractRunSpec, parse_subject_id};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::extract::configuration::queries;
use crate::run::{Run, RunPolicy};

/// An extract that has been deleted, has ended or whose schedule is disabled is not retried. Nor is a manual run whose
/// configuration has changed, since its retry would use the old one.
pub(super) async fn load_run_policy(catalog: &Catalog, run: &Run) -> Result<RunPolicy> {
    let configuration = queries::find_by_id(&mut catalog.get_connection().await?, parse_subject_id(run)?).await?;
    let Some(configuration) = configuration else { return Ok(RunPolicy::default()) };
    let definition = &*configuration.definition;
    let spec = ExtractRunSpec::from_run(catalog, run).await?;
    let is_active = if run.is_scheduled() {
        configuration.get_schedule().is_some_and(|schedule| schedule.is_enabled())
    } else {
        definition.has_same_output(&spec.configuration.definition)
    };
    let policy = definition.get_run_settings().build_policy(run, is_active && !definition.has_ended());
    Ok(RunPolicy { selection_key: spec.get_selection_key(), ..policy })
}
