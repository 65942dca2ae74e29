//! The SQL that differs between databases.

use crate::connector::{CollatedLink, CollatedParent, ColumnCapabilities};
use crate::data::{Column, ConversionError, DataType, DatabaseKind, Subtype, Value};

/// The syntax, the column types and the functions of one database. Default methods return standard SQL.
///
/// Parameters of type `&str` that are called `value`, `json` or `rows` are SQL expressions, not data. No method does
/// I/O.
pub trait Dialect: Send + Sync {
    /// The tag of the columns that this database describes.
    fn kind(&self) -> DatabaseKind;

    fn column_capabilities(&self) -> &'static ColumnCapabilities;

    // Identifiers and literals

    fn get_identifier_quote(&self) -> char {
        '"'
    }

    /// If the database would truncate the identifier `name`, returns its limit, such as `63 bytes`.
    fn find_exceeded_identifier_limit(&self, _name: &str) -> Option<&'static str> {
        None
    }

    /// The replacement for `byte`, a backslash or NUL, inside a string literal. None if it needs no escape.
    fn get_string_escape(&self, _byte: u8) -> Option<&'static [u8]> {
        None
    }

    /// Appends `value` as a literal. Fails if the database cannot represent it.
    fn write_literal(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), ConversionError>;

    // Column types

    /// None if the name alone does not determine the type, as for a PostgreSQL domain.
    fn parse_type(&self, native_type: &str) -> Option<DataType>;

    fn parse_subtype(&self, _native_type: &str) -> Option<Subtype> {
        None
    }

    /// The closest native type that stores every value of `data_type`.
    fn format_type(&self, data_type: DataType) -> String;

    /// Whether a type name from this database's catalog can be copied into `CREATE TABLE`.
    fn can_reuse_type_name(&self, _native_type: &str) -> bool {
        true
    }

    /// The native type for a new column, where `format_type` would lose values or meaning.
    fn override_column_type(&self, _column: &Column) -> Option<String> {
        None
    }

    /// Whether the native type `to` is wider than `from`, where both have the same `DataType`.
    fn is_wider_type_name(&self, _from: &str, _to: &str) -> bool {
        false
    }

    /// Changes the types of a new table's `columns` to fit the database's limits on the size of rows and keys.
    fn fit_columns_to_limits(&self, _columns: &mut [Column], _key_indices: &[usize]) {}

    /// What follows the type in a column definition, with a leading space.
    fn format_column_constraint(&self, constraint: ColumnConstraint) -> &'static str;

    /// What follows a generated key's column inside `PRIMARY KEY (...)`, with a leading space.
    fn get_generated_key_modifier(&self) -> &'static str {
        ""
    }

    // Expressions

    /// Converts `value`, of the type of `column`, to the form that the connector decodes.
    fn cast_for_decoding(&self, _column: &Column, value: &str) -> String {
        value.into()
    }

    /// Like `cast_for_decoding`, for a value that is only sent to the client.
    fn cast_for_select_list(&self, column: &Column, value: &str) -> String {
        self.cast_for_decoding(column, value)
    }

    /// Converts `value`, of the type of `column`, so that it compares, groups and sorts as `Value::compare` does,
    /// regardless of its collation.
    fn cast_for_comparison(&self, column: &Column, value: &str) -> String {
        let value = self.cast_for_decoding(column, value);
        match column.data_type {
            DataType::Text { .. } | DataType::Json => self.collate_by_bytes(&value),
            _ => value,
        }
    }

    /// Makes the text `value` compare by its UTF-8 bytes.
    fn collate_by_bytes(&self, value: &str) -> String;

    /// The name of the function `f(text, part)` that returns the 1-based position of `part` in `text`, or 0.
    fn get_position_function(&self) -> &'static str;

    /// A condition that `json` equals one of the JSON `documents`, ignoring whitespace, key order and number format.
    fn build_json_in(&self, json: &str, documents: &[String]) -> String;

    /// The right operand of `(a, b) IN (...)`, for `rows` such as `(1, 2), (3, 4)`.
    fn format_row_list(&self, rows: &str) -> String {
        format!("SELECT * FROM (VALUES {rows}) AS v")
    }

    /// Whether the text `column` can be compared with `literals` under its own collation, and so by its index.
    fn can_compare_natively(&self, _column: &Column, _literals: &str) -> bool {
        true
    }

    // Aggregates

    /// `function` is `min` or `max`, and `value` the result of `cast_for_comparison`.
    fn build_extremum(&self, function: &str, value: &str, _data_type: DataType) -> String {
        format!("{function}({value})")
    }

    /// The sum of `value`, which is exact unless `column` is a float.
    fn build_sum(&self, column: &Column, value: &str) -> String;

    /// The mean of a float `value`.
    fn build_float_mean(&self, value: &str) -> String;

    /// The mean of an integer or decimal `value`, rounded to `scale`. None: the column declares no scale.
    fn build_exact_mean(&self, value: &str, scale: Option<u16>) -> String;

    // Collations

    /// The collation by which the database compares the two columns of `link`: the parent's, as in a foreign key.
    fn choose_link_collation<'a>(&self, link: &'a CollatedLink) -> Option<&'a str> {
        link.parent_collation.as_deref()
    }

    /// Makes `value`, one side of `link`, compare by `collation`. `column_collation` is that side's own. The conversion
    /// should be omitted where it is not needed, so that the column's index applies.
    fn apply_collation(
        &self,
        value: &str,
        collation: &str,
        column_collation: Option<&str>,
        link: &CollatedLink,
    ) -> String;

    /// How to write a join with `parent` so that the database runs it in linear time.
    fn plan_collated_join(&self, _parent: &CollatedParent) -> CollatedJoin {
        CollatedJoin::default()
    }

    // Clauses of SELECT

    /// The select list for rows without columns.
    fn get_empty_select_list(&self) -> &'static str {
        "NULL"
    }

    /// Sort terms for `value` with nulls last. `direction` is empty or ` DESC`.
    fn build_nulls_last_order(&self, value: &str, direction: &str) -> String {
        format!("{value}{direction} NULLS LAST")
    }

    /// The clause for `Select::locks_rows`, with a leading space.
    fn get_row_lock_clause(&self) -> &'static str {
        " FOR UPDATE"
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnConstraint {
    Nullable,
    NotNull,
    /// The only column of the primary key, which the database fills.
    GeneratedKey,
}

/// The form of the subquery that finds a child row's parent by collation.
#[derive(Default)]
pub struct CollatedJoin {
    /// If set, collated columns are joined by a hash.
    pub hashed_comparison: Option<HashedComparison>,
    /// Adds a `LIMIT`, which makes the database materialize and index the parents instead of scanning them for each
    /// row.
    pub materializes_parents: bool,
    /// Uses `1 IN (...)` instead of `EXISTS (...)`.
    pub uses_in_predicate: bool,
}

pub struct HashedComparison {
    /// A hash of one operand, which is equal for all texts that its collation finds equal.
    pub build_hash: fn(&str) -> String,
    /// An equality of two operands that the query planner cannot choose as the join key.
    pub build_equality: fn(&str, &str) -> String,
}
