//! Protects people who open a file in a spreadsheet from formula injection.

use std::borrow::Cow;

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    if needs_escape(text) { format!("'{text}").into() } else { text.into() }
}

/// The inverse of `escape_formula`.
pub fn unescape_formula(text: &str) -> &str {
    text.strip_prefix('\'').filter(|unescaped| needs_escape(unescaped)).unwrap_or(text)
}

/// Text that already looks escaped is escaped again, so that unescaping is unambiguous.
fn needs_escape(text: &str) -> bool {
    let text = text.trim_start_matches('\'').trim_start_matches(' ');
    let is_number = || text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok();
    text.starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) && !is_number()
}
