//! The services and the per-request state that resolvers can access.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use async_graphql::Context;
use async_graphql::dataloader::DataLoader;
use elsa::sync::FrozenVec;

use super::loaders::CatalogLoader;
use super::memory::ResponseMeter;
use super::schema::SelectionPlans;
use crate::auth::{Caller, Scope, SecretKey};
use crate::catalog::Catalog;
use crate::data_store::DataStoreRegistry;
use crate::definitions::Registries;
use crate::error::Result;
use crate::extract::ExtractServices;
use crate::limits::MAX_LISTED_PROBLEMS;
use crate::revision::ChangeFeed;
use crate::run::RunService;
use crate::transfer::execute::TransferEngine;
use crate::transfer::{TransferSnapshot, Transfers};
use crate::transform::TransformServices;
use crate::webhook::Webhooks;

pub(crate) struct Services {
    pub catalog: Catalog,
    pub secret_key: SecretKey,
    pub runs: RunService,
    pub stores: DataStoreRegistry,
    pub transfers: Transfers,
    pub engine: TransferEngine,
    pub transforms: TransformServices,
    pub extracts: ExtractServices,
    pub webhooks: Webhooks,
    pub definition_changes: ChangeFeed,
}

impl Services {
    pub(super) fn as_registries(&self) -> Registries<'_> {
        let Self { catalog, stores, transfers, engine, transforms, extracts, webhooks, .. } = self;
        Registries { catalog, stores, transfers, engine, transforms, extracts, webhooks }
    }
}

/// The state of one request, or of one subscription.
pub(super) struct RequestState {
    services: Arc<Services>,
    caller: Arc<Caller>,
    /// For a query, the cache version of the transfers that authentication read, which saves a catalog statement.
    /// None for other operations, which must see later changes.
    pub transfers_version: Option<i64>,
    /// The snapshots that `TransferNode`s borrow. An `Arc` in each node would make threads contend for its counter.
    snapshots: FrozenVec<Arc<TransferSnapshot>>,
    pub selection_plans: SelectionPlans,
    loader: OnceLock<DataLoader<CatalogLoader>>,
    /// True while a thread is polling the request.
    pub is_resolving: Arc<AtomicBool>,
    pub meter: ResponseMeter,
    /// Limits the request to one field at a time on the blocking thread pool.
    pub blocking_task_lock: tokio::sync::Mutex<()>,
    pub warnings: parking_lot::Mutex<Vec<String>>,
}

impl RequestState {
    pub fn new(services: Arc<Services>, caller: Arc<Caller>, transfers_version: Option<i64>) -> Self {
        Self {
            services,
            caller,
            transfers_version,
            snapshots: Default::default(),
            selection_plans: Default::default(),
            loader: Default::default(),
            is_resolving: Default::default(),
            meter: Default::default(),
            blocking_task_lock: Default::default(),
            warnings: Default::default(),
        }
    }
}

pub(super) trait ContextExt<'a> {
    fn state(&self) -> &'a RequestState;

    /// Counts objects that this field is about to return against the limits of a response. `Page` counts its own.
    /// Call it in every other field that returns a list or is part of a cycle in the schema.
    fn count_response_objects(&self, object_count: usize) -> Result<()>;

    fn services(&self) -> &'a Services {
        &self.state().services
    }

    fn caller(&self) -> &'a Caller {
        &self.state().caller
    }

    fn meter(&self) -> &'a ResponseMeter {
        &self.state().meter
    }

    fn loader(&self) -> &'a DataLoader<CatalogLoader> {
        let RequestState { services, loader, is_resolving, .. } = self.state();
        loader.get_or_init(|| {
            CatalogLoader::new(services.catalog.clone(), services.runs.clone()).into_data_loader(is_resolving.clone())
        })
    }

    /// Returns the services if the caller has `scope`.
    fn require_scope(&self, scope: Scope) -> Result<&'a Services> {
        self.caller().require_scope(scope)?;
        Ok(self.services())
    }

    /// Keeps `snapshot` alive until the request ends.
    fn retain_snapshot(&self, snapshot: Arc<TransferSnapshot>) -> &'a TransferSnapshot {
        self.state().snapshots.push_get(snapshot)
    }

    /// Appends to `extensions.warnings` of the response.
    fn add_warnings(&self, new_warnings: Vec<String>) {
        let mut warnings = self.state().warnings.lock();
        warnings.extend(new_warnings);
        warnings.truncate(MAX_LISTED_PROBLEMS);
    }
}

impl<'a> ContextExt<'a> for Context<'a> {
    fn state(&self) -> &'a RequestState {
        self.data_unchecked::<Arc<RequestState>>()
    }

    fn count_response_objects(&self, object_count: usize) -> Result<()> {
        if object_count == 0 {
            return Ok(());
        }
        let field_count = object_count * self.field().selection_set().count();
        self.meter().add_objects(object_count, field_count)
    }
}
