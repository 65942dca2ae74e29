//! Selects from files. Each is parsed on a blocking thread, a few batches ahead of its consumer.

use std::collections::HashMap;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::file_name::{add_file_name, validate_name};
use super::file_set_reader::select_from_files;
use super::file_store::FileStore;
use super::storage::{OpenFile, file_changed_error};
use crate::connector::{Reader, Select, Table};
use crate::data::BatchStream;
use crate::error::{Error, Result};
use crate::format::{FileType, FormatOptions, Scan, ScanRequest, split_sheet_name};

const READ_AHEAD_BATCHES: usize = 4;

/// A directory has no snapshot, so each file is held open from its first read. A file that was replaced between its
/// description and that read, or is modified in place, fails the read. The files of a `FileSet` are too many to hold
/// open, so replacing one fails any later read of it.
pub struct FileReader {
    store: FileStore,
    open_files: HashMap<String, OpenFile>,
}

impl FileReader {
    pub fn new(store: FileStore) -> Self {
        Self { store, open_files: HashMap::new() }
    }

    async fn open_file(&mut self, table: &Table) -> Result<OpenFile> {
        let name = split_sheet_name(&table.name.to_string()).0.to_owned();
        if let Some(file) = self.open_files.get(&name) {
            return Ok(file.clone());
        }
        let file = self.store.storage.open_for_scan(validate_name(&name)?).await?;
        let file = file.ok_or_else(|| Error::failed(format!("There is no file \"{name}\".")))?;
        if table.file_version.as_ref().is_some_and(|described_version| !described_version.matches(&file.version)) {
            return Err(file_changed_error(&name));
        }
        self.open_files.insert(name, file.clone());
        Ok(file)
    }
}

#[async_trait]
impl Reader for FileReader {
    async fn select<'a>(&'a mut self, select: &Select) -> Result<BatchStream<'a>> {
        if !select.aggregates.is_empty() || !select.order.is_empty() {
            return Err(Error::internal("a select from a file has aggregates or an order"));
        }
        if let Some(file_set) = &select.table.file_set {
            return select_from_files(self.store.clone(), file_set.clone(), select);
        }
        let name = select.table.name.to_string();
        let file_type = FileType::require(&name)?;
        let file = self.open_file(&select.table).await?;
        scan_file(name, file, file_type, self.store.options, build_scan_request(select))
    }

    async fn estimate_row_count(&mut self, select: &Select) -> Result<Option<u64>> {
        if select.table.file_set.is_some() {
            return Ok(None);
        }
        let name = select.table.name.to_string();
        let format = FileType::require(&name)?.format;
        if !format.info().stores_row_count || !select.conditions.is_empty() {
            return Ok(None);
        }
        let file = self.open_file(&select.table).await?;
        let result = spawn_blocking(move || format.read_row_count(&file.contents)).await?;
        let row_count = result.map_err(|error| add_file_name(error, &name))?;
        Ok(Some(row_count.min(select.limit.unwrap_or(u64::MAX))))
    }

    async fn close(self: Box<Self>) {}
}

/// `name` is for error messages.
pub(super) fn scan_file(
    name: String,
    file: OpenFile,
    file_type: FileType,
    options: FormatOptions,
    request: ScanRequest,
) -> Result<BatchStream<'static>> {
    let (sender, mut batches) = mpsc::channel(READ_AHEAD_BATCHES);
    let mut scan = Scan::new(request, sender)?;
    let scan_task = spawn_blocking(move || {
        let result = file_type.scan(&file.contents, &options, &mut scan);
        // If the file has changed, that is the cause of any parse error.
        file.check_unchanged()?;
        match result.and_then(|()| scan.flush()) {
            Err(Error::Stopped) => Ok(()),
            other => other,
        }
    });
    Ok(Box::pin(async_stream::try_stream! {
        while let Some(batch) = batches.recv().await {
            yield batch;
        }
        let result = scan_task.await?;
        result.map_err(|error| add_file_name(error, &name))?;
    }))
}

fn build_scan_request(select: &Select) -> ScanRequest {
    ScanRequest {
        columns: select.columns.clone(),
        conditions: select.conditions.clone(),
        limit: select.limit,
        line_column: select.table.line_column.clone(),
        exact_columns: select.exact_columns.iter().chain(&select.table.primary_key).cloned().collect(),
        includes_malformed_rows: select.includes_malformed_rows,
    }
}
