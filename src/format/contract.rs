//! What a file format implements. All methods block, and work in bounded memory.
//!
//! Errors: `InvalidInput` for a malformed file, `LimitExceeded` for a record past a limit, and `BadRows` for a value
//! that the format cannot store. The caller adds the file's name. An error of the underlying reader or writer passes
//! through unchanged.

use std::fmt::Debug;
use std::io::{Read, Write};

use super::compression::Compression;
use super::contents::FileContents;
use super::options::FormatOptions;
use super::scan::Scan;
use crate::data::{Batch, Column, DataType, TextParseOptions};
use crate::error::{Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct FormatInfo {
    /// Without the dot.
    pub extension: &'static str,
    pub other_extensions: &'static [&'static str],
    /// The `Content-Type` of a download.
    pub content_type: &'static str,
    /// Whether it reads a file through `FileContents::open_stream`, so that the file may be compressed.
    pub is_text: bool,
    /// The rows that one file holds below its header.
    pub max_rows: Option<usize>,
    /// The media types that select it for an upload, the preferred one first.
    pub upload_media_types: &'static [&'static str],
    /// Whether it implements `read_row_count`.
    pub stores_row_count: bool,
}

impl FormatInfo {
    pub(super) fn list_extensions(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.extension).chain(self.other_extensions.iter().copied())
    }
}

pub trait Format: Debug + Sync {
    fn info(&self) -> &'static FormatInfo;

    /// Reads as much of the file as it needs to know its columns.
    fn describe(&self, contents: &FileContents, options: &FormatOptions) -> Result<FileSchema>;

    /// Pushes each row of the file to `scan`, in file order.
    fn scan(&self, contents: &FileContents, options: &FormatOptions, scan: &mut Scan) -> Result<()>;

    /// Reads the number of rows from the file's metadata.
    fn read_row_count(&self, _contents: &FileContents) -> Result<u64> {
        Err(Error::internal(format!("the format \"{}\" stores no row count", self.info().extension)))
    }

    /// Starts a file on `output`.
    fn create_encoder<'a>(
        &self,
        layout: &FileLayout,
        output: &'a mut (dyn Write + Send),
    ) -> Result<Box<dyn Encoder + 'a>>;

    /// Fails as `Encoder::push` would if the file cannot store a value of `batch`, which has no invalid cell. An
    /// encoder cannot undo a batch, so this is how single rows are rejected.
    fn check_batch(&self, _layout: &FileLayout, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    /// The type to convert the values of the source's `column` to, before they are written to a new file.
    fn choose_column_type(&self, column: &Column) -> DataType {
        remove_length_limit(column.data_type)
    }

    /// Whether `describe` returns `Column::nullable` as it was written.
    fn stores_not_null(&self) -> bool {
        false
    }

    /// Starts reading an upload, which cannot seek and needs no fixed columns.
    fn read_records<'a>(&self, input: &'a mut dyn Read, options: &FormatOptions) -> Result<Box<dyn RecordReader + 'a>>;
}

/// No format limits or pads text and bytes.
pub(super) fn remove_length_limit(data_type: DataType) -> DataType {
    match data_type {
        DataType::Text { .. } => DataType::TEXT,
        DataType::Binary { .. } => DataType::BINARY,
        other => other,
    }
}

/// The table in an existing file.
#[derive(Debug)]
pub struct FileSchema {
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    /// A virtual column with the line on which each row starts, if the format has lines.
    pub line_column: Option<Column>,
}

impl FileSchema {
    /// For a text file or a sheet, which has line numbers and no primary key.
    pub fn with_line_column(columns: Vec<Column>) -> Self {
        let mut line_column = Column::new("#line", DataType::Int64);
        while columns.iter().any(|column| column.name.eq_ignore_ascii_case(&line_column.name)) {
            line_column.name.insert(0, '#');
        }
        Self { columns, primary_key: Vec::new(), line_column: Some(line_column) }
    }
}

/// Describes a file that is to be written.
#[derive(Clone, Debug)]
pub struct FileLayout {
    pub format: &'static dyn Format,
    pub columns: Vec<Column>,
    /// Stored by formats that have metadata.
    pub primary_key: Vec<String>,
    /// For files that people open in a spreadsheet: text that would run as a formula gets a leading apostrophe.
    pub escape_formulas: bool,
    /// Around a text format, and of the pages of Parquet.
    pub compression: Option<Compression>,
    pub options: FormatOptions,
}

impl FileLayout {
    pub fn new(format: &'static dyn Format, columns: Vec<Column>) -> Self {
        Self {
            format,
            columns,
            primary_key: Vec::new(),
            escape_formulas: false,
            compression: None,
            options: FormatOptions::default(),
        }
    }

    /// Replaces the options by those of a data store, except for a sheet that the table's name has selected.
    pub fn with_store_options(self, options: FormatOptions) -> Self {
        Self { options: FormatOptions { sheet: self.options.sheet.or(options.sheet), ..options }, ..self }
    }

    /// The compression that the caller applies to the encoder's output, with a `Compressor`.
    pub fn get_outer_compression(&self) -> Option<Compression> {
        self.compression.filter(|_| self.format.info().is_text)
    }

    /// Without the first dot, as in `csv.gz`.
    pub fn get_extension(&self) -> String {
        let extension = self.format.info().extension;
        match self.get_outer_compression() {
            Some(compression) => format!("{extension}.{}", compression.get_extension()),
            None => extension.into(),
        }
    }

    /// The encoder fails past this number of rows.
    pub fn get_max_rows(&self) -> Option<usize> {
        Some(self.format.info().max_rows? - self.options.count_lines_above_header())
    }

    pub fn create_encoder<'a>(&self, output: &'a mut (dyn Write + Send)) -> Result<Box<dyn Encoder + 'a>> {
        self.format.create_encoder(self, output)
    }
}

/// Writes batches as one file. After any error the output must be discarded.
pub trait Encoder {
    fn push(&mut self, batch: &Batch) -> Result<()>;

    /// Returns the header that the rows so far need, if it differs from the one that was written.
    fn get_header_replacement(&self) -> Result<Option<HeaderReplacement>> {
        Ok(None)
    }

    /// Writes whatever is buffered, and the footer.
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// Replaces the first `replaced_length` bytes of an encoder's output with `header`.
#[derive(Debug, Default)]
pub struct HeaderReplacement {
    pub replaced_length: u64,
    pub header: Vec<u8>,
}

/// Splits an upload into records.
pub trait RecordReader {
    /// Returns valid JSON on one line, with every digit of its numbers. It must not be called again after an error.
    fn next_record(&mut self) -> Result<Option<&str>>;

    /// If the records are objects of untyped text cells, returns how those represent numbers and dates.
    fn get_text_options(&self) -> Option<TextParseOptions> {
        None
    }
}
