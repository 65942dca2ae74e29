//! Connecting, session settings and cancellation.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::connection_driver::ConnectionDriver;
use super::errors::{map_connect_error, map_driver_error};
use super::isolation;
use super::settings::Settings;
use crate::connector::sql::Driver;
use crate::error::Result;

const CANCEL_INTERVAL: Duration = Duration::from_millis(200);

/// The `application_name` by which `list_open_transactions` recognizes a transaction that will not write.
pub const READER_NAME: &str = "ferryline reader";

/// Makes the text of values independent of the server's configuration.
const FORMAT_SETTINGS: &str = "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; \
    SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; \
    SET LOCAL standard_conforming_strings = on; SET LOCAL array_nulls = on; SET LOCAL xmloption = content; \
    SET LOCAL client_min_messages = error";

/// The snapshot is taken by the first query after these statements.
pub fn build_begin_read() -> String {
    format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL application_name = '{READER_NAME}'")
}

pub struct Connection {
    pub client: Client,
    pub driver: ConnectionDriver,
    /// The statements that start each transaction. `SET LOCAL` also works behind a transaction pooler.
    pub local_settings: String,
    /// The database contains a Ferryline catalog, which `isolation` must protect.
    pub has_catalog: bool,
}

#[async_trait]
impl Driver for Settings {
    type Connection = Connection;
    const NAME: &'static str = "PostgreSQL";

    async fn connect(&self) -> Result<Connection> {
        let (client, connection) = self.config.connect(self.tls.clone()).await.map_err(map_connect_error)?;
        let major_version = connection.parameter("server_version").and_then(parse_major_version);
        let timeouts = build_timeout_settings(self.limits.lock_timeout, major_version);
        let driver = ConnectionDriver::spawn(connection);
        let mut local_settings = format!("{timeouts}; {FORMAT_SETTINGS}");
        let mut has_catalog = false;
        let query = format!("BEGIN; {timeouts}; {}; ROLLBACK", isolation::build_search_path_query());
        for message in client.simple_query(&query).await.map_err(map_driver_error)? {
            if let SimpleQueryMessage::Row(row) = message
                && let Some(search_path) = row.get(0)
            {
                local_settings += &format!("; SET LOCAL search_path = {search_path}");
                has_catalog = true;
            }
        }
        Ok(Connection { client, driver, local_settings, has_catalog })
    }

    async fn begin(connection: &mut Connection, sql: &str) -> Result<()> {
        let statements = format!("{sql}; {}", connection.local_settings);
        Self::execute(connection, &statements).await
    }

    async fn execute(connection: &mut Connection, sql: &str) -> Result<()> {
        connection.client.batch_execute(sql).await.map_err(map_driver_error)
    }

    async fn abort(&self, connection: Connection) {
        let token = connection.client.cancel_token();
        // A cancellation that arrives before its statement has no effect, so it is repeated.
        while !connection.client.is_closed() && token.cancel_query(self.tls.clone()).await.is_ok() {
            if let Ok(Ok(())) = timeout(CANCEL_INTERVAL, connection.client.batch_execute("ROLLBACK")).await {
                return;
            }
        }
    }
}

/// Replaces the server's timeouts with the data store's: a run may take hours, and one of its transactions is idle
/// while it waits for the other.
fn build_timeout_settings(lock_timeout: Duration, major_version: Option<u32>) -> String {
    let mut settings = format!(
        "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; \
         SET LOCAL lock_timeout = {}",
        lock_timeout.as_millis()
    );
    if major_version >= Some(17) {
        settings += "; SET LOCAL transaction_timeout = 0";
    }
    settings
}

/// Parses text such as `17.2 (Debian 17.2-1)` or `18beta1`.
fn parse_major_version(version: &str) -> Option<u32> {
    version.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}
