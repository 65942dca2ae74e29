//! Validates the URL, options and secrets of a D365 data store.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use crate::connector::Endpoint;
use crate::connector::http_client::is_loopback;
use crate::error::{Error, Problems, Result};

const DEFAULT_READ_TIMEOUT_SECONDS: u32 = 900;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    tenant_id: String,
    client_id: String,
    token_url: Option<String>,
    allow_http: bool,
    read_timeout_seconds: Option<NonZeroU32>,
}

pub struct Settings {
    /// The scheme, host and port.
    pub base_url: Url,
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub read_timeout: Duration,
}

impl Settings {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let options: Options = endpoint.parse_options()?;
        endpoint.check_secret_names(&["clientSecret"])?;
        let client_secret = endpoint.get_secret("clientSecret").unwrap_or_default().to_owned();
        let mut problems = Problems::default();
        problems.require_non_blank("options.clientId", &options.client_id);
        problems.require_non_blank("secrets.clientSecret", &client_secret);
        let base = problems.collect_errors("url", parse_base_url(&endpoint.url, options.allow_http))?;
        let token_url = problems.collect_errors("options", parse_token_url(&options))?;
        let read_timeout_seconds = options.read_timeout_seconds.map_or(DEFAULT_READ_TIMEOUT_SECONDS, u32::from);
        match base.zip(token_url) {
            Some((base, token_url)) if problems.is_empty() => Ok(Self {
                base_url: base,
                token_url,
                client_id: options.client_id,
                client_secret,
                read_timeout: Duration::from_secs(read_timeout_seconds.into()),
            }),
            _ => Err(Error::InvalidInput(problems)),
        }
    }
}

fn parse_base_url(url: &str, allow_http: bool) -> Result<Url> {
    let scheme = if allow_http { "http" } else { "https" };
    let host = url.strip_prefix("d365://").map(|host| host.trim_end_matches('/'));
    let host = host.filter(|host| !host.contains(['/', '?', '#', '@', '\\']));
    let base = host.and_then(|host| Url::parse(&format!("{scheme}://{host}")).ok());
    require_secure_url(base.ok_or_else(|| Error::invalid_input("url must have the form d365://host."))?, allow_http)
}

fn parse_token_url(options: &Options) -> Result<Url> {
    let tenant = &options.tenant_id;
    let is_valid_tenant =
        !tenant.is_empty() && tenant.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    let url = match &options.token_url {
        Some(url) => url.clone(),
        None if is_valid_tenant => format!("https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token"),
        None => {
            return Err(Error::invalid_field(
                "tenantId",
                "tenantId must be the id or the domain of the Microsoft Entra tenant.",
            ));
        }
    };
    require_secure_url(
        Url::parse(&url).map_err(|_| Error::invalid_field("tokenUrl", "tokenUrl is not a valid URL."))?,
        options.allow_http,
    )
}

/// Secrets and tokens must not cross a network unencrypted.
fn require_secure_url(url: Url, allow_http: bool) -> Result<Url> {
    if url.scheme() == "https" || url.scheme() == "http" && allow_http && is_loopback(&url) {
        return Ok(url);
    }
    Err(Error::invalid_input("D365 needs HTTPS. The option allowHttp permits plain HTTP to a loopback address only."))
}
