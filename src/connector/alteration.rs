//! Changes to the columns of an existing table. Nothing is ever dropped or narrowed.

use super::Table;
use crate::data::{Column, DataType};

#[derive(Clone, Debug)]
pub enum ColumnChange {
    /// Adds a column that allows nulls.
    Add(Column),
    /// Gives the column of this name a wider type.
    Widen(Column),
    /// Removes `NOT NULL` from the column of this name.
    AllowNulls(String),
}

/// The result of `Connector::plan_alteration`.
#[derive(Clone, Debug)]
pub struct TableAlteration {
    pub before: Table,
    pub after: Table,
    /// The requested changes that have an effect, with the columns of `after`.
    pub changes: Vec<ColumnChange>,
}

/// Whether `to` differs from `from`, and stores each of its values exactly.
pub fn is_widening(from: DataType, to: DataType) -> bool {
    use DataType::*;
    let is_longer = |from: Option<u32>, to: Option<u32>| from.is_some_and(|from| to.is_none_or(|to| to > from));
    match (from, to) {
        _ if from == to => false,
        (Int16, Int32 | Int64) | (Int32, Int64) | (Float32, Float64) => true,
        (Int16, Float32 | Float64) | (Int32, Float64) | (Date, Timestamp(_)) => true,
        // All databases print these types alike, and without loss. A UUID has the longest text.
        (Int16 | Int32 | Int64 | Date | Uuid, Text { max_chars, padded: false }) => {
            max_chars.is_none_or(|max| max >= 36)
        }
        (Decimal(_), Text { max_chars: None, padded: false }) => true,
        (Int16 | Int32 | Int64 | Decimal(_), Decimal(None)) => true,
        (Int16, Decimal(Some(size))) => size.precision >= size.scale + 5,
        (Int32, Decimal(Some(size))) => size.precision >= size.scale + 10,
        (Int64, Decimal(Some(size))) => size.precision >= size.scale + 19,
        (Decimal(Some(from)), Decimal(Some(to))) => {
            to.scale >= from.scale && to.precision + from.scale >= from.precision + to.scale
        }
        // `char(n)` would drop trailing spaces.
        (Text { padded: false, .. }, Text { padded: true, .. }) => false,
        (Text { max_chars: from, .. }, Text { max_chars: to, .. }) => from == to || is_longer(from, to),
        (Binary { max_bytes: from }, Binary { max_bytes: to }) => is_longer(from, to),
        (Time(from), Time(to)) | (Timestamp(from), Timestamp(to)) | (Instant(from), Instant(to)) => to > from,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::DecimalSize;

    #[test]
    fn a_decimal_must_keep_its_integer_digits_and_its_scale() {
        let build_decimal = |precision, scale| DataType::Decimal(Some(DecimalSize { precision, scale }));
        assert!(is_widening(build_decimal(8, 2), build_decimal(10, 4)));
        assert!(!is_widening(build_decimal(8, 2), build_decimal(9, 4)));
        assert!(!is_widening(build_decimal(8, 2), build_decimal(20, 1)));
        assert!(!is_widening(DataType::Int64, build_decimal(20, 2)));
        assert!(!is_widening(DataType::TEXT, DataType::Text { max_chars: Some(9), padded: false }));
    }
}
