//! Reads an upload in a format that needs random access. The body goes to a temporary file, which is scanned as a table.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::thread::JoinHandle;

use tokio::sync::mpsc;

use super::{FileContents, Format, FormatOptions, RecordReader, Scan, ScanRequest};
use crate::data::{Batch, Cell, Column, CurrencyDetector, JsonObjectWriter, Row, TextParseOptions, exceeds_json_depth};
use crate::error::{Error, Result};
use crate::limits::{MAX_RECORD_BYTES, MAX_RECORD_DEPTH};

const READ_AHEAD_BATCHES: usize = 4;

pub(super) struct TableRecordReader {
    batches: mpsc::Receiver<Batch>,
    /// Ends when `batches` is dropped.
    scan_thread: Option<JoinHandle<Result<()>>>,
    batch: Batch,
    /// The offset of the next row in `batch`.
    offset: usize,
    record_count: u64,
    columns: Vec<Column>,
    object_writer: JsonObjectWriter,
    json: Vec<u8>,
}

impl TableRecordReader {
    pub fn start(format: &'static dyn Format, input: &mut dyn Read, options: FormatOptions) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        let byte_count = io::copy(input, &mut file)?;
        let contents = FileContents::new(byte_count, move |buffer, offset| file.read_exact_at(buffer, offset));
        let columns = format.describe(&contents, &options)?.columns;
        let request = ScanRequest {
            columns: columns.clone(),
            conditions: Vec::new(),
            limit: None,
            line_column: None,
            exact_columns: Vec::new(),
            includes_malformed_rows: false,
        };
        let (sender, batches) = mpsc::channel(READ_AHEAD_BATCHES);
        let mut scan = Scan::new(request, sender)?;
        let scan_file = move || format.scan(&contents, &options, &mut scan).and_then(|()| scan.flush());
        Ok(Self {
            batches,
            scan_thread: Some(std::thread::Builder::new().spawn(scan_file)?),
            batch: Batch::default(),
            offset: 0,
            record_count: 0,
            object_writer: JsonObjectWriter::new(&columns),
            columns,
            json: Vec::new(),
        })
    }

    /// Returns false at the end of the file.
    fn write_next_row(&mut self) -> Result<bool> {
        while self.offset == self.batch.bytes().len() {
            let Some(batch) = self.batches.blocking_recv() else {
                let Some(thread) = self.scan_thread.take() else { return Ok(false) };
                return thread.join().map_err(|_| Error::internal("the scan of an upload panicked"))?.map(|()| false);
            };
            self.batch = batch;
            self.offset = 0;
        }
        let mut unread = &self.batch.bytes()[self.offset..];
        let row = Row::parse_next(&mut unread).ok_or_else(|| Error::internal("a batch ends inside a row"))?;
        self.offset = self.batch.bytes().len() - unread.len();
        self.record_count += 1;
        if let Some(index) = row.cells().position(|cell| matches!(cell, Cell::Invalid(_))) {
            return Err(Error::invalid_input(format!(
                "Record {} has an invalid value in the column \"{}\", such as the error #N/A in a sheet. Correct it, or \
                 list the error in the option nullValues.",
                self.record_count, self.columns[index].name
            )));
        }
        self.json.clear();
        self.object_writer.write_row(row, &mut self.json).map(|()| true)
    }
}

impl RecordReader for TableRecordReader {
    fn next_record(&mut self) -> Result<Option<&str>> {
        if !self.write_next_row()? {
            return Ok(None);
        }
        if self.json.len() > MAX_RECORD_BYTES || exceeds_json_depth(&self.json, MAX_RECORD_DEPTH) {
            return Err(Error::LimitExceeded(format!(
                "Record {} exceeds the limit of {} MiB, or of {MAX_RECORD_DEPTH} levels of nesting.",
                self.record_count,
                MAX_RECORD_BYTES >> 20
            )));
        }
        simdutf8::basic::from_utf8(&self.json).map(Some).map_err(Error::internal)
    }

    fn get_text_options(&self) -> Option<TextParseOptions> {
        find_shared_text_options(&self.columns)
    }
}

/// A record has one set of options, so it has a currency sign only if its columns agree on it, and its point
/// is ambiguous if that of any column is.
pub(super) fn find_shared_text_options(columns: &[Column]) -> Option<TextParseOptions> {
    let mut detector = CurrencyDetector::default();
    for sign in columns.iter().filter_map(|column| column.text_options?.currency_sign) {
        detector.add_sign(sign);
    }
    let is_point_ambiguous =
        columns.iter().filter_map(|column| column.text_options).any(|options| options.is_point_ambiguous);
    let currency_sign = detector.get_shared_sign();
    Some(TextParseOptions { currency_sign, is_point_ambiguous, ..columns.first()?.text_options? })
}
