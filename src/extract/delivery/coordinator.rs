//! Moves deliveries through their states, and recovers those that a failure or a crash left unfinished. Every
//! recovery step is idempotent.

use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt};

use super::custom_names::publish_files;
use super::manifest::build_manifest;
use super::model::{Delivery, DeliveryDetails, DeliveryFile, DeliveryState, DeliveryStatus};
use super::naming::redact_file_name;
use super::queries;
use super::storage::DeliveryStorage;
use crate::catalog::{Catalog, JsonColumn};
use crate::checkpoint::{self, PreparedCheckpoint};
use crate::data::DateTime;
use crate::error::{Error, Result};
use crate::extract::configuration::{self, get_checkpoint_owner};
use crate::run::{Run, RunContext};

/// A write that was in flight when its run ended can still create a file, so the files of an abandoned delivery are
/// deleted a second time after this delay.
const SECOND_SWEEP_DELAY: TimeDelta = TimeDelta::minutes(1);
const MAX_CONCURRENT_DELETES: usize = 32;

/// The state that earlier attempts left. Load it, then verify that none of them is still active, then recover it.
pub struct UnfinishedDeliveries {
    deliveries: Vec<Delivery>,
    prepared_checkpoint: Option<PreparedCheckpoint>,
}

impl UnfinishedDeliveries {
    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty() && self.prepared_checkpoint.is_none()
    }

    pub fn retain_run(&mut self, run_id: i64) {
        self.deliveries.retain(|delivery| delivery.run_id == run_id);
        self.prepared_checkpoint.take_if(|checkpoint| checkpoint.run_id != run_id);
    }
}

#[derive(Clone)]
pub struct DeliveryCoordinator {
    catalog: Catalog,
    storage: DeliveryStorage,
}

impl DeliveryCoordinator {
    pub fn new(catalog: Catalog, storage: DeliveryStorage) -> Self {
        Self { catalog, storage }
    }

    /// Records a delivery in the state `Writing`. Call it before anything is written to the target.
    pub async fn begin_delivery(
        &self,
        cx: &RunContext,
        configuration_id: i64,
        details: DeliveryDetails,
    ) -> Result<Delivery> {
        let mut delivery = Delivery {
            id: 0,
            run_id: cx.run.id,
            configuration_id,
            state: JsonColumn(DeliveryState::Writing),
            completes_run_id: cx.run.id,
            details: JsonColumn(details),
            changed_at: DateTime::now().to_naive(),
        };
        let mut tx = self.catalog.begin().await?;
        cx.fence_and_save_progress(&mut tx).await?;
        delivery.id = queries::insert_delivery(&mut tx, &delivery).await?;
        tx.commit().await?;
        Ok(delivery)
    }

    /// The commit point: records `files`, and changes the state to `Complete`.
    pub async fn commit_delivery(
        &self,
        cx: &RunContext,
        delivery: &mut Delivery,
        files: &[DeliveryFile],
    ) -> Result<()> {
        let mut tx = self.catalog.begin().await?;
        cx.fence_and_save_progress(&mut tx).await?;
        queries::insert_files(&mut tx, files).await?;
        if !queries::update_state(&mut tx, delivery, DeliveryState::Complete).await? {
            return Err(Error::Stopped);
        }
        tx.commit().await?;
        delivery.state = JsonColumn(DeliveryState::Complete);
        Ok(())
    }

    /// Publishes the files and the manifest of a complete delivery, commits its checkpoint, and changes the state to `Done`.
    pub async fn finish_delivery(&self, delivery: &Delivery) -> Result<()> {
        if let Some(directory) = self.storage.open_target(&delivery.details.target).await? {
            let files = self.list_files(delivery).await?;
            if delivery.details.naming.has_hidden_files && !delivery.is_downloadable() {
                publish_files(&directory, delivery, &files).await?;
            }
            let manifest = build_manifest(&delivery.details.manifest_header, &files)?;
            directory.write_bytes(&delivery.details.naming.get_manifest_name(), manifest.into()).await?;
        }
        if let Some(checkpoint) = self.find_prepared_checkpoint(delivery.configuration_id).await?
            && checkpoint.metadata == delivery.get_checkpoint_metadata()
        {
            checkpoint.commit().await?;
        }
        self.update_state(delivery, DeliveryState::Done).await?;
        Ok(())
    }

    pub async fn are_all_files_delivered(&self, delivery: &Delivery) -> Result<bool> {
        Ok(self.list_files(delivery).await?.iter().all(|file| *file.status == DeliveryStatus::Delivered))
    }

    pub async fn load_unfinished(&self, configuration_id: i64) -> Result<UnfinishedDeliveries> {
        let prepared_checkpoint = self.find_prepared_checkpoint(configuration_id).await?;
        let mut conn = self.catalog.get_connection().await?;
        let deliveries = queries::list_unfinished_deliveries(&mut conn, configuration_id).await?;
        Ok(UnfinishedDeliveries { deliveries, prepared_checkpoint })
    }

    /// Finishes each complete delivery, and abandons the others. Returns a delivery that still awaits its import into
    /// D365, which only a run can do; its checkpoint stays prepared.
    pub async fn recover_deliveries(&self, unfinished: UnfinishedDeliveries) -> Result<Option<Delivery>> {
        let mut awaiting_import = None;
        for delivery in unfinished.deliveries {
            if delivery.is_awaiting_import() {
                awaiting_import = Some(delivery);
            } else if *delivery.state == DeliveryState::Complete && self.has_all_files(&delivery).await? {
                self.finish_delivery(&delivery).await?;
            } else {
                self.abandon_delivery(&delivery).await?;
            }
        }
        // The abort does nothing if `finish_delivery` has committed the checkpoint.
        if let (Some(checkpoint), None) = (unfinished.prepared_checkpoint, &awaiting_import) {
            checkpoint.abort().await?;
        }
        Ok(awaiting_import)
    }

    /// Deletes the abandoned deliveries whose second sweep is due, with their files.
    pub async fn sweep_abandoned_deliveries(&self) -> Result<()> {
        let cutoff = DateTime::now().to_naive() - SECOND_SWEEP_DELAY;
        let due = queries::list_deliveries_abandoned_before(&mut self.catalog.get_connection().await?, cutoff).await?;
        for delivery in due {
            // Updates `changed_at`, which delays the retry if the delete fails.
            self.update_state(&delivery, DeliveryState::Abandoned).await?;
            self.delete_files(&delivery).await?;
            let mut tx = self.catalog.begin().await?;
            queries::delete_delivery(&mut tx, delivery.id).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Deletes the run's downloads and undelivered files. Files that were delivered to a data store stay.
    pub async fn purge_run_files(&self, run: &Run) -> Result<()> {
        let deliveries = queries::list_run_deliveries(&mut self.catalog.get_connection().await?, run.id).await?;
        for delivery in deliveries {
            let state = *delivery.state;
            if state == DeliveryState::Complete && !run.dry_run && self.has_configuration(&delivery).await? {
                return Err(Error::failed("The run's delivery is unfinished, and the extract's next run needs it."));
            }
            if delivery.is_downloadable() || matches!(state, DeliveryState::Writing | DeliveryState::Abandoned) {
                self.delete_files(&delivery).await?;
            }
        }
        Ok(())
    }

    async fn has_configuration(&self, delivery: &Delivery) -> Result<bool> {
        let mut conn = self.catalog.get_connection().await?;
        Ok(configuration::queries::find_by_id(&mut conn, delivery.configuration_id).await?.is_some())
    }

    /// Returns false if the target data store was deleted or points elsewhere now. If the manifest exists, a consumer
    /// may already have removed files, so they are not checked.
    async fn has_all_files(&self, delivery: &Delivery) -> Result<bool> {
        let directory = match self.storage.open_target(&delivery.details.target).await {
            Ok(Some(directory)) => directory,
            Ok(None) => return Ok(true),
            Err(Error::NotFound(_)) => return Ok(false),
            Err(error) => return Err(error),
        };
        let naming = &delivery.details.naming;
        if !directory.list_files(&naming.get_manifest_name()).await?.is_empty() {
            return Ok(true);
        }
        let sorted_names = directory.list_files(&naming.get_file_prefix()).await?;
        let exists = |name: &String| sorted_names.binary_search(name).is_ok();
        let files = self.list_files(delivery).await?;
        if !naming.has_hidden_files {
            return Ok(files.iter().all(|file| exists(&file.name)));
        }
        // A consumer may have read and removed any published file, so one file is enough to identify the directory.
        for file in &files {
            if exists(&naming.get_hidden_name(file.number)) || directory.has_file(&file.name).await? {
                return Ok(true);
            }
        }
        Ok(files.is_empty())
    }

    /// If the files cannot be deleted now, `sweep_abandoned_deliveries` retries.
    async fn abandon_delivery(&self, delivery: &Delivery) -> Result<()> {
        if self.update_state(delivery, DeliveryState::Abandoned).await?
            && let Err(error) = self.delete_files(delivery).await
        {
            tracing::warn!(
                code = error.get_api_code(),
                run_id = delivery.run_id,
                "cannot remove an extract's files yet"
            );
        }
        Ok(())
    }

    /// Finds the files by listing the directory, since the catalog records them only at the commit.
    async fn delete_files(&self, delivery: &Delivery) -> Result<()> {
        let directory = match self.storage.open_target(&delivery.details.target).await {
            Ok(Some(directory)) => directory,
            Ok(None) | Err(Error::NotFound(_)) => return Ok(()),
            Err(error) => return Err(error),
        };
        let naming = &delivery.details.naming;
        let mut names = directory.list_files(&naming.prefix).await?;
        if naming.has_hidden_files {
            names.extend(directory.list_files(&naming.get_file_prefix()).await?);
        }
        names.retain(|name| naming.matches_file_name(name));
        let directory = &directory;
        let delete_file = |name: String| async move {
            directory.delete_file(&name).await.map_err(|error| redact_file_name(error, &name))
        };
        futures::stream::iter(names).map(Ok).try_for_each_concurrent(MAX_CONCURRENT_DELETES, delete_file).await
    }

    /// Returns false if the stored state is no longer `delivery.state`.
    async fn update_state(&self, delivery: &Delivery, new_state: DeliveryState) -> Result<bool> {
        let mut tx = self.catalog.begin().await?;
        let is_updated = queries::update_state(&mut tx, delivery, new_state).await?;
        tx.commit().await?;
        Ok(is_updated)
    }

    async fn list_files(&self, delivery: &Delivery) -> Result<Vec<DeliveryFile>> {
        queries::list_files(&mut self.catalog.get_connection().await?, delivery.id).await
    }

    async fn find_prepared_checkpoint(&self, configuration_id: i64) -> Result<Option<PreparedCheckpoint>> {
        checkpoint::find_prepared_checkpoint(&self.catalog, &get_checkpoint_owner(configuration_id)).await
    }
}
