//! Parses the URL and options of a PostgreSQL data store.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use tokio_postgres::{Config, config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::negotiation::MakeNegotiator;
use crate::connector::sql::CONNECT_TIMEOUT;
use crate::connector::tls::is_loopback_host;
use crate::connector::{ConnectionLimits, Endpoint, SslMode, TlsSettings};
use crate::error::{Error, Result};

/// Connect with `settings.config.connect(settings.tls.clone())`.
#[derive(Clone)]
pub struct Settings {
    pub config: Config,
    pub tls: MakeNegotiator,
    pub(super) limits: ConnectionLimits,
}

impl Settings {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        endpoint.check_secret_names(&["password"])?;
        let (limits, endpoint) = ConnectionLimits::extract_from(endpoint)?;
        let (tls, url) = TlsSettings::extract_from(&endpoint)?;
        let mut config = parse_url(&url)?;
        config.ssl_mode(match tls.mode {
            SslMode::Disable => config::SslMode::Disable,
            SslMode::Allow | SslMode::Prefer => config::SslMode::Prefer,
            _ => config::SslMode::Require,
        });
        let protects_password = tls.protects_password() && !is_local(&config);
        if protects_password {
            // The library passes the socket to `MakeNegotiator` only with these settings, and only for a named host.
            config.ssl_mode(config::SslMode::Require).ssl_negotiation(config::SslNegotiation::Direct);
            if config.get_hosts().is_empty() {
                let hosts: Vec<_> = config.get_hostaddrs().iter().map(IpAddr::to_string).collect();
                for host in hosts {
                    config.host(host);
                }
            }
        }
        if let Some(password) = endpoint.get_secret("password") {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("ferryline");
        }
        // With the default, an unreachable server would be detected only after two hours.
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(Duration::from_secs(30)).keepalives_interval(Duration::from_secs(10));
        }
        let tls = MakeNegotiator { rustls: MakeRustlsConnect::new(tls.build_client_config()?), protects_password };
        Ok(Self { config, tls, limits })
    }
}

fn parse_url(url: &str) -> Result<Config> {
    let describe_invalid_url = |reason: &str| {
        Error::invalid_field("url", format!("url must have the form postgres://user@host:5432/database: {reason}."))
    };
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(describe_invalid_url("the value does not start with postgres:// or postgresql://"));
    }
    let config = url
        .parse::<Config>()
        .map_err(|error| describe_invalid_url(&error.source().map_or(error.to_string(), ToString::to_string)))?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(describe_invalid_url("the host is missing"));
    }
    Ok(config)
}

/// Whether every host is a loopback address or a Unix socket. `hostaddr` overrides `host`.
fn is_local(config: &Config) -> bool {
    if !config.get_hostaddrs().is_empty() {
        return config.get_hostaddrs().iter().all(|address| address.to_canonical().is_loopback());
    }
    config.get_hosts().iter().all(|host| match host {
        config::Host::Tcp(name) => is_loopback_host(name),
        config::Host::Unix(_) => true,
    })
}
