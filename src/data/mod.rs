//! The data model: columns, values, their encoding as rows and batches, conversion between types, and filters.

mod applied;
mod batch;
mod cell;
mod column;
mod condition;
mod convert;
mod decimal;
mod digest;
mod exact_sum;
mod field_change;
mod filter;
mod id;
mod json;
mod json_size;
mod matcher;
mod names;
mod options;
mod page_range;
mod patch;
mod scalars;
mod subtype;
pub mod temporal;
mod time_zone;
mod value;

pub use applied::{AppliedDefinition, DefinitionChange, DefinitionKind};
pub(crate) use applied::{parse_definition_json, remove_nested_defaults, to_definition_json};
pub use batch::{Batch, BatchBuilder, BatchStream, Row};
pub use cell::Cell;
pub(crate) use column::MISSING_HEADER_HINT;
pub use column::{Column, DataType, DatabaseKind, DecimalSize};
pub use condition::{Condition, FilterOperator, KeySet};
pub use convert::{ConversionError, Converter, CurrencyDetector, DateOrder, NullValues, Rounding, TextParseOptions};
pub use decimal::Decimal;
pub(crate) use digest::compute_sha256_hex;
pub(crate) use exact_sum::{ExactSum, MeanScale};
pub use field_change::FieldChange;
pub use filter::Filter;
pub use id::IdKind;
pub(crate) use json::{JsonObjectWriter, is_valid_json};
pub(crate) use json_size::{JsonExtent, check_value_depth, count_json_values, exceeds_json_depth, measure_json_value};
pub use matcher::{MatchResult, RowMatcher};
pub(crate) use names::{
    check_not_repeated, find_by_name, fold_case, format_repeated_name, is_same_name, matches_pattern, push_folded,
};
pub(crate) use options::parse_options;
pub use page_range::PageRange;
pub use patch::Defaulted;
pub(crate) use patch::patchable;
pub use scalars::{DateTime, Json, Long, graphql_to_json};
pub use subtype::Subtype;
pub use time_zone::TimeZone;
pub use value::Value;
pub(crate) use value::{KEY_PART_TERMINATOR, ValueRank};
