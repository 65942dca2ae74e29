//! Splits JavaScript that is known to compile into a tree of tokens, nested by brackets.

const MAX_DEPTH: usize = 64;
/// Longest first. Every other operator is read as single characters.
const OPERATORS: [&str; 12] = ["...", "===", "!==", "=>", "==", "!=", "<=", ">=", "?.", "??", "++", "--"];
/// An operand follows these keywords, so `/` starts a regular expression.
const PREFIX_KEYWORDS: [&str; 12] =
    ["return", "typeof", "case", "in", "instanceof", "new", "delete", "extends", "void", "throw", "else", "do"];
/// These are prefix keywords in some contexts, and identifiers in others.
const CONTEXTUAL_KEYWORDS: [&str; 3] = ["of", "await", "yield"];
const LINE_TERMINATORS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// An identifier, a keyword or a number.
    Word(&'a str),
    /// The source text between the quotes of a string literal.
    String(&'a str),
    /// The source text of a template literal before, between or after its substitutions.
    TemplateText(&'a str),
    Operator(&'a str),
    RegularExpression,
    /// The opening bracket, and the tokens inside. A template literal opens with a backtick, and each of its
    /// substitutions with `$`.
    Group(char, Vec<Token<'a>>),
}

/// Returns None if `code` nests deeper than `MAX_DEPTH`, or needs a parser to be split correctly.
pub(super) fn tokenize(mut code: &str) -> Option<Vec<Token<'_>>> {
    read_tokens(&mut code, None, 0)
}

/// Whether `predicate` holds for any token, at any depth.
pub(super) fn contains_token(tokens: &[Token<'_>], predicate: &dyn Fn(&Token<'_>) -> bool) -> bool {
    tokens
        .iter()
        .any(|token| predicate(token) || matches!(token, Token::Group(_, inner) if contains_token(inner, predicate)))
}

/// Whether an operand, and not an operator or a subscript, follows `token`.
pub(super) fn precedes_operand(token: &Token<'_>) -> bool {
    match token {
        Token::Operator(_) => true,
        Token::Word(word) => PREFIX_KEYWORDS.contains(word) || CONTEXTUAL_KEYWORDS.contains(word),
        _ => false,
    }
}

/// Parses `.name`, `?.name` or `["name"]` at the start of `tokens`. Returns the name and the remaining tokens.
pub(super) fn parse_member<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(&'a str, &'t [Token<'a>])> {
    let (name, rest) = match tokens {
        [Token::Operator("." | "?."), Token::Word(name), rest @ ..] => (*name, rest),
        [Token::Group('[', inner), rest @ ..] | [Token::Operator("?."), Token::Group('[', inner), rest @ ..] => {
            let [Token::String(name)] = inner[..] else { return None };
            (name, rest)
        }
        _ => return None,
    };
    (!name.contains('\\')).then_some((name, rest))
}

fn take_bytes<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let (taken, remainder) = rest.split_at(length);
    *rest = remainder;
    taken
}

fn is_whitespace(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric()
        || matches!(character, '_' | '$' | '\\')
        || (!character.is_ascii() && !is_whitespace(character))
}

/// Consumes whitespace and comments, and returns them.
fn skip_trivia<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let start = *rest;
    loop {
        *rest = rest.trim_start_matches(is_whitespace);
        if rest.starts_with("//") {
            take_bytes(rest, rest.find(LINE_TERMINATORS).unwrap_or(rest.len()));
        } else if rest.starts_with("/*") {
            take_bytes(rest, rest[2..].find("*/")? + 4);
        } else if rest.starts_with("<!--") || rest.starts_with("-->") {
            // These may start HTML-like comments.
            return None;
        } else {
            return Some(&start[..start.len() - rest.len()]);
        }
    }
}

fn read_tokens<'a>(rest: &mut &'a str, closing_bracket: Option<char>, depth: usize) -> Option<Vec<Token<'a>>> {
    if depth > MAX_DEPTH {
        return None;
    }
    let mut tokens = Vec::new();
    loop {
        let trivia = skip_trivia(rest)?;
        let Some(first) = rest.chars().next() else { return closing_bracket.is_none().then_some(tokens) };
        if is_word_character(first) {
            let length = rest.find(|character| !is_word_character(character)).unwrap_or(rest.len());
            tokens.push(Token::Word(take_bytes(rest, length)));
        } else if let Some(operator) = OPERATORS.iter().find(|operator| rest.starts_with(**operator)) {
            tokens.push(Token::Operator(take_bytes(rest, operator.len())));
        } else {
            let symbol = take_bytes(rest, 1);
            let token = match first {
                ')' | ']' | '}' => return (closing_bracket == Some(first)).then_some(tokens),
                '(' => Token::Group(first, read_tokens(rest, Some(')'), depth + 1)?),
                '[' => Token::Group(first, read_tokens(rest, Some(']'), depth + 1)?),
                '{' => Token::Group(first, read_tokens(rest, Some('}'), depth + 1)?),
                '`' => Token::Group(first, read_template(rest, depth)?),
                '"' | '\'' => Token::String(read_delimited(rest, first)?),
                '/' if is_regular_expression_start(&tokens, trivia.contains(LINE_TERMINATORS))? => {
                    read_delimited(rest, first)?;
                    Token::RegularExpression
                }
                _ => Token::Operator(symbol),
            };
            tokens.push(token);
        }
    }
}

/// Whether a `/` after `previous` starts a regular expression and not a division. None if only a parser can tell.
fn is_regular_expression_start(previous: &[Token<'_>], starts_line: bool) -> Option<bool> {
    match previous {
        [] => Some(true),
        [.., Token::Operator("++" | "--" | ".") | Token::Group('{', _)] => None,
        [.., Token::Word("if" | "while" | "for" | "with" | "await"), Token::Group('(', _)] => None,
        [.., Token::Operator("." | "?." | "#"), Token::Word(word)] if PREFIX_KEYWORDS.contains(word) => None,
        [.., Token::Word(word)] if starts_line || CONTEXTUAL_KEYWORDS.contains(word) => None,
        [.., last] => Some(precedes_operand(last)),
    }
}

/// Consumes a string or regular expression literal through its closing `delimiter`, and returns its content.
fn read_delimited<'a>(rest: &mut &'a str, delimiter: char) -> Option<&'a str> {
    let mut characters = rest.char_indices();
    let mut is_in_class = false;
    loop {
        match characters.next()? {
            (_, '\\') => _ = characters.next(),
            (_, bracket @ ('[' | ']')) if delimiter == '/' => is_in_class = bracket == '[',
            (index, character) if character == delimiter && !is_in_class => {
                return Some(&take_bytes(rest, index + 1)[..index]);
            }
            _ => {}
        }
    }
}

/// Consumes a template literal through its closing backtick. Returns its text, and a group for each substitution.
fn read_template<'a>(rest: &mut &'a str, depth: usize) -> Option<Vec<Token<'a>>> {
    let mut tokens = Vec::new();
    let mut text_start = *rest;
    loop {
        let text = &text_start[..text_start.len() - rest.len()];
        let character = rest.chars().next()?;
        take_bytes(rest, character.len_utf8());
        match character {
            '`' => {
                tokens.push(Token::TemplateText(text));
                return Some(tokens);
            }
            '\\' => _ = take_bytes(rest, rest.chars().next()?.len_utf8()),
            '$' if rest.starts_with('{') => {
                take_bytes(rest, 1);
                tokens.push(Token::TemplateText(text));
                tokens.push(Token::Group('$', read_tokens(rest, Some('}'), depth + 1)?));
                text_start = *rest;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Token::{Group, Operator, RegularExpression, Word};
    use super::*;

    #[test]
    fn tokens_nest_by_brackets() {
        let arguments = vec![Token::String("a)"), Operator(","), RegularExpression];
        let expected = vec![Word("f"), Group('(', arguments), Operator("/"), Word("2")];
        assert_eq!(tokenize("f('a)', /[/]'/) /* ) */ / 2 // ]"), Some(expected));
    }

    #[test]
    fn ambiguous_code_is_not_tokenized() {
        for code in ["a++ / b / c", "if (a) /b/.test(c)", "{} /b/", "a.in / b / c", "1./b/c", "let a\n/b/", "a <!-- b"]
        {
            assert_eq!(tokenize(code), None, "{code}");
        }
    }
}
