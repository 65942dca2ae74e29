//! CSV. It is written as RFC 4180 specifies, and read in the dialects that people and spreadsheets produce.

mod dialect;
mod encoder;
mod formula;
mod header;
mod headerless;
mod quoting;
mod reader;
mod record;
mod repeated_header;
mod value_checks;

use std::io::{Read, Write};

pub(super) use self::dialect::{SAMPLE_ROW_COUNT, check_header_is_not_data, count_title_rows};
use self::encoder::CsvEncoder;
pub(super) use self::encoder::write_localized;
pub use self::formula::{escape_formula, unescape_formula};
pub(super) use self::header::{Header, RowRules};
use self::reader::CsvReader;
pub(super) use self::record::Record;
use super::scan::CellSource;
use super::table_records::find_shared_text_options;
use super::text::{MalformedLineCounter, READ_BYTES, check_record_size};
use super::{Encoder, FileContents, FileLayout, FileSchema, Format, FormatInfo, FormatOptions, RecordReader, Scan};
use crate::data::{Batch, DataType, JsonObjectWriter, TextParseOptions};
use crate::error::{Error, Result};

/// The delimiters that are detected without the option `delimiter`.
const COMMON_DELIMITERS: [u8; 4] = *b",;\t|";
/// Enough to describe most files with one read.
const DESCRIBE_CHUNK_BYTES: u64 = 512 << 10;

/// The extensions differ only in their delimiter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Csv {
    Comma,
    /// Always has tabs, whatever the option `delimiter` says about the other files of its data store.
    Tab,
    /// Is read as `Comma` is, and written with tabs by default, as spreadsheets save it.
    Text,
}

const CSV_INFO: FormatInfo = FormatInfo {
    extension: "csv",
    other_extensions: &[],
    content_type: "text/csv; charset=utf-8",
    is_text: true,
    max_rows: None,
    upload_media_types: &["text/csv"],
    stores_row_count: false,
};

impl Csv {
    fn get_output_delimiter(self, options: &FormatOptions) -> u8 {
        match self {
            Self::Comma => options.delimiter.unwrap_or(b','),
            Self::Tab => b'\t',
            Self::Text => options.delimiter.unwrap_or(b'\t'),
        }
    }

    fn open_reader<'a>(self, input: &'a mut dyn Read, options: &FormatOptions) -> Result<CsvReader<'a>> {
        let delimiter = if self == Self::Tab { Some(b'\t') } else { options.delimiter };
        let reader = CsvReader::new(input, &FormatOptions { delimiter, ..*options })?;
        if self == Self::Tab && reader.has_unsplit_header() {
            return Err(Error::invalid_input(
                "The header has commas or semicolons, and no tab. Read the file as .csv, or put quotes around the name \
                 of its only column.",
            ));
        }
        Ok(reader)
    }
}

impl Format for Csv {
    fn info(&self) -> &'static FormatInfo {
        match self {
            Self::Comma => &CSV_INFO,
            Self::Tab => &FormatInfo {
                extension: "tsv",
                content_type: "text/tab-separated-values; charset=utf-8",
                upload_media_types: &["text/tab-separated-values"],
                ..CSV_INFO
            },
            Self::Text => &FormatInfo {
                extension: "txt",
                content_type: "text/plain; charset=utf-8",
                upload_media_types: &["text/plain"],
                ..CSV_INFO
            },
        }
    }

    fn describe(&self, contents: &FileContents, options: &FormatOptions) -> Result<FileSchema> {
        let mut input = contents.open_stream(DESCRIBE_CHUNK_BYTES)?;
        let mut reader = self.open_reader(&mut input, options)?;
        let columns = reader.list_columns();
        // If the first rows do not match the header, it is probably not the header, and its names would mislead.
        let mut malformed_lines = MalformedLineCounter::default();
        for _ in 0..SAMPLE_ROW_COUNT {
            if reader.read_row()?.is_none() {
                break;
            }
            malformed_lines.add_line(reader.validate_row());
        }
        malformed_lines.check_ratio()?;
        Ok(FileSchema::with_line_column(columns))
    }

    fn scan(&self, contents: &FileContents, options: &FormatOptions, scan: &mut Scan) -> Result<()> {
        let mut input = contents.open_stream(READ_BYTES)?;
        let mut reader = self.open_reader(&mut input, options)?;
        let names = reader.get_column_names().iter();
        let sources = scan.resolve_columns(names.map(|name| (name.as_str(), DataType::TEXT)))?;
        let needs_tags = scan.columns().iter().any(|column| column.data_type == DataType::Any);
        while let Some(line) = reader.read_row()? {
            if let Err(error) = reader.validate_row() {
                let get_text = |index: usize| sources[index].column_index().and_then(|index| reader.get_text(index));
                scan.push_malformed_row(error, |index| get_text(index).unwrap_or_default())?;
                continue;
            }
            for (scan_index, source) in sources.iter().enumerate() {
                match source {
                    CellSource::Column(index) if needs_tags => {
                        scan.push_converted(scan_index, &reader.get_cell(*index).decode(DataType::TEXT));
                    }
                    CellSource::Column(index) => scan.push_cell(reader.get_cell(*index)),
                    CellSource::LineNumber => scan.push_line_number(line),
                }
            }
            scan.end_row()?;
        }
        Ok(())
    }

    fn create_encoder<'a>(
        &self,
        layout: &FileLayout,
        output: &'a mut (dyn Write + Send),
    ) -> Result<Box<dyn Encoder + 'a>> {
        Ok(Box::new(CsvEncoder::new(*self, layout, output)?))
    }

    fn check_batch(&self, layout: &FileLayout, batch: &Batch) -> Result<()> {
        value_checks::check_encoding(layout, batch)?;
        value_checks::check_copied_text(layout, self.get_output_delimiter(&layout.options), batch)
    }

    fn read_records<'a>(&self, input: &'a mut dyn Read, options: &FormatOptions) -> Result<Box<dyn RecordReader + 'a>> {
        let reader = self.open_reader(input, options)?;
        let columns = reader.list_columns();
        let object_writer = JsonObjectWriter::new(&columns);
        let text_options = find_shared_text_options(&columns);
        Ok(Box::new(CsvRecordReader {
            reader,
            column_count: columns.len(),
            text_options,
            object_writer,
            json: Vec::new(),
        }))
    }
}

/// Returns each row as an object of strings and nulls.
struct CsvRecordReader<'a> {
    reader: CsvReader<'a>,
    column_count: usize,
    text_options: Option<TextParseOptions>,
    object_writer: JsonObjectWriter,
    json: Vec<u8>,
}

impl RecordReader for CsvRecordReader<'_> {
    fn next_record(&mut self) -> Result<Option<&str>> {
        let Some(line) = self.reader.read_row()? else { return Ok(None) };
        self.reader.validate_row()?;
        self.json.clear();
        let cells = (0..self.column_count).map(|index| self.reader.get_cell(index));
        self.object_writer.write_cells(cells, &mut self.json)?;
        check_record_size(self.json.len(), line)?;
        simdutf8::basic::from_utf8(&self.json).map(Some).map_err(Error::internal)
    }

    fn get_text_options(&self) -> Option<TextParseOptions> {
        self.text_options
    }
}
