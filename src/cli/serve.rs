//! `ferryline serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use axum::http::HeaderValue;
use clap::{Args, ValueEnum};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::storage::StorageArgs;
use crate::app::{App, Config, StorageConfig};
use crate::auth::Issuer;
use crate::error::{Error, Result};
use crate::run::DispatcherOptions;

const CONNECTION_BACKLOG: u32 = 4096;

#[derive(Args)]
pub(super) struct ServeCommand {
    /// The host and port to listen on. Port 0 selects a free port
    #[arg(long, env = "FERRYLINE_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: String,
    #[command(flatten)]
    storage: StorageArgs,
    /// Install sample data and definitions, if the server has no definitions
    #[arg(long, env = "FERRYLINE_DEMO", value_parser = clap::builder::BoolishValueParser::new())]
    demo: bool,
    /// The maximum requests per second for each token subject, or 0 for no limit
    #[arg(long, env = "FERRYLINE_RATE_LIMIT", default_value_t = 1000, value_name = "N")]
    rate_limit: u32,
    /// A directory that sqlite: and file: data stores may access, besides "files" in the data directory. Repeatable
    #[arg(long, env = "FERRYLINE_ALLOW_PATH", value_delimiter = ',', value_name = "DIR")]
    allow_path: Vec<PathBuf>,
    /// An origin that may call the API from a browser, such as http://localhost:5173. Repeatable
    #[arg(long, env = "FERRYLINE_ALLOW_ORIGIN", value_delimiter = ',', value_name = "URL", value_parser = parse_origin)]
    allow_origin: Vec<HeaderValue>,
    /// The key that encrypts secrets and signs download URLs: at least 32 characters. By default a key is generated
    /// in the data directory
    #[arg(long, env = "FERRYLINE_SECRET_KEY", hide_env_values = true, value_name = "TEXT")]
    secret_key: Option<String>,
    /// Also accept OAuth JWTs whose iss claim has this value
    #[arg(long, env = "FERRYLINE_JWT_ISSUER", requires_all = ["jwt_audience", "jwks_url"], value_name = "ISSUER")]
    jwt_issuer: Option<String>,
    /// The value that the aud claim of a JWT must contain
    #[arg(long, env = "FERRYLINE_JWT_AUDIENCE", requires = "jwt_issuer", value_name = "AUDIENCE")]
    jwt_audience: Option<String>,
    /// The URL of the issuer's public keys, as a JSON Web Key Set
    #[arg(long, env = "FERRYLINE_JWKS_URL", requires = "jwt_issuer", value_name = "URL")]
    jwks_url: Option<url::Url>,
    /// A claim that lists the scopes of a JWT, such as roles or realm_access.roles. Repeatable
    #[arg(
        long,
        env = "FERRYLINE_JWT_SCOPE_CLAIM",
        value_delimiter = ',',
        default_value = "scope,scp",
        value_name = "NAME"
    )]
    jwt_scope_claim: Vec<String>,
    /// The role of this node, among several that share a PostgreSQL catalog
    #[arg(long, env = "FERRYLINE_ROLE", default_value = "all")]
    role: Role,
    /// The maximum number of runs that this node executes at the same time
    #[arg(long, env = "FERRYLINE_CONCURRENT_RUNS", default_value = "8", value_name = "N")]
    concurrent_runs: std::num::NonZeroUsize,
    /// How long finished runs and their downloadable files are kept, such as 30d
    #[arg(long, env = "FERRYLINE_KEEP_RUNS_FOR", default_value = "400d", value_name = "TIME")]
    keep_runs_for: humantime::Duration,
    /// The name of a directory or S3 data store for downloadable extract files. By default the data directory
    #[arg(long, env = "FERRYLINE_DOWNLOAD_STORE", value_name = "NAME")]
    download_store: Option<String>,
    /// The format of the log on standard error. By default text on a terminal, and JSON otherwise
    #[arg(long, env = "FERRYLINE_LOG_FORMAT")]
    log_format: Option<LogFormat>,
    /// The log filter, as comma-separated levels or target=level pairs. "ferryline=debug" logs every request
    #[arg(long, env = "FERRYLINE_LOG", default_value = "error,ferryline=info", value_name = "FILTER")]
    log: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Role {
    /// Serve the API and execute runs
    All,
    /// Serve the API, and execute no runs
    Api,
    /// Execute runs, and serve only the health and metrics routes
    Worker,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn parse_origin(text: &str) -> Result<HeaderValue, &'static str> {
    let origin = url::Url::parse(text).map(|url| url.origin()).ok().filter(url::Origin::is_tuple);
    origin
        .and_then(|origin| origin.ascii_serialization().try_into().ok())
        .ok_or("an origin must be a URL such as https://app.example")
}

impl ServeCommand {
    pub async fn execute(self) -> Result<()> {
        self.start_logging();
        raise_open_file_limit();
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let listener = bind_listener(&self.listen).await.map_err(|error| {
            let message = format!("Cannot listen on {}: {error}. Choose another address with --listen.", self.listen);
            Error::failed(message).with_cause(error)
        })?;

        let installs_demo = self.demo;
        let serves_api = self.role != Role::Worker;
        let config = self.into_config();
        let token_path = config.storage.get_admin_token_path();
        let files_directory = config.files_directory.clone();
        let app = App::start(config).await?;
        if installs_demo {
            crate::demo::install_demo(app.api(), &files_directory).await?;
        }
        log_startup(listener.local_addr()?, &token_path);

        let shutdown_signal = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        app.serve(listener, serves_api, shutdown_signal).await
    }

    fn into_config(self) -> Config {
        // clap requires all three or none.
        let jwt_issuer = match (self.jwt_issuer, self.jwt_audience, self.jwks_url) {
            (Some(name), Some(audience), Some(jwks_url)) => {
                Some(Issuer { name, audience, jwks_url, scope_claims: self.jwt_scope_claim })
            }
            _ => None,
        };
        let storage = StorageConfig::from(self.storage);
        Config {
            files_directory: storage.get_files_directory(),
            storage,
            secret_key: self.secret_key,
            allowed_paths: self.allow_path,
            allowed_origins: self.allow_origin,
            requests_per_second: self.rate_limit,
            jwt_issuer,
            dispatcher: DispatcherOptions {
                concurrent_runs: if self.role == Role::Api { 0 } else { self.concurrent_runs.get() },
                run_retention: *self.keep_runs_for,
            },
            download_store: self.download_store,
        }
    }

    fn start_logging(&self) {
        let is_terminal = std::io::stderr().is_terminal();
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(&self.log))
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        match self.log_format.unwrap_or(if is_terminal { LogFormat::Text } else { LogFormat::Json }) {
            LogFormat::Text => subscriber.with_target(false).with_ansi(is_terminal).init(),
            LogFormat::Json => subscriber.json().flatten_event(true).with_span_list(false).init(),
        }
    }
}

/// The usual soft limit is 1,024 file descriptors. Each subscriber holds one, and so does each file of a commit.
pub(super) fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

async fn bind_listener(address: &str) -> std::io::Result<TcpListener> {
    let address = tokio::net::lookup_host(address).await?.next().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit this, so that the connection of an unreachable subscriber is closed after a timeout.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(CONNECTION_BACKLOG)
}

/// On a terminal, also prints sign-in links. They contain the admin token, so they are never logged.
fn log_startup(address: SocketAddr, token_path: &Path) {
    let url = format!("http://{address}");
    let token = std::fs::read_to_string(token_path).ok();
    tracing::info!(url, admin_token_file = token.is_some().then(|| token_path.display().to_string()), "listening");
    if let Some(token) = token.as_deref().map(str::trim)
        && std::io::stdout().is_terminal()
    {
        println!("\n  Console   {url}/#token={token}\n  Explorer  {url}/graphiql#token={token}\n");
    }
}
