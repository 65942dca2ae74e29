//! Writes a file in the dialect that its options describe.

use std::borrow::Cow;
use std::io::Write;

use super::Csv;
use super::formula::escape_formula;
use super::quoting::{name_needs_quotes, write_cell, write_quoted, write_tsv_cell};
use super::record::UTF8_BYTE_ORDER_MARK;
use super::value_checks::{check_copied_text, check_encoding};
use crate::data::{Batch, Cell, DataType, TextParseOptions, Value};
use crate::error::{Error, Result};
use crate::format::text::{encode_output, get_byte_order_mark};
use crate::format::{Encoder, FileLayout, HeaderReplacement};

const LINE_BREAK: &[u8] = b"\r\n";

pub struct CsvEncoder<'a> {
    layout: FileLayout,
    format: Csv,
    delimiter: u8,
    output: &'a mut (dyn Write + Send),
    /// The current batch as UTF-8.
    buffer: Vec<u8>,
    /// Whether the header needs the null-row marker.
    has_null_row: bool,
}

impl<'a> CsvEncoder<'a> {
    pub fn new(format: Csv, layout: &FileLayout, output: &'a mut (dyn Write + Send)) -> Result<Self> {
        let delimiter = format.get_output_delimiter(&layout.options);
        output.write_all(&encode_header(layout, delimiter, false)?)?;
        Ok(Self { layout: layout.clone(), format, delimiter, output, buffer: Vec::new(), has_null_row: false })
    }
}

impl Encoder for CsvEncoder<'_> {
    fn push(&mut self, batch: &Batch) -> Result<()> {
        check_copied_text(&self.layout, self.delimiter, batch)?;
        self.buffer.clear();
        self.has_null_row |= write_rows(self.format, &self.layout, batch, &mut self.buffer)?;
        let Some(bytes) = encode_output(&self.buffer, self.layout.options.encoding) else {
            // Finds the value at fault.
            check_encoding(&self.layout, batch)?;
            return Err(Error::failed("A row cannot be written in the data store's option encoding."));
        };
        Ok(self.output.write_all(&bytes)?)
    }

    fn get_header_replacement(&self) -> Result<Option<HeaderReplacement>> {
        if !self.has_null_row {
            return Ok(None);
        }
        let written_header = encode_header(&self.layout, self.delimiter, false)?;
        let header = encode_header(&self.layout, self.delimiter, true)?;
        let replaced_length = written_header.len() as u64;
        Ok((header != written_header).then_some(HeaderReplacement { replaced_length, header }))
    }
}

/// Returns all bytes that precede the first row.
fn encode_header(layout: &FileLayout, delimiter: u8, has_null_row: bool) -> Result<Vec<u8>> {
    let options = &layout.options;
    let mut text = LINE_BREAK.repeat(options.count_lines_above_header());
    if options.has_header() {
        write_column_names(layout, delimiter, has_null_row, &mut text);
    }
    let bytes = encode_output(&text, options.encoding)
        .ok_or_else(|| Error::failed("A column name has a character that the data store's option encoding lacks."))?;
    let byte_order_mark = match options.encoding {
        None if options.byte_order_mark => UTF8_BYTE_ORDER_MARK,
        encoding => get_byte_order_mark(encoding),
    };
    Ok([byte_order_mark, &bytes].concat())
}

fn write_column_names(layout: &FileLayout, delimiter: u8, mut needs_null_row_marker: bool, out: &mut Vec<u8>) {
    for (index, column) in layout.columns.iter().enumerate() {
        if index > 0 {
            out.push(delimiter);
        }
        let name = escape_if_required(&column.name, layout);
        if name_needs_quotes(name.as_bytes(), delimiter) || std::mem::take(&mut needs_null_row_marker) {
            write_quoted(name.as_bytes(), out);
        } else {
            out.extend_from_slice(name.as_bytes());
        }
    }
    out.extend_from_slice(LINE_BREAK);
}

#[inline]
fn escape_if_required<'a>(text: &'a str, layout: &FileLayout) -> Cow<'a, str> {
    if layout.escape_formulas { escape_formula(text) } else { text.into() }
}

/// Returns whether one of the rows has several columns and only nulls.
fn write_rows(format: Csv, layout: &FileLayout, batch: &Batch, out: &mut Vec<u8>) -> Result<bool> {
    let delimiter = format.get_output_delimiter(&layout.options);
    let write_text = |text: &[u8], out: &mut Vec<u8>| {
        if format == Csv::Tab { write_tsv_cell(text, out) } else { write_cell(text, delimiter, out) }
    };
    let text_options = layout.options.to_text_options(delimiter);
    let is_default_dialect = delimiter == b',' && text_options.decimal_comma != Some(true);
    let mut has_null_row = false;
    for row in batch.rows() {
        let row_start = out.len();
        for (index, (cell, column)) in row.cells().zip(&layout.columns).enumerate() {
            if index > 0 {
                out.push(delimiter);
            }
            // ASCII text needs no decoding.
            if let (Cell::Bytes(text), DataType::Text { .. }, false) = (cell, column.data_type, layout.escape_formulas)
                && text.is_ascii()
            {
                write_text(text, out);
                continue;
            }
            let value = cell.decode_inlined(column.data_type);
            value.check_valid(&column.name)?;
            match &value {
                Value::Text(text) | Value::Json(text) => {
                    write_text(escape_if_required(text, layout).as_bytes(), out);
                }
                _ if is_default_dialect => value.write_text(out),
                _ => write_in_dialect(&value, delimiter, text_options, out),
            }
        }
        if let [column] = &layout.columns[..]
            && out[row_start..] == *column.name.as_bytes()
            && layout.options.has_header()
            && !name_needs_quotes(column.name.as_bytes(), delimiter)
        {
            // Unquoted, the reader would take it for a repeated header.
            let text = out.split_off(row_start);
            write_quoted(&text, out);
        }
        // A row of nulls consists of its delimiters.
        has_null_row |= out.len() - row_start + 1 == layout.columns.len();
        out.extend_from_slice(LINE_BREAK);
    }
    Ok(has_null_row && layout.columns.len() > 1)
}

/// Writes a value that is not text.
fn write_in_dialect(value: &Value<'_>, delimiter: u8, options: TextParseOptions, out: &mut Vec<u8>) {
    let start = out.len();
    write_localized(value, options, out);
    if out[start..].contains(&delimiter) {
        let text = out.split_off(start);
        write_quoted(&text, out);
    }
}

/// Writes the text that is parsed back to `value` under `options`.
pub fn write_localized(value: &Value<'_>, options: TextParseOptions, out: &mut Vec<u8>) {
    let start = out.len();
    value.write_text(out);
    if matches!(value, Value::Real(_) | Value::Float(_) | Value::Decimal(_))
        && let Some(point_index) = memchr::memchr(b'.', &out[start..]).map(|offset| start + offset)
    {
        match options.decimal_comma {
            Some(true) => out[point_index] = b',',
            // The reader would reject 1.250 as ambiguous, but not 1.2500.
            None if options.is_point_ambiguous
                && resembles_thousands(&out[start..point_index], &out[point_index + 1..]) =>
            {
                out.push(b'0');
            }
            _ => {}
        }
    }
}

/// Whether the point between `integer_part` and `fraction` could also separate thousands.
fn resembles_thousands(integer_part: &[u8], fraction: &[u8]) -> bool {
    let digits = integer_part.strip_prefix(b"-").unwrap_or(integer_part);
    digits.len() <= 3 && digits != b"0" && fraction.len() == 3 && fraction.iter().all(u8::is_ascii_digit)
}
