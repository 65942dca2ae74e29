//! Imports the files of a delivery into D365. The import is not idempotent, so a file is marked `Unknown` before it is
//! sent, and is sent again only when it is known not to be imported.

use std::time::Duration;

use super::model::{Delivery, DeliveryFile, DeliveryStatus};
use super::naming::redact_file_name;
use super::queries;
use super::storage::DeliveryStorage;
use crate::catalog::{Catalog, JsonColumn};
use crate::connector::d365::{D365, EnqueueOutcome, ImportOutcome, Upload};
use crate::data_store::{DataStoreRegistry, StoreClient};
use crate::error::{Error, Result};
use crate::extract::configuration::{D365Config, ResolvedConfiguration, UploadSpace};
use crate::limits::D365_IMPORT_TIMEOUT;
use crate::run::{RunContext, RunPhase};

const JOURNAL_ENTITY: &str = "General journal";

pub struct D365Importer<'a> {
    pub cx: &'a RunContext,
    pub catalog: &'a Catalog,
    pub stores: &'a DataStoreRegistry,
    pub storage: &'a DeliveryStorage,
    /// The configuration of the current run, which may differ from that of the run that wrote the files.
    pub configuration: &'a ResolvedConfiguration,
    pub delivery: &'a Delivery,
}

impl D365Importer<'_> {
    /// Imports the remaining files in order, and fails at the first that is not imported.
    pub async fn import_files(&self) -> Result<()> {
        let mut files = queries::list_files(&mut self.catalog.get_connection().await?, self.delivery.id).await?;
        files.retain(|file| *file.status != DeliveryStatus::Delivered);
        if files.is_empty() {
            return Ok(());
        }
        self.cx.update_progress(|progress| progress.phase = Some(RunPhase::Delivering));
        let client = match self.configuration.find_target_name_for(UploadSpace::D365) {
            Some(name) => Some(self.stores.open_store(name).await?),
            None => None,
        };
        let (Some(StoreClient::D365(d365)), Some(config)) = (client, &self.configuration.d365_config) else {
            return Err(Error::failed(format!(
                "Run {} has files that D365 has not imported, but this extract no longer delivers to D365. Call \
                 resolveDelivery for each of them.",
                self.delivery.run_id
            )));
        };
        for mut file in files {
            if *file.status != DeliveryStatus::Unknown {
                self.send_file(&d365, config, &mut file).await?;
            }
            self.poll_import_status(&d365, &mut file).await?;
            self.require_imported(&file)?;
            self.cx.update_progress(|progress| progress.counts.inserted.0 += file.record_count);
        }
        Ok(())
    }

    async fn send_file(&self, d365: &D365, config: &D365Config, file: &mut DeliveryFile) -> Result<()> {
        let content = self.storage.open_downloads().await?.read_bytes(&file.name).await;
        let content = content.map_err(|error| redact_file_name(error, &file.name))?.ok_or_else(|| {
            Error::failed(
                "A file for D365 is not among this server's downloads. All nodes need the same --download-store.",
            )
        })?;
        self.cx.check_stop()?;
        self.mark_as_sending(file).await?;

        let upload = Upload {
            activity_id: &config.recurring_integration_id,
            entity: JOURNAL_ENTITY,
            company: config.company.as_deref(),
            file_name: &file.name,
            body: content.into(),
        };
        let outcome = self.cx.run_until_stopped(async { Ok(d365.enqueue(&upload).await) }).await?;
        let is_outage = matches!(outcome, EnqueueOutcome::NotSent(Error::Unavailable(_)));
        match outcome {
            EnqueueOutcome::Accepted { message_id } => file.message_id = Some(message_id),
            EnqueueOutcome::Unknown(error) => file.delivery_error = Some(error.to_client_message()),
            EnqueueOutcome::NotSent(error) => {
                file.status = JsonColumn(DeliveryStatus::NotSent);
                file.delivery_error = Some(error.to_client_message());
            }
        }
        self.save_outcome(file).await?;
        if is_outage {
            return Err(self.build_outage_error(file, "sends it again"));
        }
        Ok(())
    }

    /// Stores the status `Unknown`, with fencing, so that a crash during the send cannot cause a second import.
    async fn mark_as_sending(&self, file: &mut DeliveryFile) -> Result<()> {
        let old_status = std::mem::replace(&mut file.status.0, DeliveryStatus::Unknown);
        file.sent_by_run_id = Some(self.cx.run.id);
        file.message_id = None;
        file.delivery_error = None;
        let mut tx = self.catalog.begin().await?;
        self.cx.fence_and_save_progress(&mut tx).await?;
        if !queries::update_file(&mut tx, file, old_status).await? {
            return Err(Error::Stopped);
        }
        tx.commit().await
    }

    /// Does nothing for a file without a message id. Polls only once for a file that an earlier run sent.
    async fn poll_import_status(&self, d365: &D365, file: &mut DeliveryFile) -> Result<()> {
        let Some(message_id) = &file.message_id else { return Ok(()) };
        let timeout = if file.sent_by_run_id == Some(self.cx.run.id) { D365_IMPORT_TIMEOUT } else { Duration::ZERO };
        let outcome = self.cx.run_until_stopped(async { Ok(d365.wait_for_import(message_id, timeout).await) }).await?;
        let is_outage = matches!(outcome, ImportOutcome::Unknown(Error::Unavailable(_)));
        let (status, error_text) = match outcome {
            ImportOutcome::Imported => (DeliveryStatus::Delivered, None),
            ImportOutcome::Failed(error_text) => (DeliveryStatus::Failed, Some(error_text)),
            ImportOutcome::Unknown(Error::BadRows { message, detail: Some(detail), .. }) => {
                (DeliveryStatus::Unknown, Some(format!("{message} {detail}")))
            }
            ImportOutcome::Unknown(error) => (DeliveryStatus::Unknown, Some(error.to_client_message())),
        };
        file.status = JsonColumn(status);
        file.delivery_error = error_text.map(|text| text.replace('\0', ""));
        self.save_outcome(file).await?;
        if is_outage {
            return Err(self.build_outage_error(file, "asks for its status again, unless resolveDelivery is called"));
        }
        Ok(())
    }

    /// Updates a file whose stored status is `Unknown`. There is no fencing, because D365's answer is true even if
    /// this attempt has been taken over.
    async fn save_outcome(&self, file: &DeliveryFile) -> Result<()> {
        let mut tx = self.catalog.begin().await?;
        queries::update_file(&mut tx, file, DeliveryStatus::Unknown).await?;
        tx.commit().await
    }

    fn build_outage_error(&self, file: &DeliveryFile, next_step: &str) -> Error {
        let cause = file.delivery_error.as_deref().unwrap_or_default();
        Error::unavailable(format!(
            "D365 has not imported {}. The next run {next_step}. {cause}",
            self.describe_file(file)
        ))
    }

    fn require_imported(&self, file: &DeliveryFile) -> Result<()> {
        let label = self.describe_file(file);
        let message = match *file.status {
            DeliveryStatus::Delivered => return Ok(()),
            DeliveryStatus::Unknown => {
                format!("D365 may or may not have imported {label}. Look for it there, then call resolveDelivery.")
            }
            DeliveryStatus::Failed => {
                format!("D365 could not import {label}: see its deliveryError. The next run sends it again.")
            }
            DeliveryStatus::NotSent => {
                let cause = file.delivery_error.as_deref().unwrap_or_default();
                format!("D365 did not accept {label}. The next run sends it again. {cause}")
            }
        };
        Err(Error::failed(message))
    }

    /// Identifies the file by its number, since its name can contain a row value.
    fn describe_file(&self, file: &DeliveryFile) -> String {
        format!("file {} of run {}", file.number + 1, self.delivery.run_id)
    }
}
