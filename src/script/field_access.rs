//! Finds all fields of an object that code can access, without running it.
//!
//! Callers omit the other fields, so the result must be complete. Any use that is not understood makes it unknown.

use super::tokens::{Token, parse_member, tokenize};

/// The properties that every row inherits. They are no fields, and reading one never throws.
pub(super) const INHERITED_PROPERTIES: [&str; 9] = [
    "__proto__",
    "constructor",
    "hasOwnProperty",
    "isPrototypeOf",
    "propertyIsEnumerable",
    "toJSON",
    "toLocaleString",
    "toString",
    "valueOf",
];

/// `arguments` and `eval` reach a variable without naming it, and `delete` changes the set of its properties.
const DYNAMIC_ACCESS_KEYWORDS: [&str; 3] = ["arguments", "eval", "delete"];

/// Returns the distinct names that `code` reads or writes as `variable.name` or `variable["name"]`, or None if it may
/// use `variable` in any other way. Code with a result cannot observe which other properties the object has.
pub fn find_accessed_fields(code: &str, variable: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    collect_accessed_fields(&tokenize(code)?, variable, false, &mut names)?;
    Some(names)
}

/// `is_callee` is true if `tokens` are inside parentheses that are called, as in `(row.method)()`.
fn collect_accessed_fields(
    tokens: &[Token<'_>],
    variable: &str,
    is_callee: bool,
    names: &mut Vec<String>,
) -> Option<()> {
    let is_called = |rest: &[Token<'_>]| match rest {
        [] => is_callee,
        [Token::Group('(' | '`', _), ..] | [Token::Operator("?."), Token::Group('(', _), ..] => true,
        _ => false,
    };
    for (index, token) in tokens.iter().enumerate() {
        let rest = &tokens[index + 1..];
        match token {
            // A Unicode escape can encode any identifier.
            Token::Word(word) if DYNAMIC_ACCESS_KEYWORDS.contains(word) || word.contains('\\') => return None,
            Token::Word(word) if *word == variable => {
                let (name, rest) = parse_member(rest)?;
                // A method receives the whole object as `this`.
                if is_called(rest) || INHERITED_PROPERTIES.contains(&name) {
                    return None;
                }
                if !names.iter().any(|known| known == name) {
                    names.push(name.to_owned());
                }
            }
            Token::Group(bracket, inner) => {
                collect_accessed_fields(inner, variable, *bracket == '(' && is_called(rest), names)?;
            }
            _ => {}
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::find_accessed_fields;

    #[test]
    fn member_accesses_are_listed() {
        for (code, expected) in [
            ("1 + parent.a", ""),
            ("row.a / row?.b + row['c d'] + row.a", "a,b,c d"),
            ("`${row.a}${row.b}`", "a,b"),
            ("row.a.toUpperCase() + Number(row.b)", "a,b"),
            ("'row' + /row/.source + row.a // row", "a"),
            ("// row\r\u{feff}row.a", "a"),
        ] {
            assert_eq!(find_accessed_fields(code, "row").map(|names| names.join(",")), Some(expected.into()), "{code}");
        }
    }

    #[test]
    fn any_other_use_is_unknown() {
        for code in [
            "row",
            "({ ...row })",
            "'a' in row",
            "row[row.a]",
            "row['\\x61']",
            "\\u0072ow.a",
            "arguments[0].a",
            "eval('r' + 'ow')",
            "delete row.a",
            "row.__proto__",
            "row.a()",
            "((row.a))?.()",
            "row.a /* tag */ ``",
            "n++ / row.a / 2",
        ] {
            assert_eq!(find_accessed_fields(code, "row"), None, "{code}");
        }
    }
}
