//! Parses booleans, numbers, dates and times in the notations of common locales. Ambiguous text is rejected, with the
//! name of the data store option that resolves it.

use std::borrow::Cow;

use chrono::Month;
use serde::{Deserialize, Serialize};

use super::accounting::{Amount, remove_regional_grouping};
use super::error::{ConversionError, NOT_A_BOOLEAN, NOT_A_NUMBER};
use super::null_values::NullValues;
use crate::data::Decimal;
use crate::data::temporal::{self, MICROS_PER_DAY, MICROS_PER_SECOND};

const NOT_A_DATE: ConversionError = ConversionError::new("is not a date such as 2026-03-29");
const NOT_A_TIME: ConversionError = ConversionError::new("is not a time such as 14:30:00");
const AMBIGUOUS_NUMBER: ConversionError = ConversionError::new(
    "has a point or comma that may mark thousands or decimals; set the option decimalSeparator to \".\" or \",\"",
);
const AMBIGUOUS_DATE: ConversionError =
    ConversionError::new("may have the day or the month first; set the option dateOrder to \"DMY\" or \"MDY\"");
const OTHER_CURRENCY: ConversionError =
    ConversionError::new("has a currency sign that is not the one sign of its column's first rows");
/// Spaces and apostrophes, which separate thousands in every locale that uses them.
pub(super) const THOUSANDS_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];
pub(super) const MINUS_SIGN: char = '\u{2212}';

impl ConversionError {
    /// Whether the text has two readings, between which an option decides.
    pub fn is_ambiguity(&self) -> bool {
        *self == AMBIGUOUS_NUMBER || *self == AMBIGUOUS_DATE
    }
}

/// How the text in a CSV file or a sheet represents numbers, dates and nulls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextParseOptions {
    /// From the option `decimalSeparator`. None if that is not set.
    pub decimal_comma: Option<bool>,
    /// The file suggests a locale in which `1.234` means 1234, as one with semicolons does.
    #[serde(rename = "point_is_doubtful")]
    pub is_point_ambiguous: bool,
    /// From the option `dateOrder`. None if that is not set.
    pub date_order: Option<DateOrder>,
    /// The one sign that the column's numbers may have.
    #[serde(skip)]
    pub currency_sign: Option<char>,
    /// From the option `nullValues`. None if that is not set.
    #[serde(skip)]
    pub null_values: Option<NullValues>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    #[serde(rename = "DMY")]
    DayFirst,
    #[serde(rename = "MDY")]
    MonthFirst,
}

/// A time of day or a timestamp. One that had a time zone is in UTC.
pub(super) struct ParsedTime {
    pub micros: i64,
    /// It had digits past the microsecond, which were dropped.
    pub is_truncated: bool,
}

impl ParsedTime {
    pub fn exact(micros: i64) -> Self {
        Self { micros, is_truncated: false }
    }
}

impl TextParseOptions {
    /// Whether `text` stands for null in a column that does not hold text.
    #[inline]
    pub fn is_null_value(&self, text: &str) -> bool {
        let text = text.trim();
        match &self.null_values {
            None => matches!(text, "NULL" | "\\N" | "NA" | "N/A"),
            Some(null_values) => null_values.list_texts().any(|null_value| null_value == text),
        }
    }

    pub(super) fn parse_number(&self, text: &str) -> Result<Decimal<'static>, ConversionError> {
        match self.parse_plain_number(text) {
            Err(error) if !error.is_ambiguity() => self.parse_accounting_number(text),
            result => result,
        }
    }

    /// Whether `text` is a number only in a notation of banks and ERP systems.
    pub fn is_accounting_number(&self, text: &str) -> bool {
        self.parse_plain_number(text).is_err() && self.parse_accounting_number(text).is_ok()
    }

    fn parse_accounting_number(&self, text: &str) -> Result<Decimal<'static>, ConversionError> {
        let amount = Amount::parse(text).ok_or(NOT_A_NUMBER)?;
        let magnitude = amount.magnitude.replace('\u{2009}', " ");
        // Groups cannot be separated by what the options declare to be the decimal separator.
        let decimal_separator = self.decimal_comma.map(|is_comma| if is_comma { ',' } else { '.' });
        let first_separator = magnitude.chars().find(|character| !character.is_ascii_digit());
        let sign = if amount.is_negative { "-" } else { "" };
        let number = match remove_regional_grouping(&magnitude).filter(|_| first_separator != decimal_separator) {
            // The one separator that can remain is the decimal one.
            Some(digits) if decimal_separator.is_none() => {
                Decimal::parse(&format!("{sign}{}", digits.replace(',', "."))).ok_or(NOT_A_NUMBER)?
            }
            digits => self.parse_plain_number(&format!("{sign}{}", digits.unwrap_or(magnitude)))?,
        };
        if amount.currency_sign.is_some() && amount.currency_sign != self.currency_sign {
            return Err(OTHER_CURRENCY);
        }
        Ok(number)
    }

    /// Accepts a leading sign, and digits in groups of three.
    fn parse_plain_number(&self, text: &str) -> Result<Decimal<'static>, ConversionError> {
        let text = text.trim();
        let is_point_decimal = !self.decimal_comma.unwrap_or(self.is_point_ambiguous);
        if is_point_decimal && let Some(number) = Decimal::parse(text) {
            return Ok(number);
        }
        let text = text.replace(MINUS_SIGN, "-");
        let with_decimal_point = remove_grouping(&text, '.', ',');
        let with_decimal_comma = remove_grouping(&text, ',', '.');
        let plain_text = match (self.decimal_comma, with_decimal_point, with_decimal_comma) {
            (Some(false), plain_text, _) | (Some(true), _, plain_text) => plain_text,
            (None, Some(first), Some(second)) if first != second => return Err(AMBIGUOUS_NUMBER),
            (None, first, second) => first.or(second),
        };
        plain_text.as_deref().and_then(Decimal::parse).ok_or(NOT_A_NUMBER)
    }

    /// Parses a date with an optional time and time zone.
    pub(super) fn parse_timestamp(self, text: &str) -> Result<ParsedTime, ConversionError> {
        let text = text.trim();
        for (word, micros) in [("infinity", i64::MAX), ("-infinity", i64::MIN)] {
            if text.eq_ignore_ascii_case(word) {
                return Ok(ParsedTime::exact(micros));
            }
        }
        let (date, time) = split_date_and_time(text);
        let date = date.strip_suffix(['T', 't']).unwrap_or(date).trim_end_matches([' ', ',']);
        let midnight = temporal::micros_from_days(self.parse_date(date)?).ok_or(NOT_A_DATE)?;
        let (time, utc_offset) = split_utc_offset(time).ok_or(NOT_A_TIME)?;
        let time = parse_time(time)?;
        Ok(ParsedTime { micros: midnight.checked_add(time.micros - utc_offset).ok_or(NOT_A_DATE)?, ..time })
    }

    /// Whether the text of a timestamp ends in a time zone or a UTC offset.
    pub fn has_time_zone(text: &str) -> bool {
        let (_, time) = split_date_and_time(text.trim());
        split_utc_offset(time).is_some_and(|(local_time, _)| local_time.len() < time.len())
    }

    /// Returns days, as `temporal` counts them.
    pub(super) fn parse_date(self, text: &str) -> Result<i32, ConversionError> {
        let is_compact = text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
        let text: Cow<str> =
            if is_compact { format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..]).into() } else { text.into() };
        let mut parts = text.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
        let (Some(first), Some(second), Some(third), None) = (parts.next(), parts.next(), parts.next(), parts.next())
        else {
            return Err(NOT_A_DATE);
        };
        let is_number = |part: &str| part.parse::<u32>().is_ok();
        let year_sign = if text.starts_with('-') { -1 } else { 1 };
        let to_days = |year: &str, month: &str, day: &str| {
            temporal::days_from_civil(year_sign * year.parse::<i32>().ok()?, parse_month(month)?, day.parse().ok()?)
        };
        if first.len() >= 4 && is_number(first) {
            return to_days(first, second, third).ok_or(NOT_A_DATE);
        }
        if third.len() != 4 {
            return Err(ConversionError::new("is not a date with a year of four digits, such as 2026-03-29"));
        }
        // Every locale that separates by points puts the day first. A month's name leaves only one possible order.
        let order = self.date_order.or(text.contains('.').then_some(DateOrder::DayFirst));
        let order = order.filter(|_| is_number(first) && is_number(second));
        match (order, to_days(third, second, first), to_days(third, first, second)) {
            (Some(DateOrder::DayFirst), days, _) | (Some(DateOrder::MonthFirst), _, days) => days.ok_or(NOT_A_DATE),
            (None, Some(day_first), Some(month_first)) if day_first != month_first => Err(AMBIGUOUS_DATE),
            (None, day_first, month_first) => day_first.or(month_first).ok_or(NOT_A_DATE),
        }
    }
}

pub(super) fn parse_boolean(text: &str) -> Result<bool, ConversionError> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if is_one_of(["false", "f", "no", "n", "0"]) {
        Ok(false)
    } else {
        Err(NOT_A_BOOLEAN)
    }
}

/// Returns `text` without thousands separators and with a decimal point, if it is a number in this notation.
fn remove_grouping(text: &str, decimal_separator: char, thousands_separator: char) -> Option<String> {
    let unsigned = text.trim_start_matches(['-', '+']);
    let sign = &text[..text.len() - unsigned.len()];
    let (integer_part, point, fraction) = match unsigned.split_once(decimal_separator) {
        Some((integer_part, fraction)) => (integer_part, ".", fraction),
        None => (unsigned, "", ""),
    };
    let is_separator = |character| character == thousands_separator || THOUSANDS_SEPARATORS.contains(&character);
    let groups: Vec<_> = integer_part.split(is_separator).collect();
    let has_valid_groups = groups.len() == 1
        || (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
    let plain_text = format!("{sign}{}{point}{fraction}", groups.concat());
    (has_valid_groups && Decimal::parse(&plain_text).is_some()).then_some(plain_text)
}

/// Accepts a number or an English name.
fn parse_month(text: &str) -> Option<u32> {
    text.parse().ok().or_else(|| text.parse::<Month>().ok().map(|month| month.number_from_month()))
}

/// Parses a time of day without a time zone, up to 24:00:00.
pub(super) fn parse_time(text: &str) -> Result<ParsedTime, ConversionError> {
    let text = text.trim();
    let clock = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let meridiem = &text[clock.len()..];
    let (clock, fraction) = clock.trim_end().split_once(['.', ',']).unwrap_or((clock.trim_end(), ""));
    let mut parts = clock.split(':').map(|part| part.parse::<u8>().ok().map(i64::from));
    let (Some(Some(hour)), Some(Some(minute @ ..60))) = (parts.next(), parts.next()) else {
        return Err(NOT_A_TIME);
    };
    let second = match (parts.next(), parts.next()) {
        (Some(Some(second @ ..60)), None) => second,
        (None, _) if fraction.is_empty() => 0,
        _ => return Err(NOT_A_TIME),
    };
    let hour = match hour {
        _ if meridiem.is_empty() => hour,
        1..=12 if meridiem.eq_ignore_ascii_case("am") => hour % 12,
        1..=12 if meridiem.eq_ignore_ascii_case("pm") => hour % 12 + 12,
        _ => return Err(NOT_A_TIME),
    };
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(NOT_A_TIME);
    }
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(6);
    let fraction_micros = digits.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    let micros = (hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND + fraction_micros;
    let is_truncated = fraction.bytes().skip(6).any(|digit| digit != b'0');
    if micros > MICROS_PER_DAY { Err(NOT_A_TIME) } else { Ok(ParsedTime { micros, is_truncated }) }
}

/// The time starts with the digits before the first colon, and defaults to midnight.
fn split_date_and_time(text: &str) -> (&str, &str) {
    let Some(colon_index) = text.find(':') else { return (text, "00:00") };
    text.split_at(text[..colon_index].trim_end_matches(|character: char| character.is_ascii_digit()).len())
}

/// Returns the local time and its UTC offset in microseconds, which defaults to 0. None if the offset is malformed.
fn split_utc_offset(text: &str) -> Option<(&str, i64)> {
    if let Some(time) = ["Z", "z", "UTC", "GMT"].iter().find_map(|name| text.strip_suffix(name)) {
        return Some((time, 0));
    }
    let Some(sign_index) = text.find(['+', '-']) else { return Some((text, 0)) };
    let (time, offset) = text.split_at(sign_index);
    let digits = offset[1..].replace(':', "");
    if !matches!(digits.len(), 2 | 4 | 6) {
        return None;
    }
    let mut seconds = 0;
    for (start, unit) in (0..digits.len()).step_by(2).zip([3600, 60, 1]) {
        seconds += unit * i64::from(digits.get(start..start + 2)?.parse::<u8>().ok().filter(|part| *part < 60)?);
    }
    let sign = if offset.starts_with('-') { -1 } else { 1 };
    Some((time, sign * seconds * MICROS_PER_SECOND))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_parsed_unless_they_are_ambiguous() {
        let parse = |text, decimal_comma| {
            let options = TextParseOptions { decimal_comma, ..TextParseOptions::default() };
            options.parse_number(text).map(|number| number.to_string())
        };
        assert_eq!(parse("1.234,5", None).unwrap(), "1234.5");
        assert_eq!(parse("\u{2212}1'234.5", None).unwrap(), "-1234.5");
        assert_eq!(parse("1,234", None), Err(AMBIGUOUS_NUMBER));
        assert_eq!(parse("1,234", Some(true)).unwrap(), "1.234");
        assert_eq!(parse("1,234", Some(false)).unwrap(), "1234");
        assert_eq!(parse("12,34", Some(false)), Err(NOT_A_NUMBER));
    }

    #[test]
    fn dates_are_parsed_unless_they_are_ambiguous() {
        let options = TextParseOptions::default();
        for text in ["2000-01-13", "20000113", "13.1.2000", "1/13/2000", "13/1/2000", "Jan 13, 2000"] {
            assert_eq!(options.parse_date(text), Ok(12), "{text}");
        }
        assert_eq!(options.parse_date("1/2/2000"), Err(AMBIGUOUS_DATE));
        assert_eq!(options.parse_timestamp("2000-01-01 1:30 PM").unwrap().micros, 48_600 * MICROS_PER_SECOND);
        assert_eq!(options.parse_timestamp("2000-01-01T00:00-01:30").unwrap().micros, 5_400 * MICROS_PER_SECOND);
    }
}
