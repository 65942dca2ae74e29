//! Produces messages to Kafka, at least once.

mod batch;
mod connection;
mod partition;
mod producer;
mod tail;

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::time::Duration;

use batch::Compression;
pub use batch::Message;
pub use producer::Producer;
use rskafka::client::{Credentials, SaslConfig};
use serde::Deserialize;

use super::{Endpoint, TlsSettings};

use crate::error::{Error, Result};

const DEFAULT_TIMEOUT_SECONDS: u16 = 30;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    tls: Option<bool>,
    sslrootcert: Option<String>,
    sasl_mechanism: Option<SaslMechanism>,
    username: Option<String>,
    timeout_seconds: Option<NonZeroU16>,
    read_timeout_seconds: Option<NonZeroU32>,
    compression: Compression,
}

#[derive(Clone, Copy, Deserialize)]
enum SaslMechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

#[derive(Clone)]
pub struct Kafka {
    brokers: Vec<String>,
    tls: Option<Arc<rustls::ClientConfig>>,
    sasl: Option<SaslConfig>,
    /// How long an outage is retried.
    retry_timeout: Duration,
    /// How long one request may wait for its response, connecting included.
    read_timeout: Duration,
    compression: Compression,
}

impl Kafka {
    /// For `kafka://host:port[,host:port]`. It does not connect.
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let brokers = parse_brokers(&endpoint.url).ok_or_else(|| {
            Error::invalid_field("url", "url must have the form kafka://host:port or kafka://host:port,host:port.")
        })?;
        let options: Options = endpoint.parse_options()?;
        endpoint.check_secret_names(&["password"])?;
        let sasl = build_sasl_config(&options, endpoint.get_secret("password"))?;
        // A password goes over plain TCP only if the option says so.
        let uses_tls = options.tls.unwrap_or(sasl.is_some() || options.sslrootcert.is_some());
        let retry_timeout =
            Duration::from_secs(options.timeout_seconds.map_or(DEFAULT_TIMEOUT_SECONDS, u16::from).into());
        let read_timeout =
            options.read_timeout_seconds.map_or(retry_timeout, |seconds| Duration::from_secs(seconds.get().into()));
        let tls = uses_tls.then(|| build_tls_config(options.sslrootcert)).transpose()?;
        Ok(Self { brokers, tls, sasl, retry_timeout, read_timeout, compression: options.compression })
    }

    /// Connects to the first broker that accepts it, and signs in.
    pub async fn test_connection(&self) -> Result<()> {
        let mut outcome = Ok(());
        for address in &self.brokers {
            outcome = self.connect(address).await.map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Connects, and finds the partitions of a topic that must exist.
    pub async fn connect_producer(&self, topic: &str) -> Result<Producer> {
        Producer::connect(self.clone(), topic).await
    }
}

fn parse_brokers(url: &str) -> Option<Vec<String>> {
    let parse_broker = |address: &str| {
        let (host, port) = address.rsplit_once(':')?;
        (url::Host::parse(host).is_ok() && port.parse::<NonZeroU16>().is_ok()).then(|| address.to_owned())
    };
    url.strip_prefix("kafka://")?.trim_end_matches('/').split(',').map(str::trim).map(parse_broker).collect()
}

fn build_sasl_config(options: &Options, password: Option<&str>) -> Result<Option<SaslConfig>> {
    match (options.sasl_mechanism, &options.username, password) {
        (None, None, None) => Ok(None),
        (mechanism, Some(username), Some(password)) => {
            let credentials = Credentials::new(username.clone(), password.into());
            Ok(Some(match mechanism.unwrap_or(SaslMechanism::Plain) {
                SaslMechanism::Plain => SaslConfig::Plain(credentials),
                SaslMechanism::ScramSha256 => SaslConfig::ScramSha256(credentials),
                SaslMechanism::ScramSha512 => SaslConfig::ScramSha512(credentials),
            }))
        }
        _ => Err(Error::invalid_field("options", "SASL needs both the option username and the secret password.")),
    }
}

/// A broker's certificate and name are always checked.
fn build_tls_config(sslrootcert: Option<String>) -> Result<Arc<rustls::ClientConfig>> {
    let mut settings = Endpoint::default();
    settings.options.insert("sslrootcert".into(), sslrootcert.unwrap_or("system".into()).into());
    settings.options.insert("sslmode".into(), "verify-full".into());
    TlsSettings::extract_from(&settings)?.0.build_client_config().map(Arc::new)
}
