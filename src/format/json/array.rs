//! One JSON array, whose elements are the records. Objects without an array around them are records too: the body of a
//! webhook is a single one, and many programs name their JSON Lines `.json`.

use std::io::{Read, Write};

use super::encoder::{ARRAY_FRAMING, JsonEncoder};
use super::syntax::{depth_error, skip_whitespace, validate_record};
use super::table::{self, DESCRIBE_CHUNK_BYTES, RecordSplitter};
use crate::data::{Column, DataType, JsonExtent, measure_json_value};
use crate::error::Result;
use crate::format::text::{READ_BYTES, TextInput, count_line_breaks, line_error};
use crate::format::{
    Encoder, FileContents, FileLayout, FileSchema, Format, FormatInfo, FormatOptions, RecordReader, Scan,
};
use crate::limits::MAX_RECORD_DEPTH;

#[derive(Debug)]
pub struct JsonArray;

impl Format for JsonArray {
    fn info(&self) -> &'static FormatInfo {
        &FormatInfo {
            extension: "json",
            other_extensions: &[],
            content_type: "application/json",
            is_text: true,
            max_rows: None,
            upload_media_types: &["application/json"],
            stores_row_count: false,
        }
    }

    fn describe(&self, contents: &FileContents, options: &FormatOptions) -> Result<FileSchema> {
        let mut input = contents.open_stream(DESCRIBE_CHUNK_BYTES)?;
        table::describe_records(&mut ArrayReader::new(&mut input, options)?)
    }

    fn scan(&self, contents: &FileContents, options: &FormatOptions, scan: &mut Scan) -> Result<()> {
        let mut input = contents.open_stream(READ_BYTES)?;
        table::scan_records(&mut ArrayReader::new(&mut input, options)?, scan)
    }

    fn create_encoder<'a>(
        &self,
        layout: &FileLayout,
        output: &'a mut (dyn Write + Send),
    ) -> Result<Box<dyn Encoder + 'a>> {
        Ok(Box::new(JsonEncoder::new(layout, &ARRAY_FRAMING, output)?))
    }

    fn choose_column_type(&self, column: &Column) -> DataType {
        table::choose_column_type(column)
    }

    fn read_records<'a>(&self, input: &'a mut dyn Read, options: &FormatOptions) -> Result<Box<dyn RecordReader + 'a>> {
        Ok(Box::new(ArrayReader::new(input, options)?))
    }
}

#[derive(Clone, Copy)]
enum ArrayState {
    BeforeArray,
    AfterElement,
    AfterArray,
    /// The input has no array.
    BetweenObjects,
}

struct ArrayReader<'a> {
    input: TextInput<'a>,
    state: ArrayState,
    /// The current element without its line breaks, if it has any.
    single_line: String,
}

impl<'a> ArrayReader<'a> {
    fn new(input: &'a mut dyn Read, options: &FormatOptions) -> Result<Self> {
        Ok(Self { input: TextInput::new(input, options)?, state: ArrayState::BeforeArray, single_line: String::new() })
    }

    /// Consumes the punctuation before the next element. Returns false at the end of the input.
    fn advance_to_element(&mut self) -> Result<bool> {
        let input = &mut self.input;
        loop {
            let predicate = match (self.state, skip_whitespace(input)?) {
                (ArrayState::BeforeArray, Some(b'[')) => {
                    input.consume(1, 0)?;
                    self.state = ArrayState::AfterElement;
                    if skip_whitespace(input)? == Some(b']') {
                        continue;
                    }
                    return Ok(true);
                }
                (ArrayState::BeforeArray | ArrayState::BetweenObjects, Some(b'{')) => {
                    self.state = ArrayState::BetweenObjects;
                    return Ok(true);
                }
                (ArrayState::BeforeArray, _) => "does not start a JSON array or object.",
                (ArrayState::BetweenObjects, Some(_)) => "has text after the end of an object.",
                (ArrayState::AfterElement, Some(b',')) => {
                    input.consume(1, 0)?;
                    if skip_whitespace(input)? != Some(b']') {
                        return Ok(true);
                    }
                    "ends the array after a comma. Remove the comma."
                }
                (ArrayState::AfterElement, Some(b']')) => {
                    input.consume(1, 0)?;
                    self.state = ArrayState::AfterArray;
                    continue;
                }
                (ArrayState::AfterElement, _) => "lacks the ] that ends the array.",
                (ArrayState::AfterArray | ArrayState::BetweenObjects, None) => return Ok(false),
                (ArrayState::AfterArray, Some(_)) => "has text after the end of the array.",
            };
            return Err(line_error(input.line(), predicate));
        }
    }

    /// Reads until the next element is in the buffer, and returns its length.
    fn buffer_element(&mut self) -> Result<usize> {
        loop {
            let extent = match self.state {
                ArrayState::BetweenObjects => measure_object(self.input.buffered()),
                _ => measure_json_value(self.input.buffered(), MAX_RECORD_DEPTH),
            };
            match extent {
                JsonExtent::Length(length) => return Ok(length),
                JsonExtent::TooDeep => return Err(depth_error(self.input.line())),
                JsonExtent::Unterminated if self.input.is_eof() => return Ok(self.input.buffered().len()),
                JsonExtent::Unterminated => self.input.fill_buffer()?,
            }
        }
    }
}

/// Finds the end of the object that starts `json`, one property at a time.
fn measure_object(json: &[u8]) -> JsonExtent {
    let mut offset = 1;
    loop {
        match measure_json_value(&json[offset..], MAX_RECORD_DEPTH - 1) {
            JsonExtent::Length(length) => offset += length + 1,
            other => return other,
        }
        if json[offset - 1] != b',' {
            return JsonExtent::Length(offset);
        }
    }
}

impl RecordSplitter for ArrayReader<'_> {
    fn split_record(&mut self) -> Result<Option<(u64, &str)>> {
        if !self.advance_to_element()? {
            return Ok(None);
        }
        let length = self.buffer_element()?;
        let line = self.input.line();
        let line_break_count = count_line_breaks(&self.input.buffered()[..length]);
        let element = self.input.consume(length, line_break_count)?.trim_ascii_end();
        // After a syntax error, the elements that follow cannot be told apart.
        validate_record(element, line)?;
        if line_break_count == 0 {
            return Ok(Some((line, element)));
        }
        // Valid JSON has line breaks only between its tokens.
        self.single_line.clear();
        self.single_line.extend(element.split(['\n', '\r']).map(str::trim_ascii));
        Ok(Some((line, self.single_line.as_str())))
    }
}

impl RecordReader for ArrayReader<'_> {
    fn next_record(&mut self) -> Result<Option<&str>> {
        Ok(self.split_record()?.map(|(_, record)| record))
    }
}
