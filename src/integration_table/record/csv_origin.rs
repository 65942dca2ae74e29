//! The `ORIGIN` cell of a record that was uploaded as CSV. It holds the options for parsing the payload's text as
//! numbers and dates, so that tests and reruns parse it as the upload did. The format is stored: `csv:`, a character
//! for the decimal separator, and one for the date order. A currency sign may follow, and then `=` and a line for each
//! of `nullValues`.

use crate::data::{Cell, DateOrder, NullValues, TextParseOptions};

pub fn encode_csv_origin(options: TextParseOptions) -> String {
    let separator = match options.decimal_comma {
        Some(true) => ',',
        Some(false) => '.',
        None if options.is_point_ambiguous => '?',
        None => '-',
    };
    let date_order = match options.date_order {
        Some(DateOrder::DayFirst) => 'D',
        Some(DateOrder::MonthFirst) => 'M',
        None => '-',
    };
    let mut origin = format!("csv:{separator}{date_order}");
    origin.extend(options.currency_sign);
    if let Some(null_values) = &options.null_values {
        origin.push('=');
        origin.extend(null_values.list_texts().flat_map(|text| [text, "\n"]));
    }
    origin
}

/// Returns None for a record of any other origin.
pub fn decode_csv_origin(origin: Cell<'_>) -> Option<TextParseOptions> {
    let Cell::Bytes(&[b'c', b's', b'v', b':', separator, date_order, ref rest @ ..]) = origin else { return None };
    let rest = str::from_utf8(rest).ok()?;
    Some(TextParseOptions {
        currency_sign: rest.chars().next().filter(|sign| *sign != '='),
        null_values: rest.split_once('=').and_then(|(_, lines)| NullValues::new(lines.split_terminator('\n'))),
        decimal_comma: matches!(separator, b',' | b'.').then_some(separator == b','),
        is_point_ambiguous: separator == b'?',
        date_order: match date_order {
            b'D' => Some(DateOrder::DayFirst),
            b'M' => Some(DateOrder::MonthFirst),
            _ => None,
        },
    })
}

#[cfg(test)]
mod stored_format {
    use super::*;

    #[test]
    fn csv_origins_keep_their_text() {
        for origin in ["csv:,D", "csv:.M", "csv:?-", "csv:--", "csv:--€", "csv:--=", "csv:,-$=-\n=\n"] {
            assert_eq!(encode_csv_origin(decode_csv_origin(Cell::Bytes(origin.as_bytes())).unwrap()), origin);
        }
        assert!(decode_csv_origin(Cell::Bytes(b"1:0:17")).is_none());
    }
}
