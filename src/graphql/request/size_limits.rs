//! Rejects queries that would overflow the parser's stack, or whose cost is far greater than their length.
//! async-graphql applies its own limits too late for both.

use async_graphql::Name;
use async_graphql::parser::types::{ExecutableDocument, Field, Selection, SelectionSet};
use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::limits::{
    MAX_INTROSPECTION_LIST_DEPTH, MAX_QUERY_DEPTH, MAX_QUERY_FIELDS, MAX_QUERY_NESTING, MAX_QUERY_SYNTAX_BYTES,
    MAX_QUERY_TOKENS,
};

/// These fields form cycles that pass through no resolver that could count objects.
const INTROSPECTION_LISTS: [&str; 4] = ["fields", "inputFields", "interfaces", "possibleTypes"];
/// A field below `__schema` may be resolved a thousand times, so it counts as this many fields. The standard
/// introspection query has about 250.
const INTROSPECTION_WEIGHT: usize = 15;

/// Counts the names, values and opening brackets in `query` without parsing it, and checks their number and nesting.
pub(super) fn count_tokens(query: &str) -> Result<usize> {
    let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut remaining = query.as_bytes();
    let mut bracket_depth = 0usize;
    let mut token_count = 0;
    let mut syntax_bytes = 0;
    while let Some((byte, tail)) = remaining.split_first() {
        let length_before = remaining.len();
        remaining = match byte {
            b'#' => skip_past_terminator(tail, &["\n", "\r"], &[]).unwrap_or_default(),
            // The parser would read an unclosed block string as short strings, and then brackets not counted here.
            b'"' if tail.starts_with(b"\"\"") => skip_past_terminator(&tail[2..], &["\"\"\""], &["\\\"\"\""])
                .ok_or_else(|| Error::invalid_input("The query has a block string that is never closed."))?,
            b'"' => skip_past_terminator(tail, &["\""], &["\\\\", "\\\""]).unwrap_or_default(),
            b'{' | b'[' | b'(' => {
                bracket_depth += 1;
                tail
            }
            b'}' | b']' | b')' => {
                bracket_depth = bracket_depth.saturating_sub(1);
                tail
            }
            _ if is_name_byte(byte) => &tail[tail.iter().take_while(|byte| is_name_byte(byte)).count()..],
            _ => tail,
        };
        if is_name_byte(byte) || matches!(byte, b'"' | b'{' | b'[' | b'(') {
            token_count += 1;
        }
        if *byte != b'"' {
            syntax_bytes += length_before - remaining.len();
        }
        if bracket_depth > MAX_QUERY_NESTING {
            return Err(Error::LimitExceeded(format!("A query may nest brackets at most {MAX_QUERY_NESTING} deep.")));
        }
        if token_count > MAX_QUERY_TOKENS || syntax_bytes > MAX_QUERY_SYNTAX_BYTES {
            return Err(Error::LimitExceeded(format!(
                "A query may have at most {MAX_QUERY_TOKENS} tokens, and {} MiB outside its strings. \
                 Send data as variables.",
                MAX_QUERY_SYNTAX_BYTES >> 20
            )));
        }
    }
    Ok(token_count)
}

/// Returns the text after the first of `terminators` that is not part of one of `escapes`, or None if there is none.
fn skip_past_terminator<'a>(mut text: &'a [u8], terminators: &[&str], escapes: &[&str]) -> Option<&'a [u8]> {
    let strip_any =
        |text: &'a [u8], prefixes: &[&str]| prefixes.iter().find_map(|prefix| text.strip_prefix(prefix.as_bytes()));
    loop {
        // Every terminator and escape starts with one of these bytes.
        text = &text[text.iter().position(|byte| matches!(byte, b'"' | b'\\' | b'\n' | b'\r'))?..];
        if let Some(tail) = strip_any(text, terminators) {
            return Some(tail);
        }
        text = strip_any(text, escapes).or(text.get(1..))?;
    }
}

/// Checks the depth and the field count that `document` would have with its fragments expanded, in linear time.
pub(super) fn check_expanded_size(document: &ExecutableDocument) -> Result<()> {
    let mut calculator = SizeCalculator { document, fragment_sizes: HashMap::default() };
    // async-graphql validates unused fragments too.
    for name in document.fragments.keys() {
        calculator.measure_fragment(name, 0)?;
    }
    let mut total = SelectionSize::default();
    for (_, operation) in document.operations.iter() {
        total.add_sibling(calculator.measure_selection_set(&operation.node.selection_set.node, 0)?)?;
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct SelectionSize {
    field_count: usize,
    /// Levels of fields.
    depth: usize,
    /// Levels of fields and fragments.
    nesting: usize,
    /// Levels of `INTROSPECTION_LISTS`.
    introspection_list_depth: usize,
}

impl SelectionSize {
    fn add_sibling(&mut self, sibling: Self) -> Result<()> {
        self.field_count += sibling.field_count;
        self.depth = self.depth.max(sibling.depth);
        self.nesting = self.nesting.max(sibling.nesting);
        self.introspection_list_depth = self.introspection_list_depth.max(sibling.introspection_list_depth);
        if self.depth > MAX_QUERY_DEPTH {
            return Err(make_depth_error());
        }
        if self.field_count > MAX_QUERY_FIELDS {
            return Err(Error::LimitExceeded(format!(
                "A query may have at most {MAX_QUERY_FIELDS} fields, with its fragments expanded."
            )));
        }
        check_nesting(self.nesting)
    }
}

pub(super) fn make_depth_error() -> Error {
    Error::LimitExceeded(format!("A query may have a depth of at most {MAX_QUERY_DEPTH}."))
}

fn check_nesting(nesting: usize) -> Result<()> {
    if nesting > MAX_QUERY_NESTING {
        return Err(Error::LimitExceeded(format!("Fields and fragments may nest at most {MAX_QUERY_NESTING} deep.")));
    }
    Ok(())
}

/// In each method, `nesting` is the number of enclosing fields and fragments, which bounds the recursion.
struct SizeCalculator<'a> {
    document: &'a ExecutableDocument,
    /// None while the fragment is being measured, which detects cycles.
    fragment_sizes: HashMap<&'a Name, Option<SelectionSize>>,
}

impl<'a> SizeCalculator<'a> {
    fn measure_selection_set(&mut self, set: &'a SelectionSet, nesting: usize) -> Result<SelectionSize> {
        check_nesting(nesting)?;
        let mut total = SelectionSize::default();
        for selection in &set.items {
            let mut size = match &selection.node {
                Selection::Field(field) => self.measure_field(&field.node, nesting + 1)?,
                Selection::InlineFragment(fragment) => {
                    self.measure_selection_set(&fragment.node.selection_set.node, nesting + 1)?
                }
                Selection::FragmentSpread(spread) => {
                    self.measure_fragment(&spread.node.fragment_name.node, nesting + 1)?
                }
            };
            size.field_count += 1;
            size.nesting += 1;
            total.add_sibling(size)?;
        }
        Ok(total)
    }

    fn measure_field(&mut self, field: &'a Field, nesting: usize) -> Result<SelectionSize> {
        let mut size = self.measure_selection_set(&field.selection_set.node, nesting)?;
        let name = field.name.node.as_str();
        if matches!(name, "__schema" | "__type") {
            size.field_count *= INTROSPECTION_WEIGHT;
            if size.introspection_list_depth > MAX_INTROSPECTION_LIST_DEPTH {
                return Err(Error::LimitExceeded(format!(
                    "Introspection may nest lists of fields or types at most {MAX_INTROSPECTION_LIST_DEPTH} deep."
                )));
            }
        }
        if INTROSPECTION_LISTS.contains(&name) {
            size.introspection_list_depth += 1;
        }
        size.depth += 1;
        Ok(size)
    }

    fn measure_fragment(&mut self, name: &'a Name, nesting: usize) -> Result<SelectionSize> {
        if let Some(size) = self.fragment_sizes.get(name) {
            return size.ok_or_else(|| Error::invalid_input(format!("The fragment \"{name}\" uses itself.")));
        }
        // Validation reports an undefined fragment.
        let Some(fragment) = self.document.fragments.get(name) else { return Ok(SelectionSize::default()) };
        self.fragment_sizes.insert(name, None);
        let size = self.measure_selection_set(&fragment.node.selection_set.node, nesting)?;
        self.fragment_sizes.insert(name, Some(size));
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_one_token_and_a_comment_is_none() {
        assert_eq!(count_tokens("{ a(b: \"[\\\"[\") # [ c\n }").unwrap(), 5);
        assert_eq!(count_tokens(r#"""" [ \""" [ """ a"#).unwrap(), 2);
    }

    #[test]
    fn depth_includes_the_fields_of_fragments() {
        let check_depth = |depth: usize| {
            let fields = format!("{}a{}", "a { ".repeat(depth - 2), " }".repeat(depth - 2));
            let query = format!("{{ a {{ ...f }} }} fragment f on T {{ {fields} }}");
            check_expanded_size(&async_graphql::parser::parse_query(query).unwrap())
        };
        assert!(check_depth(MAX_QUERY_DEPTH).is_ok());
        assert!(matches!(check_depth(MAX_QUERY_DEPTH + 1), Err(Error::LimitExceeded(_))));
    }
}
