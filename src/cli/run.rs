//! `ferryline run`: starts a run, shows its progress and reports its result.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};

use serde_json::{Value, json};

use super::client::{Client, ClientArgs, HttpClient, as_text};
use super::follow::{FinishedRun, wait_for_run};
use super::output::write_stdout;
use crate::data::IdKind;
use crate::error::{Error, Result};

#[derive(Args)]
pub(super) struct RunCommand {
    #[command(subcommand)]
    subject: Subject,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Subject {
    /// Run a main transfer and its descendants
    Transfer {
        /// The code of the main transfer
        code: String,
        /// List the rows that would change, but write nothing
        #[arg(long, env = "FERRYLINE_DRY_RUN")]
        dry_run: bool,
    },
    /// Run the transfers of a group in code order, until one fails
    Group {
        /// The name of the group
        name: String,
        /// Always rejected, so that FERRYLINE_DRY_RUN cannot be ignored and start a real run
        #[arg(long, env = "FERRYLINE_DRY_RUN", hide = true)]
        dry_run: bool,
    },
    /// Run an extract
    Extract {
        /// The name of the extract configuration
        name: String,
        /// Write the files for download, but deliver nothing and keep the cursor
        #[arg(long, env = "FERRYLINE_DRY_RUN")]
        dry_run: bool,
        /// The parameters of the dynamic filters, as a JSON object
        #[arg(long, env = "FERRYLINE_PARAMETERS", value_name = "JSON", value_parser = parse_json)]
        parameters: Option<Value>,
        /// The reference time for relative dates, in RFC 3339 format. By default the current time
        #[arg(long, env = "FERRYLINE_AS_OF", value_name = "TIME")]
        as_of: Option<String>,
        /// Download the run's files into this directory, which is created if necessary
        #[arg(long, env = "FERRYLINE_OUTPUT", value_name = "DIR")]
        output: Option<PathBuf>,
    },
}

fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

impl Subject {
    /// Returns the mutation that starts the run, and its variables.
    fn build_mutation(&self) -> Result<(&'static str, Value)> {
        match self {
            Self::Transfer { code, dry_run } => Ok((
                "mutation($code: String!, $dryRun: Boolean!) { runTransfer(code: $code, dryRun: $dryRun) { id } }",
                json!({ "code": code, "dryRun": dry_run }),
            )),
            Self::Group { dry_run: true, .. } => {
                Err(Error::invalid_input("A group has no dry run. Use --dry-run on each of its transfers."))
            }
            Self::Group { name, .. } => {
                Ok(("mutation($name: String!) { runTransferGroup(group: $name) { id } }", json!({ "name": name })))
            }
            Self::Extract { name, dry_run, parameters, as_of, .. } => Ok((
                "mutation($name: String!, $dryRun: Boolean!, $parameters: JSON, $asOf: DateTime) {
                    runExtract(name: $name, dryRun: $dryRun, parameters: $parameters, asOf: $asOf) { id }
                }",
                json!({ "name": name, "dryRun": dry_run, "parameters": parameters, "asOf": as_of }),
            )),
        }
    }
}

impl RunCommand {
    pub async fn execute(self) -> Result<ExitCode> {
        let (mutation, variables) = self.subject.build_mutation()?;
        let http_client = self.client.create_client()?;
        let client = Client::Http(http_client.clone());
        let run_id = client.execute(mutation, variables).await?["id"].take();
        let stop_signal = async {
            let _ = tokio::signal::ctrl_c().await;
        };
        let state = wait_for_run(&client, &run_id, stop_signal).await?;
        let run = FinishedRun::load(&client, state, true).await;
        let kind = if run.state["dryRun"] == true { "Dry run" } else { "Run" };
        let run_number = IdKind::Run.parse_id(as_text(&run_id))?;
        let label = format!("{kind} {run_number} of {}", as_text(&run.state["subject"]));
        write_stdout(&run.format_report(&label))?;
        let exit_code = run.get_exit_code()?;
        if let Subject::Extract { output: Some(output_directory), .. } = &self.subject {
            download_files(&http_client, &run.details["files"], output_directory).await?;
        }
        Ok(exit_code)
    }
}

async fn download_files(client: &HttpClient, files: &Value, output_directory: &Path) -> Result<()> {
    let files = files.as_array().ok_or_else(|| Error::failed("The run succeeded, but its files cannot be listed."))?;
    tokio::fs::create_dir_all(output_directory).await?;
    for file in files {
        // Only the last path component is used, so that the file stays in `output_directory`.
        let (Some(url), Some(name)) = (file["url"].as_str(), Path::new(as_text(&file["name"])).file_name()) else {
            return Err(Error::failed(
                "The run succeeded, but --output cannot download its files, since they were delivered elsewhere.",
            ));
        };
        client.download_file(url, &output_directory.join(name)).await?;
    }
    Ok(())
}
