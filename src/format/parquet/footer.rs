//! Derives the columns of a file from its footer.

use std::collections::HashSet;
use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow_schema::{DataType as ArrowType, Field, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::{ColumnDescPtr, Type};

use super::annotation::Annotation;
use super::declared_types::{WRITER_NAME, apply_declarations};
use super::error::{corrupt_file_error, map_read_error, unsupported_type_error};
use super::metadata::{FileMetadata, LogicalTypeHint, METADATA_KEY};
use super::values::map_arrow_type;
use crate::data::{Column, DataType};
use crate::error::{Error, Result};
use crate::format::{ContentsReader, FileContents};

pub struct Footer {
    /// Reads each column as the Arrow type that `values` expects.
    pub metadata: ArrowReaderMetadata,
    /// Reads INT96 as nanoseconds, which wrap around outside the years 1677 to 2262.
    pub nanos_metadata: ArrowReaderMetadata,
    pub annotations: Vec<Annotation>,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
}

impl Footer {
    pub fn read(contents: &FileContents) -> Result<Self> {
        // Without the writer's Arrow schema, each Parquet type has one Arrow type.
        let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let loaded = ArrowReaderMetadata::load(contents, options()).map_err(map_read_error)?;
        let stored = repair_row_count(loaded.metadata())?;
        let open = |options| ArrowReaderMetadata::try_new(stored.clone(), options).map_err(map_read_error);
        let nanos_metadata = open(options())?;

        // The writer's Arrow schema still knows the types that Parquet lacks.
        let mut written_leaves = Vec::new();
        if let Ok(written) = open(ArrowReaderOptions::new()) {
            collect_leaves(written.schema().fields(), &mut written_leaves);
        }
        let leaves = nanos_metadata.parquet_schema().columns().iter().enumerate();
        let mut leaves = leaves.map(|(index, stored)| (stored, written_leaves.get(index)));
        let (fields, annotations) = annotate_fields(nanos_metadata.schema().fields(), &mut leaves)?;
        let metadata = open(options().with_schema(Arc::new(Schema::new(fields))))?;
        let (columns, primary_key) = build_columns(&metadata, &annotations)?;
        Ok(Self { metadata, nanos_metadata, annotations, columns, primary_key })
    }

    pub fn get_row_count(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows() as u64
    }
}

/// Some writers leave the file's total at 0, and the reader then returns no rows. The row groups have the real count.
fn repair_row_count(metadata: &Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
    let file = metadata.file_metadata();
    let add = |sum: i64, count: i64| sum.checked_add(count).filter(|_| count >= 0);
    match metadata.row_groups().iter().map(|group| group.num_rows()).try_fold(0, add) {
        Some(row_count) if row_count == file.num_rows() => Ok(metadata.clone()),
        Some(row_count) if file.num_rows() == 0 => {
            let pairs = file.key_value_metadata().cloned();
            let orders = file.column_orders().cloned();
            let created_by = file.created_by().map(Into::into);
            let file = FileMetaData::new(file.version(), row_count, created_by, pairs, file.schema_descr_ptr(), orders);
            Ok(Arc::new(ParquetMetaData::new(file, metadata.row_groups().to_vec())))
        }
        _ => Err(corrupt_file_error("the row count in its footer differs from that of its row groups")),
    }
}

/// Appends the primitive fields in the order of the file's columns.
fn collect_leaves(fields: &[FieldRef], leaves: &mut Vec<FieldRef>) {
    use ArrowType::*;
    for field in fields {
        match field.data_type() {
            Struct(children) => collect_leaves(children, leaves),
            List(child)
            | LargeList(child)
            | ListView(child)
            | LargeListView(child)
            | FixedSizeList(child, _)
            | Map(child, _) => collect_leaves(std::slice::from_ref(child), leaves),
            _ => leaves.push(field.clone()),
        }
    }
}

/// A primitive column, with its field in the writer's Arrow schema if the file has one.
type Leaf<'a> = (&'a ColumnDescPtr, Option<&'a FieldRef>);

fn annotate_fields<'a>(
    fields: &[FieldRef],
    leaves: &mut dyn Iterator<Item = Leaf<'a>>,
) -> Result<(Vec<FieldRef>, Vec<Annotation>)> {
    let mut names = HashSet::new();
    if let Some(repeated) = fields.iter().find(|field| !names.insert(field.name())) {
        return Err(Error::invalid_input(format!("Two columns are named \"{}\". Rename one.", repeated.name())));
    }
    fields.iter().map(|field| annotate_field(field, leaves)).collect()
}

fn annotate_field<'a>(field: &Field, leaves: &mut dyn Iterator<Item = Leaf<'a>>) -> Result<(FieldRef, Annotation)> {
    let (data_type, annotation) = match field.data_type() {
        ArrowType::Struct(children) => {
            let (children, annotations) = annotate_fields(children, leaves)?;
            (ArrowType::Struct(children.into()), Annotation::Nested(annotations))
        }
        ArrowType::List(item) => {
            let (item, annotation) = annotate_field(item, leaves)?;
            (ArrowType::List(item), Annotation::Nested(vec![annotation]))
        }
        ArrowType::Map(entries, is_sorted) => {
            let (entries, annotation) = annotate_field(entries, leaves)?;
            (ArrowType::Map(entries, *is_sorted), Annotation::Nested(vec![annotation]))
        }
        default_type => {
            annotate_leaf(default_type, leaves.next().ok_or_else(|| corrupt_file_error("its schema lacks a column"))?)?
        }
    };
    Ok((Arc::new(field.clone().with_data_type(data_type)), annotation))
}

fn annotate_leaf(default_type: &ArrowType, (stored, written): Leaf<'_>) -> Result<(ArrowType, Annotation)> {
    use ArrowType::*;
    if written.is_some_and(|field| field.extension_type_name() == Some("pandas.period")) {
        return Err(unsupported_type_error(&stored.path().string(), "pandas.period"));
    }
    let annotation = match (stored.logical_type_ref(), stored.converted_type()) {
        _ if stored.physical_type() == PhysicalType::INT96 => Annotation::Int96,
        (Some(LogicalType::Enum), _) | (_, ConvertedType::ENUM) => Annotation::Enum,
        (Some(LogicalType::Json), _) | (_, ConvertedType::JSON) => Annotation::Json,
        (Some(LogicalType::Uuid), _) => Annotation::Uuid,
        _ => Annotation::None,
    };
    let data_type = match (default_type, written.map(|field| field.data_type()), &annotation) {
        (Timestamp(..), Some(Timestamp(_, zone)), Annotation::Int96) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        (Timestamp(..), _, Annotation::Int96) => Timestamp(TimeUnit::Microsecond, None),
        // Parquet has no type for these, so Arrow's writers store them as bare integers.
        (Int32 | Int64, Some(written @ (Duration(_) | Date64 | Timestamp(..) | Time32(_))), _) => written.clone(),
        _ => default_type.clone(),
    };
    Ok((data_type, annotation))
}

fn build_columns(metadata: &ArrowReaderMetadata, annotations: &[Annotation]) -> Result<(Vec<Column>, Vec<String>)> {
    let mut pairs = metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let file_metadata =
        pairs.find(|pair| pair.key == METADATA_KEY).and_then(|pair| serde_json::from_str(pair.value.as_ref()?).ok());
    let file_metadata: FileMetadata = file_metadata.unwrap_or_default();
    let created_by = metadata.metadata().file_metadata().created_by();
    let trusts_declarations = created_by.is_some_and(|writer| writer.starts_with(WRITER_NAME));
    if let Some(root) = metadata.parquet_schema().root_schema().get_fields().iter().find(|root| has_variant(root)) {
        return Err(unsupported_type_error(root.name(), "VARIANT"));
    }
    let mut columns = Vec::new();
    for (field, annotation) in metadata.schema().fields().iter().zip(annotations) {
        let name = field.name();
        let arrow_type = field.data_type();
        let data_type = match (arrow_type, file_metadata.type_hints.get(name), annotation) {
            (ArrowType::Utf8, Some(LogicalTypeHint::Decimal), _) => DataType::DECIMAL,
            (ArrowType::Utf8, Some(LogicalTypeHint::Any), _) => DataType::Any,
            (ArrowType::Utf8, _, Annotation::Json) => DataType::Json,
            (ArrowType::Binary, _, Annotation::Enum) => DataType::TEXT,
            (ArrowType::FixedSizeBinary(16), _, Annotation::Uuid) => DataType::Uuid,
            _ => map_arrow_type(arrow_type).ok_or_else(|| unsupported_type_error(name, arrow_type))?,
        };
        let mut column = Column {
            nullable: field.is_nullable(),
            native_type: arrow_type.to_string(),
            ..Column::new(name, data_type)
        };
        if trusts_declarations {
            apply_declarations(&file_metadata, &mut column);
        }
        columns.push(column);
    }
    let mut primary_key = file_metadata.primary_key;
    // Other programs keep the metadata when they drop a column.
    if !primary_key.iter().all(|name| columns.iter().any(|column| column.name == *name)) {
        primary_key.clear();
    }
    Ok((columns, primary_key))
}

/// A VARIANT would be read as the struct of binary fields that encodes it.
fn has_variant(stored: &Type) -> bool {
    matches!(stored.get_basic_info().logical_type_ref(), Some(LogicalType::Variant { .. }))
        || stored.is_group() && stored.get_fields().iter().any(|child| has_variant(child))
}

impl Length for FileContents {
    fn len(&self) -> u64 {
        self.byte_count()
    }
}

impl ChunkReader for FileContents {
    type T = BufReader<ContentsReader>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.read_from(offset)))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        if offset.saturating_add(length as u64) > self.byte_count() {
            return Err(ParquetError::EOF("the file is truncated".into()));
        }
        let mut bytes = vec![0; length];
        self.read_from(offset).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
