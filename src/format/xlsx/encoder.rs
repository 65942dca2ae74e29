//! Writes a workbook of one sheet, a row at a time. A value that a spreadsheet would change is written as text, and text
//! is never a formula.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rust_xlsxwriter::{Format as CellFormat, Workbook, Worksheet, XlsxError};

use super::cell::has_exact_digits;
use super::dates::{encode_duration, encode_timestamp};
use super::styles::{MICROSECOND_SUFFIX, NULL_ROW_FORMAT};
use crate::data::temporal::{self, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::data::{Batch, Column, ConversionError, DataType, Value};
use crate::error::{Error, Result};
use crate::format::{Encoder, FileLayout};
use crate::limits::{MAX_FILE_COLUMNS, MAX_SHEET_ROWS};

/// Excel's limits.
const MAX_TEXT_CODE_UNITS: usize = 32_767;
const MAX_DISPLAYED_SCALE: u16 = 30;
/// From here on, the format `General` displays an integer with an exponent.
const MIN_LONG_INTEGER: f64 = 1e11;

const TEXT_TOO_LONG: ConversionError = ConversionError::new("is longer than the 32767 characters that a cell holds");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NumberFormat {
    Fixed {
        scale: u16,
    },
    /// `fraction` is the part of the code that follows the seconds.
    Time {
        code: &'static str,
        fraction: &'static str,
    },
}

impl NumberFormat {
    fn for_time(code: &'static str, micros: i64) -> Self {
        let fraction = match (micros % MICROS_PER_SECOND, micros % 1_000) {
            (0, _) => "",
            (_, 0) => ".000",
            _ => MICROSECOND_SUFFIX,
        };
        Self::Time { code, fraction }
    }

    fn to_cell_format(self) -> CellFormat {
        CellFormat::new().set_num_format(match self {
            Self::Fixed { scale: 0 } => "0".to_owned(),
            Self::Fixed { scale } => format!("0.{}", "0".repeat(scale.min(MAX_DISPLAYED_SCALE).into())),
            Self::Time { code, fraction } => format!("{code}{fraction}"),
        })
    }
}

enum SheetCell<'a> {
    Empty,
    Boolean(bool),
    Number(f64, Option<NumberFormat>),
    Text(Cow<'a, str>),
}

fn encode_value<'a>(value: Value<'a>, column: &Column) -> Result<SheetCell<'a>> {
    if let Some((number, format)) = encode_number(&value) {
        return Ok(SheetCell::Number(number, format));
    }
    let text = match value.require_valid(&column.name)? {
        Value::Bool(flag) => return Ok(SheetCell::Boolean(flag)),
        Value::Text(text) | Value::Json(text) => text,
        other => other.to_string().into(),
    };
    if text.len() > MAX_TEXT_CODE_UNITS && text.encode_utf16().count() > MAX_TEXT_CODE_UNITS {
        return Err(TEXT_TOO_LONG.to_row_error(&column.name));
    }
    Ok(if text.is_empty() { SheetCell::Empty } else { SheetCell::Text(text) })
}

/// None unless a spreadsheet holds `value` unchanged as a number or a date.
fn encode_number(value: &Value<'_>) -> Option<(f64, Option<NumberFormat>)> {
    let encode_digits = |scale: u16| {
        let text = value.to_string();
        let number = text
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_normal() || !text.contains(|digit: char| digit > '0'))?;
        let format = (scale > 0 || number.abs() >= MIN_LONG_INTEGER).then_some(NumberFormat::Fixed { scale });
        has_exact_digits(&text).then_some((number, format))
    };
    match *value {
        Value::Int(number) if (number as f64).abs() < MIN_LONG_INTEGER => Some((number as f64, None)),
        Value::Int(_) => encode_digits(0),
        Value::Decimal(ref decimal) => encode_digits(decimal.scale()),
        // Its shortest digits, and not those of the double that equals it.
        Value::Real(_) => encode_number(&Value::Float(value.to_string().parse().ok()?)),
        Value::Float(number) => (number.is_normal() || number == 0.0).then_some((number, None)),
        Value::Date(days) => {
            Some((encode_timestamp(temporal::micros_from_days(days)?)?, Some(NumberFormat::for_time("yyyy-mm-dd", 0))))
        }
        Value::Timestamp(micros) | Value::Instant(micros) => {
            Some((encode_timestamp(micros)?, Some(NumberFormat::for_time("yyyy-mm-dd hh:mm:ss", micros))))
        }
        Value::Time(micros) => {
            let code = if micros < MICROS_PER_DAY { "hh:mm:ss" } else { "[h]:mm:ss" };
            Some((encode_duration(micros)?, Some(NumberFormat::for_time(code, micros))))
        }
        _ => None,
    }
}

/// Fails if a sheet cannot store one of the values.
pub fn check_batch(columns: &[Column], batch: &Batch) -> Result<()> {
    for row in batch.rows() {
        for (cell, column) in row.cells().zip(columns) {
            encode_value(cell.decode(column.data_type), column)?;
        }
    }
    Ok(())
}

/// The library owns its output, so the encoder collects the bytes from here.
#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct XlsxEncoder<'a> {
    workbook: Workbook,
    buffer: SharedBuffer,
    output: &'a mut (dyn Write + Send),
    columns: Vec<Column>,
    formats: HashMap<NumberFormat, CellFormat>,
    /// Of the next row.
    row_index: u32,
}

impl<'a> XlsxEncoder<'a> {
    pub fn new(layout: &FileLayout, output: &'a mut (dyn Write + Send)) -> Result<Self> {
        if layout.columns.len() > MAX_FILE_COLUMNS {
            return Err(Error::LimitExceeded(format!("A sheet holds at most {MAX_FILE_COLUMNS} columns.")));
        }
        let buffer = SharedBuffer::default();
        let mut workbook = Workbook::new();
        workbook.save_to_writer_start(buffer.clone()).map_err(map_write_error)?;
        let sheet = workbook.add_worksheet_with_streaming().map_err(map_write_error)?;
        if let Some(name) = layout.options.sheet.as_deref() {
            sheet.set_name(name).map_err(|_| {
                Error::invalid_input(format!(
                    "A sheet cannot be named \"{name}\". Use up to 31 characters, without any of * ? : [ ] \\ /."
                ))
            })?;
        }
        let row_index = write_header(sheet, layout).map_err(map_write_error)?;
        Ok(Self { workbook, buffer, output, columns: layout.columns.clone(), formats: HashMap::default(), row_index })
    }

    fn write_buffer(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut *self.buffer.0.lock());
        Ok(self.output.write_all(&bytes)?)
    }
}

impl Encoder for XlsxEncoder<'_> {
    fn push(&mut self, batch: &Batch) -> Result<()> {
        if self.row_index as usize + batch.len() > MAX_SHEET_ROWS {
            return Err(Error::LimitExceeded(format!(
                "A sheet holds at most {MAX_SHEET_ROWS} rows. Write another format, or use an extract, which goes on in \
                 the next file."
            )));
        }
        let sheet = self.workbook.worksheet_from_index(0).map_err(map_write_error)?;
        for row in batch.rows() {
            let mut empty_count = 0;
            for (index, (cell, column)) in row.cells().zip(&self.columns).enumerate() {
                let (row_index, column_index) = (self.row_index, index as u16);
                let result = match encode_value(cell.decode(column.data_type), column)? {
                    SheetCell::Empty => {
                        empty_count += 1;
                        continue;
                    }
                    SheetCell::Boolean(flag) => sheet.write_boolean(row_index, column_index, flag),
                    SheetCell::Number(number, None) => sheet.write_number(row_index, column_index, number),
                    SheetCell::Number(number, Some(format)) => {
                        let format = self.formats.entry(format).or_insert_with(|| format.to_cell_format());
                        sheet.write_number_with_format(row_index, column_index, number, format)
                    }
                    SheetCell::Text(text) => sheet.write_string(row_index, column_index, text),
                };
                result.map_err(map_write_error)?;
            }
            if empty_count == self.columns.len() {
                let format = CellFormat::new().set_num_format(NULL_ROW_FORMAT);
                sheet.write_blank(self.row_index, 0, &format).map_err(map_write_error)?;
            }
            self.row_index += 1;
        }
        self.write_buffer()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.workbook.save_to_writer_finish().map_err(map_write_error)?;
        self.write_buffer()
    }
}

/// Returns the index of the first row of data.
fn write_header(sheet: &mut Worksheet, layout: &FileLayout) -> Result<u32, XlsxError> {
    // A date or a formatted number that is wider than its column is displayed as ####.
    for (index, column) in layout.columns.iter().enumerate() {
        let value_width = match column.get_created_type() {
            DataType::Boolean | DataType::Int16 | DataType::Int32 | DataType::Date | DataType::Time(_) => 14,
            DataType::Int64 | DataType::Float32 | DataType::Float64 | DataType::Decimal(_) => 18,
            _ => 24,
        };
        sheet.set_column_width(index as u16, (column.name.chars().count() + 2).clamp(value_width, 60) as u32)?;
    }
    let row_index = layout.options.count_lines_above_header() as u32;
    if !layout.options.has_header() {
        return Ok(row_index);
    }
    sheet.set_freeze_panes(row_index + 1, 0)?;
    let bold = CellFormat::new().set_bold();
    for (index, column) in layout.columns.iter().enumerate() {
        sheet.write_string_with_format(row_index, index as u16, column.name.as_str(), &bold)?;
    }
    Ok(row_index + 1)
}

fn map_write_error(error: XlsxError) -> Error {
    Error::failed(format!("The workbook cannot be written: {error}"))
}
