//! Operations that span the kinds of definition: export, apply, restore, and what uses what. Nothing here depends on a
//! GraphQL request, so commands and jobs can call it too.

mod apply;
mod data_store;
mod document;
mod export;
mod live_transfers;
mod prune;
mod restore;
mod usage;
pub(crate) mod variables;
mod webhook;

pub(crate) use apply::{ApplyOptions, apply_document};
pub(crate) use data_store::{delete_data_store, save_data_store};
pub(crate) use document::Document;
pub(crate) use export::export_document;
pub(crate) use restore::{get_readable_revision, restore_revision};
pub(crate) use webhook::{delete_webhook, save_webhook};

use crate::catalog::Catalog;
use crate::data_store::DataStoreRegistry;
use crate::extract::ExtractServices;
use crate::transfer::Transfers;
use crate::transfer::execute::TransferEngine;
use crate::transform::TransformServices;
use crate::webhook::Webhooks;

/// The catalog, and the service that owns each kind of definition.
#[derive(Clone, Copy)]
pub(crate) struct Registries<'a> {
    pub catalog: &'a Catalog,
    pub stores: &'a DataStoreRegistry,
    pub transfers: &'a Transfers,
    pub engine: &'a TransferEngine,
    pub transforms: &'a TransformServices,
    pub extracts: &'a ExtractServices,
    pub webhooks: &'a Webhooks,
}
