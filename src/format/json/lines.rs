//! JSON Lines: a record on each line.

use std::io::{Read, Write};

use super::encoder::{JsonEncoder, LINES_FRAMING};
use super::syntax::{depth_error, skip_whitespace, validate_record};
use super::table::{self, DESCRIBE_CHUNK_BYTES, RecordSplitter};
use crate::data::{Column, DataType, exceeds_json_depth};
use crate::error::Result;
use crate::format::text::{READ_BYTES, TextInput};
use crate::format::{
    Encoder, FileContents, FileLayout, FileSchema, Format, FormatInfo, FormatOptions, RecordReader, Scan,
};
use crate::limits::MAX_RECORD_DEPTH;

#[derive(Debug)]
pub struct JsonLines;

impl Format for JsonLines {
    fn info(&self) -> &'static FormatInfo {
        &FormatInfo {
            extension: "jsonl",
            other_extensions: &["ndjson"],
            content_type: "application/x-ndjson",
            is_text: true,
            max_rows: None,
            upload_media_types: &[
                "application/x-ndjson",
                "application/ndjson",
                "application/jsonl",
                "application/x-jsonlines",
            ],
            stores_row_count: false,
        }
    }

    fn describe(&self, contents: &FileContents, options: &FormatOptions) -> Result<FileSchema> {
        let mut input = contents.open_stream(DESCRIBE_CHUNK_BYTES)?;
        table::describe_records(&mut LineReader(TextInput::new(&mut input, options)?))
    }

    fn scan(&self, contents: &FileContents, options: &FormatOptions, scan: &mut Scan) -> Result<()> {
        let mut input = contents.open_stream(READ_BYTES)?;
        table::scan_records(&mut LineReader(TextInput::new(&mut input, options)?), scan)
    }

    fn create_encoder<'a>(
        &self,
        layout: &FileLayout,
        output: &'a mut (dyn Write + Send),
    ) -> Result<Box<dyn Encoder + 'a>> {
        Ok(Box::new(JsonEncoder::new(layout, &LINES_FRAMING, output)?))
    }

    fn choose_column_type(&self, column: &Column) -> DataType {
        table::choose_column_type(column)
    }

    fn read_records<'a>(&self, input: &'a mut dyn Read, options: &FormatOptions) -> Result<Box<dyn RecordReader + 'a>> {
        Ok(Box::new(LineReader(TextInput::new(input, options)?)))
    }
}

/// In an upload, a line may hold any JSON value.
struct LineReader<'a>(TextInput<'a>);

impl RecordReader for LineReader<'_> {
    fn next_record(&mut self) -> Result<Option<&str>> {
        let Some((line, record)) = self.split_record()? else { return Ok(None) };
        validate_record(record, line)?;
        Ok(Some(record))
    }
}

impl RecordSplitter for LineReader<'_> {
    /// Skips blank lines.
    fn split_record(&mut self) -> Result<Option<(u64, &str)>> {
        let input = &mut self.0;
        if skip_whitespace(input)?.is_none() {
            return Ok(None);
        }
        let line = input.line();
        let Some(record) = input.read_line()? else { return Ok(None) };
        if exceeds_json_depth(record.as_bytes(), MAX_RECORD_DEPTH) {
            return Err(depth_error(line));
        }
        Ok(Some((line, record.trim_ascii_end())))
    }
}
