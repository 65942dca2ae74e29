//! Seeded properties of the parsers of numbers and dates.

use chrono::{Datelike, NaiveDate};
use ferryline::data::{DateOrder, Decimal, TextParseOptions};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn parse_text(text: &str, data_type: DataType, options: TextParseOptions) -> Option<String> {
    Value::text(text).convert_with_options(data_type, Rounding::Never, options).ok().map(|value| value.to_string())
}

/// The last group has `last_size` digits, and the others `size`.
fn group_digits(digits: &str, (size, last_size): (usize, usize), separator: &str) -> String {
    let (mut rest, last_group) = digits.split_at(digits.len().saturating_sub(last_size));
    let mut groups = vec![last_group];
    while !rest.is_empty() {
        let (head, group) = rest.split_at(rest.len().saturating_sub(size));
        groups.insert(0, group);
        rest = head;
    }
    groups.join(separator)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_amount_is_parsed_exactly_or_is_ambiguous(
        integer_part in "[1-9][0-9]{0,19}",
        fraction in "[0-9]{1,4}",
        decimal_comma: bool,
        group_sizes in select(vec![(3, 3), (2, 3), (4, 4), (30, 30)]),
        separator in select(vec![None, Some(" "), Some("'"), Some("\u{a0}"), Some("\u{2009}")]),
        (pattern, sign) in select(vec![
            ("#", ""), ("+#", ""), ("#+", ""), ("€#", ""), (" # € ", ""), ("-#", "-"), ("\u{2212}#", "-"), ("#-", "-"),
            ("(#)", "-"), ("(€#)", "-"), ("€ (#)", "-"), ("-€#", "-"), ("€-#", "-"), ("#- €", "-"),
        ]),
    ) {
        let (decimal_separator, other_separator) = if decimal_comma { (",", ".") } else { (".", ",") };
        let grouped = group_digits(&integer_part, group_sizes, separator.unwrap_or(other_separator));
        let text = pattern.replace('#', &format!("{grouped}{decimal_separator}{fraction}"));
        let expected = format!("{sign}{integer_part}.{fraction}");
        let unset = TextParseOptions { currency_sign: Some('€'), ..Default::default() };
        let declared = TextParseOptions { decimal_comma: Some(decimal_comma), ..unset };
        prop_assert_eq!(parse_text(&text, DataType::DECIMAL, declared), Some(expected.clone()), "{}", text);
        match parse_text(&text, DataType::DECIMAL, unset) {
            Some(actual) => prop_assert_eq!(actual, expected, "{}", text),
            None => prop_assert!(fraction.len() == 3 && (separator.is_some() || integer_part.len() <= 3), "{}", text),
        }
        let in_dollars = TextParseOptions { currency_sign: Some('$'), ..declared };
        prop_assert_eq!(parse_text(&text, DataType::DECIMAL, in_dollars).is_none(), text.contains('€'));
    }

    #[test]
    fn any_text_that_is_a_number_keeps_its_digits_and_its_sign(text in "[-+()€$., '0-9]{0,9}", decimal_comma: Option<bool>) {
        let options = TextParseOptions { decimal_comma, currency_sign: Some('€'), ..Default::default() };
        if let Some(number) = parse_text(&text, DataType::DECIMAL, options) {
            let list_digits = |text: &str| text.replace(|next: char| !next.is_ascii_digit(), "").trim_start_matches('0').to_owned();
            prop_assert_eq!(list_digits(&number), list_digits(&text));
            prop_assert!(Decimal::parse(&number).is_some() && text.matches(['-', '+', '(']).count() <= 1 && !text.contains('$'));
            prop_assert_eq!(number.starts_with('-'), text.contains(['-', '(']) && !list_digits(&text).is_empty());
        }
    }

    #[test]
    fn a_date_is_parsed_exactly_or_is_ambiguous(
        day_number in 365_000..3_000_000,
        second in 0..86_400u32,
        (date_format, order) in select(vec![
            ("%Y-%m-%d", None), ("%Y/%m/%d", None), ("%Y%m%d", None), ("%-d.%-m.%Y", None), ("%d %b %Y", None),
            ("%B %-d, %Y", None), ("%d/%m/%Y", Some(DateOrder::DayFirst)), ("%-m/%-d/%Y", Some(DateOrder::MonthFirst)),
        ]),
        time_format in select(vec![" %H:%M:%S", "T%H:%M:%SZ", " %-I:%M:%S %p"]),
    ) {
        let date = NaiveDate::from_num_days_from_ce_opt(day_number).unwrap();
        let time = date.and_hms_opt(second / 3600, second / 60 % 60, second % 60).unwrap();
        let declared = TextParseOptions { date_order: order, ..Default::default() };
        let is_ambiguous = order.is_some() && date.day() <= 12 && date.day() != date.month();
        for (text, data_type, expected) in [
            (date.format(date_format).to_string(), DataType::Date, date.to_string()),
            (time.format(&[date_format, time_format].concat()).to_string(), DataType::TIMESTAMP, time.to_string()),
        ] {
            prop_assert_eq!(parse_text(&text, data_type, declared), Some(expected.clone()), "{}", text);
            prop_assert_eq!(parse_text(&text, data_type, Default::default()), (!is_ambiguous).then_some(expected), "{}", text);
        }
    }
}
