//! Formats a watermark as the value of `cursorParameter`.
//!
//! An API may compare with "after" or with "at or after", and as times or as text. So the value is written as the API
//! writes that field, and is one step below the watermark. The reader filters the additional rows out.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, SecondsFormat, TimeDelta};
use foldhash::HashMap;

use crate::data::{Column, DataType, Value, temporal};

/// By field name, for the fields whose values are strings.
pub type TextFormats = HashMap<String, TextFormat>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TextFormat {
    Date,
    /// `separator` is between the date and the time.
    Timestamp {
        separator: &'static str,
        offset: Option<FixedOffset>,
    },
    Other,
}

impl TextFormat {
    pub fn detect(text: &str) -> Self {
        let separator = if text.contains(' ') { " " } else { "T" };
        if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            Self::Timestamp { separator, offset: Some(*time.offset()) }
        } else if text.replace(' ', "T").parse::<NaiveDateTime>().is_ok() {
            Self::Timestamp { separator, offset: None }
        } else if text.parse::<NaiveDate>().is_ok() {
            Self::Date
        } else {
            Self::Other
        }
    }

    fn format_step_before(self, micros: i64) -> Option<String> {
        let time = temporal::instant_from_micros(micros)?.checked_sub_signed(TimeDelta::seconds(1))?;
        match self {
            Self::Date => Some(time.date_naive().to_string()),
            Self::Timestamp { separator, offset: None } => {
                Some(time.format("%Y-%m-%dT%H:%M:%S").to_string().replace('T', separator))
            }
            Self::Timestamp { separator, offset: Some(offset) } => {
                Some(time.with_timezone(&offset).to_rfc3339_opts(SecondsFormat::Secs, true).replace('T', separator))
            }
            Self::Other => None,
        }
    }
}

/// None if the API's format for the value is unknown, so that all rows must be requested. `observed_format` is that of
/// the strings in `column`, if its type is not declared.
pub fn format_watermark(column: &Column, watermark: &Value<'_>, observed_format: Option<TextFormat>) -> Option<String> {
    let format = match column.data_type {
        DataType::Date => Some(TextFormat::Date),
        DataType::Timestamp(_) => Some(TextFormat::Timestamp { separator: "T", offset: None }),
        DataType::Instant(_) => Some(TextFormat::Timestamp { separator: "T", offset: FixedOffset::east_opt(0) }),
        _ => observed_format,
    };
    match (watermark, format) {
        (Value::Date(days), Some(format)) => format.format_step_before(temporal::micros_from_days(*days)?),
        (Value::Timestamp(micros) | Value::Instant(micros), Some(format)) => format.format_step_before(*micros),
        (Value::Int(number), None) if *number > 0 => Some((number - 1).to_string()),
        (Value::Decimal(_) | Value::Float(_), None) | (Value::Text(_), _) => Some(watermark.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watermark_is_written_like_the_field_and_one_step_earlier() {
        let column = Column::new("updated", DataType::Any);
        for (text, expected) in [
            ("2026-03-01T10:00:00.5Z", Some("2026-03-01T09:59:59Z")),
            ("2026-03-01T10:00:00-05:00", Some("2026-03-01T09:59:59-05:00")),
            ("2026-03-01 00:00:00", Some("2026-02-28 23:59:59")),
            ("2026-03-01", Some("2026-02-28")),
            ("0012", None),
            ("v7", Some("v7")),
        ] {
            let watermark = column.to_comparable(Value::text(text)).unwrap();
            assert_eq!(format_watermark(&column, &watermark, Some(TextFormat::detect(text))).as_deref(), expected);
        }
        assert_eq!(format_watermark(&column, &Value::Int(7), None).as_deref(), Some("6"));
    }
}
