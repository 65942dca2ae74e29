//! Validates the URL, options and secrets of an HTTP API.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::Url;

use super::options::{Auth, Options, Pagination, TableOptions};
use super::path::PathTemplate;
use crate::connector::Endpoint;
use crate::connector::http_client::header::{ACCEPT, AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use crate::connector::http_client::{ClientSettings, Credentials, OAuth2Settings, RetryPolicy};
use crate::data::{Column, DataType};
use crate::error::{Error, Problems, Result};
use crate::limits::{HTTP_RETRY_TIMEOUT, MAX_API_CONNECTIONS, MAX_API_PAGE_BYTES};

const DEFAULT_READ_TIMEOUT_SECONDS: u32 = 900;
const DEFAULT_MAX_CONNECTIONS: usize = 4;
const DEFAULT_MAX_RETRIES: u32 = 5;
const DEFAULT_RETRY_DELAY_SECONDS: f64 = 1.0;
const MIN_REQUESTS_PER_SECOND: f64 = 0.001;
const COLUMN_TYPES: [(&str, DataType); 10] = [
    ("BOOLEAN", DataType::Boolean),
    ("INTEGER", DataType::Int64),
    ("FLOAT", DataType::Float64),
    ("DECIMAL", DataType::DECIMAL),
    ("TEXT", DataType::TEXT),
    ("DATE", DataType::Date),
    ("TIME", DataType::TIME),
    ("TIMESTAMP", DataType::INSTANT),
    ("LOCAL_TIMESTAMP", DataType::TIMESTAMP),
    ("JSON", DataType::Json),
];

pub struct Settings {
    /// Has no user, query or fragment.
    pub base_url: Url,
    pub allows_http: bool,
    /// For requests to the origin of `base_url`.
    pub headers: HeaderMap,
    pub max_connections: usize,
    /// In name order.
    pub tables: Vec<ApiTable>,
}

pub struct ApiTable {
    pub name: String,
    pub path: PathTemplate,
    /// The path of the array of records in a page. None if the page is that array.
    pub records_path: Option<String>,
    pub primary_key: Vec<String>,
    pub pagination: Option<Pagination>,
    pub cursor_parameter: Option<String>,
    pub declared_columns: Option<Vec<Column>>,
}

impl Settings {
    pub fn parse(endpoint: &Endpoint) -> Result<(Self, ClientSettings)> {
        let options: Options = endpoint.parse_options()?;
        let mut base_url = parse_url("url", &endpoint.url, options.allow_http)?;
        let mut problems = Problems::default();
        if base_url.query().is_some() || base_url.fragment().is_some() {
            problems.add("url", "url must have no query or fragment. Put query parameters in the path of each table.");
        }
        let url_username = percent_decode_str(base_url.username()).decode_utf8_lossy().into_owned();
        base_url.set_username("").map_err(|()| Error::internal("an HTTP URL has no host"))?;
        let client_settings = ClientSettings {
            credentials: build_credentials(endpoint, &options, &base_url, url_username)?,
            ..build_client_settings(&options, &mut problems)
        };
        let max_connections = options.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS);
        if !(1..=MAX_API_CONNECTIONS).contains(&max_connections) {
            let message = format!("maxConnections must be from 1 to {MAX_API_CONNECTIONS}, not {max_connections}.");
            problems.add("options.maxConnections", message);
        }
        let headers = parse_headers(&options, &mut problems);
        let mut tables = Vec::new();
        for (name, table) in options.tables {
            let field = format!("options.tables.{name}");
            problems.validate_name(&field, &name);
            tables.extend(problems.collect_errors(&field, ApiTable::parse(name, table))?);
        }
        problems.into_result()?;
        Ok((Self { base_url, allows_http: options.allow_http, headers, max_connections, tables }, client_settings))
    }
}

fn parse_url(field: &str, text: &str, allows_http: bool) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| Error::invalid_field(field, format!("{field} is invalid: {error}.")))?;
    if url.scheme() == "https" || (url.scheme() == "http" && allows_http) {
        return Ok(url);
    }
    let message = format!("{field} must start with https://. The option allowHttp permits unencrypted http://.");
    Err(Error::invalid_field(field, message))
}

fn build_client_settings(options: &Options, problems: &mut Problems) -> ClientSettings {
    if let Some(rate) = options.requests_per_second.filter(|rate| *rate < MIN_REQUESTS_PER_SECOND) {
        let message = format!("requestsPerSecond must be at least {MIN_REQUESTS_PER_SECOND}, not {rate}.");
        problems.add("options.requestsPerSecond", message);
    }
    let delay_seconds = options.retry_delay_seconds.unwrap_or(DEFAULT_RETRY_DELAY_SECONDS);
    let first_delay = Duration::try_from_secs_f64(delay_seconds).ok().filter(|delay| *delay <= HTTP_RETRY_TIMEOUT);
    if first_delay.is_none() {
        let max_seconds = HTTP_RETRY_TIMEOUT.as_secs();
        let message = format!("retryDelaySeconds must be from 0 to {max_seconds}, not {delay_seconds}.");
        problems.add("options.retryDelaySeconds", message);
    }
    let max_retries = options.max_retries.unwrap_or(DEFAULT_MAX_RETRIES);
    let timeout_seconds = options.read_timeout_seconds.map_or(DEFAULT_READ_TIMEOUT_SECONDS, u32::from);
    ClientSettings {
        timeout_option: Some("readTimeoutSeconds"),
        max_response_bytes: MAX_API_PAGE_BYTES,
        retry: RetryPolicy::WhenUnavailable { max_retries, first_delay: first_delay.unwrap_or_default() },
        requests_per_second: options.requests_per_second,
        reuses_connections: true,
        ..ClientSettings::new(Duration::from_secs(timeout_seconds.into()))
    }
}

fn build_credentials(
    endpoint: &Endpoint,
    options: &Options,
    base_url: &Url,
    url_username: String,
) -> Result<Option<Credentials>> {
    endpoint.check_secret_names(&["token", "password", "clientSecret"])?;
    let require_secret = |name: &str| {
        let secret = endpoint.get_secret(name).filter(|secret| !secret.is_empty());
        secret.ok_or_else(|| {
            Error::invalid_field(format!("secrets.{name}"), format!("This type of auth needs the secret {name}."))
        })
    };
    let from_token = |name: HeaderName, prefix: &str| -> Result<Credentials> {
        let value = format!("{prefix}{}", require_secret("token")?);
        Credentials::from_header(base_url, name, &value)
            .map_err(|error| Error::invalid_field("secrets.token", error.to_string()))
    };
    let password = endpoint.get_secret("password").unwrap_or_default();
    let credentials = match &options.auth {
        None if !url_username.is_empty() => Credentials::from_password(base_url, &url_username, password),
        None if endpoint.secrets.is_empty() => return Ok(None),
        None => Err(Error::invalid_field("options.auth", "The data store has a secret, so it needs the option auth.")),
        Some(Auth::Bearer {}) => from_token(AUTHORIZATION, "Bearer "),
        Some(Auth::Header { name }) => from_token(parse_header_name("options.auth.name", name)?, ""),
        // Some APIs take their key as the user name, with an empty password.
        Some(Auth::Basic { username: None }) if url_username.is_empty() => {
            Credentials::from_password(base_url, require_secret("token")?, password)
        }
        Some(Auth::Basic { username }) => {
            let username = username.as_ref().unwrap_or(&url_username);
            Credentials::from_password(base_url, username, require_secret("password")?)
        }
        Some(Auth::OAuth2 { token_url, client_id, scope, audience, client_authentication }) => {
            let parameters = [("scope", scope), ("audience", audience)].into_iter();
            let settings = OAuth2Settings {
                token_url: parse_url("options.auth.tokenUrl", token_url, options.allow_http)?,
                client_id: client_id.clone(),
                client_secret: require_secret("clientSecret")?.to_owned(),
                client_authentication: *client_authentication,
                parameters: parameters.filter_map(|(name, value)| Some((name, value.clone()?))).collect(),
                hint: "Check auth.clientId, auth.scope and the secret clientSecret.",
            };
            Ok(Credentials::from_oauth2(base_url, settings))
        }
    };
    credentials.map(Some)
}

fn parse_header_name(field: &str, name: &str) -> Result<HeaderName> {
    name.parse().map_err(|_| Error::invalid_field(field, format!("\"{name}\" is not the name of an HTTP header.")))
}

fn parse_headers(options: &Options, problems: &mut Problems) -> HeaderMap {
    let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
    for (name, value) in &options.headers {
        let field = format!("options.headers.{name}");
        match (name.parse::<HeaderName>(), HeaderValue::from_str(value)) {
            (Ok(name), _) if name == AUTHORIZATION || name == COOKIE => {
                problems.add(field, "Options are not encrypted. Send credentials with auth of the type header.");
            }
            (Ok(name), Ok(value)) => {
                headers.insert(name, value);
            }
            _ => problems.add(field, "The name or the value is not valid in an HTTP header."),
        }
    }
    headers
}

impl ApiTable {
    fn parse(name: String, options: TableOptions) -> Result<Self> {
        let TableOptions { path, records, primary_key, pagination, cursor_parameter, columns } = options;
        let path = PathTemplate::parse(&path)?;
        let mut problems = Problems::default();
        if let Some(pagination) = &pagination {
            pagination.validate(&mut problems);
        }
        if let Some(parameter) = &cursor_parameter {
            problems.require_non_blank("cursorParameter", parameter);
            if !path.get_fields().is_empty() {
                let message = "Only a main transfer has a cursor, so a path with {field} cannot have cursorParameter.";
                problems.add("cursorParameter", message);
            }
        }
        let declared_columns = columns.map(|columns| parse_columns(&columns, &mut problems));
        if let Some(columns) = &declared_columns {
            for field in primary_key.iter().chain(path.get_fields()) {
                if columns.iter().all(|column| column.name != *field) {
                    problems
                        .add("columns", format!("columns must include \"{field}\", which primaryKey or path names."));
                }
            }
        }
        problems.into_result()?;
        let records_path = records.filter(|path| !path.is_empty());
        Ok(Self { name, path, records_path, primary_key, pagination, cursor_parameter, declared_columns })
    }
}

fn parse_columns(declared_types: &Map<String, Value>, problems: &mut Problems) -> Vec<Column> {
    if declared_types.is_empty() {
        problems.add("columns", "columns must have at least one entry. Leave it out to infer the columns.");
    }
    let mut columns = Vec::new();
    for (name, declared_type) in declared_types {
        let text = declared_type.as_str().unwrap_or_default();
        let found = COLUMN_TYPES.iter().find(|(type_name, _)| type_name.eq_ignore_ascii_case(text));
        if found.is_none() {
            let type_names = COLUMN_TYPES.map(|(type_name, _)| type_name).join(", ");
            let message = format!("The type must be one of {type_names}, not {declared_type}.");
            problems.add(format!("columns.{name}"), message);
        }
        let (type_name, data_type) = found.copied().unwrap_or(("", DataType::Any));
        columns.push(Column { native_type: type_name.into(), ..Column::new(name, data_type) });
    }
    columns
}
