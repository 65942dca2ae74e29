//! Decodes the selected columns of a file into rows.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::annotation::Annotation;
use super::error::{corrupt_file_error, map_read_error};
use super::footer::Footer;
use super::nested::decode_value;
use super::values::{format_with_nanos, get_extra_nanos};
use crate::data::{DataType, Decimal, Value, is_valid_json};
use crate::error::Result;
use crate::format::{FileContents, Scan};

/// The approximate size of one decoded batch.
const DECODE_BYTES: i64 = 1 << 20;
const MAX_DECODE_ROWS: i64 = 1024;

struct SelectedColumn<'a> {
    /// Its index in a decoded batch.
    array_index: usize,
    data_type: DataType,
    annotation: &'a Annotation,
    /// A value with digits past the microsecond is invalid, and not truncated.
    is_exact: bool,
    /// Its index in the batches that are decoded a second time, for the nanoseconds of INT96.
    nanos_array_index: Option<usize>,
}

pub fn scan_file(contents: &FileContents, scan: &mut Scan) -> Result<()> {
    let footer = Footer::read(contents)?;
    let sources = scan.resolve_columns(footer.columns.iter().map(|column| (column.name.as_str(), column.data_type)))?;
    let mut projection: Vec<_> = sources.iter().filter_map(|source| source.column_index()).collect();
    // A decoded batch has the projected columns once each, in file order.
    projection.sort_unstable();
    projection.dedup();
    let is_exact = |file_index: usize| scan.is_exact_column(&footer.columns[file_index].name);
    let mut nanos_projection = projection.clone();
    nanos_projection.retain(|index| is_exact(*index) && matches!(footer.annotations[*index], Annotation::Int96));
    let select_column = |file_index: usize| SelectedColumn {
        array_index: projection.partition_point(|index| *index < file_index),
        data_type: footer.columns[file_index].data_type,
        annotation: &footer.annotations[file_index],
        is_exact: is_exact(file_index),
        nanos_array_index: nanos_projection.binary_search(&file_index).ok(),
    };
    // None for the line column of a table that also has text files.
    let columns: Vec<_> = sources.iter().map(|source| source.column_index().map(select_column)).collect();

    let mut nanos_reader = None;
    if !nanos_projection.is_empty() {
        nanos_reader = Some(open_reader(contents, &footer.nanos_metadata, nanos_projection)?);
    }
    let mut row_count = 0u64;
    for batch in open_reader(contents, &footer.metadata, projection)? {
        let batch = batch.map_err(corrupt_file_error)?;
        let nanos_batch = nanos_reader.as_mut().and_then(Iterator::next).transpose().map_err(corrupt_file_error)?;
        for row_index in 0..batch.num_rows() {
            for (index, column) in columns.iter().enumerate() {
                let Some(column) = column else {
                    scan.push_line_number(row_count + row_index as u64 + 1);
                    continue;
                };
                let value = decode_cell(column, &batch, nanos_batch.as_ref(), row_index);
                let parsed_value = parse_hinted_text(&value, column.data_type);
                let value = parsed_value.as_ref().unwrap_or(&value);
                if column.data_type == scan.columns()[index].data_type {
                    scan.push_value(value, column.data_type);
                } else {
                    scan.push_converted(index, value);
                }
            }
            scan.end_row()?;
        }
        row_count += batch.num_rows() as u64;
    }
    let expected_count = footer.get_row_count();
    if row_count != expected_count {
        return Err(corrupt_file_error(format!("its footer declares {expected_count} rows, but it holds {row_count}")));
    }
    Ok(())
}

fn open_reader(
    contents: &FileContents,
    metadata: &ArrowReaderMetadata,
    projection: Vec<usize>,
) -> Result<ParquetRecordBatchReader> {
    let row_groups = metadata.metadata().row_groups().iter();
    let max_row_bytes = row_groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(1);
    let batch_size = (DECODE_BYTES / max_row_bytes.max(1)).clamp(1, MAX_DECODE_ROWS);
    let mask = ProjectionMask::roots(metadata.parquet_schema(), projection);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(contents.clone(), metadata.clone());
    builder.with_projection(mask).with_batch_size(batch_size as usize).build().map_err(map_read_error)
}

fn decode_cell<'a>(
    column: &SelectedColumn<'_>,
    batch: &'a RecordBatch,
    nanos_batch: Option<&RecordBatch>,
    row_index: usize,
) -> Value<'a> {
    let array = batch.column(column.array_index).as_ref();
    let value = decode_value(array, row_index, column.annotation);
    if !column.is_exact || array.is_null(row_index) {
        return value;
    }
    let extra_nanos = match nanos_batch.zip(column.nanos_array_index) {
        // The nanoseconds may have wrapped around, but their difference from the microseconds is still right.
        Some((nanos_batch, index)) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row_index);
            let nanos = nanos_batch.column(index).as_primitive::<TimestampNanosecondType>().value(row_index);
            nanos.wrapping_sub(micros.wrapping_mul(1000))
        }
        None => get_extra_nanos(array, row_index),
    };
    if extra_nanos == 0 { value } else { Value::Invalid(format_with_nanos(&value, extra_nanos).into()) }
}

/// Parses the text of a column that has a `LogicalTypeHint`. None for a value of any other column.
fn parse_hinted_text<'a>(value: &'a Value<'_>, data_type: DataType) -> Option<Value<'a>> {
    let parsed_value = match (value, data_type) {
        (Value::Text(text), DataType::Decimal(_)) => Decimal::parse(text).map(Value::Decimal),
        // A column with the JSON annotation has been validated.
        (Value::Json(text), DataType::Any) => Some(Value::from_json_text(text.trim_ascii())),
        (Value::Text(text), DataType::Any) => is_valid_json(text).then(|| Value::from_json_text(text.trim_ascii())),
        _ => return None,
    };
    Some(parsed_value.unwrap_or_else(|| Value::Invalid(value.to_string().into())))
}
