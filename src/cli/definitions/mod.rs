//! The commands that work with definitions: `export`, `apply`, `revisions` and `restore`.
//!
//! `apply` reads its files (`files`), parses each into nodes that know their lines (`json`, `yaml`), and converts those
//! by the types of the API (`coerce`). `document` merges the results, and finds the line of each problem that the
//! server reports.

mod changes;
mod coerce;
mod document;
mod files;
mod json;
mod node;
mod revisions;
mod yaml;

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use self::changes::format_change;
use self::document::read_document;
pub(super) use self::revisions::{RestoreCommand, RevisionsCommand};
use super::client::{ClientArgs, as_items, take_root_field};
use super::output::write_stdout;
use crate::definitions::variables::escape_variables;
use crate::error::Result;

const APPLY_MUTATION: &str =
    "mutation($definitions: DefinitionsInput!, $dryRun: Boolean!, $prune: Boolean!, $allowMassDelete: Boolean!) {
    applyDefinitions(definitions: $definitions, dryRun: $dryRun, prune: $prune, allowMassDelete: $allowMassDelete) {
        kind name change changes { field before after }
    }
}";
const EXPORT_QUERY: &str = "query($placeholders: Boolean!) { exportDefinitions(placeholders: $placeholders) }";

#[derive(Args)]
pub(super) struct ExportCommand {
    /// Write variables for the URLs and secrets of data stores and webhooks, so that the document fits any server
    #[arg(long)]
    placeholders: bool,
    #[command(flatten)]
    client: ClientArgs,
}

impl ExportCommand {
    pub async fn execute(self) -> Result<()> {
        let variables = json!({ "placeholders": self.placeholders });
        let mut document = self.client.create_client()?.execute(EXPORT_QUERY, variables).await?;
        // With placeholders, the server has done this.
        if !self.placeholders {
            escape_variables(&mut document);
        }
        write_stdout(&format!("{document:#}\n"))
    }
}

#[derive(Args)]
pub(super) struct ApplyCommand {
    /// A YAML or JSON file in the format of `ferryline export`, a directory of such files, or - for standard input
    path: PathBuf,
    /// Validate the document and list the changes, but store nothing
    #[arg(long, env = "FERRYLINE_DRY_RUN")]
    dry_run: bool,
    /// Delete the definitions that the document lacks, except integration tables and drafts
    #[arg(long)]
    prune: bool,
    /// Let --prune apply an empty document, or delete more than 2 and more than half of all definitions
    #[arg(long, requires = "prune")]
    allow_mass_delete: bool,
    #[command(flatten)]
    client: ClientArgs,
}

impl ApplyCommand {
    pub async fn execute(self) -> Result<()> {
        let (document, origins) = read_document(&self.path)?;
        let mut variables =
            json!({ "dryRun": self.dry_run, "prune": self.prune, "allowMassDelete": self.allow_mass_delete });
        variables["definitions"] = document;
        let mut response = self.client.create_client()?.fetch_response(APPLY_MUTATION, variables).await?;
        origins.add_locations(&mut response);

        let applied = take_root_field(response)?;
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            as_items(&applied).iter().partition(|entry| entry["change"] == "UNCHANGED");
        let changes: String = changed.iter().map(|entry| format_change(entry, "")).collect();
        let note = if self.dry_run { " This was a dry run: nothing was stored." } else { "" };
        write_stdout(&format!("{changes}{} changed, {} unchanged.{note}\n", changed.len(), unchanged.len()))
    }
}
