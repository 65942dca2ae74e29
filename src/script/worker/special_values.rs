//! Rejects results that a mistake in a script produced without throwing: an infinity from a division by zero, and the
//! words that JavaScript substitutes when it joins NaN, undefined or an infinity into text.
//!
//! The engine does not record where a value came from. So such a result is rejected only if neither the code nor the
//! input row could have supplied it. If in doubt, it is accepted.

use std::cell::OnceCell;

use crate::data::{ConversionError, Value};
use crate::script::tokens::{Token, contains_token, tokenize};

/// These produce text that occurs in neither the code nor the input. `catch` does so through error messages.
const TEXT_GENERATORS: [&str; 11] = [
    "atob",
    "btoa",
    "toBase64",
    "fromCharCode",
    "fromCodePoint",
    "decodeURI",
    "decodeURIComponent",
    "unescape",
    "eval",
    "Function",
    "catch",
];

/// These extract parts of text, and "NaN" is short enough to be assembled by chance, such as from initials.
const SUBSTRING_METHODS: [&str; 12] = [
    "slice",
    "substring",
    "substr",
    "charAt",
    "at",
    "split",
    "replace",
    "replaceAll",
    "match",
    "matchAll",
    "exec",
    "normalize",
];

/// The special values that code or data can legitimately supply to a result.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AllowedValues {
    nan_text: bool,
    undefined_text: bool,
    infinity_text: bool,
    infinite_number: bool,
}

impl AllowedValues {
    pub fn from_code(code: &str) -> Self {
        let mut allowed = Self::default();
        let Some(tokens) = tokenize(code) else {
            allowed.add_text(code);
            allowed.allow_any_text();
            return allowed;
        };
        allowed.add_literals(&tokens);
        if contains_token(&tokens, &|token| matches!(token, Token::Word(word) if TEXT_GENERATORS.contains(word))) {
            allowed.allow_any_text();
        }
        allowed.nan_text |= contains_token(&tokens, &extracts_substring);
        allowed.undefined_text |= contains_token(&tokens, &|token| *token == Token::Word("typeof"));
        allowed
    }

    fn add_literals(&mut self, tokens: &[Token<'_>]) {
        for token in tokens {
            match token {
                Token::String(text) | Token::TemplateText(text) => self.add_text(text),
                Token::Word(word @ ("Infinity" | "POSITIVE_INFINITY" | "NEGATIVE_INFINITY")) => self.add_text(word),
                Token::Group(_, inner) => self.add_literals(inner),
                _ => {}
            }
        }
    }

    fn allow_any_text(&mut self) {
        self.nan_text = true;
        self.undefined_text = true;
        self.infinity_text = true;
    }

    /// Allows what a script can make of `text` by copying, joining or parsing it, or by changing its case.
    pub fn add_text(&mut self, text: &str) {
        // Two strings may each supply a part of "NaN". In JSON they are delimited by quotes.
        let quoted = format!("\"{text}\"");
        self.nan_text |= ["NaN", "Na\"", "\"aN"].iter().any(|part| quoted.contains(part));
        let lower_case = text.to_ascii_lowercase();
        self.undefined_text |= lower_case.contains("undefined");
        let has_infinity = ["infinity", "∞", "\\u221e"].iter().any(|word| lower_case.contains(word));
        self.infinity_text |= has_infinity;
        self.infinite_number |= has_infinity;
    }

    /// The text of a float or a decimal names its special values as JavaScript does.
    pub fn add_value(&mut self, value: &Value<'_>) {
        self.add_text(&value.to_string());
    }
}

fn extracts_substring(token: &Token<'_>) -> bool {
    match token {
        Token::Word(word) => SUBSTRING_METHODS.contains(word),
        // A subscript or a spread, as opposed to a field name or a list.
        Token::Group('[', inner) => !matches!(inner[..], [Token::String(_)]) && !inner.contains(&Token::Operator(",")),
        _ => false,
    }
}

/// Checks the results for one input row. It scans the row only when a result is suspicious, and then only once.
pub(super) struct ResultCheck<'a> {
    allowed_by_code: AllowedValues,
    add_inputs: &'a dyn Fn(&mut AllowedValues),
    allowed: OnceCell<AllowedValues>,
}

impl<'a> ResultCheck<'a> {
    /// `add_inputs` adds the names and values of all fields that the script can read.
    pub fn new(allowed_by_code: AllowedValues, add_inputs: &'a dyn Fn(&mut AllowedValues)) -> Self {
        Self { allowed_by_code, add_inputs, allowed: OnceCell::new() }
    }

    #[inline]
    pub fn check_value(&self, value: &Value<'_>) -> Result<(), ConversionError> {
        match value {
            Value::Float(number) if number.is_infinite() && !self.get_allowed().infinite_number => {
                Err(ConversionError::new("is infinite. Check the calculation for a division by zero or an overflow"))
            }
            Value::Text(text) | Value::Json(text) => self.check_text(text),
            _ => Ok(()),
        }
    }

    fn check_text(&self, text: &str) -> Result<(), ConversionError> {
        let reason = if text.contains("NaN") && !self.get_allowed().nan_text {
            "contains \"NaN\" from a failed calculation. Check for a missing value or text that is not a number"
        } else if text.contains("undefined") && !self.get_allowed().undefined_text {
            "contains \"undefined\" from a missing value. Check the property names, or give a default with ??"
        } else if (text.contains("Infinity") || text.contains('∞')) && !self.get_allowed().infinity_text {
            "contains an infinite number as text. Check the calculation for a division by zero or an overflow"
        } else {
            return Ok(());
        };
        Err(ConversionError::new(reason))
    }

    #[cold]
    fn get_allowed(&self) -> &AllowedValues {
        self.allowed.get_or_init(|| {
            let mut allowed = self.allowed_by_code;
            (self.add_inputs)(&mut allowed);
            allowed
        })
    }
}
