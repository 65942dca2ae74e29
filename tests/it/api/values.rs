//! Conversion of single values, which all connectors and formats share.

use bigdecimal::{BigDecimal, RoundingMode};
use chrono::{NaiveDate, TimeDelta};
use ferryline::data::{BatchBuilder, DataType, DateOrder, Decimal, DecimalSize, Rounding, TextParseOptions, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MONEY: DataType = DataType::Decimal(Some(DecimalSize { precision: 5, scale: 2 }));

fn convert_text(text: &str, to: DataType, options: TextParseOptions) -> String {
    let converted = Value::text(text).convert_with_options(to, Rounding::ToScale, options);
    converted.map_or_else(|error| format!("! {error}"), |value| value.to_string())
}

#[test]
fn common_text_formats_are_parsed_or_rejected_with_the_cause() {
    for (text, to, expected) in [
        ("007", DataType::Int32, "7"),
        (" 12.0 ", DataType::Int16, "12"),
        ("12.5", DataType::Int64, "! is not a whole number"),
        ("32768", DataType::Int16, "! is outside the range"),
        ("9007199254740993", DataType::Float64, "! has more digits"),
        ("0.98999999999999999111", DataType::Float64, "0.99"),
        ("1,5", MONEY, "1.50"),
        ("-0.005", MONEY, "-0.01"),
        ("999.995", MONEY, "! is too large"),
        ("1,234.56", DataType::DECIMAL, "1234.56"),
        ("1.234,56", DataType::DECIMAL, "1234.56"),
        ("1 234 567", DataType::Int64, "1234567"),
        ("1,234", DataType::DECIMAL, "! has a point or comma"),
        ("1e-18", DataType::DECIMAL, "0.000000000000000001"),
        ("1e999999999", DataType::DECIMAL, "! is not a number"),
        ("Yes", DataType::Boolean, "true"),
        ("25/12/2026", DataType::Date, "2026-12-25"),
        ("12/25/2026", DataType::Date, "2026-12-25"),
        ("04.03.2026", DataType::Date, "2026-03-04"),
        ("Mar 4, 2026", DataType::Date, "2026-03-04"),
        ("03/04/2026", DataType::Date, "! may have the day or the month first"),
        ("2026-02-30", DataType::Date, "! is not a date"),
        ("2026-03-04 10:00:00", DataType::Date, "! has a time of day"),
        ("-infinity", DataType::Date, "-infinity"),
        ("2026-03-29 02:30:00", DataType::TIMESTAMP, "2026-03-29 02:30:00"),
        ("2026-03-29T02:30:00.1234567+02:00", DataType::INSTANT, "2026-03-29T00:30:00.123456Z"),
        ("2026-03-29 23:59:59.5", DataType::Timestamp(0), "2026-03-29 23:59:59"),
        ("12/25/2026 12:05 AM", DataType::TIMESTAMP, "2026-12-25 00:05:00"),
        ("\\x00ff", DataType::BINARY, "\\x00ff"),
        ("Größe", DataType::Text { max_chars: Some(5), padded: false }, "Größe"),
        ("Größen", DataType::Text { max_chars: Some(5), padded: false }, "! is longer"),
        ("{\"a\": ", DataType::Json, "! is not valid JSON"),
    ] {
        let actual = convert_text(text, to, TextParseOptions::default());
        assert!(
            if expected.starts_with('!') { actual.starts_with(expected) } else { actual == expected },
            "{text}: {actual}"
        );
    }
    let german = TextParseOptions {
        decimal_comma: Some(true),
        date_order: Some(DateOrder::DayFirst),
        ..TextParseOptions::default()
    };
    assert_eq!(convert_text("1.234", DataType::Int32, german), "1234");
    assert_eq!(convert_text("1,234", DataType::DECIMAL, german), "1.234");
    assert_eq!(convert_text("03/04/2026", DataType::Date, german), "2026-04-03");
    assert!(Value::text("1.005").convert(MONEY, Rounding::Never).is_err());
}

#[test]
fn floats_and_dates_have_one_canonical_format() {
    let floats = [1e15, 1e16, -1.5e300, 1e-5, 1e-7, -0.0].map(|number| Value::Float(number).to_string());
    assert_eq!(floats, ["1000000000000000", "1e16", "-1.5e300", "0.00001", "1e-7", "-0"]);
    assert_eq!(Value::Real(3e38).to_string(), "3e38");
    // More than a whole cycle of the calendar, on both sides of its start.
    for days in -150_000..150_000 {
        let date = NaiveDate::from_ymd_opt(2000, 1, 1).unwrap() + TimeDelta::days(days.into());
        assert_eq!(Value::Date(days).to_string(), date.to_string());
    }
    let ends = [i32::MIN + 1, i32::MAX - 1].map(|days| Value::Date(days).to_string());
    assert_eq!(ends, ["-5877611-06-23", "+5881610-07-10"]);
}

const DECIMAL_TEXT: &str = "-?(0|[1-9][0-9]{0,24})(\\.[0-9]{1,24})?";

fn any_value() -> impl Strategy<Value = Value<'static>> {
    prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        any::<f32>().prop_map(Value::Real),
        any::<f64>().prop_map(Value::Float),
        DECIMAL_TEXT.prop_map(|text| Value::Decimal(Decimal::parse(&text).unwrap())),
        any::<Vec<u8>>().prop_map(|bytes| Value::Binary(bytes.into())),
        (-2_451_545..2_000_000_000).prop_map(Value::Date),
        (0..=86_400_000_000i64).prop_map(Value::Time),
        (-200_000_000_000_000_000..9_000_000_000_000_000_000i64).prop_map(Value::Timestamp),
        (-1_000_000_000_000_000..1_000_000_000_000_000i64).prop_map(Value::Instant),
        any::<[u8; 16]>().prop_map(Value::Uuid),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_value_round_trips_through_text_and_through_a_cell(value in any_value()) {
        let data_type = value.data_type().unwrap();
        prop_assert_eq!(&Value::text(value.to_string()).convert(data_type, Rounding::Never).unwrap(), &value);
        let mut builder = BatchBuilder::default();
        builder.push_value(&value, data_type);
        builder.push_value(&value, DataType::Any);
        prop_assert_eq!(builder.end_row().decode_values([data_type, DataType::Any]).collect::<Vec<_>>(), [value.clone(), value]);
    }

    #[test]
    fn decimals_agree_with_a_big_number_library(left in DECIMAL_TEXT, right in DECIMAL_TEXT, scale in 0..12u16) {
        let (decimal, reference) = (Decimal::parse(&left).unwrap(), left.parse::<BigDecimal>().unwrap());
        prop_assert_eq!(decimal.to_string(), reference.to_plain_string());
        let rounded = reference.with_scale_round(scale.into(), RoundingMode::HalfUp);
        let fitted = decimal.clone().fit_to_size(DecimalSize { precision: 38, scale }).unwrap();
        prop_assert_eq!(fitted.to_string(), rounded.to_plain_string());
        prop_assert_eq!(Decimal::from_i128(fitted.to_i128(scale).unwrap(), scale as i16).unwrap(), fitted);
        let order = Value::Decimal(decimal).compare(&Value::Decimal(Decimal::parse(&right).unwrap()));
        prop_assert_eq!(order, Some(reference.cmp(&right.parse().unwrap())));
    }

    #[test]
    fn no_text_makes_a_conversion_panic(text in "[-+0-9:./, TZeé\u{2212}]{0,26}") {
        for to in [DataType::Int64, DataType::Float32, MONEY, DataType::Date, DataType::TIME, DataType::INSTANT] {
            let _ = Value::text(&text).convert(to, Rounding::ToScale);
        }
    }
}
