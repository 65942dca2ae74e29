//! Writes result rows to the files of a delivery. The rows are sorted by split value, so one file is open at a time.

use std::collections::VecDeque;

use futures::TryStreamExt;
use tokio_util::task::AbortOnDropHandle;

use super::custom_names::{CustomNames, Split};
use super::model::{Delivery, DeliveryFile, DeliveryStatus, DeliveryTarget};
use super::naming::{SplitLabels, redact_file_name};
use super::splits::{SplitBatch, cut_at_splits};
use crate::catalog::JsonColumn;
use crate::connector::files::{FileStore, PendingFile, WrittenFile};
use crate::data::{Batch, BatchBuilder, BatchStream, Json, Value};
use crate::error::{Error, Result};
use crate::extract::plan::Plan;
use crate::format::FileLayout;
use crate::limits::MAX_EXTRACT_FILES;
use crate::run::RunContext;

/// The commit of a small file mostly waits for the disk or for S3, so several run concurrently.
const MAX_CONCURRENT_COMMITS: usize = 8;

pub struct FileWriter<'a> {
    cx: &'a RunContext,
    delivery: &'a Delivery,
    directory: FileStore,
    layout: FileLayout,
    custom_names: Option<CustomNames>,
    split_labels: SplitLabels,
    current_split: Option<Split>,
    /// The number of files of the current split, or of all files without `splitBy`.
    part_count: usize,
    /// In this order: the committed files, those of `pending_commits`, and `open_file`.
    files: Vec<DeliveryFile>,
    committed_count: usize,
    pending_commits: VecDeque<AbortOnDropHandle<Result<WrittenFile>>>,
    open_file: Option<PendingFile>,
}

impl<'a> FileWriter<'a> {
    pub fn new(
        cx: &'a RunContext,
        delivery: &'a Delivery,
        directory: FileStore,
        layout: FileLayout,
        custom_names: Option<CustomNames>,
    ) -> Self {
        Self {
            cx,
            delivery,
            directory,
            layout,
            custom_names,
            split_labels: SplitLabels::default(),
            current_split: None,
            part_count: 0,
            files: Vec::new(),
            committed_count: 0,
            pending_commits: VecDeque::new(),
            open_file: None,
        }
    }

    /// Writes the delivered columns of `rows`, with at most `chunk_size` rows in a file, or as many as its format holds.
    pub async fn write_rows(&mut self, plan: &Plan, chunk_size: usize, rows: BatchStream<'_>) -> Result<()> {
        let chunk_size = chunk_size.min(self.layout.get_max_rows().unwrap_or(usize::MAX));
        let file_indices = plan.list_file_indices();
        let mut batches = cut_at_splits(rows, plan);
        while let Some(SplitBatch { new_split_value, rows }) = batches.try_next().await? {
            if let Some(value) = new_split_value {
                self.start_split(&value).await?;
            }
            let mut remaining =
                if file_indices.len() == plan.columns.len() { rows } else { project_columns(&rows, &file_indices) };
            while remaining.len() > chunk_size - self.count_rows_in_open_file() {
                let (head, tail) = remaining.split_at(chunk_size - self.count_rows_in_open_file());
                self.write_batch(head).await?;
                self.close_file().await?;
                remaining = tail;
            }
            self.write_batch(remaining).await?;
        }
        // An empty result is one file without records, or no file with `splitBy`.
        if self.files.is_empty() && plan.split_index.is_none() {
            self.write_batch(Batch::default()).await?;
        }
        Ok(())
    }

    /// Waits until all files are committed, and returns them.
    pub async fn finish(mut self) -> Result<Vec<DeliveryFile>> {
        self.close_file().await?;
        self.wait_for_commits(0).await?;
        Ok(self.files)
    }

    pub(super) async fn start_split(&mut self, value: &Value<'_>) -> Result<()> {
        let label = self.split_labels.assign_label(value);
        self.current_split = Some(Split { label, value: value.clone().into_owned() });
        self.part_count = 0;
        self.close_file().await
    }

    pub(super) fn count_rows_in_open_file(&self) -> usize {
        self.files.last().filter(|_| self.open_file.is_some()).map_or(0, |file| file.record_count as usize)
    }

    /// Creates a file if none is open.
    pub(super) async fn write_batch(&mut self, batch: Batch) -> Result<()> {
        let open_file = match self.open_file.take() {
            Some(open_file) => open_file,
            None => self.create_file().await?,
        };
        let row_count = batch.len() as i64;
        let file = self.files.last_mut().ok_or_else(|| Error::internal("the open file is not listed"))?;
        self.open_file.insert(open_file).push(batch).await.map_err(|error| redact_file_name(error, &file.name))?;
        file.record_count += row_count;
        // D365 records are counted when they are imported.
        if self.delivery.details.target != DeliveryTarget::D365 {
            self.cx.update_progress(|progress| progress.counts.inserted.0 += row_count);
        }
        Ok(())
    }

    /// Starts the commit of the open file, if there is one.
    pub(super) async fn close_file(&mut self) -> Result<()> {
        if let Some(open_file) = self.open_file.take() {
            self.pending_commits.push_back(AbortOnDropHandle::new(tokio::spawn(open_file.commit())));
        }
        self.wait_for_commits(MAX_CONCURRENT_COMMITS).await
    }

    async fn create_file(&mut self) -> Result<PendingFile> {
        if self.files.len() == MAX_EXTRACT_FILES {
            return Err(Error::LimitExceeded(format!(
                "A run can write at most {MAX_EXTRACT_FILES} files. Increase chunkSize, or use a splitBy field with \
                 fewer values."
            )));
        }
        self.part_count += 1;
        let details = &self.delivery.details;
        let split = self.current_split.as_ref();
        let number = self.files.len() as i64;
        let extension = self.layout.get_extension();
        let name = match &mut self.custom_names {
            Some(names) => {
                names.assign_name(self.delivery, &self.directory, split, self.part_count, &extension).await?
            }
            None => details.naming.get_file_name(split.map(|split| split.label.as_str()), self.part_count, &extension),
        };
        let written_name =
            if details.naming.has_hidden_files { details.naming.get_hidden_name(number) } else { name.clone() };
        let pending_file = self.directory.create_file(&written_name, self.layout.clone())?;
        let is_delivered = !self.cx.run.dry_run && details.target != DeliveryTarget::D365;
        self.files.push(DeliveryFile {
            delivery_id: self.delivery.id,
            number,
            name,
            split_value: split.map(|split| JsonColumn(Json(split.value.to_api_json()))),
            record_count: 0,
            byte_count: 0,
            sha256: String::new(),
            status: JsonColumn(if is_delivered { DeliveryStatus::Delivered } else { DeliveryStatus::NotSent }),
            sent_by_run_id: None,
            message_id: None,
            delivery_error: None,
        });
        Ok(pending_file)
    }

    async fn wait_for_commits(&mut self, max_pending: usize) -> Result<()> {
        while self.pending_commits.len() > max_pending
            && let Some(commit) = self.pending_commits.pop_front()
        {
            let file = &mut self.files[self.committed_count];
            let written = commit.await?.map_err(|error| redact_file_name(error, &file.name))?;
            file.byte_count = written.byte_count as i64;
            file.sha256 = written.sha256;
            self.committed_count += 1;
        }
        Ok(())
    }
}

/// `indices` are ascending.
fn project_columns(batch: &Batch, indices: &[usize]) -> Batch {
    let mut projected = BatchBuilder::default();
    for row in batch.rows() {
        let mut remaining_indices = indices.iter().peekable();
        for (index, cell) in row.cells().enumerate() {
            if remaining_indices.next_if_eq(&&index).is_some() {
                projected.push_cell(cell);
            }
        }
        projected.end_row();
    }
    projected.finish()
}
