//! The API's view of deliveries: the files of a run, their download, and the manual resolution of D365 imports.

use std::sync::Arc;

use super::model::{DeliveryFile, DeliveryState, DeliveryStatus};
use super::queries;
use super::storage::DeliveryStorage;
use crate::auth::Caller;
use crate::catalog::{Catalog, JsonColumn};
use crate::connector::files::FileDownload;
use crate::error::{Error, Result};
use crate::run::{Run, RunKind, RunService};

pub struct RunFile {
    pub file: DeliveryFile,
    /// The run that wrote the file. Its row scopes protect the file.
    pub run: Arc<Run>,
    /// See `Delivery::find_download_path`.
    pub download_path: Option<String>,
}

#[derive(Clone)]
pub struct DeliveryService {
    catalog: Catalog,
    runs: RunService,
    storage: DeliveryStorage,
}

impl DeliveryService {
    pub(in crate::extract) fn new(catalog: Catalog, runs: RunService, storage: DeliveryStorage) -> Self {
        Self { catalog, runs, storage }
    }

    pub fn is_download_store(&self, store_name: &str) -> bool {
        self.storage.is_download_store(store_name)
    }

    /// Checks no permission: verify a `DownloadSignature` first.
    pub async fn open_download(&self, path: &str) -> Result<FileDownload> {
        let file_name = path.split('/').next().unwrap_or(path);
        let download = self.storage.open_downloads().await?.download_file(file_name).await?;
        download.ok_or_else(|| Error::NotFound("The file is no longer kept. Run the extract again.".into()))
    }

    /// Returns the files of earlier runs that `run` sent to D365, followed by its own.
    pub async fn list_run_files(&self, run: &Arc<Run>) -> Result<Vec<RunFile>> {
        let mut run_files = self.list_resent_files(run.id).await?;
        let mut conn = self.catalog.get_connection().await?;
        for delivery in queries::list_run_deliveries(&mut conn, run.id).await? {
            if *delivery.state == DeliveryState::Done || delivery.is_awaiting_import() {
                for file in queries::list_files(&mut conn, delivery.id).await? {
                    run_files.push(RunFile {
                        download_path: delivery.find_download_path(&file),
                        file,
                        run: run.clone(),
                    });
                }
            }
        }
        Ok(run_files)
    }

    async fn list_resent_files(&self, run_id: i64) -> Result<Vec<RunFile>> {
        let sent_files = queries::list_files_sent_by(&mut self.catalog.get_connection().await?, run_id).await?;
        let mut run_files = Vec::new();
        for files in sent_files.chunk_by(|left, right| left.delivery_id == right.delivery_id) {
            let writer_id =
                queries::get_run_id(&mut self.catalog.get_connection().await?, files[0].delivery_id).await?;
            if writer_id == run_id {
                continue;
            }
            let writer = self.runs.get_run(writer_id).await?;
            for file in files {
                run_files.push(RunFile {
                    file: file.clone(),
                    run: writer.clone(),
                    download_path: Some(file.name.clone()),
                });
            }
        }
        Ok(run_files)
    }

    /// Returns the file name of the run's manifest, if the server keeps it for download.
    pub async fn find_downloadable_manifest(&self, run_id: i64) -> Result<Option<String>> {
        let deliveries = queries::list_run_deliveries(&mut self.catalog.get_connection().await?, run_id).await?;
        let done =
            deliveries.iter().find(|delivery| *delivery.state == DeliveryState::Done && delivery.is_downloadable());
        Ok(done.map(|delivery| delivery.details.naming.get_manifest_name()))
    }

    /// Records the caller's statement of whether D365 has imported a file of `run`.
    pub async fn resolve_delivery(
        &self,
        caller: &Caller,
        run: &Arc<Run>,
        file_name: &str,
        is_delivered: bool,
    ) -> Result<()> {
        run.require_row_access(caller)?;
        let mut run_files = self.list_run_files(run).await?.into_iter();
        let Some(RunFile { mut file, .. }) = run_files.find(|run_file| run_file.file.name == file_name) else {
            return Err(Error::NotFound(format!("Run {} has no file \"{file_name}\".", run.id)));
        };
        let old_status = *file.status;
        let can_resolve = match old_status {
            _ if run.dry_run => false,
            DeliveryStatus::Unknown => true,
            // The user has imported the file by hand.
            DeliveryStatus::NotSent | DeliveryStatus::Failed => is_delivered,
            DeliveryStatus::Delivered => false,
        };
        if can_resolve {
            file.status = JsonColumn(if is_delivered { DeliveryStatus::Delivered } else { DeliveryStatus::NotSent });
            let mut tx = self.catalog.begin().await?;
            RunService::require_no_active_run(&mut tx, RunKind::Extract, &run.subject_key).await?;
            if queries::update_file(&mut tx, &file, old_status).await? {
                return tx.commit().await;
            }
        }
        Err(Error::invalid_field(
            "fileName",
            "The deliveryStatus of this file is known, so there is nothing to resolve.",
        ))
    }
}
