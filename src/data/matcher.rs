//! Evaluates conditions on rows in memory.

use std::cmp::Ordering;

use foldhash::HashSet;

use super::{
    Column, Condition, ConversionError, DataType, DateOrder, FilterOperator, Rounding, Row, TextParseOptions, Value,
};
use crate::error::Result;

/// Whether a row matches, in three-valued logic.
#[derive(Debug, PartialEq)]
pub enum MatchResult<'a> {
    Decided(bool),
    /// The result depends on a value that cannot be compared with its operand.
    Undecidable {
        field: &'a str,
        error: ConversionError,
    },
}

pub struct RowMatcher(Predicate);

impl RowMatcher {
    /// For rows of `columns`, which must match all `conditions`.
    pub fn new(conditions: &[Condition], columns: &[Column]) -> Result<Self> {
        Ok(Self(Predicate::AllOf(Predicate::bind_all(conditions, columns)?)))
    }

    pub fn evaluate(&self, row: Row<'_>) -> MatchResult<'_> {
        self.0.evaluate(row)
    }

    /// Whether the row certainly matches.
    pub fn matches(&self, row: Row<'_>) -> bool {
        self.evaluate(row) == MatchResult::Decided(true)
    }
}

/// A `Condition` whose columns are resolved to the cells of a row.
enum Predicate {
    Compare(Box<Comparison>),
    AnyOf(Vec<Predicate>),
    AllOf(Vec<Predicate>),
    KeyIn { cells: Vec<CellRef>, keys: HashSet<Vec<u8>> },
    ByZone { cell: CellRef, with_zone: Box<Predicate>, without_zone: Box<Predicate> },
}

#[derive(Clone, Copy)]
struct CellRef {
    index: usize,
    data_type: DataType,
}

impl CellRef {
    fn resolve(column: &Column, row_columns: &[Column]) -> Result<Self> {
        let index = Column::find_index(row_columns, &column.name)?;
        Ok(Self { index, data_type: row_columns[index].data_type })
    }

    fn decode(self, row: Row<'_>) -> Value<'_> {
        row.cell(self.index).decode(self.data_type)
    }
}

impl Predicate {
    fn bind_all(conditions: &[Condition], columns: &[Column]) -> Result<Vec<Self>> {
        conditions.iter().map(|condition| Self::bind(condition, columns)).collect()
    }

    fn bind(condition: &Condition, columns: &[Column]) -> Result<Self> {
        Ok(match condition {
            Condition::Compare { column, operator, values } => {
                let cell = CellRef::resolve(column, columns)?;
                let column = columns[cell.index].clone();
                Self::Compare(Box::new(Comparison { cell, column, operator: *operator, operands: values.clone() }))
            }
            Condition::AnyOf(conditions) => Self::AnyOf(Self::bind_all(conditions, columns)?),
            Condition::AllOf(conditions) => Self::AllOf(Self::bind_all(conditions, columns)?),
            Condition::KeyIn(key_set) => Self::KeyIn {
                cells: key_set.columns.iter().map(|column| CellRef::resolve(column, columns)).collect::<Result<_>>()?,
                keys: key_set.keys.iter().map(|values| encode_key(values.iter().cloned())).collect(),
            },
            Condition::ByZone(column, conditions) => Self::ByZone {
                cell: CellRef::resolve(column, columns)?,
                with_zone: Box::new(Self::bind(&conditions[0], columns)?),
                without_zone: Box::new(Self::bind(&conditions[1], columns)?),
            },
        })
    }

    fn evaluate(&self, row: Row<'_>) -> MatchResult<'_> {
        match self {
            Self::Compare(comparison) => match comparison.evaluate(row) {
                Ok(is_match) => MatchResult::Decided(is_match),
                Err(error) => MatchResult::Undecidable { field: &comparison.column.name, error },
            },
            Self::AnyOf(predicates) => Self::evaluate_until(predicates, row, true),
            Self::AllOf(predicates) => Self::evaluate_until(predicates, row, false),
            Self::KeyIn { cells, keys } => {
                MatchResult::Decided(keys.contains(&encode_key(cells.iter().map(|cell| cell.decode(row)))))
            }
            Self::ByZone { cell, with_zone, .. } if cell.decode(row).has_time_zone() => with_zone.evaluate(row),
            Self::ByZone { without_zone, .. } => without_zone.evaluate(row),
        }
    }

    /// Short-circuits on `decisive_result`, which overrides the predicates that are undecidable.
    fn evaluate_until<'a>(predicates: &'a [Self], row: Row<'_>, decisive_result: bool) -> MatchResult<'a> {
        let mut combined_result = MatchResult::Decided(!decisive_result);
        for predicate in predicates {
            match predicate.evaluate(row) {
                MatchResult::Decided(result) if result == decisive_result => return MatchResult::Decided(result),
                MatchResult::Decided(_) => {}
                undecidable => combined_result = undecidable,
            }
        }
        combined_result
    }
}

fn encode_key<'a>(values: impl Iterator<Item = Value<'a>>) -> Vec<u8> {
    let mut key = Vec::new();
    for value in values {
        value.write_canonical_key(&mut key);
    }
    key
}

struct Comparison {
    cell: CellRef,
    column: Column,
    operator: FilterOperator,
    operands: Vec<Value<'static>>,
}

impl Comparison {
    fn evaluate(&self, row: Row<'_>) -> Result<bool, ConversionError> {
        use FilterOperator::*;
        let value = self.cell.decode(row);
        if value.is_null() {
            return Ok(self.operator == IsNull);
        }
        Ok(match self.operator {
            IsNull => false,
            IsNotNull => true,
            Eq | In => self.equals_any_operand(&value)?,
            Ne | NotIn => !self.equals_any_operand(&value)?,
            Lt => self.is_in_range(&value, Ordering::is_lt)?,
            Lte => self.is_in_range(&value, Ordering::is_le)?,
            Gt => self.is_in_range(&value, Ordering::is_gt)?,
            Gte => self.is_in_range(&value, Ordering::is_ge)?,
            Contains => self.operands.iter().any(|operand| value.to_string().contains(&operand.to_string())),
            StartsWith => self.operands.iter().any(|operand| value.to_string().starts_with(&operand.to_string())),
        })
    }

    /// A cell such as `NULL` is null unless it is compared with text.
    fn list_comparable_operands(&self, value: &Value<'_>) -> impl Iterator<Item = &Value<'static>> {
        let is_null_value = match (value, &self.column.text_options) {
            (Value::Text(text), Some(options)) => options.is_null_value(text),
            _ => false,
        };
        self.operands.iter().filter(move |operand| !is_null_value || matches!(operand, Value::Text(_)))
    }

    fn is_in_range(&self, value: &Value<'_>, is_expected: fn(Ordering) -> bool) -> Result<bool, ConversionError> {
        let options = self.column.text_options.unwrap_or_default();
        for operand in self.list_comparable_operands(value) {
            match self.compare(value, operand, options) {
                Ok(ordering) if is_expected(ordering) => return Ok(true),
                Ok(_) => {}
                // As a number or a date, blank text is null.
                Err(_) if matches!(value, Value::Text(text) if text.trim().is_empty()) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// A value that cannot be parsed as an operand's type differs from it, unless it is ambiguous and might be equal.
    fn equals_any_operand(&self, value: &Value<'_>) -> Result<bool, ConversionError> {
        let options = self.column.text_options.unwrap_or_default();
        let mut result = Ok(false);
        for operand in self.list_comparable_operands(value) {
            match self.compare(value, operand, options) {
                Ok(Ordering::Equal) => return Ok(true),
                Err(error) if self.could_equal(value, operand, options) => result = Err(error),
                _ => {}
            }
        }
        result
    }

    /// Whether some choice of the options that are not set makes a CSV cell equal to `operand`.
    fn could_equal(&self, value: &Value<'_>, operand: &Value<'_>, options: TextParseOptions) -> bool {
        let choices = [(false, DateOrder::MonthFirst), (true, DateOrder::DayFirst)];
        self.column.text_options.is_some()
            && choices.into_iter().any(|(decimal_comma, date_order)| {
                let options = TextParseOptions {
                    decimal_comma: options.decimal_comma.or(Some(decimal_comma)),
                    date_order: options.date_order.or(Some(date_order)),
                    ..options
                };
                self.compare(value, operand, options) == Ok(Ordering::Equal)
            })
    }

    /// In an untyped column the two may have different types. The text is then parsed as the other's type.
    fn compare(
        &self,
        value: &Value<'_>,
        operand: &Value<'_>,
        options: TextParseOptions,
    ) -> Result<Ordering, ConversionError> {
        if value.is_equivalent(operand, self.column.data_type) {
            return Ok(Ordering::Equal);
        }
        match (value.compare(operand), value) {
            (Some(ordering), _) => Ok(ordering),
            (None, Value::Text(_) | Value::Invalid(_)) => compare_as_typed(value, operand, options),
            (None, _) => compare_as_typed(operand, value, options).map(Ordering::reverse).map_err(|_| INCOMPARABLE),
        }
    }
}

const INCOMPARABLE: ConversionError = ConversionError::new("has another type than the filter's value");

/// Compares the two in the widest type of the kind of `typed`.
fn compare_as_typed(
    untyped: &Value<'_>,
    typed: &Value<'_>,
    options: TextParseOptions,
) -> Result<Ordering, ConversionError> {
    let data_type = match typed.data_type().ok_or(INCOMPARABLE)? {
        data_type if data_type.is_numeric() => DataType::DECIMAL,
        DataType::Date => DataType::TIMESTAMP,
        data_type => data_type,
    };
    let convert = |value: &Value<'_>, rounding| {
        value.clone().convert_with_options(data_type, rounding, options).map(Value::into_owned)
    };
    let right = convert(typed, Rounding::Never)?;
    match convert(untyped, Rounding::Never) {
        // In a file, this text marks a missing number, so it is not greater than all others.
        Ok(Value::Decimal(left)) if left.is_nan() && matches!(untyped, Value::Text(_)) => {
            Err(ConversionError::new("is not a number"))
        }
        Ok(left) => left.compare(&right).ok_or(INCOMPARABLE),
        // A time with digits past the microsecond is later than its truncation.
        Err(_) => Ok(convert(untyped, Rounding::ToScale)?.compare(&right).ok_or(INCOMPARABLE)?.then(Ordering::Greater)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{BatchBuilder, Filter};

    /// Evaluates the JSON array `filters` on the CSV cell `v`. Returns None if the result is undecidable.
    fn evaluate_filters(filters: &str, cell: &str) -> Option<bool> {
        let columns = [Column { text_options: Some(TextParseOptions::default()), ..Column::new("v", DataType::TEXT) }];
        let filters: Vec<Filter> = serde_json::from_str(filters).unwrap();
        let matcher = RowMatcher::new(&Filter::bind_to_columns(&filters, &columns).unwrap(), &columns).unwrap();
        let mut row = BatchBuilder::default();
        row.push_value(&Value::text(cell), DataType::TEXT);
        match matcher.evaluate(row.end_row()) {
            MatchResult::Decided(is_match) => Some(is_match),
            MatchResult::Undecidable { .. } => None,
        }
    }

    #[test]
    fn a_comparison_is_undecidable_only_if_parsing_could_change_it() {
        let cases = [
            ("GT", "9", "10", Some(true)),
            ("GT", "9", "n/a", None),
            ("GT", "9", "NaN", None),
            ("GT", "9", "1,234", None),
            ("GT", "9", " ", Some(false)),
            ("GT", "9", "N/A", Some(false)),
            ("LT", "9", "(10)", Some(true)),
            ("LT", r#""2026-04-01""#, "03/04/2026", None),
            ("GT", r#""2026-04-01""#, "2026-04-01 00:00:00.000000001", Some(true)),
            ("LTE", r#""2026-04-01""#, "2026-04-01 00:00:00.000000001", Some(false)),
            ("EQ", "1234", "n/a", Some(false)),
            ("NE", "5", "1,234", Some(true)),
            ("NE", "1234", "1,234", None),
        ];
        for (operator, operand, cell, expected) in cases {
            let filters = format!(r#"[{{"field":"v","operator":"{operator}","value":{operand}}}]"#);
            assert_eq!(evaluate_filters(&filters, cell), expected, "{cell} {operator} {operand}");
        }
    }

    #[test]
    fn another_filter_can_decide_the_row() {
        let range = r#"{"field":"v","operator":"GT","value":9}"#;
        let is_total = r#"{"field":"v","operator":"EQ","value":"Total"}"#;
        assert_eq!(evaluate_filters(&format!("[{range},{is_total}]"), "Total"), None);
        assert_eq!(evaluate_filters(&format!("[{range},{is_total}]"), "n/a"), Some(false));
        assert_eq!(evaluate_filters(&format!(r#"[{{"any_of":[{range},{is_total}]}}]"#), "Total"), Some(true));
        assert_eq!(evaluate_filters(&format!(r#"[{{"any_of":[{range},{is_total}]}}]"#), "n/a"), None);
    }
}
