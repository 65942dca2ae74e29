//! Registers this process as a node of its catalog, and relays the run events of the other nodes.

use std::convert::Infallible;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use diesel::dsl::sql;
use diesel::sql_types::Bool;
use diesel_async::{AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use futures::StreamExt;
use tokio_util::task::AbortOnDropHandle;

use super::events::{Event, NOTIFY_CHANNEL};
use super::queries;
use super::service::RunService;
use crate::catalog::{Backend, CatalogLocation, with_timeout};
use crate::data::DateTime;
use crate::error::{Error, Result};

/// The key, as SQL, of the advisory lock that every node holds in shared mode while it is connected.
const PRESENCE_LOCK_KEY: &str = "hashtextextended('ferryline nodes', 0)";
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);

/// The registration of this process. Keep it for as long as the server runs.
pub struct Node {
    /// Whether no other server was using the catalog when this one started.
    pub is_only_node: bool,
    /// The runs that were claimed at that time, and thus by a server that no longer exists. Empty unless
    /// `is_only_node`.
    pub(super) orphaned_run_ids: Vec<i64>,
    _sqlite_lock: Option<File>,
    _listener: Option<AbortOnDropHandle<()>>,
}

impl Node {
    pub async fn join_cluster(runs: &RunService) -> Result<Self> {
        match runs.catalog().location() {
            CatalogLocation::Sqlite(path) => Self::lock_sqlite_catalog(runs, path).await,
            CatalogLocation::Postgres(_) => Self::join_postgres_catalog(runs).await,
        }
    }

    async fn lock_sqlite_catalog(runs: &RunService, catalog_path: &Path) -> Result<Self> {
        let lock_file = File::create(catalog_path.with_extension("server-lock"))?;
        lock_file.try_lock().map_err(|_| {
            Error::failed("Another server is using this data directory. Several servers need --database-url.")
        })?;
        let orphaned_run_ids = list_orphaned_run_ids(runs).await?;
        Ok(Self { is_only_node: true, orphaned_run_ids, _sqlite_lock: Some(lock_file), _listener: None })
    }

    async fn join_postgres_catalog(runs: &RunService) -> Result<Self> {
        let mut conn = open_listener_connection(runs).await?;
        // While this node holds the lock exclusively, no other node can join and claim a run.
        let try_lock = diesel::select(sql::<Bool>(&format!("pg_try_advisory_lock({PRESENCE_LOCK_KEY})")));
        let is_only_node = with_timeout(try_lock.get_result(&mut conn)).await?;
        let orphaned_run_ids = if is_only_node { list_orphaned_run_ids(runs).await? } else { Vec::new() };
        register_node(&mut conn).await?;
        if is_only_node {
            with_timeout(conn.batch_execute(&format!("SELECT pg_advisory_unlock({PRESENCE_LOCK_KEY})"))).await?;
        }
        let listener = AbortOnDropHandle::new(tokio::spawn(run_listener_loop(runs.clone(), conn)));
        Ok(Self { is_only_node, orphaned_run_ids, _sqlite_lock: None, _listener: Some(listener) })
    }
}

async fn list_orphaned_run_ids(runs: &RunService) -> Result<Vec<i64>> {
    let active_runs = queries::list_active_runs(&mut runs.catalog().get_connection().await?).await?;
    Ok(active_runs.iter().filter(|run| run.is_claimed() && run.parent_id.is_none()).map(|run| run.id).collect())
}

async fn open_listener_connection(runs: &RunService) -> Result<AsyncPgConnection> {
    match runs.catalog().location().connect().await? {
        Backend::Postgres(conn) => Ok(conn),
        Backend::Sqlite(_) => Err(Error::internal("only PostgreSQL has notifications")),
    }
}

async fn register_node(conn: &mut AsyncPgConnection) -> Result<()> {
    let statements = format!("SELECT pg_advisory_lock_shared({PRESENCE_LOCK_KEY}); LISTEN {NOTIFY_CHANNEL}");
    Ok(with_timeout(conn.batch_execute(&statements)).await?)
}

/// Relays notifications. After a lost connection, reconnects and makes the subscribers reload their runs.
async fn run_listener_loop(runs: RunService, mut conn: AsyncPgConnection) {
    runs.events.set_relayed_until(DateTime::now().to_naive());
    loop {
        let Err(error) = relay_notifications(&runs, &mut conn).await;
        tracing::warn!(%error, "lost the connection that listens to other nodes");
        conn = loop {
            tokio::time::sleep(RECONNECT_DELAY).await;
            if let Ok(mut conn) = open_listener_connection(&runs).await
                && register_node(&mut conn).await.is_ok()
            {
                break conn;
            }
        };
        runs.events.send(Event::Missed);
    }
}

async fn relay_notifications(runs: &RunService, conn: &mut AsyncPgConnection) -> Result<Infallible> {
    loop {
        // PostgreSQL sends the pending notifications before it answers the ping.
        let pinged_at = DateTime::now().to_naive();
        tokio::time::timeout(PING_TIMEOUT, conn.batch_execute("")).await.map_err(Error::internal)??;
        let next_ping = tokio::time::Instant::now() + PING_INTERVAL;
        let mut notifications = std::pin::pin!(conn.notifications_stream());
        // `timeout_at` returns a buffered notification even after the deadline, so the buffer is always drained.
        while let Ok(notification) = tokio::time::timeout_at(next_ping, notifications.next()).await {
            let notification = notification.ok_or_else(|| Error::internal("the connection closed"))??;
            if let Some(run_id) = runs.events.parse_remote_notification(&notification.payload)
                && let Some(run) = runs.find_run(run_id).await?
            {
                if !run.is_claimed() {
                    runs.run_queued.notify_one();
                }
                runs.events.send(Event::Changed(run));
            }
        }
        runs.events.set_relayed_until(pinged_at);
    }
}
