//! Detects a first row that is data, which would otherwise be lost as column names.

use super::COMMON_DELIMITERS;
use super::record::Record;
use crate::data::{DataType, DateOrder, Rounding, TextParseOptions, Value};

#[derive(PartialEq)]
enum ValueKind {
    /// Distinct from other numbers, since years are common as the column names of a pivot table.
    Year,
    Number,
    DateOrTime,
    Uuid,
    EmailAddress,
    Boolean,
    /// Codes and amounts such as `A-17` or `$5.00`, with each run of digits as `9`.
    Pattern(String),
}

/// Returns None for plain text, which could be a name or a value.
fn classify_cell(cell: &[u8]) -> Option<ValueKind> {
    let text = str::from_utf8(cell).ok()?.trim();
    if text.split_once('@').is_some_and(|(user, domain)| !user.is_empty() && domain.contains('.')) {
        Some(ValueKind::EmailAddress)
    } else if ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        Some(ValueKind::Boolean)
    } else if !text.contains(|character: char| character.is_ascii_digit()) {
        None
    } else if text.parse::<u16>().is_ok_and(|year| (1900..=2100).contains(&year)) {
        Some(ValueKind::Year)
    } else if parses_as(text, DataType::DECIMAL) {
        Some(ValueKind::Number)
    } else if parses_as(text, DataType::TIMESTAMP) || parses_as(text, DataType::TIME) {
        Some(ValueKind::DateOrTime)
    } else if parses_as(text, DataType::Uuid) {
        Some(ValueKind::Uuid)
    } else {
        extract_pattern(text).map(ValueKind::Pattern)
    }
}

/// Whether `text` is a value of `data_type` in American or in European notation.
fn parses_as(text: &str, data_type: DataType) -> bool {
    [(false, DateOrder::MonthFirst), (true, DateOrder::DayFirst)].into_iter().any(|(decimal_comma, date_order)| {
        let options = TextParseOptions {
            decimal_comma: Some(decimal_comma),
            date_order: Some(date_order),
            ..TextParseOptions::default()
        };
        // A name such as `(1)` or `65+` is a pattern, as the quotes in the headers of existing files assume.
        !options.is_accounting_number(text)
            && Value::text(text).convert_with_options(data_type, Rounding::ToScale, options).is_ok()
    })
}

/// Returns None for text like `address2` or `Line 1`, which is an ordinary column name.
fn extract_pattern(text: &str) -> Option<String> {
    let has_symbol = text.contains(|character: char| !character.is_alphanumeric() && !" _".contains(character));
    let has_long_number = text.as_bytes().windows(3).any(|bytes| bytes.iter().all(u8::is_ascii_digit));
    let mask_digit = |character: char| if character.is_ascii_digit() { '9' } else { character };
    let mut pattern: Vec<_> = text.chars().map(mask_digit).collect();
    pattern.dedup_by(|next, previous| (*next, *previous) == ('9', '9'));
    (has_symbol || has_long_number).then(|| pattern.into_iter().collect())
}

/// Whether a column name could be mistaken for a value.
pub fn resembles_value(name: &[u8]) -> bool {
    classify_cell(name).is_some()
}

/// Returns the index of a column in which `header` holds the same kind of value as most rows of `body`.
pub fn find_data_column(header: &Record, body: &[Record]) -> Option<usize> {
    let year_count = header.non_blank_cells().filter(|name| classify_cell(name) == Some(ValueKind::Year)).count();
    // A pivot table has its labels first, or several years. A single year in the first column is more likely an id.
    (0..header.cell_count()).find(|&index| is_data_column(header, body, index, index == 0 && year_count == 1))
}

fn is_data_column(header: &Record, body: &[Record], index: usize, treats_year_as_number: bool) -> bool {
    let Some(header_kind) = classify_cell(header.get_trimmed_cell(index)) else { return false };
    let rows: Vec<_> = body.iter().filter(|row| !row.get_trimmed_cell(index).is_empty()).collect();
    // Redundant quotes mark a name as text, unless the values have them too.
    let has_redundant_quotes = |row: &Record| {
        row.is_quoted(index) && !row.get_trimmed_cell(index).iter().any(|byte| COMMON_DELIMITERS.contains(byte))
    };
    // Padding, a quote or a line break may be the reason for the quotes of a value.
    let is_plain = |row: &Record| {
        let cell = row.get_trimmed_cell(index);
        row.get_cell(index) == Some(cell) && memchr::memchr3(b'"', b'\r', b'\n', cell).is_none()
    };
    let quotes_every_value = rows.iter().all(|row| has_redundant_quotes(row)) && rows.iter().any(|row| is_plain(row));
    if has_redundant_quotes(header) && !quotes_every_value {
        return false;
    }
    if body.is_empty() {
        return !matches!(header_kind, ValueKind::Year | ValueKind::Pattern(_));
    }
    let is_number = header_kind == ValueKind::Number || header_kind == ValueKind::Year && treats_year_as_number;
    let is_same_kind =
        |kind: ValueKind| kind == header_kind || is_number && matches!(kind, ValueKind::Number | ValueKind::Year);
    let same_kind_count =
        rows.iter().filter(|row| classify_cell(row.get_trimmed_cell(index)).is_some_and(is_same_kind)).count();
    2 * same_kind_count > rows.len()
}
