//! Case-insensitive comparison of the names of fields, tables and definitions.

use crate::error::{Error, Result};

/// Returns the form in which names and search terms are compared. The catalog stores it, so it must never change.
pub fn fold_case(text: &str) -> String {
    let mut folded = String::new();
    push_folded(text, &mut folded);
    folded
}

/// Appends `fold_case(text)`.
pub fn push_folded(text: &str, out: &mut String) {
    if text.bytes().all(|byte| matches!(byte, 1..=127)) {
        let start = out.len();
        out.push_str(text);
        return out[start..].make_ascii_lowercase();
    }
    // Going through upper case makes ß equal SS, and the two Greek sigmas equal. PostgreSQL cannot store NUL.
    let characters = text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    out.extend(characters.filter(|character| *character != '\0'));
}

/// Whether two names differ at most in case. It allocates only for names that are not ASCII.
pub fn is_same_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    fold_case(left) == fold_case(right)
}

/// `*` in `pattern` matches any text. Both arguments must be case-folded.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut remainder) = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix)) else {
        return false;
    };
    for part in middle.split('*') {
        match remainder.split_once(part) {
            Some((_, after)) => remainder = after,
            None => return false,
        }
    }
    true
}

/// Returns the item with exactly this `name`, or else the one whose name differs only in case. Fails if there are
/// several of those.
pub fn find_by_name<T>(
    items: impl IntoIterator<Item = T>,
    name: &str,
    get_name: impl Fn(&T) -> &str,
) -> Result<Option<T>> {
    let mut candidates = Vec::new();
    for item in items {
        if get_name(&item) == name {
            return Ok(Some(item));
        }
        if is_same_name(get_name(&item), name) {
            candidates.push(item);
        }
    }
    if candidates.len() > 1 {
        let names: Vec<_> = candidates.iter().map(|item| format!("\"{}\"", get_name(item))).collect();
        let message = format!("The name \"{name}\" could be {}. Write it in the exact case.", names.join(" or "));
        return Err(Error::invalid_input(message));
    }
    Ok(candidates.pop())
}

/// Returns the name of a column whose `name` occurs several times in a header. No such column keeps `name` itself, so
/// that a mapping cannot read the wrong one.
pub fn format_repeated_name(name: &str, column_number: usize) -> String {
    format!("{name} (column {column_number})")
}

/// Fails if two of `column_names` are results of `format_repeated_name` for `name`.
pub fn check_not_repeated<'a>(column_names: impl Iterator<Item = &'a str>, name: &str) -> Result<()> {
    let mut repetitions = column_names.filter(|column_name| {
        let parts = column_name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (column "));
        parts.is_some_and(|(repeated_name, _)| is_same_name(repeated_name, name))
    });
    let (Some(first), Some(second)) = (repetitions.next(), repetitions.next()) else { return Ok(()) };
    Err(Error::invalid_input(format!(
        "The header repeats the name \"{name}\". Rename one of these columns, or map \"{first}\" or \"{second}\"."
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_any_text() {
        for (pattern, name, expected) in [
            ("*", "orders", true),
            ("order*", "order", true),
            ("*_log", "audit.access_log", true),
            ("a*b*c", "abbc", true),
            ("a*b*c", "ac", false),
            ("ab*bc", "abc", false),
            ("orders", "orders2", false),
        ] {
            assert_eq!(matches_pattern(pattern, name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn folded_names_keep_their_stored_form() {
        assert_eq!(["Order_ID", "Größe", "ΟΔΟΣ", "a\0B"].map(fold_case), ["order_id", "grösse", "οδοσ", "ab"]);
    }

    #[test]
    fn an_exact_match_takes_precedence_and_ambiguity_fails() {
        let find = |name| find_by_name(["id", "ID", "Größe"], name, |item| item);
        assert_eq!(find("ID").unwrap(), Some("ID"));
        assert_eq!(find("GRÖSSE").unwrap(), Some("Größe"));
        assert_eq!(find("other").unwrap(), None);
        assert!(find("Id").unwrap_err().to_string().contains("\"id\" or \"ID\""));
    }
}
