//! The options that all SQL data stores have: timeouts, and the number of connections.

use std::time::Duration;

use serde_json::Value as Json;

use super::Endpoint;
use crate::error::{Error, Result};
use crate::limits::{MAX_DATA_STORE_CONNECTIONS, MAX_DATA_STORE_TIMEOUT_SECONDS};

#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    pub lock_timeout: Duration,
    /// How long a statement may receive no byte from the server.
    pub read_timeout: Duration,
    pub max_connections: usize,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        // Eight concurrent runs with two connections each, and four connections for metadata.
        Self { lock_timeout: Duration::from_secs(30), read_timeout: Duration::from_secs(900), max_connections: 20 }
    }
}

impl ConnectionLimits {
    /// Also returns `endpoint` without these options.
    pub(super) fn extract_from(endpoint: &Endpoint) -> Result<(Self, Endpoint)> {
        let mut limits = Self::default();
        let mut endpoint = endpoint.clone();
        let mut take_option = |name: &str| endpoint.options.remove(name).filter(|value| !value.is_null());
        if let Some(value) = take_option("lockTimeoutSeconds") {
            limits.lock_timeout = parse_timeout("lockTimeoutSeconds", &value)?;
        }
        if let Some(value) = take_option("readTimeoutSeconds") {
            limits.read_timeout = parse_timeout("readTimeoutSeconds", &value)?;
        }
        if let Some(value) = take_option("maxConnections") {
            limits.max_connections = parse_connection_count(&value)?;
        }
        Ok((limits, endpoint))
    }
}

fn parse_timeout(option_name: &str, value: &Json) -> Result<Duration> {
    match value.as_f64() {
        Some(seconds @ 0.001..=MAX_DATA_STORE_TIMEOUT_SECONDS) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(Error::invalid_field(
            "options",
            format!("{option_name} must be a number from 0.001 to {MAX_DATA_STORE_TIMEOUT_SECONDS}, not {value}."),
        )),
    }
}

fn parse_connection_count(value: &Json) -> Result<usize> {
    match value.as_u64() {
        Some(count @ 1..=MAX_DATA_STORE_CONNECTIONS) => Ok(count as usize),
        _ => Err(Error::invalid_field(
            "options",
            format!("maxConnections must be an integer from 1 to {MAX_DATA_STORE_CONNECTIONS}, not {value}."),
        )),
    }
}
