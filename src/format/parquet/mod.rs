//! Parquet, by way of Arrow arrays.

mod annotation;
mod builder;
mod declared_types;
mod encoder;
mod error;
mod footer;
mod metadata;
mod nested;
mod scan;
mod values;

use std::io::{Read, Write};

use self::encoder::ParquetEncoder;
use self::error::catch_decoder_panic;
use self::footer::Footer;
use super::contract::remove_length_limit;
use super::table_records::TableRecordReader;
use super::{Encoder, FileContents, FileLayout, FileSchema, Format, FormatInfo, FormatOptions, RecordReader, Scan};
use crate::data::{Batch, Column, DataType};
use crate::error::Result;

#[derive(Debug)]
pub struct Parquet;

impl Format for Parquet {
    fn info(&self) -> &'static FormatInfo {
        &FormatInfo {
            extension: "parquet",
            other_extensions: &[],
            content_type: "application/vnd.apache.parquet",
            is_text: false,
            max_rows: None,
            upload_media_types: &["application/vnd.apache.parquet", "application/x-parquet"],
            stores_row_count: true,
        }
    }

    fn describe(&self, contents: &FileContents, _options: &FormatOptions) -> Result<FileSchema> {
        let Footer { columns, primary_key, .. } = catch_decoder_panic(|| Footer::read(contents))?;
        Ok(FileSchema { columns, primary_key, line_column: None })
    }

    fn scan(&self, contents: &FileContents, _options: &FormatOptions, scan: &mut Scan) -> Result<()> {
        catch_decoder_panic(|| scan::scan_file(contents, scan))
    }

    fn read_row_count(&self, contents: &FileContents) -> Result<u64> {
        Ok(catch_decoder_panic(|| Footer::read(contents))?.get_row_count())
    }

    fn create_encoder<'a>(
        &self,
        layout: &FileLayout,
        output: &'a mut (dyn Write + Send),
    ) -> Result<Box<dyn Encoder + 'a>> {
        Ok(Box::new(ParquetEncoder::new(layout, output)?))
    }

    /// The file records a declared length, unless the source's values may exceed it.
    fn choose_column_type(&self, column: &Column) -> DataType {
        if column.enforces_limits() { column.get_created_type() } else { remove_length_limit(column.data_type) }
    }

    fn stores_not_null(&self) -> bool {
        true
    }

    fn check_batch(&self, layout: &FileLayout, batch: &Batch) -> Result<()> {
        encoder::check_batch(&layout.columns, batch)
    }

    fn read_records<'a>(&self, input: &'a mut dyn Read, options: &FormatOptions) -> Result<Box<dyn RecordReader + 'a>> {
        Ok(Box::new(TableRecordReader::start(&Parquet, input, *options)?))
    }
}
