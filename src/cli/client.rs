//! The GraphQL client of the commands.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use futures::TryStreamExt;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use url::{Host, Url};

use crate::app::StorageConfig;
use crate::error::{Error, Result};
use crate::graphql::{Api, execute_as_admin};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For an event stream, on which the server sends a keep-alive every 15 seconds.
const READ_TIMEOUT: Duration = Duration::from_secs(45);
/// The subject of operations on a server inside this process.
const LOCAL_SUBJECT: &str = "cli";
const RETRYABLE_ERROR_CODES: [&str; 3] = ["INTERNAL", "RATE_LIMITED", "UNAVAILABLE"];

#[derive(Args)]
pub(super) struct ClientArgs {
    /// The base URL of the server
    #[arg(long, env = "FERRYLINE_URL", default_value = "http://127.0.0.1:8080", global = true)]
    url: Url,
    /// The API token. If --url is a loopback address, the default is admin.token in --data-dir
    #[arg(long, env = "FERRYLINE_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// The server's data directory, which contains admin.token
    #[arg(long, env = "FERRYLINE_DATA_DIR", default_value = "./ferryline-data", value_name = "DIR", global = true)]
    data_dir: PathBuf,
}

impl ClientArgs {
    pub fn create_client(self) -> Result<HttpClient> {
        let is_loopback = match self.url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        let mut token = self.token;
        // This machine's admin token is never sent to another host.
        if token.is_none() && is_loopback {
            let storage = StorageConfig { data_dir: self.data_dir, database_url: None };
            token = std::fs::read_to_string(storage.get_admin_token_path()).ok();
        }
        let token = token.ok_or_else(|| Error::invalid_input("Pass a token with --token or FERRYLINE_TOKEN."))?;
        let mut builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
        if is_loopback {
            builder = builder.no_proxy();
        }
        Ok(HttpClient {
            http: builder.build().map_err(Error::internal)?,
            base_url: self.url.as_str().trim_end_matches('/').into(),
            token: token.trim().into(),
        })
    }
}

/// Errors are `Unavailable` if a retry may succeed, and `InvalidInput` if the server rejected the operation.
pub(super) enum Client {
    Http(HttpClient),
    /// A server inside this process.
    Local(Api),
}

impl Client {
    /// Executes an operation that has one root field, and returns the value of that field.
    pub async fn execute(&self, query: &str, variables: Value) -> Result<Value> {
        match self {
            Self::Http(client) => client.execute(query, variables).await,
            Self::Local(api) => {
                let response = execute_as_admin(api, LOCAL_SUBJECT, query, variables).await?.try_next().await?;
                take_root_field(response.ok_or_else(|| Error::internal("the operation has no response"))?)
            }
        }
    }

    /// Calls `on_event` with each value of a subscription, until the stream ends or the connection is lost.
    pub async fn subscribe(&self, query: &str, variables: Value, mut on_event: impl FnMut(Value)) -> Result<()> {
        match self {
            Self::Http(client) => client.subscribe(query, variables, on_event).await,
            Self::Local(api) => {
                let mut responses = execute_as_admin(api, LOCAL_SUBJECT, query, variables).await?;
                while let Some(response) = responses.try_next().await? {
                    on_event(take_root_field(response)?);
                }
                Ok(())
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct HttpClient {
    http: reqwest::Client,
    base_url: String,
    token: String,
}

impl HttpClient {
    /// See `Client::execute`.
    pub async fn execute(&self, query: &str, variables: Value) -> Result<Value> {
        take_root_field(self.fetch_response(query, variables).await?)
    }

    /// Returns the whole GraphQL response, for `take_root_field`.
    pub async fn fetch_response(&self, query: &str, variables: Value) -> Result<Value> {
        self.read_json(self.send_request(self.build_request(query, variables)).await?).await
    }

    async fn subscribe(&self, query: &str, variables: Value, mut on_event: impl FnMut(Value)) -> Result<()> {
        let request = self.build_request(query, variables).header("accept", "text/event-stream");
        let response = self.send_request(request).await?;
        if !response.status().is_success() {
            return take_root_field(self.read_json(response).await?).map(drop);
        }
        let mut lines = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)).lines();
        while let Ok(Ok(Some(line))) = tokio::time::timeout(READ_TIMEOUT, lines.next_line()).await {
            if let Some(Ok(event)) = line.strip_prefix("data:").map(serde_json::from_str) {
                on_event(take_root_field(event)?);
            }
        }
        Ok(())
    }

    /// Downloads the signed `url_path`. `output_path` is created only once the file is complete.
    pub async fn download_file(&self, url_path: &str, output_path: &Path) -> Result<()> {
        let request = self.http.get(format!("{}{url_path}", self.base_url));
        let response = request.send().await.and_then(Response::error_for_status);
        // The URL contains the signature.
        let body = response.map_err(|error| self.map_transport_error(error.without_url()))?.bytes_stream();
        let partial_path = output_path.with_added_extension("partial");
        let mut file = tokio::fs::File::create(&partial_path).await?;
        tokio::io::copy_buf(&mut StreamReader::new(body.map_err(std::io::Error::other)), &mut file).await?;
        Ok(tokio::fs::rename(partial_path, output_path).await?)
    }

    fn build_request(&self, query: &str, variables: Value) -> RequestBuilder {
        self.http
            .post(format!("{}/graphql", self.base_url))
            .bearer_auth(&self.token)
            .json(&json!({ "query": query, "variables": variables }))
    }

    async fn send_request(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| self.map_transport_error(error))
    }

    async fn read_json(&self, response: Response) -> Result<Value> {
        response.json().await.map_err(|error| self.map_transport_error(error))
    }

    fn map_transport_error(&self, error: reqwest::Error) -> Error {
        let mut root_cause: &dyn std::error::Error = &error;
        while let Some(source) = root_cause.source() {
            root_cause = source;
        }
        let message = format!(
            "No response from a Ferryline server at {}: {root_cause}. Check --url, and that the server is running.",
            self.base_url
        );
        Error::unavailable(message).with_cause(error)
    }
}

/// Prints the warnings of a GraphQL response, and returns its only root field or its errors.
pub(super) fn take_root_field(mut response: Value) -> Result<Value> {
    for warning in as_items(&response["extensions"]["warnings"]) {
        eprintln!("warning: {}", as_text(warning));
    }
    if let Some(errors) = response["errors"].as_array() {
        return Err(combine_errors(errors));
    }
    let field = response["data"].as_object_mut().and_then(|data| data.values_mut().next());
    field.map(Value::take).ok_or_else(|| Error::unavailable("The server's response contains no data."))
}

/// Returns one error whose message has a line for each problem of `errors`.
fn combine_errors(errors: &[Value]) -> Error {
    let mut lines = Vec::new();
    for error in errors {
        let problems = error["extensions"]["problems"].as_array().map_or(std::slice::from_ref(error), Vec::as_slice);
        for problem in problems {
            let message = as_text(&problem["message"]);
            lines.push(match problem["field"].as_str() {
                Some(field) => format!("{field}: {message}"),
                None => message.to_owned(),
            });
        }
    }
    let message = join_error_lines(&lines);
    if errors.iter().all(|error| RETRYABLE_ERROR_CODES.contains(&as_text(&error["extensions"]["code"]))) {
        Error::unavailable(message)
    } else {
        Error::invalid_input(message)
    }
}

/// Aligns the lines with the first, which follows "error: ".
pub(super) fn join_error_lines(lines: &[String]) -> String {
    lines.join("\n       ")
}

/// Returns "" if `value` is not a string.
pub(super) fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns no items if `value` is not an array.
pub(super) fn as_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
