//! Columns and their types.

use serde::{Deserialize, Serialize};

use super::{Subtype, TextParseOptions, check_not_repeated, find_by_name};
use crate::error::{Error, Result};

const MAX_LISTED_NAMES: usize = 30;
/// For an error about the column names of a CSV file. A first row of plain text cannot be distinguished from a header.
pub const MISSING_HEADER_HINT: &str =
    "If the file has no header, set the option header to false, which names the columns column1, column2 and so on.";

/// What a column holds, and so how its cells are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    /// Without a size it holds any decimal unchanged.
    Decimal(Option<DecimalSize>),
    /// Also carries, as their text, native types that have no variant here. `padded` is SQL's `char(n)`.
    Text {
        max_chars: Option<u32>,
        padded: bool,
    },
    Binary {
        max_bytes: Option<u32>,
    },
    Date,
    /// The parameter of the three time types is the number of digits after the second, 0 to 6.
    Time(u8),
    /// A local date and time without a time zone.
    Timestamp(u8),
    /// A point in time, stored in UTC.
    Instant(u8),
    Uuid,
    Json,
    /// Each cell names its own type: JSON properties, script results and SQLite's untyped columns.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DecimalSize {
    pub precision: u16,
    pub scale: u16,
}

impl DataType {
    pub const TEXT: Self = Self::Text { max_chars: None, padded: false };
    pub const BINARY: Self = Self::Binary { max_bytes: None };
    pub const DECIMAL: Self = Self::Decimal(None);
    pub const TIME: Self = Self::Time(6);
    pub const TIMESTAMP: Self = Self::Timestamp(6);
    pub const INSTANT: Self = Self::Instant(6);

    /// The widest type of the same kind, for values that are compared with a column and not stored in it.
    pub fn to_unbounded(self) -> Self {
        match self {
            Self::Int16 | Self::Int32 => Self::Int64,
            Self::Decimal(_) => Self::DECIMAL,
            Self::Text { padded, .. } => Self::Text { max_chars: None, padded },
            Self::Binary { .. } => Self::BINARY,
            Self::Time(_) => Self::TIME,
            Self::Timestamp(_) => Self::TIMESTAMP,
            Self::Instant(_) => Self::INSTANT,
            other => other,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub fn is_numeric(self) -> bool {
        matches!(self.to_unbounded(), Self::Int64 | Self::Float32 | Self::Float64 | Self::Decimal(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DatabaseKind {
    Postgres,
    MySql,
    Sqlite,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    /// The type in its store's syntax, from which a store of the same `dialect` can create the same column.
    pub native_type: String,
    /// The kind of database that it is from. None for a file or a computed value.
    pub dialect: Option<DatabaseKind>,
    /// The store computes it and takes no value for it.
    pub computed: bool,
    /// The store fills it when an insert leaves it out: by a default, a sequence or an identity.
    pub has_default: bool,
    /// Set for a column of a CSV file or a sheet, whose text has no type until it is converted for a destination.
    #[serde(rename = "spelling")]
    pub text_options: Option<TextParseOptions>,
    /// Set if `data_type` does not describe the native type completely.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subtype: Option<Subtype>,
    /// The labels of an enum in declaration order, which is their sort order. Empty for any other type.
    #[serde(skip)]
    pub enum_labels: Vec<String>,
    /// For a column of `DataType::Any` in a file: the type of the values that were inspected, which is `Any` again if
    /// they differ. None if all were null.
    #[serde(skip)]
    pub inferred_type: Option<DataType>,
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            name: name.into(),
            data_type,
            nullable: true,
            native_type: String::new(),
            dialect: None,
            computed: false,
            has_default: false,
            text_options: None,
            subtype: None,
            enum_labels: Vec::new(),
            inferred_type: None,
        }
    }

    pub fn with_name(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// The type of a column that is created for its values.
    pub fn get_created_type(&self) -> DataType {
        self.inferred_type.filter(|_| self.data_type == DataType::Any).unwrap_or(self.data_type)
    }

    /// Fails if `name` occurs several times in the header of the file that `columns` are from.
    pub fn check_unambiguous(columns: &[Column], name: &str) -> Result<()> {
        let file_columns = columns.iter().filter(|column| column.text_options.is_some());
        check_not_repeated(file_columns.map(|column| column.name.as_str()), name)
    }

    /// Whether it is from a file and declares no type, so that each value has its own.
    pub fn is_untyped(&self) -> bool {
        self.text_options.is_some() || (self.data_type == DataType::Any && self.dialect.is_none())
    }

    /// SQLite stores values that exceed the length or scale that their column declares.
    pub fn enforces_limits(&self) -> bool {
        self.dialect != Some(DatabaseKind::Sqlite)
    }

    /// Returns the index of the column `name`, as `find_by_name` matches it. The error lists the existing names.
    pub fn find_index(columns: &[Column], name: &str) -> Result<usize> {
        Self::check_unambiguous(columns, name)?;
        if let Some((index, _)) = find_by_name(columns.iter().enumerate(), name, |(_, column)| &column.name)? {
            return Ok(index);
        }
        let names: Vec<_> = columns.iter().take(MAX_LISTED_NAMES).map(|column| column.name.as_str()).collect();
        let mut message = format!("There is no field \"{name}\". The fields are: {}.", names.join(", "));
        if columns.iter().any(|column| column.text_options.is_some()) {
            message = format!("{message} {MISSING_HEADER_HINT}");
        }
        Err(Error::invalid_input(message))
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn data_types() {
        assert_stored_json::<Vec<DataType>>(concat!(
            r#"["Boolean","Int16","Int32","Int64","Float32","Float64",{"Decimal":null},"#,
            r#"{"Decimal":{"precision":10,"scale":2}},{"Text":{"max_chars":5,"padded":true}},"#,
            r#"{"Binary":{"max_bytes":8}},"Date",{"Time":6},{"Timestamp":3},{"Instant":0},"Uuid","Json","Any"]"#
        ));
    }

    #[test]
    fn columns() {
        assert_stored_json::<Vec<Column>>(concat!(
            r#"[{"name":"a","data_type":"Int32","nullable":true,"native_type":"int","dialect":"Postgres","#,
            r#""computed":true,"has_default":true,"#,
            r#""spelling":{"decimal_comma":true,"point_is_doubtful":true,"date_order":"DMY"},"subtype":"Duration"},"#,
            r#"{"name":"b","data_type":"Any","nullable":false,"native_type":"","dialect":"MySql","computed":false,"#,
            r#""has_default":false,"spelling":{"decimal_comma":null,"point_is_doubtful":false,"date_order":"MDY"}},"#,
            r#"{"name":"c","data_type":"Any","nullable":false,"native_type":"","dialect":"Sqlite","computed":false,"#,
            r#""has_default":false,"spelling":null}]"#
        ));
    }

    #[test]
    fn subtypes() {
        assert_stored_json::<Vec<Subtype>>(concat!(
            r#"[{"BitString":{"length":3}},{"BitField":{"width":4}},"UnsignedInteger","#,
            r#"{"Money":{"locale":"C","decimal_point":"."}},{"Scaled":{"scale":-2}},"Duration","#,
            r#"{"Set":{"members":["a"]}},"#,
            r#"{"Array":{"type_name":"time[]","element_type":{"Time":6},"element_subtype":"Duration"}},"#,
            r#"{"Parsed":{"type_name":"inet"}}]"#
        ));
    }
}
