//! Rejects the values that a CSV file cannot store under the options of its data store.

use crate::data::{Batch, ConversionError, DataType, Rounding, TextParseOptions, Value};
use crate::error::Result;
use crate::format::FileLayout;
use crate::format::text::encode_text;

const MISSING_CHARACTER: ConversionError =
    ConversionError::new("has a character that the data store's option encoding lacks");
const NUMBER_CHANGES: ConversionError = ConversionError::new(
    "would be another number under the destination's option decimalSeparator than under the source's; give both data \
     stores the same, or convert the field to a number",
);
const DATE_CHANGES: ConversionError = ConversionError::new(
    "would be another date under the destination's option dateOrder than under the source's; give both data stores \
     the same, or convert the field to a date",
);

pub fn check_encoding(layout: &FileLayout, batch: &Batch) -> Result<()> {
    let Some(encoding) = layout.options.encoding else { return Ok(()) };
    for row in batch.rows() {
        for (cell, column) in row.cells().zip(&layout.columns) {
            let value = cell.decode(column.data_type);
            if let Value::Text(text) | Value::Json(text) = &value
                && encode_text(text, encoding).is_none()
            {
                return Err(MISSING_CHARACTER.to_row_error_with_value(&column.name, &value));
            }
        }
    }
    Ok(())
}

/// A cell that is copied from one CSV file to another has no type, so it is written unchanged. This rejects a cell that
/// has another meaning under the destination's options, such as `1.250` under a decimal comma.
pub fn check_copied_text(layout: &FileLayout, delimiter: u8, batch: &Batch) -> Result<()> {
    // A download is read by people, not with the options of a data store.
    if layout.escape_formulas {
        return Ok(());
    }
    let destination = layout.options.to_text_options(delimiter);
    for (index, column) in layout.columns.iter().enumerate() {
        let Some(source) = column.text_options else { continue };
        let check_column = |data_type: DataType, error: ConversionError| {
            let mut values = batch.rows().map(|row| row.cell(index).decode(column.data_type));
            match values.find(|value| changes_meaning(value, data_type, source, destination)) {
                Some(value) => Err(error.to_row_error_with_value(&column.name, &value)),
                None => Ok(()),
            }
        };
        if source.decimal_comma != destination.decimal_comma {
            check_column(DataType::DECIMAL, NUMBER_CHANGES)?;
        }
        if source.date_order != destination.date_order {
            check_column(DataType::TIMESTAMP, DATE_CHANGES)?;
        }
    }
    Ok(())
}

/// Text that either side cannot parse as `data_type` is rejected when it is loaded, so it cannot change silently.
fn changes_meaning(
    value: &Value<'_>,
    data_type: DataType,
    source: TextParseOptions,
    destination: TextParseOptions,
) -> bool {
    // The currency sign of the destination's column is detected when it is read.
    let destination = TextParseOptions { currency_sign: source.currency_sign, ..destination };
    let parse = |options| value.clone().convert_with_options(data_type, Rounding::ToScale, options).ok();
    parse(source).is_some_and(|before| parse(destination).is_some_and(|after| !before.is_equivalent(&after, data_type)))
}
