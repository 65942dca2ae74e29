//! Extracts: exports of one table to files, Kafka or Dynamics 365.
//!
//! Each module imports only from those above it:
//! - `configuration`: the stored definitions, and the validation that needs no source table.
//! - `plan`: binds a configuration to its source table.
//! - `editor`: saves definitions, after validating them by planning them.
//! - `delivery`: writes rows to the targets, and tracks each delivery in the catalog.
//! - `execute`: starts runs, and executes them from the source to the commit.

mod configuration;
mod delivery;
mod editor;
mod execute;
mod plan;

use std::sync::Arc;

pub use configuration::queries::{list_by_id as list_configurations_by_id, list_live as list_live_configurations};
pub use configuration::{
    BalanceQuery, Configuration, ConfigurationFilter, D365Config, DimensionSet, ExtractConfigurationInput,
    ExtractConfigurationPatch, ExtractQuery, ExtractStatus, ExtractType, NamedResource, Settings, UploadSpace,
    Versioned, list_store_usages,
};
use delivery::DeliveryStorage;
pub use delivery::{
    DeliveryService, DeliveryStatus, DownloadLocation, DownloadSignature, RunFile, build_download_url, encode_file_name,
};
pub use editor::{
    ConfigurationKey, ConfigurationService, ExtractDocument, ResourceService, apply_document, export_document,
};
pub(crate) use editor::{delete_configurations, delete_resources};
use execute::ExtractJob;
pub use execute::{ExtractRunRequest, ExtractRunService};

use crate::catalog::Catalog;
use crate::data_store::DataStoreRegistry;
use crate::run::{Job, RunKind, RunService};

/// The entry points of this module.
#[derive(Clone)]
pub struct ExtractServices {
    pub configurations: ConfigurationService,
    pub resources: ResourceService,
    pub runs: ExtractRunService,
    pub deliveries: DeliveryService,
    job: Arc<dyn Job>,
}

impl ExtractServices {
    pub fn new(catalog: Catalog, runs: RunService, stores: DataStoreRegistry, downloads: DownloadLocation) -> Self {
        let storage = DeliveryStorage::new(stores.clone(), downloads);
        Self {
            configurations: ConfigurationService::new(catalog.clone(), stores.clone()),
            resources: ResourceService::new(catalog.clone(), stores.clone()),
            runs: ExtractRunService::new(catalog.clone(), runs.clone(), stores.clone(), storage.clone()),
            deliveries: DeliveryService::new(catalog.clone(), runs.clone(), storage.clone()),
            job: Arc::new(ExtractJob::new(catalog, runs, stores, storage)),
        }
    }

    pub fn create_jobs(&self) -> Vec<(RunKind, Arc<dyn Job>)> {
        vec![(RunKind::Extract, self.job.clone())]
    }
}
