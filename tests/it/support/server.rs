//! Runs the `ferryline` binary on a free port, with its own data directory and catalog.

use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::{Client, Value, servers, wait_until};

/// Returns the binary under test: the path in `TEST_FERRYLINE_BINARY`, or else the one that Cargo built.
pub fn get_binary_path() -> PathBuf {
    std::env::var_os("TEST_FERRYLINE_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_ferryline").into(), PathBuf::from)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Catalog {
    Sqlite,
    Postgres,
}

#[derive(Clone)]
pub struct ServerBuilder {
    temp_directory: Arc<TempDir>,
    /// Defaults to the binary under test.
    pub binary: PathBuf,
    pub database_url: Option<String>,
    args: Vec<String>,
    env: Vec<(String, String)>,
    disk_megabytes: Option<u32>,
}

impl ServerBuilder {
    pub async fn new(catalog: Catalog) -> Self {
        let database_url =
            if catalog == Catalog::Postgres { Some(servers::create_postgres_database().await) } else { None };
        // A zone other than UTC, so that tests detect values that depend on the zone.
        let env = vec![("TZ".into(), "Europe/Berlin".into())];
        Self {
            temp_directory: Arc::new(TempDir::new().unwrap()),
            binary: get_binary_path(),
            database_url,
            args: Vec::new(),
            env,
            disk_megabytes: None,
        }
    }

    /// Appends flags for `serve`.
    pub fn args<T: ToString>(mut self, args: impl IntoIterator<Item = T>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Puts the data directory on a tmpfs of `megabytes`, in a mount namespace that ends with the server.
    pub fn with_disk_size(mut self, megabytes: u32) -> Self {
        self.disk_megabytes = Some(megabytes);
        self
    }

    pub fn data_dir(&self) -> PathBuf {
        self.temp_directory.path().join("data")
    }

    /// Returns a command for the binary, with this server's data directory and catalog in its environment.
    pub fn build_command(&self) -> Command {
        self.configure_command(Command::new(&self.binary))
    }

    fn build_serve_command(&self) -> Command {
        let Some(megabytes) = self.disk_megabytes else { return self.build_command() };
        std::fs::create_dir_all(self.data_dir()).unwrap();
        let script = format!(r#"mount -t tmpfs -o size={megabytes}m disk "$FERRYLINE_DATA_DIR" && exec "$0" "$@""#);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(&self.binary);
        self.configure_command(command)
    }

    fn configure_command(&self, mut command: Command) -> Command {
        command.env("FERRYLINE_DATA_DIR", self.data_dir()).envs(self.env.clone()).stdin(Stdio::null());
        command.envs(self.database_url.iter().map(|url| ("FERRYLINE_DATABASE_URL", url)));
        command
    }

    pub async fn start(self) -> Server {
        self.try_start().await.unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// Returns the log as the error if the server exits before it listens.
    pub async fn try_start(self) -> Result<Server, String> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let log_file = self.temp_directory.path().join(servers::generate_unique_name());
        let mut command = self.build_serve_command();
        command.args(["serve", "--listen", "127.0.0.1:0"]).args(&self.args);
        if !self.args.iter().any(|arg| arg == "--rate-limit") {
            command.args(["--rate-limit", "0"]);
        }
        let process = command.stdout(Stdio::null()).stderr(std::fs::File::create(&log_file).unwrap()).spawn().unwrap();
        let mut server = Server { admin: Client::new("", ""), builder: self, process, log_file };
        let url = wait_until("the server to listen", async || {
            let has_ended = server.process.try_wait().unwrap().is_some();
            let mut lines = server.read_log_entries().into_iter();
            let url =
                lines.find(|line| line["message"] == "listening").map(|line| line["url"].as_str().unwrap().to_owned());
            url.map(Ok).or_else(|| has_ended.then(|| Err(server.read_log())))
        });
        let url = url.await?;
        let token = std::fs::read_to_string(server.data_dir().join("admin.token")).unwrap_or_default();
        server.admin = Client::new(&url, token.trim());
        Ok(server)
    }
}

/// Dereferences to the admin's `Client`. On drop, kills the process, and prints its log if the test has failed.
pub struct Server {
    admin: Client,
    /// Starting a clone of this builder adds a node on the same catalog.
    pub builder: ServerBuilder,
    process: Child,
    log_file: PathBuf,
}

impl Server {
    pub async fn start(catalog: Catalog) -> Self {
        ServerBuilder::new(catalog).await.start().await
    }

    /// The directory of the built-in `files` data store, and the base of relative `sqlite:` and `file:` paths.
    pub fn files_dir(&self) -> PathBuf {
        self.data_dir().join("files")
    }

    pub fn data_dir(&self) -> PathBuf {
        match self.builder.disk_megabytes {
            Some(_) => format!("/proc/{}/root{}", self.pid(), self.builder.data_dir().display()).into(),
            None => self.builder.data_dir(),
        }
    }

    /// Returns the process ids of the script workers.
    pub fn list_worker_pids(&self) -> Vec<i32> {
        let children = Command::new("pgrep").args(["-P", &self.pid().to_string()]).output().unwrap();
        String::from_utf8(children.stdout).unwrap().lines().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Returns the peak resident set size of the server process, excluding its script workers.
    pub fn get_peak_memory_megabytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Runs another command of the binary, as this server's admin.
    pub fn run_cli(&self, args: &[&str]) -> Output {
        self.builder
            .build_command()
            .env("FERRYLINE_URL", &self.url)
            .env("FERRYLINE_TOKEN", &self.token)
            .args(args)
            .output()
            .unwrap()
    }

    /// Returns a client with a new token for `subject` and `scopes`.
    pub fn create_client(&self, subject: &str, scopes: &[&str]) -> Client {
        let output = self.run_cli(&[&["token", "create", "--subject", subject, "--scope"], scopes].concat());
        assert!(output.status.success(), "{output:?}");
        Client::new(&self.url, String::from_utf8(output.stdout).unwrap().trim())
    }

    pub fn send_signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&mut self) -> std::process::ExitStatus {
        self.send_signal(Signal::TERM);
        wait_until("the server to exit", async || self.process.try_wait().unwrap()).await
    }

    /// Kills the process if it is running, and starts a new one with the same state on another port.
    pub async fn restart(&mut self) {
        self.kill();
        *self = self.builder.clone().start().await;
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(&self.log_file).unwrap_or_default()
    }

    pub fn read_log_entries(&self) -> Vec<Value> {
        self.read_log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.admin
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.read_log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the end of the server's log:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
