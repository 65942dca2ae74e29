//! Selects from a `FileSet`. Rows come in the order of the files, a few of which are parsed at once.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::TryStreamExt;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::file_set::{ColumnSource, FileSet, Member, encode_position, list_partitions};
use super::file_store::FileStore;
use super::reader::scan_file;
use super::storage::file_changed_error;
use crate::connector::Select;
use crate::data::{
    Batch, BatchBuilder, BatchStream, Cell, Column, Condition, DataType, MatchResult, RowMatcher, Value,
};
use crate::error::{Error, Result};
use crate::format::ScanRequest;

const MAX_OPEN_FILES: usize = 4;
/// A larger file is not opened before its turn, since its parser may hold much memory.
const MAX_READ_AHEAD_FILE_BYTES: u64 = 4 << 20;
const READ_AHEAD_BATCHES: usize = 4;

pub(super) fn select_from_files(
    store: FileStore,
    file_set: Arc<FileSet>,
    select: &Select,
) -> Result<BatchStream<'static>> {
    let mut remaining_row_count = select.limit.unwrap_or(u64::MAX);
    let query = Arc::new(FileSetQuery::new(store, file_set, select)?);
    Ok(Box::pin(async_stream::try_stream! {
        let files = &query.file_set.files;
        let mut open_files = VecDeque::new();
        let mut next_index = 0;
        while remaining_row_count > 0 {
            while next_index < files.len()
                && open_files.len() < MAX_OPEN_FILES
                && (open_files.is_empty() || files[next_index].version.size <= MAX_READ_AHEAD_FILE_BYTES)
            {
                let (sender, receiver) = mpsc::channel(READ_AHEAD_BATCHES);
                let task = tokio::spawn(query.clone().read_file(next_index, sender));
                open_files.push_back((receiver, AbortOnDropHandle::new(task)));
                next_index += 1;
            }
            let Some((mut batches, task)) = open_files.pop_front() else { break };
            while remaining_row_count > 0 {
                let Some(mut batch) = batches.recv().await else {
                    let result = task.await?;
                    result?;
                    break;
                };
                if batch.len() as u64 > remaining_row_count {
                    batch = batch.split_at(remaining_row_count as usize).0;
                }
                remaining_row_count -= batch.len() as u64;
                yield batch;
            }
        }
    }))
}

struct FileSetQuery {
    store: FileStore,
    file_set: Arc<FileSet>,
    table_columns: Vec<Column>,
    /// The selected columns, then those that only the conditions read.
    columns: Vec<Column>,
    selected_count: usize,
    line_column: Column,
    exact_columns: Vec<String>,
    /// See `Select::includes_malformed_rows`.
    includes_malformed_rows: bool,
    matcher: Option<RowMatcher>,
}

/// Where the rows of one file have the cell for one of `FileSetQuery::columns`.
enum CellSource {
    /// An index among the scanned columns.
    Scanned(usize),
    Constant(Value<'static>),
    Position,
}

impl FileSetQuery {
    fn new(store: FileStore, file_set: Arc<FileSet>, select: &Select) -> Result<Self> {
        let line_column =
            select.table.line_column.clone().ok_or_else(|| Error::internal("a file set has no line column"))?;
        let mut columns = select.columns.clone();
        let includes_malformed_rows = select.includes_malformed_rows && columns.contains(&line_column);
        for filter_column in select.conditions.iter().flat_map(Condition::list_columns) {
            if columns.iter().all(|column| column.name != filter_column.name) {
                columns.push(filter_column.clone());
            }
        }
        let matcher =
            if select.conditions.is_empty() { None } else { Some(RowMatcher::new(&select.conditions, &columns)?) };
        Ok(Self {
            store,
            file_set,
            table_columns: select.table.columns.clone(),
            columns,
            selected_count: select.columns.len(),
            line_column,
            exact_columns: select.exact_columns.iter().chain(&select.table.primary_key).cloned().collect(),
            includes_malformed_rows,
            matcher,
        })
    }

    async fn read_file(self: Arc<Self>, file_index: usize, sender: mpsc::Sender<Batch>) -> Result<()> {
        let file = &self.file_set.files[file_index];
        if file.sources.is_empty() {
            return Ok(());
        }
        let file_type = self.file_set.pattern().find_file_type(&file.name);
        let file_type = file_type.ok_or_else(|| Error::internal("a file of a file set has no format"))?;
        let open_file = self.store.storage.open_for_scan(&file.name).await?;
        let Some(open_file) = open_file.filter(|open_file| file.version.matches(&open_file.version)) else {
            return Err(file_changed_error(&file.name));
        };
        let (request, sources) = self.plan_scan(file);
        let mut batches = scan_file(file.name.clone(), open_file, file_type, self.store.options, request)?;
        let mut row_count = 0;
        while let Some(scanned) = batches.try_next().await? {
            let batch = self.build_rows(file_index, &sources, &scanned, row_count)?;
            row_count += scanned.len() as i64;
            if !batch.is_empty() && sender.send(batch).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    /// The scan returns the file's own columns among `columns`, and then its line if it has lines.
    fn plan_scan(&self, file: &Member) -> (ScanRequest, Vec<CellSource>) {
        let mut scanned_columns = Vec::<Column>::new();
        let mut exact_columns = Vec::new();
        let mut sources = Vec::new();
        for column in &self.columns {
            sources.push(match file.sources.iter().find(|(name, _)| *name == column.name) {
                Some((_, ColumnSource::Column(own_name))) => {
                    let index = scanned_columns.iter().position(|scanned| scanned.name == *own_name);
                    CellSource::Scanned(index.unwrap_or_else(|| {
                        if self.exact_columns.contains(&column.name) {
                            exact_columns.push(own_name.clone());
                        }
                        scanned_columns.push(column.with_name(own_name));
                        scanned_columns.len() - 1
                    }))
                }
                Some((_, ColumnSource::Partition(index))) => {
                    CellSource::Constant(list_partitions(&file.name).swap_remove(*index).1)
                }
                None if column.name == self.line_column.name => CellSource::Position,
                None if self.file_set.is_file_name_column(&column.name) => {
                    CellSource::Constant(Value::text(file.name.clone()))
                }
                None => CellSource::Constant(Value::Null),
            });
        }
        let line_column = file.has_lines.then(|| self.line_column.clone());
        scanned_columns.extend(line_column.clone());
        // A scan needs a column in order to count rows.
        if scanned_columns.is_empty()
            && let Some((name, ColumnSource::Column(own_name))) = file.sources.first()
        {
            let column = self.table_columns.iter().find(|column| column.name == *name);
            scanned_columns.extend(column.map(|column| column.with_name(own_name)));
        }
        let request = ScanRequest {
            columns: scanned_columns,
            conditions: Vec::new(),
            limit: None,
            line_column,
            exact_columns,
            includes_malformed_rows: self.includes_malformed_rows,
        };
        (request, sources)
    }

    /// Returns the selected cells of the matching rows of `scanned`, which follow `earlier_row_count` rows of the file.
    fn build_rows(
        &self,
        file_index: usize,
        sources: &[CellSource],
        scanned: &Batch,
        earlier_row_count: i64,
    ) -> Result<Batch> {
        let file = &self.file_set.files[file_index];
        let mut output = BatchBuilder::default();
        let mut scratch = BatchBuilder::default();
        let mut cells = Vec::new();
        for (row, row_number) in scanned.rows().zip(earlier_row_count + 1..) {
            cells.clear();
            cells.extend(row.cells());
            let (line, mut error) =
                match cells.last().filter(|_| file.has_lines).map(|cell| cell.decode(DataType::Int64)) {
                    Some(Value::Int(line)) => (line, None),
                    Some(message) => (0, Some(format!("{}: {message}", file.name))),
                    None => (row_number, None),
                };
            let position = encode_position(file_index, line);
            // A malformed row is kept, since it might have matched.
            if let (Some(matcher), None) = (&self.matcher, &error) {
                scratch.clear();
                self.push_cells(sources, &cells, &Value::Int(position), &mut scratch);
                match matcher.evaluate(scratch.end_row()) {
                    MatchResult::Decided(true) => {}
                    MatchResult::Decided(false) => continue,
                    MatchResult::Undecidable { field, error: cause } => {
                        let subject = self.file_set.format_position(position);
                        error = Some(format!("{subject} cannot be filtered. {}", cause.format_for_field(field)));
                    }
                }
            }
            let line_value = match error {
                None => Value::Int(position),
                Some(message) if self.includes_malformed_rows => Value::Invalid(message.into()),
                Some(message) => return Err(Error::failed(message)),
            };
            self.push_cells(&sources[..self.selected_count], &cells, &line_value, &mut output);
            output.end_row();
        }
        Ok(output.finish())
    }

    #[inline]
    fn push_cells(&self, sources: &[CellSource], scanned: &[Cell<'_>], line: &Value<'_>, output: &mut BatchBuilder) {
        for (source, column) in sources.iter().zip(&self.columns) {
            match source {
                CellSource::Scanned(index) => output.push_cell(scanned[*index]),
                CellSource::Constant(value) => output.push_value(value, column.data_type),
                CellSource::Position => output.push_value(line, DataType::Int64),
            }
        }
    }
}
