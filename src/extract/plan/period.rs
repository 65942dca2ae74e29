//! `splitBy.granularity`: the day, week or month of a date, as an extra result column.

use std::io::Write;

use chrono::NaiveDate;

use crate::data::{Batch, BatchBuilder, Cell, Column, ConversionError, DataType, Rounding, TimeZone, Value, temporal};
use crate::error::{Error, Result};
use crate::schedule::TimeUnit;

pub struct SplitPeriod {
    /// The result column with the date.
    date_index: usize,
    date_column: Column,
    /// The `strftime` format of a period. The text of periods sorts by time.
    format: &'static str,
    time_zone: TimeZone,
    /// The text column that `append_periods` adds, such as `invoice_date_month`.
    pub column: Column,
}

impl SplitPeriod {
    pub(super) fn new(date_index: usize, date_column: &Column, unit: TimeUnit, time_zone: TimeZone) -> Result<Self> {
        use DataType::{Any, Date, Instant, Text, Timestamp};
        let (suffix, format) = match unit {
            TimeUnit::Days => ("day", "%Y-%m-%d"),
            TimeUnit::Weeks => ("week", "%G-W%V"),
            TimeUnit::Months => ("month", "%Y-%m"),
            TimeUnit::Seconds | TimeUnit::Minutes | TimeUnit::Hours => {
                return Err(Error::invalid_input("granularity must be DAYS, WEEKS or MONTHS."));
            }
        };
        let name = &date_column.name;
        if !matches!(date_column.data_type, Date | Timestamp(_) | Instant(_) | Text { .. } | Any) {
            return Err(Error::invalid_input(format!(
                "granularity requires a date, and the field \"{name}\" is none."
            )));
        }
        let column = Column::new(format!("{name}_{suffix}"), DataType::TEXT);
        Ok(Self { date_index, date_column: date_column.clone(), format, time_zone, column })
    }

    /// Appends the period to each row. A null date has a null period.
    pub fn append_periods(&self, batch: &Batch) -> Result<Batch> {
        let mut output = BatchBuilder::default();
        let mut formatted_date = None;
        let mut text = Vec::new();
        for row in batch.rows() {
            let date = self.find_date(row.cell(self.date_index))?;
            if let Some(date) = date
                && formatted_date.replace(date) != Some(date)
            {
                text.clear();
                write!(text, "{}", date.format(self.format))?;
            }
            for cell in row.cells() {
                output.push_cell(cell);
            }
            output.push_cell(if date.is_some() { Cell::Bytes(&text) } else { Cell::Null });
            output.end_row();
        }
        Ok(output.finish())
    }

    fn find_date(&self, cell: Cell<'_>) -> Result<Option<NaiveDate>> {
        let value = cell.decode(self.date_column.data_type);
        if value.is_null() || matches!(&value, Value::Text(text) if text.trim().is_empty()) {
            return Ok(None);
        }
        convert_to_local_date(value, &self.date_column, &self.time_zone).map(Some)
    }
}

/// Returns the date of `value`, which is from `column`. That of a timestamp with a time zone is the one in `time_zone`.
pub fn convert_to_local_date(value: Value<'_>, column: &Column, time_zone: &TimeZone) -> Result<NaiveDate> {
    let has_time_zone = value.has_time_zone();
    let options = column.text_options.unwrap_or_default();
    let instant = match value.convert_with_options(DataType::TIMESTAMP, Rounding::Never, options) {
        Ok(Value::Timestamp(micros)) => temporal::instant_from_micros(micros),
        Ok(_) => None,
        Err(error) => return Err(error.to_row_error(&column.name)),
    };
    let instant = instant.ok_or_else(|| ConversionError::new("is not a finite date").to_row_error(&column.name))?;
    Ok(if has_time_zone { time_zone.to_local(instant) } else { instant.naive_utc() }.date())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_iso_weeks_and_the_time_zone() {
        let column = Column::new("at", DataType::TEXT);
        let find_period = |unit, text: &str| {
            let period = SplitPeriod::new(0, &column, unit, TimeZone::find("Europe/Berlin").unwrap()).unwrap();
            let mut rows = BatchBuilder::default();
            rows.push_value(&Value::text(text), DataType::TEXT);
            rows.end_row();
            let batch = period.append_periods(&rows.finish()).unwrap();
            batch.rows().map(|row| row.cell(1).decode(DataType::TEXT).to_string()).collect::<String>()
        };
        assert_eq!(find_period(TimeUnit::Weeks, "2027-01-03"), "2026-W53");
        assert_eq!(find_period(TimeUnit::Months, "2026-01-31T23:30:00Z"), "2026-02");
        assert_eq!(find_period(TimeUnit::Days, "2026-01-31 23:30:00"), "2026-01-31");
    }
}
