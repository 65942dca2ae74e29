//! Excel workbooks. A sheet is a table, whose header and rows follow the rules of CSV, and whose cells have types.
//!
//! `rust_xlsxwriter` writes them. They are read with `zip` and `quick-xml`, since `calamine` holds all shared strings in
//! memory, and stops before the checksum of a sheet.

mod cell;
mod dates;
mod encoder;
mod package;
mod rows;
mod shared_strings;
mod styles;
mod table;
mod workbook;
mod xml;

use std::io::{Read, Write};

use self::encoder::XlsxEncoder;
use self::table::SheetTable;
use self::workbook::Workbook;
use super::scan::CellSource;
use super::table_records::TableRecordReader;
use super::text::MalformedLineCounter;
use super::{
    Encoder, FileContents, FileLayout, FileSchema, Format, FormatInfo, FormatOptions, RecordReader, Scan, TypeInference,
};
use crate::data::{Batch, Column, CurrencyDetector, DataType, TextParseOptions, Value};
use crate::error::Result;
use crate::limits::MAX_SHEET_ROWS;

const MEDIA_TYPE: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
/// The rows from which the types of a created table are inferred. To read all would parse a large sheet twice.
const TYPE_SAMPLE_ROW_COUNT: usize = 10_000;

#[derive(Debug)]
pub struct Xlsx;

impl Format for Xlsx {
    fn info(&self) -> &'static FormatInfo {
        &FormatInfo {
            extension: "xlsx",
            other_extensions: &[],
            content_type: MEDIA_TYPE,
            is_text: false,
            max_rows: Some(MAX_SHEET_ROWS - 1),
            upload_media_types: &[MEDIA_TYPE],
            stores_row_count: false,
        }
    }

    fn describe(&self, contents: &FileContents, options: &FormatOptions) -> Result<FileSchema> {
        let mut workbook = Workbook::open(contents)?;
        let mut table = SheetTable::open(&mut workbook, options)?;
        let text_options = table.text_options;
        let mut samples = vec![ColumnSample::default(); table.get_column_names().len()];
        let mut malformed_lines = MalformedLineCounter::default();
        for _ in 0..TYPE_SAMPLE_ROW_COUNT {
            if table.read_row()?.is_none() {
                break;
            }
            let result = table.validate_row();
            if result.is_ok() {
                for (index, sample) in samples.iter_mut().enumerate() {
                    sample.add_value(&table.get_value(index), &text_options);
                }
            }
            malformed_lines.add_line(result);
        }
        malformed_lines.check_ratio()?;
        let build_column = |(name, sample): (&String, ColumnSample)| Column {
            native_type: "cell".into(),
            inferred_type: sample.types.get_type(),
            text_options: Some(TextParseOptions { currency_sign: sample.currencies.get_shared_sign(), ..text_options }),
            ..Column::new(name, DataType::Any)
        };
        let columns = table.get_column_names().iter().zip(samples).map(build_column).collect();
        Ok(FileSchema::with_line_column(columns))
    }

    fn scan(&self, contents: &FileContents, options: &FormatOptions, scan: &mut Scan) -> Result<()> {
        let mut workbook = Workbook::open(contents)?;
        let mut table = SheetTable::open(&mut workbook, options)?;
        let sources =
            scan.resolve_columns(table.get_column_names().iter().map(|name| (name.as_str(), DataType::Any)))?;
        while let Some(line) = table.read_row()? {
            if let Err(error) = table.validate_row() {
                let format_cell =
                    |source: &CellSource| source.column_index().map(|index| table.get_value(index).to_string());
                let texts: Vec<_> = sources.iter().map(|source| format_cell(source).unwrap_or_default()).collect();
                scan.push_malformed_row(error, |index| texts[index].as_bytes())?;
                continue;
            }
            for (scan_index, source) in sources.iter().enumerate() {
                match *source {
                    CellSource::Column(index) => scan.push_converted(scan_index, &table.get_value(index)),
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
        Ok(Box::new(XlsxEncoder::new(layout, output)?))
    }

    fn check_batch(&self, layout: &FileLayout, batch: &Batch) -> Result<()> {
        encoder::check_batch(&layout.columns, batch)
    }

    fn read_records<'a>(&self, input: &'a mut dyn Read, options: &FormatOptions) -> Result<Box<dyn RecordReader + 'a>> {
        Ok(Box::new(TableRecordReader::start(&Xlsx, input, *options)?))
    }
}

/// Includes hidden sheets and chart sheets.
pub fn list_sheet_names(contents: &FileContents) -> Result<Vec<String>> {
    Ok(Workbook::open(contents)?.list_sheet_names())
}

#[derive(Clone, Default)]
struct ColumnSample {
    types: TypeInference,
    currencies: CurrencyDetector,
}

impl ColumnSample {
    fn add_value(&mut self, value: &Value<'_>, options: &TextParseOptions) {
        if let Value::Text(text) = value {
            // Such text fits a column of any type.
            if text.trim().is_empty() || options.is_null_value(text) {
                return;
            }
            self.currencies.add_cell(text.as_bytes());
        }
        self.types.add_value(value);
    }
}
