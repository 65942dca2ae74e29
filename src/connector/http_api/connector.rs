//! A `Session` as a store of tables.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::download::{DownloadContents, add_table_name};
use super::session::Session;
use super::settings::ApiTable;
use crate::connector::{
    Capabilities, Connector, ParentKeys, Reader, Select, SourceStatus, Table, TableKind, TableListing, TableName,
    Writer,
};
use crate::data::{BatchStream, Column, find_by_name};
use crate::error::{Error, Result};
use crate::format::{FormatOptions, JSON_LINES, Scan, ScanRequest};

const READ_AHEAD_BATCHES: usize = 4;

impl Session {
    fn find_table(&self, name: &str) -> Result<Option<&ApiTable>> {
        find_by_name(&self.api.settings.tables, name, |table| &table.name)
    }
}

fn build_read_only_error() -> Error {
    Error::invalid_input("An HTTP API is read-only, so it cannot be a destination.")
}

#[async_trait]
impl Connector for Session {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities::HTTP_API
    }

    fn to_sampler(&self, row_count: u64) -> Option<Arc<dyn Connector>> {
        Some(Arc::new(Self::new(self.api.clone(), Some(row_count))))
    }

    fn require_second_pass(&self) {
        self.state.needs_second_pass.store(true, Ordering::Relaxed);
    }

    async fn list_table_names(&self) -> Result<Vec<String>> {
        Ok(self.api.settings.tables.iter().map(|table| table.name.clone()).collect())
    }

    /// A table with placeholders counts as a view, so that the patterns of `sourceTables` do not select it.
    async fn list_tables(&self) -> Result<Vec<TableListing>> {
        let to_listing = |table: &ApiTable| TableListing {
            name: TableName::unqualified(&table.name),
            schema: None,
            kind: if table.path.get_fields().is_empty() { TableKind::Table } else { TableKind::View },
        };
        Ok(self.api.settings.tables.iter().map(to_listing).collect())
    }

    async fn describe_table(&self, name: &str) -> Result<Option<Table>> {
        let Some(table) = self.find_table(name)? else { return Ok(None) };
        self.describe_root(table).await.map(Some)
    }

    async fn describe_child_table(&self, name: &str, parent: Option<ParentKeys<'_>>) -> Result<Option<Table>> {
        let Some(table) = self.find_table(name)? else { return Ok(None) };
        if table.path.get_fields().is_empty() {
            return self.describe_root(table).await.map(Some);
        }
        self.describe_child(table, parent).await.map(Some)
    }

    async fn plan_table_schema(
        &self,
        _name: &str,
        _columns: &[Column],
        _key: &[String],
        _generates_key: bool,
    ) -> Result<Table> {
        Err(build_read_only_error())
    }

    async fn create_table(&self, _table: &Table) -> Result<()> {
        Err(build_read_only_error())
    }

    async fn begin_read(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.clone()))
    }

    async fn begin_write(&self) -> Result<Box<dyn Writer>> {
        Err(build_read_only_error())
    }

    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }

    async fn get_source_status(&self, _table: &Table) -> Result<SourceStatus> {
        Ok(self.state.status.clone())
    }
}

#[async_trait]
impl Reader for Session {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        if !select.aggregates.is_empty() || !select.order.is_empty() {
            return Err(Error::internal("a select from an HTTP API has aggregates or an order"));
        }
        let table = self.get_table(&select.table.name.name)?;
        let loaded = self.download_selected(table, select).await?;
        self.verify_columns(table, &select.table, &loaded)?;
        scan_contents(loaded.contents, select)
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        if !select.reads_whole_table() {
            return Ok(None);
        }
        let row_count = self.count_downloaded_rows(self.get_table(&select.table.name.name)?).await?;
        Ok(row_count.map(|row_count| select.apply_limit(row_count)))
    }

    async fn close(self: Box<Self>) {}
}

/// Parses on a blocking thread, a few batches ahead of the consumer.
pub fn scan_contents(contents: DownloadContents, select: &Select) -> Result<BatchStream<'static>> {
    let request = ScanRequest {
        columns: select.columns.clone(),
        conditions: select.conditions.clone(),
        limit: select.limit,
        line_column: None,
        exact_columns: select.exact_columns.iter().chain(&select.table.primary_key).cloned().collect(),
        includes_malformed_rows: false,
    };
    let (sender, mut batches) = mpsc::channel(READ_AHEAD_BATCHES);
    let mut scan = Scan::new(request, sender)?;
    let scan_task = spawn_blocking(move || {
        match JSON_LINES.scan(&contents.lines, &FormatOptions::default(), &mut scan).and_then(|()| scan.flush()) {
            Err(Error::Stopped) => Ok(()),
            other => other,
        }
    });
    let table_name = select.table.name.to_string();
    Ok(Box::pin(async_stream::try_stream! {
        while let Some(batch) = batches.recv().await {
            yield batch;
        }
        let result = scan_task.await?;
        result.map_err(|error| add_table_name(error, &table_name))?;
    }))
}
