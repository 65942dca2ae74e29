//! Native types whose values are represented by a more general `DataType`, and need conversion rules of their own.

use serde::{Deserialize, Serialize};

use super::{Column, DataType, DatabaseKind};
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subtype {
    /// PostgreSQL's `bit(length)`, or `bit varying` without a `length`. Cells are text of binary digits.
    BitString { length: Option<u32> },
    /// MySQL's `bit(width)`. Cells are unsigned numbers, or booleans if `width` is 1.
    BitField { width: u32 },
    /// MySQL's `bigint unsigned`. Cells are decimals.
    UnsignedInteger,
    /// PostgreSQL's `money`, whose scale and text format depend on `lc_monetary`. Cells are decimals.
    Money { locale: String, decimal_point: String },
    /// A number that the database rounds to a `scale` which its `DataType` cannot express, such as `double(7,2)` or
    /// `numeric(5,-2)`.
    Scaled { scale: i16 },
    /// MySQL's `time`, which can be negative or exceed 24 hours.
    Duration,
    /// MySQL's `set`, which stores its `members` in this order.
    Set { members: Vec<String> },
    /// A PostgreSQL array. Cells are array literals.
    Array { type_name: String, element_type: DataType, element_subtype: Option<Box<Subtype>> },
    /// Any other type that the database parses from text, and may print differently.
    Parsed { type_name: String },
}

/// Types that share a syntax and a meaning. The database would misread the text of a
/// number, of a date or of another family's value as one of these.
const TYPE_FAMILIES: [&[&str]; 15] = [
    &["interval"],
    &["time with time zone"],
    &["inet", "cidr", "inet4", "inet6"],
    &["macaddr", "macaddr8"],
    &["int4range", "int8range", "numrange"],
    &["int4multirange", "int8multirange", "nummultirange"],
    &["tsrange", "tstzrange"],
    &["tsmultirange", "tstzmultirange"],
    &["daterange"],
    &["datemultirange"],
    &["point"],
    &["line", "lseg"],
    &["box"],
    &["path", "polygon"],
    &["circle"],
];

impl Subtype {
    /// The type that the database must parse a value as to return its canonical text.
    pub fn get_parsed_type_name(&self) -> Option<&str> {
        match self {
            Self::Array { type_name, .. } | Self::Parsed { type_name } => Some(type_name),
            _ => None,
        }
    }

    /// Whether it is PostgreSQL's `oid`, a number whose cells are text.
    pub fn is_oid(&self) -> bool {
        matches!(self, Self::Parsed { type_name } if type_name == "oid")
    }

    /// The first name of its entry in `TYPE_FAMILIES`. None for text-like and user-defined types.
    pub fn get_family(&self) -> Option<&'static str> {
        let Self::Parsed { type_name } = self else { return None };
        let name = match type_name.split([' ', '(']).next()? {
            "time" => "time with time zone",
            first_word => first_word,
        };
        TYPE_FAMILIES.iter().find(|family| family.contains(&name)).map(|family| family[0])
    }
}

impl Column {
    /// Fails if its cells are text that sorts differently from the values: `9 days` would be greater than `10 days`.
    pub fn require_order(&self) -> Result<()> {
        if self.dialect == Some(DatabaseKind::MySql) && self.enum_labels.iter().any(|label| label.contains('?')) {
            return Err(Error::invalid_input(format!(
                "The order of the enum \"{}\" is unknown: a label contains \"?\", which MySQL's catalog also reports \
                 for a character such as an emoji. Use IN, or read from a view that converts it to a number.",
                self.name
            )));
        }
        let Some(subtype) = &self.subtype else { return Ok(()) };
        let is_array = matches!(subtype, Subtype::Array { .. });
        match subtype.get_parsed_type_name() {
            Some(type_name) if is_array || subtype.is_oid() || subtype.get_family().is_some() => {
                Err(Error::invalid_input(format!(
                    "\"{}\" has the type {type_name}, which LT, LTE, GT, GTE, MIN and MAX do not support. Read from a \
                     view that filters it or converts it to a number.",
                    self.name
                )))
            }
            _ => Ok(()),
        }
    }
}
