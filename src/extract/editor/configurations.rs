//! Finds, creates, updates and deletes configurations.

use futures::future::BoxFuture;

use super::edit::{Edit, Validation};
use super::lock::begin_locked_transaction;
use super::save;
use crate::auth::Caller;
use crate::catalog::{Catalog, Conn, Tx, check_version};
use crate::checkpoint;
use crate::data::AppliedDefinition;
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Result};
use crate::extract::configuration::{
    Configuration, ExtractConfigurationInput, ExtractConfigurationPatch, get_checkpoint_owner, queries,
};
use crate::revision::lock_definitions;

pub enum ConfigurationKey {
    /// Selects the caller's draft, or else the live configuration.
    Name(String),
    Id(i64),
}

enum WriteRequest {
    Create(ExtractConfigurationInput),
    Update { key: ConfigurationKey, patch: ExtractConfigurationPatch, expected_version: Option<i64> },
    Restore { id: i64, input: ExtractConfigurationInput, expected_version: Option<i64> },
}

#[derive(Clone)]
pub struct ConfigurationService {
    catalog: Catalog,
    stores: DataStoreRegistry,
}

impl ConfigurationService {
    pub(in crate::extract) fn new(catalog: Catalog, stores: DataStoreRegistry) -> Self {
        Self { catalog, stores }
    }

    pub async fn get_configuration(&self, caller: &Caller, key: &ConfigurationKey) -> Result<Configuration> {
        get_visible_configuration(&mut self.catalog.get_connection().await?, caller, key).await
    }

    /// Returns the submitted configuration that submitting `draft` would replace.
    pub async fn find_replaced_configuration(&self, draft: &Configuration) -> Result<Option<Configuration>> {
        queries::find_replaced(&mut self.catalog.get_connection().await?, draft).await
    }

    pub async fn create_configuration(
        &self,
        caller: &Caller,
        input: ExtractConfigurationInput,
    ) -> Result<Configuration> {
        self.write_configuration(caller, WriteRequest::Create(input)).await
    }

    pub async fn update_configuration(
        &self,
        caller: &Caller,
        key: ConfigurationKey,
        patch: ExtractConfigurationPatch,
        expected_version: Option<i64>,
    ) -> Result<Configuration> {
        self.write_configuration(caller, WriteRequest::Update { key, patch, expected_version }).await
    }

    /// `input` is the content of a revision of the configuration `id`.
    pub async fn restore_configuration(
        &self,
        caller: &Caller,
        id: i64,
        input: ExtractConfigurationInput,
        expected_version: Option<i64>,
    ) -> Result<Configuration> {
        self.write_configuration(caller, WriteRequest::Restore { id, input, expected_version }).await
    }

    /// Also deletes the schedule and the checkpoints. Fails while the configuration has an active run.
    pub async fn delete_configuration(
        &self,
        caller: &Caller,
        key: &ConfigurationKey,
        expected_version: Option<i64>,
    ) -> Result<()> {
        let mut tx = begin_locked_transaction(&self.catalog).await?;
        let configuration = get_visible_configuration(&mut tx, caller, key).await?;
        check_version(Configuration::KIND, &configuration.name, expected_version, configuration.version)?;
        save::delete_configuration(&mut tx, &configuration, &caller.subject).await?;
        tx.commit().await?;

        // A checkpoint can be large, so it is deleted without the lock of the definitions.
        let mut tx = self.catalog.begin().await?;
        checkpoint::delete_checkpoints(&mut tx, &get_checkpoint_owner(configuration.id)).await?;
        tx.commit().await
    }

    /// If the validation needs the source's schema, this rolls back, loads the schema and starts again, because a
    /// catalog transaction must not wait for a data store.
    fn write_configuration<'a>(
        &'a self,
        caller: &'a Caller,
        request: WriteRequest,
    ) -> BoxFuture<'a, Result<Configuration>> {
        Box::pin(async move {
            let mut schema = None;
            loop {
                let mut tx = begin_locked_transaction(&self.catalog).await?;
                let edit = match &request {
                    WriteRequest::Create(input) => Edit::for_create(&mut tx, caller, input).await?,
                    WriteRequest::Update { key, patch, expected_version } => {
                        let old = get_visible_configuration(&mut tx, caller, key).await?;
                        check_version(Configuration::KIND, &old.name, *expected_version, old.version)?;
                        Edit::for_update(&mut tx, caller, old, patch).await?
                    }
                    WriteRequest::Restore { id, input, expected_version } => {
                        Edit::for_restore(&mut tx, caller, *id, input, *expected_version).await?
                    }
                };
                match edit.validate(&mut tx, &self.stores, caller, schema.as_ref()).await? {
                    Validation::Passed => {
                        let (saved, _) = edit.save(&mut tx, &caller.subject).await?;
                        tx.commit().await?;
                        return Ok(saved);
                    }
                    Validation::NeedsSchema(source) => {
                        drop(tx);
                        let client = self.stores.open_store(&source.store_name).await;
                        schema = Some(source.load_schema(client).await);
                    }
                }
            }
        })
    }
}

/// Deletes the live configurations `names`, with their schedules and checkpoints. Drafts of them stay.
pub(crate) async fn delete_configurations(
    tx: &mut Tx,
    caller: &Caller,
    names: &[String],
) -> Result<Vec<AppliedDefinition>> {
    lock_definitions(tx).await?;
    let mut applied = Vec::new();
    for name in names {
        let Some(configuration) = queries::find_live(tx, name).await? else { continue };
        applied.push(save::delete_configuration(tx, &configuration, &caller.subject).await?);
        checkpoint::delete_checkpoints(tx, &get_checkpoint_owner(configuration.id)).await?;
    }
    Ok(applied)
}

/// Reports the draft of another caller as not found.
async fn get_visible_configuration(conn: &mut Conn, caller: &Caller, key: &ConfigurationKey) -> Result<Configuration> {
    let (configuration, key_text) = match key {
        ConfigurationKey::Id(id) => (queries::find_by_id(conn, *id).await?, id.to_string()),
        ConfigurationKey::Name(name) => match queries::find_draft(conn, &caller.subject, name).await? {
            Some(draft) => (Some(draft), name.clone()),
            None => (queries::find_live(conn, name).await?, name.clone()),
        },
    };
    let configuration = configuration
        .filter(|configuration| configuration.is_visible_to(caller))
        .ok_or_else(|| Error::not_found(Configuration::KIND, key_text))?;
    configuration.definition.require_structure_scope(caller)?;
    Ok(configuration)
}
