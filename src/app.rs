//! Constructs the services, and runs the server until shutdown.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderValue;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::auth::{Authenticator, Issuer, JwtVerifier, SecretKey, tokens};
use crate::catalog::{Catalog, CatalogLocation, settings};
use crate::connector::AllowedPaths;
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Result};
use crate::extract::{DownloadLocation, ExtractServices};
use crate::graphql::{Api, Services};
use crate::http::{self, Server};
use crate::revision::ChangeFeed;
use crate::run::{Dispatcher, DispatcherOptions, Node, RunService};
use crate::schedule;
use crate::script::WorkerPool;
use crate::transfer::Transfers;
use crate::transfer::execute::TransferEngine;
use crate::transform::TransformServices;
use crate::webhook::{self, RunEventRecorder, Webhooks};

/// The name of a catalog setting, and of the lock that guards it.
const KEY_FINGERPRINT: &str = "secret_key_fingerprint";
/// How long subscribers are given to receive the final states of the runs that a shutdown has stopped.
const FINAL_STATE_DELAY: Duration = Duration::from_millis(50);
/// How long requests may continue after the runs have stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(5);
const HISTOGRAM_BUCKET_SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 3600.0];

/// Where the server stores its state.
pub struct StorageConfig {
    pub data_dir: PathBuf,
    /// The URL of a PostgreSQL catalog. If None, the catalog is a SQLite file in `data_dir`.
    pub database_url: Option<String>,
}

impl StorageConfig {
    pub async fn open_catalog(&self) -> Result<Catalog> {
        let sqlite_path = self.data_dir.join("catalog.db");
        let location = CatalogLocation::from_url_or_file(self.database_url.as_deref(), sqlite_path)?;
        if let CatalogLocation::Sqlite(_) = location {
            create_private_directory(&self.data_dir)?;
        }
        Catalog::open(location).await
    }

    /// Returns a server's `Config::files_directory`.
    pub(crate) fn get_files_directory(&self) -> PathBuf {
        self.data_dir.join("files")
    }

    pub(crate) fn get_admin_token_path(&self) -> PathBuf {
        self.data_dir.join("admin.token")
    }
}

/// Creates `path` with access for its owner only, unless it exists. Returns its canonical path.
fn create_private_directory(path: &Path) -> Result<PathBuf> {
    let result = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.canonicalize());
    result.map_err(|error| {
        Error::failed(format!("Cannot create the directory {}: {error}.", path.display())).with_cause(error)
    })
}

pub(crate) struct Config {
    pub storage: StorageConfig,
    /// If None, the key is read from a file in the data directory, or generated.
    pub secret_key: Option<String>,
    /// The directory of the built-in data store `files`, at which relative paths in URLs start.
    pub files_directory: PathBuf,
    pub allowed_paths: Vec<PathBuf>,
    pub allowed_origins: Vec<HeaderValue>,
    /// The rate limit of each token subject, or 0 for no limit.
    pub requests_per_second: u32,
    pub jwt_issuer: Option<Issuer>,
    pub dispatcher: DispatcherOptions,
    /// The data store for downloadable extract files. If None, they are stored in the data directory.
    pub download_store: Option<String>,
}

pub(crate) struct App {
    server: Arc<Server>,
    dispatcher: Dispatcher,
    /// Keeps this node registered in the catalog until it is dropped.
    _node: Node,
}

impl App {
    pub async fn start(config: Config) -> Result<Self> {
        let metrics = PrometheusBuilder::new()
            .set_buckets(&HISTOGRAM_BUCKET_SECONDS)
            .and_then(PrometheusBuilder::install_recorder)
            .map_err(Error::internal)?;
        let data_directory = create_private_directory(&config.storage.data_dir)?;
        // Spill files go in the data directory, since the system's temporary directory may be a tmpfs.
        let _ = tempfile::env::override_temp_dir(&create_private_directory(&data_directory.join("tmp"))?);

        let catalog = config.storage.open_catalog().await?;
        let transfers = Transfers::open(catalog.clone());
        let runs = RunService::new(catalog.clone()).with_observer(Arc::new(RunEventRecorder));
        let node = Node::join_cluster(&runs).await?;
        let secret_key = SecretKey::load(config.secret_key.as_deref(), &data_directory.join("secret.key"))?;
        verify_secret_key(&catalog, &secret_key, &node).await?;
        tokens::create_initial_admin_token(&catalog, &config.storage.get_admin_token_path()).await?;

        let workers = WorkerPool::new(std::env::current_exe()?);
        let files_directory = create_private_directory(&config.files_directory)?;
        let paths = AllowedPaths::new(&files_directory, &config.allowed_paths)?.protect_data_directory(&data_directory);
        let transforms =
            TransformServices::open(catalog.clone(), runs.clone(), workers.clone(), data_directory.clone()).await?;
        let stores = DataStoreRegistry::new(catalog.clone(), secret_key.clone(), paths, transforms.create_connector())?;
        let engine = TransferEngine::new(catalog.clone(), runs.clone(), stores.clone(), transfers.clone(), workers);
        let download_location = match config.download_store {
            Some(name) => DownloadLocation::Store(name),
            None => DownloadLocation::Directory(create_private_directory(&data_directory.join("downloads"))?),
        };
        let extracts = ExtractServices::new(catalog.clone(), runs.clone(), stores.clone(), download_location);

        let jobs = transforms.create_jobs().into_iter().chain(engine.create_jobs()).chain(extracts.create_jobs());
        let dispatcher = Dispatcher::start(&runs, &node, jobs.collect(), config.dispatcher).await?;
        schedule::start_scheduler(&dispatcher, &runs);
        let webhooks = Webhooks::new(catalog.clone(), secret_key.clone());
        webhook::start_delivery(&webhooks, &dispatcher, &node).await?;

        let jwt_verifier = config.jwt_issuer.map(JwtVerifier::new).transpose()?;
        let server = Server {
            authenticator: Authenticator::new(catalog.clone(), jwt_verifier, config.requests_per_second),
            api: Api::new(Services {
                definition_changes: ChangeFeed::start(catalog.clone()),
                catalog,
                secret_key,
                runs,
                stores,
                transfers,
                engine,
                transforms,
                extracts,
                webhooks,
            }),
            metrics,
            queue_health: dispatcher.get_queue_health(),
            allowed_origins: config.allowed_origins,
            shutdown: CancellationToken::new(),
        };
        Ok(Self { server: Arc::new(server), dispatcher, _node: node })
    }

    pub fn api(&self) -> &Api {
        &self.server.api
    }

    /// Stops this node's runs, and waits until they have ended.
    pub async fn stop_runs(&self) {
        self.dispatcher.shut_down().await;
    }

    /// Serves requests until `shutdown_signal` completes. Then stops the runs before it closes the connections, so
    /// that subscribers receive the final states. Unless `serves_api`, only health and metrics are served.
    pub async fn serve(
        self,
        listener: TcpListener,
        serves_api: bool,
        shutdown_signal: impl Future<Output = ()>,
    ) -> Result<()> {
        let server = &self.server;
        let router = http::build_router(server.clone(), serves_api);
        let http_task = tokio::spawn(http::serve_connections(listener, router, server.shutdown.clone()));
        tokio::select! {
            () = shutdown_signal => tracing::info!("shutting down"),
            () = run_maintenance(server) => {}
        }
        self.stop_runs().await;
        tokio::time::sleep(FINAL_STATE_DELAY).await;
        server.shutdown.cancel();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, http_task).await;
        Ok(())
    }
}

/// Never returns.
async fn run_maintenance(server: &Server) {
    loop {
        tokio::time::sleep(MAINTENANCE_INTERVAL).await;
        server.metrics.run_upkeep();
        server.authenticator.prune_rate_limiter();
    }
}

/// Fails if running nodes use a different key: this node could not decrypt their secrets, and they would reject its
/// download links. If no other node is running, stores the fingerprint of `secret_key`.
async fn verify_secret_key(catalog: &Catalog, secret_key: &SecretKey, node: &Node) -> Result<()> {
    let fingerprint = secret_key.sign(KEY_FINGERPRINT, "");
    let mut tx = catalog.begin().await?;
    tx.lock(KEY_FINGERPRINT).await?;
    match settings::get(&mut tx, KEY_FINGERPRINT).await? {
        Some(stored) if stored == fingerprint => return Ok(()),
        Some(_) if !node.is_only_node => {
            return Err(Error::failed(
                "Other nodes on this catalog use another secret key. Set the same FERRYLINE_SECRET_KEY on all nodes.",
            ));
        }
        Some(_) => tracing::warn!("the secret key has changed, so data stores' secrets must be saved again"),
        None => {}
    }
    settings::set(&mut tx, KEY_FINGERPRINT, &fingerprint).await?;
    tx.commit().await
}
