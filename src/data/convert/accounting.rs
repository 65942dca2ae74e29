//! The notations of banks and ERP systems: a trailing sign, parentheses, a currency sign, and digits in groups other than
//! three.

use super::text::{MINUS_SIGN, THOUSANDS_SEPARATORS};

/// A number without its sign and its currency sign.
pub(super) struct Amount<'a> {
    pub is_negative: bool,
    pub currency_sign: Option<char>,
    /// Starts with a digit or a decimal separator.
    pub magnitude: &'a str,
}

impl<'a> Amount<'a> {
    /// Splits text such as `12.50-`, `(12.50)`, `-$12.50`, `$ (12.50)` or `12,50 €`. None if it has two signs of one
    /// kind.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut magnitude = text.trim();
        let mut sign = None;
        let mut currency_sign = None;
        loop {
            let (symbol, rest) = match magnitude.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
                Some(rest) => ('-', rest),
                None => match split_symbol(magnitude) {
                    Some(split) => split,
                    None => break,
                },
            };
            let slot = if is_currency_sign(symbol) { &mut currency_sign } else { &mut sign };
            if slot.replace(symbol).is_some() {
                return None;
            }
            magnitude = rest.trim();
        }
        let is_negative = sign.is_some_and(|sign| sign != '+');
        let starts_with_number = magnitude.starts_with(|first: char| first.is_ascii_digit() || ".,".contains(first));
        starts_with_number.then_some(Self { is_negative, currency_sign, magnitude })
    }
}

/// Removes a sign or a currency sign from either end of `text`.
fn split_symbol(text: &str) -> Option<(char, &str)> {
    let is_symbol = |character: &char| matches!(*character, '-' | '+' | MINUS_SIGN) || is_currency_sign(*character);
    if let Some(first) = text.chars().next().filter(is_symbol) {
        return Some((first, &text[first.len_utf8()..]));
    }
    let last = text.chars().next_back().filter(is_symbol)?;
    Some((last, &text[..text.len() - last.len_utf8()]))
}

/// The signs of Latin-1, and Unicode's block of currency symbols. `may_contain_currency_sign` knows their first bytes.
fn is_currency_sign(character: char) -> bool {
    matches!(character, '$' | '\u{a2}'..='\u{a5}' | '\u{20a0}'..='\u{20cf}')
}

/// Joins the Indian groups of `12,34,567` and the Chinese ones of `1,2345,6789`. A single separator before four digits
/// counts only in a number with a fraction, since it is otherwise a decimal separator.
pub(super) fn remove_regional_grouping(magnitude: &str) -> Option<String> {
    let is_separator = |character: char| ".,".contains(character) || THOUSANDS_SEPARATORS.contains(&character);
    let separator = magnitude.chars().find(|character| is_separator(*character))?;
    let integer_length = magnitude
        .find(|character: char| !character.is_ascii_digit() && character != separator)
        .unwrap_or(magnitude.len());
    let (integer_part, fraction) = magnitude.split_at(integer_length);
    let groups: Vec<_> = integer_part.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return None };
    let has_group_size =
        |size: usize| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    let is_indian = has_group_size(2) && last.len() == 3 && !middle.is_empty();
    let is_chinese = has_group_size(4) && last.len() == 4 && !(middle.is_empty() && fraction.is_empty());
    let has_valid_fraction = fraction.is_empty() || fraction.starts_with(['.', ',']);
    ((is_indian || is_chinese) && has_valid_fraction && !first.starts_with('0')).then(|| groups.concat() + fraction)
}

/// Finds the one currency sign that the amounts of a column share.
#[derive(Clone, Copy, Default)]
pub struct CurrencyDetector {
    sign: Option<char>,
    has_several_signs: bool,
}

impl CurrencyDetector {
    /// A fast test that rules out most text.
    pub fn may_contain_currency_sign(utf8: &[u8]) -> bool {
        memchr::memchr3(b'$', 0xC2, 0xE2, utf8).is_some()
    }

    pub fn add_cell(&mut self, utf8: &[u8]) {
        if Self::may_contain_currency_sign(utf8)
            && let Some(amount) = str::from_utf8(utf8).ok().and_then(Amount::parse)
            && !amount.magnitude.contains(char::is_alphabetic)
            && let Some(sign) = amount.currency_sign
        {
            self.add_sign(sign);
        }
    }

    pub fn add_sign(&mut self, sign: char) {
        self.has_several_signs |= *self.sign.get_or_insert(sign) != sign;
    }

    pub fn get_shared_sign(self) -> Option<char> {
        self.sign.filter(|_| !self.has_several_signs)
    }
}
