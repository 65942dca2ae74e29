//! Connecting, session settings and cancellation.

use std::time::Duration;

use async_trait::async_trait;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, Opts, OptsBuilder, SslOpts};

use super::errors::{map_connect_error, map_driver_error};
use crate::connector::sql::Driver;
use crate::connector::tls::is_loopback_host;
use crate::connector::{ConnectionLimits, Endpoint, SslMode, TlsSettings};
use crate::error::{Error, Result};

/// Strict mode prevents silent truncation. The long timeouts are for a reader that waits for a slow destination.
const SESSION_SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, completion_type = 0, \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ERROR_FOR_DIVISION_BY_ZERO', \
    sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_auto_is_null = 0, foreign_key_checks = 1, \
    div_precision_increment = 30, max_sort_length = 16384, \
    sort_buffer_size = CAST(greatest(@@sort_buffer_size, 4194304) AS UNSIGNED), \
    sql_big_selects = 1, net_read_timeout = 86400, net_write_timeout = 86400, wait_timeout = 86400";
/// A run may take hours, and one of its transactions is idle while it waits for the other.
const MARIADB_TIMEOUTS: &str = "max_statement_time = 0, idle_transaction_timeout = 0, \
    idle_readonly_transaction_timeout = 0, idle_write_transaction_timeout = 0";
const MYSQL_TIMEOUTS: &str = "max_execution_time = 0";
/// Some servers, or users without SESSION_VARIABLES_ADMIN, cannot set these. InnoDB's strict mode rejects a table whose
/// widest possible row would not fit into a page; without it, only a row that is too wide is rejected.
const OPTIONAL_SETTINGS: [&str; 2] = ["SET explicit_defaults_for_timestamp = 1", "SET innodb_strict_mode = 0"];
/// The part of `max_allowed_packet` that is left for the protocol.
const PACKET_OVERHEAD_BYTES: usize = 64;
const KILL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Connection {
    pub conn: Conn,
    pub is_mariadb: bool,
    /// XA transactions can use temporary tables without further settings: MariaDB, outside a Galera cluster.
    pub supports_xa: bool,
    pub max_statement_bytes: usize,
    /// A unique name, which the connection holds as a named lock. Its numeric id may be reused after a server restart.
    pub name: String,
}

impl Connection {
    pub async fn query<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>> {
        let rows: Vec<mysql_async::Row> = self.conn.query(sql).await.map_err(map_driver_error)?;
        let describe_mismatch = |_| Error::failed("MySQL returned a row with unexpected column types.");
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(describe_mismatch)).collect()
    }
}

pub struct Settings {
    options: Opts,
    requires_tls: bool,
    /// Without TLS, `caching_sha2_password` encrypts the password with any public key that the server sends. The
    /// library cannot disable that exchange, so a server that declines TLS gets no login at all.
    protects_password: bool,
    pub limits: ConnectionLimits,
}

impl Settings {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        endpoint.check_secret_names(&["password"])?;
        let (limits, endpoint) = ConnectionLimits::extract_from(endpoint)?;
        let (tls, url) = TlsSettings::extract_from(&endpoint)?;
        let options = parse_url(&url)?;
        let password = endpoint.get_secret("password").or(options.pass()).map(str::to_owned);
        let has_password = password.as_ref().is_some_and(|password| !password.is_empty());
        let protects_password = has_password && tls.protects_password() && !is_loopback_host(options.ip_or_hostname());
        // The library uses the process-wide provider, and panics if two are linked and none is installed.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let options = OptsBuilder::from_opts(options)
            .pass(password)
            .prefer_socket(false)
            // The row count of an update then includes the rows that already had the values.
            .client_found_rows(true)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .ssl_opts(build_ssl_options(&tls));
        Ok(Self { options: options.into(), requires_tls: tls.mode >= SslMode::Require, protects_password, limits })
    }

    async fn open_connection(&self) -> Result<Conn> {
        let result = match Conn::new(self.options.clone()).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if !self.requires_tls => {
                if self.protects_password {
                    return Err(Error::failed(
                        "Cannot connect to MySQL: the server declined TLS, so the password was not sent. Enable TLS on \
                         the server, or set sslmode to disable.",
                    ));
                }
                Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(None)).await
            }
            other => other,
        };
        result.map_err(map_connect_error)
    }
}

fn parse_url(url: &str) -> Result<Opts> {
    let url = url.strip_prefix("mariadb:").map_or(url.to_owned(), |rest| format!("mysql:{rest}"));
    match Opts::from_url(&url) {
        Ok(options) if options.db_name().is_some() && !url.contains('?') => Ok(options),
        _ => Err(Error::invalid_field(
            "url",
            "url must have the form mysql://user@host:3306/database, with no query parameters other than sslmode and \
             sslrootcert.",
        )),
    }
}

fn build_ssl_options(tls: &TlsSettings) -> Option<SslOpts> {
    if tls.mode == SslMode::Disable {
        return None;
    }
    Some(match &tls.roots {
        // The library cannot verify the chain without the host name, so verify-ca is as strict as verify-full.
        Some(roots) => SslOpts::default()
            .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
            .with_disable_built_in_roots(true),
        None => SslOpts::default().with_danger_accept_invalid_certs(true),
    })
}

#[async_trait]
impl Driver for Settings {
    type Connection = Connection;
    const NAME: &'static str = "MySQL";

    async fn connect(&self) -> Result<Connection> {
        let mut conn = self.open_connection().await?;
        conn.query_drop(SESSION_SETTINGS).await.map_err(map_driver_error)?;
        let name = format!("ferryline-{}", uuid::Uuid::new_v4());
        // Galera may not support the lock. `abort` then only closes the socket.
        let _ = conn.query_drop(format!("DO get_lock('{name}', 0)")).await;
        let server_info = conn.query_first("SELECT version() LIKE '%MariaDB%', @@max_allowed_packet").await;
        let (is_mariadb, max_packet_bytes): (bool, usize) = server_info
            .map_err(map_driver_error)?
            .ok_or_else(|| Error::internal("MySQL did not report its version"))?;
        let lock_seconds = self.limits.lock_timeout.as_secs_f64().ceil();
        let timeouts = if is_mariadb { MARIADB_TIMEOUTS } else { MYSQL_TIMEOUTS };
        let set_timeouts =
            format!("SET lock_wait_timeout = {lock_seconds}, innodb_lock_wait_timeout = {lock_seconds}, {timeouts}");
        conn.query_drop(set_timeouts).await.map_err(map_driver_error)?;
        for setting in OPTIONAL_SETTINGS {
            let _ = conn.query_drop(setting).await;
        }
        let supports_xa = is_mariadb && !matches!(conn.query_first("SELECT @@wsrep_on").await, Ok(Some(true)));
        let max_statement_bytes = max_packet_bytes.saturating_sub(PACKET_OVERHEAD_BYTES);
        Ok(Connection { conn, is_mariadb, supports_xa, max_statement_bytes, name })
    }

    async fn execute(connection: &mut Connection, sql: &str) -> Result<()> {
        connection.conn.query_drop(sql).await.map_err(map_driver_error)
    }

    async fn abort(&self, connection: Connection) {
        let id_query = format!("SELECT is_used_lock('{}')", connection.name);
        // Dropped inside the runtime, it would start a task that reads the rest of its result without a timeout.
        let _ = std::thread::Builder::new().spawn(move || drop(connection));
        let Ok(mut control_connection) = self.open_connection().await else { return };
        while let Ok(Some(Some(id))) = control_connection.query_first::<Option<u64>, _>(&id_query).await {
            let _ = control_connection.query_drop(format!("KILL CONNECTION {id}")).await;
            tokio::time::sleep(KILL_INTERVAL).await;
        }
    }
}
