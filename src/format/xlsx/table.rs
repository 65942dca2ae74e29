//! Finds the header of a sheet, and checks the rows below it, as for a CSV file.

use std::collections::VecDeque;

use super::dates::DateSystem;
use super::rows::{RowReader, SheetRow};
use super::workbook::Workbook;
use crate::data::{TextParseOptions, Value};
use crate::error::Result;
use crate::format::FormatOptions;
use crate::format::csv::{Header, Record, RowRules, SAMPLE_ROW_COUNT, check_header_is_not_data, count_title_rows};
use crate::format::options::EmptyRows;
use crate::format::text::line_error;

/// The sample ends early once its text has this size.
const MAX_SAMPLE_BYTES: usize = 4 << 20;

pub struct SheetTable<'a> {
    pub text_options: TextParseOptions,
    reader: RowReader<'a>,
    date_system: DateSystem,
    rules: RowRules,
    keeps_empty_rows: bool,
    /// Rows that have been read, and follow the current one.
    queued_rows: VecDeque<SheetRow>,
    /// The current row.
    row: SheetRow,
}

impl<'a> SheetTable<'a> {
    /// Reads up to the end of the header.
    pub fn open(workbook: &'a mut Workbook, options: &FormatOptions) -> Result<Self> {
        let date_system = workbook.get_date_system();
        let mut reader = workbook.open_sheet(options.sheet.as_deref())?;
        let mut line = options.count_lines_above_header() as u64;
        let mut queued_rows = read_sample(&mut reader, line + 1)?;
        if queued_rows.is_empty() && options.header_line.is_some() && options.has_header() {
            return Err(line_error(line + 1, "is past the end of the sheet. Correct the option headerLine."));
        }
        // A sheet stores no empty cells. Saved as CSV, each row has the width of the widest.
        let width = queued_rows.iter().map(|row| row.record.cell_count()).max().unwrap_or(0);
        let records: Vec<_> = queued_rows.iter().map(|row| format_row(row, width, date_system)).collect();
        let rules = if options.has_header() && !records.is_empty() {
            let header_index = if options.header_line.is_none() { count_title_rows(&records) } else { 0 };
            let table = &records[header_index..];
            if options.header.is_none() && options.header_line.is_none() {
                check_header_is_not_data(table)?;
            }
            queued_rows.drain(..=header_index);
            line = table[0].line;
            // An empty column A is a margin, and not the index of a data frame.
            let has_index_column =
                table[0].has_unnamed_index_column() && table.iter().any(|row| row.get_cell(0).is_some());
            RowRules::for_sheet(Header::parse(&table[0], has_index_column)?, &table[0], options)
        } else {
            RowRules::for_sheet(Header::generate(width, line + 1)?, &Record::default(), options)
        };
        let mut row = SheetRow::default();
        row.reset(line);
        let keeps_empty_rows = options.empty_rows == Some(EmptyRows::Keep);
        let text_options = options.to_text_options(b',');
        Ok(Self { text_options, reader, date_system, rules, keeps_empty_rows, queued_rows, row })
    }

    pub fn get_column_names(&self) -> &[String] {
        &self.rules.header.names
    }

    /// Advances to the next row and returns its number. Call `validate_row` before using it.
    pub fn read_row(&mut self) -> Result<Option<u64>> {
        loop {
            let next_line = self.row.record.line + 1;
            if let Some(row) = self.queued_rows.pop_front() {
                self.row = row;
            } else if !self.reader.read_row(&mut self.row)? {
                return Ok(None);
            }
            if self.keeps_empty_rows && self.row.record.line > next_line {
                self.queued_rows.push_front(std::mem::take(&mut self.row));
                self.row.reset(next_line);
            }
            self.row.record.pad_cells(self.rules.header.count_cells());
            if self.rules.accept_record(&self.row.record)? {
                return Ok(Some(self.row.record.line));
            }
        }
    }

    /// Fails if the current row does not match the header. The following rows can still be read.
    pub fn validate_row(&self) -> Result<()> {
        self.rules.validate_row(&self.row.record)
    }

    /// An error such as `#N/A` is null if the option `nullValues` lists it, and otherwise invalid.
    #[inline]
    pub fn get_value(&self, column_index: usize) -> Value<'_> {
        match self.row.get_value(self.rules.header.cell_indices[column_index], self.date_system) {
            Value::Invalid(text) if self.text_options.is_null_value(&text) => Value::Null,
            value => value,
        }
    }
}

/// Returns the first rows from `first_line` on.
fn read_sample(reader: &mut RowReader<'_>, first_line: u64) -> Result<VecDeque<SheetRow>> {
    let mut rows = VecDeque::new();
    let mut row = SheetRow::default();
    let mut byte_count = 0;
    while rows.len() < SAMPLE_ROW_COUNT && byte_count < MAX_SAMPLE_BYTES && reader.read_row(&mut row)? {
        if row.record.line >= first_line {
            byte_count += row.record.count_bytes();
            rows.push_back(row.clone());
        }
    }
    Ok(rows)
}

/// Returns the text of each value, so that a date in the header is not named by its serial number.
fn format_row(row: &SheetRow, width: usize, date_system: DateSystem) -> Record {
    let mut record = Record::default();
    record.reset(row.record.line);
    for index in 0..width {
        record.push_cell(row.get_value(index, date_system).to_string().as_bytes(), row.record.is_quoted(index));
    }
    record
}
