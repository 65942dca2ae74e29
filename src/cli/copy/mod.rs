//! `ferryline copy`: runs one `sourceTables` transfer on a server inside this process, with a temporary catalog.

mod location;
mod messages;
mod store;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use self::location::Location;
use self::messages::{translate_message, translate_report};
use self::store::{StoreOption, build_store_input, parse_option};
use super::client::Client;
use super::follow::{FinishedRun, wait_for_run};
use super::output::write_stdout;
use super::serve::raise_open_file_limit;
use crate::app::{App, Config, StorageConfig};
use crate::error::{Error, Result};
use crate::format::split_sheet_name;
use crate::run::DispatcherOptions;

const SAVE_STORE_MUTATION: &str = "mutation($input: DataStoreInput!) { saveDataStore(input: $input) { id } }";
const CREATE_MUTATION: &str = "mutation($input: TransferInput!) { createTransfer(input: $input) { id } }";
const RUN_MUTATION: &str = r#"mutation($dryRun: Boolean!) { runTransfer(code: "copy", dryRun: $dryRun) { id } }"#;

#[derive(Args)]
pub(super) struct CopyCommand {
    /// A postgres://, mysql://, sqlite: or s3:// URL, or the path of a file or of a directory of files
    source: String,
    /// The same kinds of URL or path. Missing tables, SQLite files and directories are created
    destination: String,
    /// A table to copy, as table or schema.table, in which * matches any text. Repeatable. By default the tables of
    /// all schemas
    #[arg(long = "table", value_name = "PATTERN")]
    tables: Vec<String>,
    /// A table to leave out, in the same form as --table. Repeatable
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// The name of each destination table, with the placeholders {schema} and {table}. By default {table}, which in
    /// a directory is a Parquet file; '{table}.csv' selects another format
    #[arg(long, value_name = "TEMPLATE")]
    to: Option<String>,
    /// The columns that identify a row, in place of the primary key: a,b for all tables, or table=a,b for one.
    /// Repeatable
    #[arg(long = "key", value_name = "[TABLE=]COLUMNS")]
    keys: Vec<String>,
    /// Insert all source rows, without comparing them with the destination's
    #[arg(long, conflicts_with_all = ["delete", "keys"])]
    append: bool,
    /// Also delete the destination rows that the source does not have
    #[arg(long)]
    delete: bool,
    /// Allow a run that would delete most or all rows of a destination table
    #[arg(long)]
    allow_empty_source: bool,
    /// The share of a table's rows that --delete may remove. By default 50
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100))]
    max_delete_percent: Option<u8>,
    /// Round a decimal that has more digits than its destination column, instead of rejecting its row
    #[arg(long)]
    allow_rounding: bool,
    /// An option of the source's data store, such as header=false. Repeatable
    #[arg(long = "source-option", value_name = "NAME=VALUE", value_parser = parse_option)]
    source_options: Vec<StoreOption>,
    /// An option of the destination's data store. Repeatable
    #[arg(long = "destination-option", value_name = "NAME=VALUE", value_parser = parse_option)]
    destination_options: Vec<StoreOption>,
    /// Skip rows that cannot be written and exit with status 3, instead of failing
    #[arg(long)]
    continue_on_error: bool,
    /// Count the rows that would change, but write nothing
    #[arg(long, env = "FERRYLINE_DRY_RUN")]
    dry_run: bool,
}

impl CopyCommand {
    pub async fn execute(mut self) -> Result<ExitCode> {
        // `sourceTables` selects among the names of files, so the sheet is an option.
        let (source_path, sheet) = split_sheet_name(&self.source);
        self.source_options.extend(sheet.map(|sheet| ("sheet".to_owned(), Value::from(sheet))));
        let source = Location::parse_source(source_path)?;
        let destination = Location::parse_destination(&self.destination)?;
        let is_one_store = self.is_one_store(&source, &destination)?;
        let transfer = self.build_transfer(&source, &destination, is_one_store)?;

        start_logging();
        raise_open_file_limit();
        // Registered before the directory exists, so that neither signal can end the process without removing it.
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let stop_signal = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        // Hidden, so that it is not listed as part of a source directory.
        let data_directory = tempfile::Builder::new().prefix(".ferryline-copy-").tempdir().map_err(|error| {
            Error::failed(format!("Cannot create a temporary directory: {error}. Set TMPDIR.")).with_cause(error)
        })?;
        let app = App::start(build_config(data_directory.path())?).await?;
        let client = Client::Local(app.api().clone());
        let copy = async {
            save_store(&client, "source", &source, &self.source_options).await?;
            if !is_one_store {
                save_store(&client, "destination", &destination, &self.destination_options).await?;
            }
            client.execute(CREATE_MUTATION, json!({ "input": transfer })).await?;
            let run_id = client.execute(RUN_MUTATION, json!({ "dryRun": self.dry_run })).await?["id"].take();
            let run = wait_for_run(&client, &run_id, stop_signal).await?;
            let mut run = FinishedRun::load(&client, run, false).await;
            translate_report(&mut run);
            write_stdout(&run.format_report(if self.dry_run { "Dry run" } else { "Copy" }))?;
            run.get_exit_code()
        };
        let result = copy.await;
        app.stop_runs().await;
        result.map_err(|error| Error::failed(translate_message(&error.to_string())))
    }

    /// With one data store for both, the planner can reject a table that would be copied onto itself.
    fn is_one_store(&self, source: &Location, destination: &Location) -> Result<bool> {
        if source.url != destination.url || self.source_options == self.destination_options {
            return Ok(source.url == destination.url);
        }
        if source.file_name.as_ref().zip(destination.file_name.as_ref()).is_some_and(|(from, to)| from != to) {
            return Ok(false);
        }
        Err(Error::invalid_input(
            "The source and the destination are in one directory or database. Name two different files, or pass the \
             same --source-option and --destination-option.",
        ))
    }

    /// Returns the `tableLinks` of all tables, and a `TableOverrideInput` for each table that has its own.
    fn build_keys(&self) -> (Vec<Value>, Vec<Value>) {
        let mut links_by_table = BTreeMap::<Option<&str>, Vec<Value>>::new();
        for key in &self.keys {
            let (table, columns) =
                key.rsplit_once('=').map_or((None, key.as_str()), |(table, rest)| (Some(table), rest));
            let links = columns.split(',').map(|column| json!({ "destination": column.trim() }));
            links_by_table.entry(table).or_default().extend(links);
        }
        let shared_links = links_by_table.remove(&None).unwrap_or_default();
        let overrides = links_by_table.into_iter().map(|(table, links)| json!({ "table": table, "tableLinks": links }));
        (shared_links, overrides.collect())
    }

    /// Returns a `TransferInput`.
    fn build_transfer(&self, source: &Location, destination: &Location, is_one_store: bool) -> Result<Value> {
        let include = match &source.file_name {
            Some(_) if !self.tables.is_empty() || !self.exclude.is_empty() => {
                return Err(Error::invalid_input(format!(
                    "--table and --exclude cannot be used with the single file \"{}\". Pass its directory instead.",
                    self.source
                )));
            }
            Some(file_name) => vec![file_name.clone()],
            None if self.tables.is_empty() => vec!["*".into()],
            None => self.tables.clone(),
        };
        if destination.file_name.is_some() && self.to.is_some() {
            return Err(Error::invalid_input(format!(
                "--to cannot be used with the single file \"{}\". Pass its directory instead.",
                self.destination
            )));
        }
        let (table_links, overrides) = self.build_keys();
        let mut transfer = json!({
            "code": "copy",
            "description": "ferryline copy",
            "source": "source",
            "sourceTables": { "include": include, "exclude": self.exclude, "overrides": overrides },
            "tableLinks": table_links,
            "destination": if is_one_store { "source" } else { "destination" },
            "destinationTable": destination.file_name.as_ref().or(self.to.as_ref()),
            "delete": self.delete,
            "allowEmptySource": self.allow_empty_source,
            "continueOnError": self.continue_on_error,
            "disableDestLookup": self.append,
            "allowRounding": self.allow_rounding,
        });
        if let Some(percent) = self.max_delete_percent {
            transfer["maxDeletePercent"] = percent.into();
        }
        Ok(transfer)
    }
}

fn build_config(data_directory: &Path) -> Result<Config> {
    Ok(Config {
        storage: StorageConfig { data_dir: data_directory.into(), database_url: None },
        // The key is never written, so a catalog that `kill -9` leaves behind reveals no password.
        secret_key: Some(hex::encode(rand::random::<[u8; 32]>())),
        files_directory: std::env::current_dir()?,
        // The user's own file permissions apply.
        allowed_paths: vec!["/".into()],
        allowed_origins: Vec::new(),
        requests_per_second: 0,
        jwt_issuer: None,
        dispatcher: DispatcherOptions { concurrent_runs: 1, run_retention: Duration::from_hours(24) },
        download_store: None,
    })
}

/// By default logs only the causes of internal errors, whose messages refer to the log.
fn start_logging() {
    let filter = std::env::var("FERRYLINE_LOG").unwrap_or_else(|_| "ferryline::error=error".into());
    tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(std::io::stderr).init();
}

async fn save_store(client: &Client, name: &str, location: &Location, options: &[StoreOption]) -> Result<()> {
    let variables = json!({ "input": build_store_input(name, location, options)? });
    match client.execute(SAVE_STORE_MUTATION, variables).await {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::invalid_input(format!("The {name} is invalid. {error}"))),
    }
}
