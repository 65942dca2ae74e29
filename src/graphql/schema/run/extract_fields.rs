//! The fields of `Run` that apply to extracts.

use std::sync::Arc;

use async_graphql::{Context, Object};

use crate::data::Long;
use crate::error::Result;
use crate::extract::{DeliveryStatus, RunFile, build_download_url};
use crate::graphql::context::ContextExt;
use crate::run::{Run, RunKind};

pub struct ExtractRunFields(pub Arc<Run>);

#[Object]
impl ExtractRunFields {
    /// The files that an extract delivered, or for D365 created or sent, without the manifest. Empty for other kinds
    /// of run.
    async fn files(&self, ctx: &Context<'_>) -> Result<Vec<RunFileNode>> {
        if *self.0.kind != RunKind::Extract {
            return Ok(Vec::new());
        }
        let files = ctx.services().extracts.deliveries.list_run_files(&self.0).await?;
        ctx.count_response_objects(files.len())?;
        Ok(files.into_iter().map(RunFileNode).collect())
    }

    /// The download path of an extract's manifest, like `RunFile.url`. Null if the server stores no manifest for the
    /// run.
    async fn manifest_url(&self, ctx: &Context<'_>) -> Option<Result<String>> {
        find_manifest_url(ctx, &self.0).await.transpose()
    }
}

async fn find_manifest_url(ctx: &Context<'_>, run: &Run) -> Result<Option<String>> {
    if *run.kind != RunKind::Extract {
        return Ok(None);
    }
    let name = ctx.services().extracts.deliveries.find_downloadable_manifest(run.id).await?;
    name.map(|name| authorize_download(ctx, run, &name)).transpose()
}

/// Returns a signed URL of the file `name`, if the caller may see the rows of `run`.
fn authorize_download(ctx: &Context<'_>, run: &Run, name: &str) -> Result<String> {
    run.require_row_access(ctx.caller())?;
    Ok(build_download_url(name, &ctx.services().secret_key))
}

struct RunFileNode(RunFile);

/// An output file of an extract. If the extract reads an integration table, the fields that can reveal row values
/// require the scope `tables_read`.
#[Object(name = "RunFile")]
impl RunFileNode {
    /// The file name, made of the configuration's name, the split value, the start time, the run id and the part
    /// number, unless `output` sets it. It may then include directories.
    fn name(&self, ctx: &Context<'_>) -> Result<&str> {
        if self.0.file.split_value.is_some() {
            self.0.run.require_row_access(ctx.caller())?;
        }
        Ok(&self.0.file.name)
    }

    /// A signed download path on this server, valid for 15 minutes without a token. Null if the file was delivered
    /// elsewhere.
    fn url(&self, ctx: &Context<'_>) -> Option<Result<String>> {
        self.0.download_path.as_ref().map(|path| authorize_download(ctx, &self.0.run, path))
    }

    /// The number of records in the file.
    fn record_count(&self) -> Long {
        Long(self.0.file.record_count)
    }

    /// The size of the file in bytes.
    fn byte_count(&self) -> Long {
        Long(self.0.file.byte_count)
    }

    /// The SHA-256 of the file's bytes, in hexadecimal.
    fn sha256(&self) -> &str {
        &self.0.file.sha256
    }

    /// Whether the file has reached its target.
    fn delivery_status(&self) -> DeliveryStatus {
        *self.0.file.status
    }

    /// The error of the last attempt to send the file to D365, with D365's own message if it returned one. Null if
    /// there was no error.
    fn delivery_error(&self, ctx: &Context<'_>) -> Option<Result<&str>> {
        let message = self.0.file.delivery_error.as_deref()?;
        Some(self.0.run.require_row_access(ctx.caller()).map(|()| message))
    }
}
