//! Writes rows as row groups.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType as ArrowType, Field, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, LogicalType, Repetition, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::builder::ColumnBuilder;
use super::declared_types::{WRITER_NAME, record_declarations};
use super::error::map_write_error;
use super::metadata::{FileMetadata, LogicalTypeHint, METADATA_KEY};
use crate::data::{Batch, Cell, Column, ConversionError, DataType, Row};
use crate::error::{Error, Result};
use crate::format::options::ParquetCompression;
use crate::format::{self, Encoder, FileLayout};

/// Buffered rows are encoded once they have this many bytes.
const BUFFER_BYTES: usize = 512 << 10;
/// A row group is held in memory until it is complete.
const ROW_GROUP_BYTES: usize = 8 << 20;
/// Small, so that a column of distinct values soon falls back to plain encoding.
const DICTIONARY_BYTES: usize = 32 << 10;

const OUT_OF_RANGE: ConversionError = ConversionError::new("is outside the range of its type in Parquet");

pub struct ParquetEncoder<'a> {
    writer: ArrowWriter<&'a mut (dyn Write + Send)>,
    schema: SchemaRef,
    columns: Vec<Column>,
    builders: Vec<ColumnBuilder>,
    buffered_bytes: usize,
    /// Written with the footer.
    metadata: FileMetadata,
    /// By column.
    has_null: Vec<bool>,
}

impl<'a> ParquetEncoder<'a> {
    pub fn new(layout: &FileLayout, output: &'a mut (dyn Write + Send)) -> Result<Self> {
        if layout.columns.is_empty() {
            return Err(Error::invalid_input("A Parquet file needs at least one column."));
        }
        let (schema, metadata) = build_arrow_schema(layout);
        let properties = WriterProperties::builder()
            .set_compression(choose_codec(layout))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_created_by(format!("{WRITER_NAME} version {}", env!("CARGO_PKG_VERSION")));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true)
            .with_parquet_schema(build_parquet_schema(&schema, &layout.columns).map_err(map_write_error)?);
        Ok(Self {
            writer: ArrowWriter::try_new_with_options(output, schema.clone(), options).map_err(map_write_error)?,
            schema,
            columns: layout.columns.clone(),
            builders: create_builders(&layout.columns, 0),
            buffered_bytes: 0,
            metadata,
            has_null: vec![false; layout.columns.len()],
        })
    }

    fn encode_buffered_rows(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        let arrays = self.builders.drain(..).map(ColumnBuilder::finish).collect();
        let batch = RecordBatch::try_new(self.schema.clone(), arrays).map_err(Error::internal)?;
        self.builders = create_builders(&self.columns, batch.num_rows() + batch.num_rows() / 8);
        for (has_null, array) in self.has_null.iter_mut().zip(batch.columns()) {
            *has_null |= array.null_count() > 0;
        }
        self.writer.write(&batch).map_err(map_write_error)?;
        if self.writer.memory_size() >= ROW_GROUP_BYTES {
            self.writer.flush().map_err(map_write_error)?;
        }
        Ok(())
    }
}

impl Encoder for ParquetEncoder<'_> {
    fn push(&mut self, batch: &Batch) -> Result<()> {
        append_batch(&self.columns, &mut self.builders, batch)?;
        self.buffered_bytes += batch.bytes().len();
        if self.buffered_bytes >= BUFFER_BYTES { self.encode_buffered_rows() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.encode_buffered_rows()?;
        let Self { mut writer, mut metadata, columns, has_null, .. } = *self;
        record_declarations(&mut metadata, &columns, &has_null);
        writer.append_key_value_metadata(KeyValue::new(METADATA_KEY.into(), serde_json::to_string(&metadata)?));
        writer.into_inner().map(drop).map_err(map_write_error)
    }
}

fn choose_codec(layout: &FileLayout) -> Compression {
    match (layout.compression, layout.options.parquet_compression) {
        (Some(format::Compression::Gzip), _) | (None, ParquetCompression::Gzip) => {
            Compression::GZIP(Default::default())
        }
        (Some(format::Compression::Zstd), _) | (None, ParquetCompression::Zstd) => {
            Compression::ZSTD(Default::default())
        }
        (None, ParquetCompression::Brotli) => Compression::BROTLI(Default::default()),
        (None, ParquetCompression::Snappy) => Compression::SNAPPY,
    }
}

/// Fails if Parquet cannot store one of the values.
pub fn check_batch(columns: &[Column], batch: &Batch) -> Result<()> {
    append_batch(columns, &mut create_builders(columns, batch.len()), batch)
}

fn create_builders(columns: &[Column], row_capacity: usize) -> Vec<ColumnBuilder> {
    columns.iter().map(|column| ColumnBuilder::new(column.data_type, row_capacity)).collect()
}

/// Transposes the rows: each column takes the next cell of every row.
fn append_batch(columns: &[Column], builders: &mut [ColumnBuilder], batch: &Batch) -> Result<()> {
    let mut rows: Vec<_> = batch.rows().map(Row::cells).collect();
    for (column, builder) in columns.iter().zip(builders) {
        if let Err(cell) = builder.append_cells(rows.iter_mut().map(|cells| cells.next().unwrap_or(Cell::Null))) {
            let value = cell.decode(column.data_type).require_valid(&column.name)?;
            return Err(OUT_OF_RANGE.to_row_error_with_value(&column.name, &value));
        }
    }
    Ok(())
}

fn build_arrow_schema(layout: &FileLayout) -> (SchemaRef, FileMetadata) {
    let mut metadata = FileMetadata { primary_key: layout.primary_key.clone(), ..FileMetadata::default() };
    let mut fields = Vec::new();
    for column in &layout.columns {
        let arrow_type = ColumnBuilder::new(column.data_type, 0).finish().data_type().clone();
        fields.push(Field::new(&column.name, arrow_type.clone(), true));
        let type_hint = match (column.data_type, arrow_type) {
            (DataType::Decimal(_), ArrowType::Binary) => LogicalTypeHint::Decimal,
            (DataType::Any, _) => LogicalTypeHint::Any,
            _ => continue,
        };
        metadata.type_hints.insert(column.name.clone(), type_hint);
    }
    (Arc::new(Schema::new(fields)), metadata)
}

/// Converts `schema` as Arrow does, and adds the logical types of text, UUIDs and JSON.
fn build_parquet_schema(schema: &Schema, columns: &[Column]) -> Result<SchemaDescriptor, ParquetError> {
    let converted = ArrowSchemaConverter::new().convert(schema)?;
    let mut fields = Vec::new();
    for (field, column) in converted.root_schema().get_fields().iter().zip(columns) {
        fields.push(add_logical_type(field, column)?);
    }
    Ok(SchemaDescriptor::new(Arc::new(Type::group_type_builder("schema").with_fields(fields).build()?)))
}

fn add_logical_type(field: &TypePtr, column: &Column) -> Result<TypePtr, ParquetError> {
    let (physical_type, length, logical_type) = match column.data_type {
        DataType::Uuid => (PhysicalType::FIXED_LEN_BYTE_ARRAY, 16, LogicalType::Uuid),
        DataType::Json | DataType::Any => (PhysicalType::BYTE_ARRAY, -1, LogicalType::Json),
        DataType::Text { .. } | DataType::Decimal(_) if field.get_physical_type() == PhysicalType::BYTE_ARRAY => {
            (PhysicalType::BYTE_ARRAY, -1, LogicalType::String)
        }
        _ => return Ok(field.clone()),
    };
    let builder = Type::primitive_type_builder(&column.name, physical_type).with_repetition(Repetition::OPTIONAL);
    builder.with_length(length).with_logical_type(Some(logical_type)).build().map(Arc::new)
}
