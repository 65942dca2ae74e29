//! Prints the change to a definition, field by field.

use serde_json::Value;

use crate::cli::client::{as_items, as_text};
use crate::cli::output::escape_for_terminal;

/// `entry` is an `AppliedDefinition` or a `Revision`. `suffix` ends the first line.
pub(super) fn format_change(entry: &Value, suffix: &str) -> String {
    let change = as_text(&entry["change"]).to_lowercase();
    let mut text = format!("{change} {} {}{suffix}\n", as_text(&entry["kind"]), entry["name"]);
    for field_change in as_items(&entry["changes"]) {
        let field = escape_for_terminal(as_text(&field_change["field"]));
        text += &match (&field_change["before"], &field_change["after"]) {
            (Value::String(before), Value::String(after)) if before.contains('\n') && after.contains('\n') => {
                format!("  {field}:\n{}", format_changed_lines(before, after))
            }
            (before, after) => format!("  {field}: {} -> {}\n", format_value(before), format_value(after)),
        };
    }
    text
}

fn format_value(value: &Value) -> String {
    if value.is_null() { "(unset)".into() } else { value.to_string() }
}

/// Lists the lines from the first difference to the last.
fn format_changed_lines(before: &str, after: &str) -> String {
    let before: Vec<_> = before.split('\n').collect();
    let after: Vec<_> = after.split('\n').collect();
    let prefix_length = before.iter().zip(&after).take_while(|(before, after)| before == after).count();
    let (before, after) = (&before[prefix_length..], &after[prefix_length..]);
    let suffix_length =
        before.iter().rev().zip(after.iter().rev()).take_while(|(before, after)| before == after).count();
    let mut text = String::new();
    for (sign, lines) in [('-', before), ('+', after)] {
        for line in &lines[..lines.len() - suffix_length] {
            text += &format!("    {sign} {}\n", escape_for_terminal(line));
        }
    }
    text
}
