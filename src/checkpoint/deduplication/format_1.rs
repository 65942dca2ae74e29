//! Format 1 read PostgreSQL's `money` as text in the `C` locale, so its digests are of that text.

use crate::data::{Cell, Column, DataType, Subtype};

/// The scale of `column`, if it holds `money` or arrays of it.
pub(super) fn get_money_scale(column: &Column) -> Option<usize> {
    let (data_type, subtype) = match column.subtype.as_ref()? {
        Subtype::Array { element_type, element_subtype, .. } => (*element_type, element_subtype.as_deref()?),
        subtype => (column.data_type, subtype),
    };
    match (data_type, subtype) {
        (DataType::Decimal(Some(size)), Subtype::Money { .. }) => Some(size.scale.into()),
        _ => None,
    }
}

/// The text that format 1 read for `cell`. None if it read the same cell.
pub(super) fn find_money_text(cell: Cell<'_>, column: &Column) -> Option<String> {
    let scale = get_money_scale(column).filter(|_| matches!(cell, Cell::Bytes(_)))?;
    let text = cell.decode(column.data_type).to_string();
    Some(match text.find('{') {
        Some(start) => format!("{}{}", &text[..start], format_array(&text[start..], scale)),
        None => format_amount(&text, scale),
    })
}

fn format_array(literal: &str, scale: usize) -> String {
    const DELIMITERS: [char; 3] = ['{', '}', ','];
    let mut text = String::new();
    for part in literal.split_inclusive(DELIMITERS) {
        let element = part.trim_end_matches(DELIMITERS);
        if matches!(element, "" | "NULL") {
            text.push_str(part);
            continue;
        }
        let amount = format_amount(element, scale);
        let quote = if amount.contains(',') { "\"" } else { "" };
        text.extend([quote, &amount, quote, &part[element.len()..]]);
    }
    text
}

/// The `C` locale prints the stored minor units as dollars and cents, whatever `scale` the database's locale has.
fn format_amount(decimal: &str, scale: usize) -> String {
    let (sign, decimal) = decimal.strip_prefix('-').map_or(("", decimal), |unsigned| ("-", unsigned));
    let (integer, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let minor_units = format!("{integer}{fraction:0<scale$}");
    let minor_units = format!("{:0>3}", minor_units.trim_start_matches('0'));
    let (dollars, cents) = minor_units.split_at(minor_units.len() - 2);
    let mut text = format!("{sign}$");
    for (index, digit) in dollars.chars().enumerate() {
        if index > 0 && (dollars.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    format!("{text}.{cents}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_formatted_as_in_the_c_locale() {
        assert_eq!(format_amount("0.05", 2), "$0.05");
        assert_eq!(format_amount("-1234567.5", 2), "-$1,234,567.50");
        assert_eq!(format_amount("12345", 0), "$123.45");
        assert_eq!(format_array("{{1.00,NULL},{-1234.50,0.00}}", 2), r#"{{$1.00,NULL},{"-$1,234.50",$0.00}}"#);
    }
}
