//! Opens the targets of deliveries: directories and Kafka clusters.

use std::path::PathBuf;
use std::sync::Arc;

use super::model::DeliveryTarget;
use crate::connector::files::FileStore;
use crate::connector::kafka::Kafka;
use crate::data::is_same_name;
use crate::data_store::{DataStoreRegistry, StoreClient};
use crate::error::{Error, Result};
use crate::extract::configuration::ResolvedConfiguration;

/// Where the server keeps files for download.
pub enum DownloadLocation {
    Directory(PathBuf),
    /// The name of a directory or S3 data store, which several nodes can share.
    Store(String),
}

#[derive(Clone)]
pub struct DeliveryStorage {
    stores: DataStoreRegistry,
    download_location: Arc<DownloadLocation>,
}

impl DeliveryStorage {
    pub fn new(stores: DataStoreRegistry, download_location: DownloadLocation) -> Self {
        Self { stores, download_location: Arc::new(download_location) }
    }

    pub fn is_download_store(&self, store_name: &str) -> bool {
        matches!(&*self.download_location, DownloadLocation::Store(name) if is_same_name(name, store_name))
    }

    /// Returns None for Kafka, which has no files.
    pub async fn open_target(&self, target: &DeliveryTarget) -> Result<Option<FileStore>> {
        match target {
            DeliveryTarget::Kafka => Ok(None),
            DeliveryTarget::Store(name) => self.open_file_store(name).await.map(Some),
            DeliveryTarget::Downloads | DeliveryTarget::D365 => self.open_downloads().await.map(Some),
        }
    }

    pub async fn open_downloads(&self) -> Result<FileStore> {
        match &*self.download_location {
            DownloadLocation::Directory(path) => FileStore::from_directory(path),
            DownloadLocation::Store(name) => self.open_file_store(name).await,
        }
    }

    pub async fn open_kafka(&self, configuration: &ResolvedConfiguration) -> Result<Arc<Kafka>> {
        let target_name = configuration.find_target_name().unwrap_or_default();
        match self.stores.open_store(target_name).await? {
            StoreClient::Kafka(kafka) => Ok(kafka),
            _ => {
                let message = format!("The data store \"{target_name}\" is no longer a Kafka store.");
                Err(Error::invalid_field("targetName", message))
            }
        }
    }

    /// Returns `NotFound` if the data store does not exist, or does not hold files.
    pub async fn open_file_store(&self, store_name: &str) -> Result<FileStore> {
        match self.stores.open_store(store_name).await? {
            StoreClient::Files(file_store) => Ok(FileStore::clone(&file_store)),
            _ => Err(Error::NotFound(format!("The data store \"{store_name}\" is not a directory or an S3 prefix."))),
        }
    }
}
