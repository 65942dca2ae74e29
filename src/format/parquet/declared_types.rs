//! Preserves what a column declares beyond its Parquet type: a length, a time precision, and `NOT NULL`.
//!
//! Other programs keep the key-value metadata when they rewrite a file with other values. A declaration is therefore
//! trusted only if the footer's `created_by`, which each writer sets, names this program.

use std::mem::discriminant;

use super::metadata::FileMetadata;
use crate::data::{Column, DataType};

pub const WRITER_NAME: &str = "ferryline";

/// Whether it has a parameter that Parquet's schema cannot express.
fn has_extra_parameter(data_type: DataType) -> bool {
    match data_type {
        DataType::Text { .. } => data_type != DataType::TEXT,
        DataType::Binary { .. } | DataType::Time(_) | DataType::Timestamp(_) | DataType::Instant(_) => {
            data_type != data_type.to_unbounded()
        }
        _ => false,
    }
}

/// `has_null` tells for each column whether a null was written to it.
pub fn record_declarations(metadata: &mut FileMetadata, columns: &[Column], has_null: &[bool]) {
    for (column, has_null) in columns.iter().zip(has_null) {
        if column.enforces_limits() && has_extra_parameter(column.data_type) {
            metadata.declared_types.insert(column.name.clone(), column.data_type);
        }
        if !column.nullable && !has_null {
            metadata.not_null.insert(column.name.clone());
        }
    }
}

/// `column` is as the Parquet schema describes it.
pub fn apply_declarations(metadata: &FileMetadata, column: &mut Column) {
    if let Some(declared_type) = metadata.declared_types.get(&column.name)
        && has_extra_parameter(*declared_type)
        && discriminant(declared_type) == discriminant(&column.data_type)
    {
        column.data_type = *declared_type;
    }
    column.nullable &= !metadata.not_null.contains(&column.name);
}
