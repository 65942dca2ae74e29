//! The columns of a CSV file or a sheet, and the checks of each row against them.

use std::collections::HashMap;

use super::dialect::Dialect;
use super::quoting::has_null_row_marker;
use super::record::Record;
use super::repeated_header::{HeaderMatch, RepeatedHeaderDetector};
use crate::data::format_repeated_name;
use crate::error::{Error, Result};
use crate::format::FormatOptions;
use crate::format::options::{EmptyRows, RepeatedHeaders, ShortRows};
use crate::format::text::{check_column_count, line_error};

const HEADER_LINE_HINT: &str = "If the header is on another line, set the option headerLine.";
const REPEATED_HEADER: &str = "repeats the header, as in concatenated files. Set the option repeatedHeaders to \
    \"skip\", or to \"keep\" if the line is data.";
const DIFFERENT_HEADER: &str = "repeats the header with other columns, or in another order. Split the file there, or \
    set the option repeatedHeaders to \"keep\" if the line is data.";
const BYTE_ORDER_MARK: &str = "starts with a byte-order mark but does not repeat the header, so another file seems to \
    begin there. Split the file there, or remove the mark.";

/// Which of the rows without any value are data. By default they are skipped, since spreadsheets leave them behind.
#[derive(Clone, Copy)]
enum EmptyRowPolicy {
    Skip,
    /// Keeps those with a cell for each column: in a file without a header, or whose header has the null-row marker.
    KeepComplete,
    /// The default in a file of one column, where an empty line is the only way to write null.
    KeepAll,
}

/// The columns of a file.
#[derive(Default)]
pub struct Header {
    /// None if the file has no header, and the names are generated.
    line: Option<u64>,
    pub names: Vec<String>,
    /// For each of `names`, the index of its cell in a record.
    pub cell_indices: Vec<usize>,
    /// The indices of the cells that have no name. They must be blank in each row.
    unnamed_cell_indices: Vec<usize>,
}

impl Header {
    pub fn generate(column_count: usize, first_line: u64) -> Result<Self> {
        check_column_count(column_count, first_line)?;
        Ok(Self {
            names: (1..=column_count).map(|number| format!("column{number}")).collect(),
            cell_indices: (0..column_count).collect(),
            ..Self::default()
        })
    }

    /// With `has_index_column`, a blank first cell is named `column1`.
    pub fn parse(record: &Record, has_index_column: bool) -> Result<Self> {
        check_column_count(record.cell_count(), record.line)?;
        let mut header = Self { line: Some(record.line), ..Self::default() };
        for index in 0..record.cell_count() {
            let name = match String::from_utf8_lossy(record.get_trimmed_cell(index)).trim() {
                "" if index == 0 && has_index_column => "column1".to_owned(),
                "" => {
                    header.unnamed_cell_indices.push(index);
                    continue;
                }
                name => name.to_owned(),
            };
            header.names.push(name);
            header.cell_indices.push(index);
        }
        let name_counts = count_names(&header.names);
        for (name, index) in header.names.iter_mut().zip(&header.cell_indices) {
            if name_counts[name.as_str()] > 1 {
                *name = format_repeated_name(name, index + 1);
            }
        }
        if count_names(&header.names).len() < header.names.len() {
            return Err(line_error(record.line, format!("repeats a name. Rename it. {HEADER_LINE_HINT}")));
        }
        Ok(header)
    }

    pub fn count_cells(&self) -> usize {
        self.cell_indices.len() + self.unnamed_cell_indices.len()
    }

    /// Unnamed cells after the last name are optional.
    fn count_required_cells(&self) -> usize {
        self.cell_indices.last().map_or(0, |last_index| last_index + 1)
    }
}

fn count_names(names: &[String]) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for name in names {
        *counts.entry(name.clone()).or_default() += 1;
    }
    counts
}

/// Decides which records are rows, and which of those are malformed.
pub struct RowRules {
    pub header: Header,
    /// None in a sheet.
    delimiter: Option<u8>,
    empty_row_policy: EmptyRowPolicy,
    short_rows: ShortRows,
    repeated_headers: RepeatedHeaders,
    /// None if the file has no header, or its repetitions are data.
    header_detector: Option<RepeatedHeaderDetector>,
    /// Whether the last accepted row repeats the header.
    header_match: Option<HeaderMatch>,
}

impl RowRules {
    /// `header_record` is what `header` was parsed from, unless that was generated.
    pub fn for_sheet(header: Header, header_record: &Record, options: &FormatOptions) -> Self {
        let detects_headers = header.line.is_some() && options.repeated_headers != RepeatedHeaders::Keep;
        let keeps_empty_rows = options.empty_rows == Some(EmptyRows::Keep);
        Self {
            header,
            delimiter: None,
            empty_row_policy: if keeps_empty_rows { EmptyRowPolicy::KeepAll } else { EmptyRowPolicy::Skip },
            short_rows: options.short_rows,
            repeated_headers: options.repeated_headers,
            header_detector: detects_headers.then(|| RepeatedHeaderDetector::new(header_record)),
            header_match: None,
        }
    }

    pub(super) fn for_csv(header: Header, header_record: &Record, dialect: &Dialect, options: &FormatOptions) -> Self {
        let delimiter = dialect.syntax.delimiter;
        let cell_count = header.count_cells();
        let mut rules = Self { delimiter: Some(delimiter), ..Self::for_sheet(header, header_record, options) };
        if dialect.has_trailing_delimiter {
            rules.header.unnamed_cell_indices.push(cell_count);
        }
        if options.empty_rows.is_none() {
            if cell_count == 1 {
                rules.empty_row_policy = EmptyRowPolicy::KeepAll;
            } else if !options.has_header() || has_null_row_marker(header_record, delimiter) {
                rules.empty_row_policy = EmptyRowPolicy::KeepComplete;
            }
        }
        rules
    }

    /// Returns false if `record` is to be skipped. Otherwise call `validate_row` before using it.
    #[inline]
    pub fn accept_record(&mut self, record: &Record) -> Result<bool> {
        self.header_match = self.header_detector.as_ref().and_then(|detector| detector.match_row(record));
        match self.header_match {
            Some(HeaderMatch::SameOrder) if self.repeated_headers == RepeatedHeaders::Skip => return Ok(false),
            Some(HeaderMatch::OtherColumns) => return Err(line_error(record.line, DIFFERENT_HEADER)),
            None if self.repeated_headers != RepeatedHeaders::Keep && record.has_byte_order_mark() => {
                return Err(line_error(record.line, BYTE_ORDER_MARK));
            }
            _ => {}
        }
        let keeps_empty_row = match self.empty_row_policy {
            EmptyRowPolicy::Skip => false,
            EmptyRowPolicy::KeepComplete => record.cell_count() == self.header.names.len(),
            EmptyRowPolicy::KeepAll => true,
        };
        Ok(keeps_empty_row || !record.is_blank())
    }

    /// Fails if the last accepted `record` does not match the header. The following rows can still be read.
    pub fn validate_row(&self, record: &Record) -> Result<()> {
        let header = &self.header;
        if record.is_blank() {
            return Ok(());
        }
        if self.header_match.is_some() {
            return Err(line_error(record.line, REPEATED_HEADER));
        }
        if record.cell_count() > header.count_cells() {
            let hint = match self.delimiter.map(char::from) {
                Some(delimiter) => {
                    format!("Put quotes around a cell that holds {delimiter:?}, or set the option delimiter.")
                }
                None => "Name the other columns, or clear them.".into(),
            };
            return Err(self.cell_count_error(record, &hint));
        }
        if record.cell_count() < header.count_required_cells() && self.short_rows == ShortRows::Reject {
            let hint = "Complete or remove the line, or set the option shortRows to \"pad\".";
            return Err(self.cell_count_error(record, hint));
        }
        let unnamed_index =
            header.unnamed_cell_indices.iter().find(|index| !record.get_trimmed_cell(**index).is_empty());
        if let (Some(index), Some(header_line)) = (unnamed_index, header.line) {
            let predicate = format!(
                "has a value in column {}, which the header on line {header_line} does not name. Name it. \
                 {HEADER_LINE_HINT}",
                index + 1
            );
            return Err(line_error(record.line, predicate));
        }
        Ok(())
    }

    fn cell_count_error(&self, record: &Record, hint: &str) -> Error {
        let actual_count = record.cell_count();
        let expected_count = self.header.count_required_cells();
        let noun = if actual_count == 1 { "cell" } else { "cells" };
        let expectation = match self.header.line {
            Some(line) => format!("the header on line {line} has {expected_count}. {hint} {HEADER_LINE_HINT}"),
            None => format!("the other lines have {expected_count}. {hint}"),
        };
        line_error(record.line, format!("has {actual_count} {noun}, but {expectation}"))
    }
}
