//! `ferryline revisions` and `ferryline restore`.

use clap::Args;
use serde_json::{Value, json};

use super::changes::format_change;
use crate::cli::client::{ClientArgs, as_items, as_text};
use crate::cli::output::{escape_for_terminal, write_stdout};
use crate::error::Result;

const REVISION_FIELDS: &str = "id kind name version change isDraft createdBy createdAt changes { field before after }";

#[derive(Args)]
pub(in crate::cli) struct RevisionsCommand {
    /// Only definitions that have or have had this name
    name: Option<String>,
    /// Only definitions of this kind, such as "transfer" or "data store"
    #[arg(long)]
    kind: Option<String>,
    /// The number of revisions to list, at most 1000
    #[arg(long, default_value_t = 20, value_name = "COUNT")]
    limit: u16,
    #[command(flatten)]
    client: ClientArgs,
}

impl RevisionsCommand {
    pub async fn execute(self) -> Result<()> {
        let query = format!(
            "query($kind: String, $name: String, $first: Int) {{
                revisions(kind: $kind, name: $name, first: $first) {{ nodes {{ {REVISION_FIELDS} }} }}
            }}"
        );
        let variables = json!({ "kind": self.kind, "name": self.name, "first": self.limit });
        let page = self.client.create_client()?.execute(&query, variables).await?;
        let text: String = as_items(&page["nodes"]).iter().map(format_revision).collect();
        write_stdout(if text.is_empty() { "No revisions found.\n" } else { &text })
    }
}

#[derive(Args)]
pub(in crate::cli) struct RestoreCommand {
    /// The id of the revision, as `ferryline revisions` lists it
    id: String,
    /// Fail unless the definition has this version, or with 0, unless it is deleted
    #[arg(long, value_name = "VERSION")]
    expected_version: Option<i64>,
    #[command(flatten)]
    client: ClientArgs,
}

impl RestoreCommand {
    pub async fn execute(self) -> Result<()> {
        let mutation = format!(
            "mutation($id: ID!, $version: Long) {{
                restoreRevision(id: $id, expectedVersion: $version) {{ {REVISION_FIELDS} }}
            }}"
        );
        let variables = json!({ "id": self.id, "version": self.expected_version });
        let current = self.client.create_client()?.execute(&mutation, variables).await?;
        write_stdout(&format!("Restored {}. The current revision is:\n{}", self.id, format_revision(&current)))
    }
}

fn format_revision(revision: &Value) -> String {
    let draft_note = if revision["isDraft"] == true { "draft, " } else { "" };
    let suffix = format!(
        " ({draft_note}version {}) by {} at {}",
        revision["version"],
        escape_for_terminal(as_text(&revision["createdBy"])),
        as_text(&revision["createdAt"])
    );
    format!("{}: {}", as_text(&revision["id"]), format_change(revision, &suffix))
}
