//! Starts runs, and reads and sets cursors, on behalf of a caller.

use std::sync::Arc;

use serde_json::Value as JsonValue;

use super::spec::ExtractRunSpec;
use super::state::open_checkpoint_store;
use crate::auth::Caller;
use crate::catalog::{Catalog, Conn};
use crate::data::{DateTime, Json, Value};
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Problems, Result};
use crate::extract::configuration::{Configuration, queries, validation};
use crate::extract::delivery::{DeliveryCoordinator, DeliveryStorage};
use crate::extract::editor::ConfigurationKey;
use crate::run::{NewRun, Run, RunKind, RunService};

pub struct ExtractRunRequest {
    pub key: ConfigurationKey,
    pub parameters: Option<Json>,
    pub as_of: Option<DateTime>,
    pub dry_run: bool,
}

#[derive(Clone)]
pub struct ExtractRunService {
    catalog: Catalog,
    runs: RunService,
    stores: DataStoreRegistry,
    coordinator: DeliveryCoordinator,
}

impl ExtractRunService {
    pub(in crate::extract) fn new(
        catalog: Catalog,
        runs: RunService,
        stores: DataStoreRegistry,
        storage: DeliveryStorage,
    ) -> Self {
        Self { coordinator: DeliveryCoordinator::new(catalog.clone(), storage), catalog, runs, stores }
    }

    /// Queues a run. The dry run of a draft is visible only to the caller.
    pub async fn start_run(&self, caller: &Caller, request: ExtractRunRequest) -> Result<Arc<Run>> {
        let mut conn = self.catalog.get_connection().await?;
        let configuration = get_runnable_configuration(&mut conn, caller, &request.key, request.dry_run).await?;
        let as_of = request.as_of.unwrap_or_else(DateTime::now);
        let mut spec = ExtractRunSpec::from_configuration(&mut conn, &configuration, as_of).await?;
        let row_scopes = spec.configuration.get_row_scopes();
        caller.require_scopes(&row_scopes)?;

        let mut problems = Problems::default();
        spec.set_parameters(request.parameters, &mut problems);
        if configuration.is_draft() {
            configuration.definition.require_structure_scope(caller)?;
            validation::validate_syntax(&spec.configuration, &mut problems);
            validation::validate_run_settings(&mut conn, &self.stores, &spec.configuration, &mut problems).await?;
        }
        drop(conn);
        problems.into_result()?;
        // Drafts and parameters have not been validated against the source table yet.
        if configuration.is_draft() || !spec.parameters.is_empty() {
            spec.plan_run(&self.stores).await?;
        }

        let new_run = NewRun {
            dry_run: request.dry_run,
            selection_key: spec.get_selection_key(),
            owner: configuration.draft_owner.clone(),
            parameters: serde_json::to_value(spec)?,
            row_scopes,
            ..NewRun::new(RunKind::Extract, &configuration.name, configuration.get_subject_key(), &caller.subject)
        };
        self.runs.start_run(new_run).await
    }

    /// Returns the lowest value that the next run reads. None if it reads all rows.
    pub async fn get_cursor(&self, caller: &Caller, configuration: &Configuration) -> Result<Option<JsonValue>> {
        // A draft shows the cursor of the configuration that it would replace, so it needs that one's scopes too.
        if configuration.is_draft() {
            let replaced = queries::find_replaced(&mut self.catalog.get_connection().await?, configuration).await?;
            if let Some(replaced) = replaced {
                self.find_cursor(caller, &replaced).await?;
            }
        }
        self.find_cursor(caller, configuration).await
    }

    async fn find_cursor(&self, caller: &Caller, configuration: &Configuration) -> Result<Option<JsonValue>> {
        if !configuration.definition.settings.incremental {
            return Ok(None);
        }
        let load_cursor = async {
            let spec = self.load_authorized_spec(caller, configuration).await?;
            let (checkpoints, _) = open_checkpoint_store(&self.catalog, &self.stores, &spec).await?;
            checkpoints.get_cursor()
        };
        match load_cursor.await {
            // A draft or an ended configuration may refer to a data store or resource that does not exist.
            Err(Error::NotFound(_) | Error::InvalidInput(_)) => Ok(None),
            result => result,
        }
    }

    /// Replaces the checkpoint, so that the next run delivers all rows from `value` on, or all rows if it is None.
    pub async fn set_cursor(&self, caller: &Caller, name: &str, value: Option<JsonValue>) -> Result<Configuration> {
        let configuration = get_live_configuration(&mut self.catalog.get_connection().await?, caller, name).await?;
        configuration.definition.require_structure_scope(caller)?;
        let spec = self.load_authorized_spec(caller, &configuration).await?;
        let settings = spec.configuration.settings();
        let resets_delivered_groups = value.is_none() && settings.hold_late_data_until_new_group_is_found;
        if !settings.incremental && !resets_delivered_groups {
            let message = format!("The extract \"{name}\" is not incremental, so it has no cursor.");
            return Err(Error::invalid_field("name", message));
        }
        if let Some(value) = &value {
            self.validate_cursor_value(&spec, value).await?;
        }

        let unfinished = self.coordinator.load_unfinished(configuration.id).await?;
        let subject_key = configuration.get_subject_key();
        RunService::require_no_active_run(&mut self.catalog.begin().await?, RunKind::Extract, &subject_key).await?;
        if self.coordinator.recover_deliveries(unfinished).await?.is_some() {
            let message = "An earlier run's delivery to D365 is unfinished. Run the extract first.";
            return Err(Error::invalid_field("name", message));
        }
        let (checkpoints, _) = open_checkpoint_store(&self.catalog, &self.stores, &spec).await?;
        checkpoints.set_cursor(value.as_ref()).await?;
        Ok(configuration)
    }

    async fn validate_cursor_value(&self, spec: &ExtractRunSpec, value: &JsonValue) -> Result<()> {
        let (_, plan) = spec.plan_run(&self.stores).await?;
        if let Some(incremental) = &plan.incremental {
            let column = &plan.select.columns[incremental.cursor_index];
            let converted = column.to_comparable(Value::from_json(value));
            converted.map_err(|error| Error::invalid_field("value", error.format_for_field(&column.name)))?;
        }
        Ok(())
    }

    /// Fails unless `caller` may see values of the source table, such as the cursor.
    async fn load_authorized_spec(&self, caller: &Caller, configuration: &Configuration) -> Result<ExtractRunSpec> {
        let mut conn = self.catalog.get_connection().await?;
        let spec = ExtractRunSpec::from_configuration(&mut conn, configuration, DateTime::now()).await?;
        caller.require_scopes(&spec.configuration.get_row_scopes())?;
        Ok(spec)
    }
}

/// A name selects the live configuration, or for a dry run the caller's draft if there is one.
async fn get_runnable_configuration(
    conn: &mut Conn,
    caller: &Caller,
    key: &ConfigurationKey,
    is_dry_run: bool,
) -> Result<Configuration> {
    let id = match key {
        ConfigurationKey::Id(id) => *id,
        ConfigurationKey::Name(name) => {
            return match queries::find_draft(conn, &caller.subject, name).await? {
                Some(draft) if is_dry_run => Ok(draft),
                _ => get_live_configuration(conn, caller, name).await,
            };
        }
    };
    let configuration = queries::find_by_id(conn, id).await?.filter(|found| found.is_visible_to(caller));
    let configuration = configuration.ok_or_else(|| Error::not_found(Configuration::KIND, id))?;
    let name = &configuration.name;
    if configuration.is_draft() && !is_dry_run {
        let message = format!("The id is that of a draft of \"{name}\", which allows only dry runs. Submit it first.");
        return Err(Error::invalid_field("id", message));
    }
    if !configuration.is_draft() && configuration.definition.has_ended() {
        return Err(Error::invalid_field(
            "id",
            format!("The extract \"{name}\" cannot run, since its endDate has passed."),
        ));
    }
    Ok(configuration)
}

async fn get_live_configuration(conn: &mut Conn, caller: &Caller, name: &str) -> Result<Configuration> {
    if let Some(configuration) = queries::find_live(conn, name).await? {
        return Ok(configuration);
    }
    if queries::find_draft(conn, &caller.subject, name).await?.is_some() {
        let message = format!("The extract \"{name}\" is only a draft, which allows only dry runs. Submit it first.");
        return Err(Error::invalid_field("name", message));
    }
    Err(Error::NotFound(format!("There is no submitted extract configuration \"{name}\" that has not ended.")))
}
