//! Receives the rows that a format parses, applies the filter, the projection and the limit, and sends batches on.

use std::collections::HashMap;

use tokio::sync::mpsc;

use super::csv::write_localized;
use super::inference::is_csv_column;
use crate::data::{
    Batch, BatchBuilder, Cell, Column, Condition, DataType, MatchResult, Rounding, Row, RowMatcher, Value,
};
use crate::error::{Error, Result};

/// What to read from a file.
pub struct ScanRequest {
    /// May include `line_column`.
    pub columns: Vec<Column>,
    pub conditions: Vec<Condition>,
    pub limit: Option<u64>,
    /// That of the file's `FileSchema`.
    pub line_column: Option<Column>,
    /// Names of the columns in which a value that reading would truncate is invalid.
    pub exact_columns: Vec<String>,
    /// If `columns` includes the line column, a malformed line becomes a row of invalid cells, with the error message
    /// in that column. Otherwise it fails the scan. A row for which `conditions` are undecidable counts as malformed.
    pub includes_malformed_rows: bool,
}

/// Where a format finds the cell for one of `Scan::columns`.
#[derive(Clone, Copy)]
pub(super) enum CellSource {
    /// An index among the columns of the file.
    Column(usize),
    LineNumber,
}

impl CellSource {
    pub fn column_index(self) -> Option<usize> {
        match self {
            Self::Column(index) => Some(index),
            Self::LineNumber => None,
        }
    }
}

/// For each row, a format pushes one cell for each of `columns` and then calls `end_row`. That fails with
/// `Error::Stopped` once the limit is reached or the receiver is gone.
pub struct Scan {
    /// The requested columns, then those that only the conditions read.
    columns: Vec<Column>,
    requested_column_count: usize,
    exact_columns: Vec<String>,
    line_column_name: Option<String>,
    /// The index of the line column, if malformed lines become rows.
    error_cell_index: Option<usize>,
    matcher: Option<RowMatcher>,
    remaining_row_count: u64,
    unfiltered_rows: BatchBuilder,
    sender: mpsc::Sender<Batch>,
}

impl Scan {
    pub fn new(request: ScanRequest, sender: mpsc::Sender<Batch>) -> Result<Self> {
        let ScanRequest { mut columns, conditions, limit, line_column, exact_columns, includes_malformed_rows } =
            request;
        let requested_column_count = columns.len();
        let line_cell_index = columns.iter().position(|column| Some(column) == line_column.as_ref());
        // The line number is for the error of a row that cannot be filtered.
        let line_for_errors = line_column.as_ref().filter(|_| !conditions.is_empty());
        for filter_column in conditions.iter().flat_map(Condition::list_columns).chain(line_for_errors) {
            if columns.iter().all(|column| column.name != filter_column.name) {
                columns.push(filter_column.clone());
            }
        }
        let matcher = if conditions.is_empty() { None } else { Some(RowMatcher::new(&conditions, &columns)?) };
        Ok(Self {
            columns,
            requested_column_count,
            exact_columns,
            line_column_name: line_column.map(|column| column.name),
            error_cell_index: line_cell_index.filter(|_| includes_malformed_rows),
            matcher,
            remaining_row_count: limit.unwrap_or(u64::MAX),
            unfiltered_rows: BatchBuilder::default(),
            sender,
        })
    }

    pub(super) fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub(super) fn is_exact_column(&self, name: &str) -> bool {
        self.exact_columns.iter().any(|exact_name| exact_name == name)
    }

    /// Finds each of `columns` among `file_columns`, which are the names and types that the file has now. A column that
    /// is untyped on either side matches any type, and then needs `push_converted`.
    pub(super) fn resolve_columns<'a>(
        &self,
        file_columns: impl Iterator<Item = (&'a str, DataType)>,
    ) -> Result<Vec<CellSource>> {
        let file_columns: HashMap<_, _> =
            file_columns.enumerate().map(|(index, (name, data_type))| (name, (index, data_type))).collect();
        let resolve = |column: &Column| match file_columns.get(column.name.as_str()) {
            _ if self.line_column_name.as_ref() == Some(&column.name) => Ok(CellSource::LineNumber),
            Some(&(index, data_type))
                if data_type == column.data_type || data_type == DataType::Any || column.is_untyped() =>
            {
                Ok(CellSource::Column(index))
            }
            _ => Err(Error::invalid_input(format!(
                "The column \"{}\" was removed or changed its type after the file was described. Try again.",
                column.name
            ))),
        };
        self.columns.iter().map(resolve).collect()
    }

    /// Pushes `value` in the type of the column at `index`, or as an invalid cell if it does not fit.
    #[inline]
    pub(super) fn push_converted(&mut self, index: usize, value: &Value<'_>) {
        let column = &self.columns[index];
        let data_type = column.data_type;
        if data_type == DataType::Any || matches!(value, Value::Null | Value::Invalid(_)) {
            return self.push_value(value, data_type);
        }
        match column.text_options.filter(|_| is_csv_column(column)) {
            Some(options) => {
                let mut text = Vec::new();
                write_localized(value, options, &mut text);
                self.push_cell(Cell::Bytes(&text));
            }
            None => {
                let converted = value.clone().convert_dynamic(data_type, Rounding::FloatsOnly);
                self.push_value(&converted.unwrap_or_else(|_| Value::Invalid(value.to_string().into())), data_type);
            }
        }
    }

    #[inline]
    pub(super) fn push_cell(&mut self, cell: Cell<'_>) {
        self.unfiltered_rows.push_cell(cell);
    }

    #[inline]
    pub(super) fn push_value(&mut self, value: &Value<'_>, data_type: DataType) {
        self.unfiltered_rows.push_value(value, data_type);
    }

    pub(super) fn push_line_number(&mut self, line: u64) {
        self.push_value(&Value::Int(line as i64), DataType::Int64);
    }

    /// Adds a whole row for a line that cannot be parsed, or fails with `error`. `get_text` returns what to report
    /// of the line for the column at an index.
    pub(super) fn push_malformed_row<'a>(&mut self, error: Error, get_text: impl Fn(usize) -> &'a [u8]) -> Result<()> {
        let Some(error_cell_index) = self.error_cell_index else { return Err(error) };
        let message = error.to_string();
        for index in 0..self.columns.len() {
            self.push_cell(Cell::Invalid(if index == error_cell_index { message.as_bytes() } else { get_text(index) }));
        }
        self.end_row()
    }

    #[inline]
    pub(super) fn end_row(&mut self) -> Result<()> {
        self.unfiltered_rows.end_row();
        if self.matcher.is_none() && self.unfiltered_rows.len() as u64 >= self.remaining_row_count {
            return self.flush();
        }
        self.unfiltered_rows.finish_if_full().map_or(Ok(()), |batch| self.send_batch(batch))
    }

    /// Sends the rows that do not fill a batch. Call it after the last row.
    pub fn flush(&mut self) -> Result<()> {
        let batch = self.unfiltered_rows.finish();
        self.send_batch(batch)
    }

    fn send_batch(&mut self, mut batch: Batch) -> Result<()> {
        if let Some(matcher) = &self.matcher {
            batch = self.filter_rows(&batch, matcher)?;
        }
        if batch.len() as u64 > self.remaining_row_count {
            (batch, _) = batch.split_at(self.remaining_row_count as usize);
        }
        self.remaining_row_count -= batch.len() as u64;
        let has_receiver =
            if batch.is_empty() { !self.sender.is_closed() } else { self.sender.blocking_send(batch).is_ok() };
        if has_receiver && self.remaining_row_count > 0 { Ok(()) } else { Err(Error::Stopped) }
    }

    /// Returns the requested cells of the matching rows. A malformed row is kept, since it might have matched.
    fn filter_rows(&self, batch: &Batch, matcher: &RowMatcher) -> Result<Batch> {
        let mut output = BatchBuilder::default();
        for row in batch.rows() {
            // Rows past the limit must not fail the scan.
            if output.len() as u64 == self.remaining_row_count {
                break;
            }
            let result = if self.is_malformed(row) { MatchResult::Decided(true) } else { matcher.evaluate(row) };
            match result {
                MatchResult::Decided(false) => continue,
                MatchResult::Decided(true) => {
                    for cell in row.cells().take(self.requested_column_count) {
                        output.push_cell(cell);
                    }
                }
                MatchResult::Undecidable { field, error } => {
                    let subject = self.get_line_number(row).map_or("A row".into(), |line| format!("Line {line}"));
                    let message = format!("{subject} cannot be filtered. {}", error.format_for_field(field));
                    self.push_undecidable_row(row, message, &mut output)?;
                }
            }
            output.end_row();
        }
        Ok(output.finish())
    }

    fn get_line_number(&self, row: Row<'_>) -> Option<Value<'static>> {
        let index = self.columns.iter().position(|column| Some(&column.name) == self.line_column_name.as_ref())?;
        Some(row.cell(index).decode(DataType::Int64).into_owned())
    }

    /// Pushes the cells of `row` as those of a malformed line, or fails with `message`.
    fn push_undecidable_row(&self, row: Row<'_>, message: String, output: &mut BatchBuilder) -> Result<()> {
        let Some(error_cell_index) = self.error_cell_index else { return Err(Error::invalid_input(message)) };
        for (index, (cell, column)) in row.cells().zip(&self.columns[..self.requested_column_count]).enumerate() {
            let text =
                if index == error_cell_index { message.clone() } else { cell.decode(column.data_type).to_string() };
            output.push_cell(Cell::Invalid(text.as_bytes()));
        }
        Ok(())
    }

    fn is_malformed(&self, row: Row<'_>) -> bool {
        self.error_cell_index.is_some_and(|index| matches!(row.cell(index), Cell::Invalid(_)))
    }
}
