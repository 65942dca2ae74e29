//! Dates and times as PostgreSQL counts them: days or microseconds since 2000-01-01, with the
//! extremes of the integer standing for `infinity` and `-infinity`. Their text is ISO 8601.

use std::io::Write;

use chrono::{DateTime, Datelike, NaiveDate, Utc};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// From 1970-01-01 to 2000-01-01.
pub const UNIX_OFFSET_DAYS: i32 = 10_957;
pub const UNIX_OFFSET_MICROS: i64 = UNIX_OFFSET_DAYS as i64 * MICROS_PER_DAY;

const EPOCH_DAYS_FROM_CE: i32 = 730_120;
/// The calendar repeats every 400 years, which takes chrono past its own range of years.
const DAYS_PER_400_YEARS: i32 = 146_097;

pub fn days_from_civil(year: i32, month: u32, day: u32) -> Option<i32> {
    let date = NaiveDate::from_ymd_opt(2000 + year.rem_euclid(400), month, day)?;
    (year.div_euclid(400) - 5).checked_mul(DAYS_PER_400_YEARS)?.checked_add(days_from_date(date))
}

/// Year, month and day.
#[inline]
pub fn civil_from_days(days: i32) -> (i32, u32, u32) {
    let in_cycle = EPOCH_DAYS_FROM_CE + days.rem_euclid(DAYS_PER_400_YEARS);
    let date = NaiveDate::from_num_days_from_ce_opt(in_cycle).expect("the years 2000 to 2399 are in range");
    (date.year() + 400 * days.div_euclid(DAYS_PER_400_YEARS), date.month(), date.day())
}

pub fn days_from_date(date: NaiveDate) -> i32 {
    date.num_days_from_ce() - EPOCH_DAYS_FROM_CE
}

pub fn micros_from_instant(instant: DateTime<Utc>) -> i64 {
    instant.timestamp_micros() - UNIX_OFFSET_MICROS
}

/// None for the infinities, and for years that chrono cannot hold.
pub fn instant_from_micros(micros: i64) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(micros.checked_add(UNIX_OFFSET_MICROS)?)
}

/// Returns the midnight at which the day starts.
pub fn micros_from_days(days: i32) -> Option<i64> {
    match days {
        i32::MAX => Some(i64::MAX),
        i32::MIN => Some(i64::MIN),
        _ => i64::from(days).checked_mul(MICROS_PER_DAY),
    }
}

/// Returns the day, and the microseconds since its midnight.
pub fn split_micros(micros: i64) -> (i32, i64) {
    match micros {
        i64::MAX => (i32::MAX, 0),
        i64::MIN => (i32::MIN, 0),
        _ => (micros.div_euclid(MICROS_PER_DAY) as i32, micros.rem_euclid(MICROS_PER_DAY)),
    }
}

/// Returns the last two decimal digits in ASCII. Do not call it through `array::map`, which is not inlined.
#[inline]
pub(super) fn format_two_digits(number: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 100] = {
        let mut pairs = [[0; 2]; 100];
        let mut number = 0;
        while number < 100 {
            pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
            number += 1;
        }
        pairs
    };
    PAIRS[(number % 100) as usize]
}

pub fn write_date(days: i32, out: &mut Vec<u8>) {
    match days {
        i32::MAX => return out.extend_from_slice(b"infinity"),
        i32::MIN => return out.extend_from_slice(b"-infinity"),
        _ => {}
    }
    let (year, month, day) = civil_from_days(days);
    let Ok(year @ ..=9999) = u32::try_from(year) else { return drop(write!(out, "{year:+05}-{month:02}-{day:02}")) };
    let [y1, y2] = format_two_digits(year / 100);
    let [y3, y4] = format_two_digits(year);
    let [m1, m2] = format_two_digits(month);
    let [d1, d2] = format_two_digits(day);
    out.extend_from_slice(&[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2]);
}

/// `micros` counts from midnight, or is a duration. The fraction has no trailing zeros.
pub fn write_time(micros: i64, out: &mut Vec<u8>) {
    if micros < 0 {
        out.push(b'-');
    }
    let micros = micros.saturating_abs();
    let seconds = (micros / MICROS_PER_SECOND) as u32;
    let fraction = (micros % MICROS_PER_SECOND) as u32;
    let [h1, h2] = format_two_digits(seconds / 3600);
    let [m1, m2] = format_two_digits(seconds / 60 % 60);
    let [s1, s2] = format_two_digits(seconds % 60);
    if seconds >= 100 * 3600 {
        out.extend_from_slice((seconds / (100 * 3600)).to_string().as_bytes());
    }
    out.extend_from_slice(&[h1, h2, b':', m1, m2, b':', s1, s2]);
    if fraction > 0 {
        out.push(b'.');
        out.extend_from_slice(
            [format_two_digits(fraction / 10_000), format_two_digits(fraction / 100), format_two_digits(fraction)]
                .as_flattened(),
        );
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// `2026-03-29 02:30:00` without a zone, and `2026-03-29T02:30:00Z` with one.
pub fn write_timestamp(micros: i64, has_time_zone: bool, out: &mut Vec<u8>) {
    let (days, time) = split_micros(micros);
    write_date(days, out);
    if days != i32::MAX && days != i32::MIN {
        out.push(if has_time_zone { b'T' } else { b' ' });
        write_time(time, out);
        if has_time_zone {
            out.push(b'Z');
        }
    }
}
