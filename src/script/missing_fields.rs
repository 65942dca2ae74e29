//! Finds the fields that an expression reads and its rows lack, without running it.
//!
//! A finding prevents a run, so the analysis reports only certain reads. The worker throws on all others.

use super::field_access::INHERITED_PROPERTIES;
use super::program::{InputType, ScriptInput};
use super::tokens::{Token, contains_token, parse_member, precedes_operand, tokenize};
use crate::data::fold_case;

/// A computed name may have any length, so messages truncate it.
const MAX_QUOTED_NAME_CHARS: usize = 200;

/// Returns the error message for reading `name` from the input `variable`, whose fields are `field_names`.
pub(super) fn describe_missing_field(variable: &str, name: &str, field_names: &[String]) -> String {
    let name: String = name.chars().take(MAX_QUOTED_NAME_CHARS).collect();
    let folded_name = fold_case(&name);
    let nearest = field_names.iter().min_by_key(|field| strsim::osa_distance(&fold_case(field), &folded_name));
    let suggestion = nearest.map(|field| format!(" The nearest is \"{field}\".")).unwrap_or_default();
    format!("`{variable}` has no field \"{name}\".{suggestion} Test for an optional field with the `in` operator.")
}

/// Returns an error message for each field that `expression` reads and that its input lacks.
pub fn find_missing_fields(expression: &str, inputs: &[ScriptInput]) -> Vec<String> {
    let Some(tokens) = tokenize(expression) else { return Vec::new() };
    if contains_token(&tokens, &|token| *token == Token::Word("try")) {
        return Vec::new();
    }
    let mut messages = Vec::new();
    for input in inputs {
        let mut reads = Vec::new();
        match input.input_type {
            InputType::Value(_) => {}
            InputType::Row(_) => collect_row_reads(&tokens, &input.name, &mut reads),
            InputType::Rows(_) => {
                for chain in find_uses(&tokens, &input.name) {
                    collect_array_reads(chain, &mut reads);
                }
            }
        }
        let field_names = input.get_field_names();
        for name in reads {
            let exists = field_names.iter().any(|field| field == name) || INHERITED_PROPERTIES.contains(&name);
            // An empty file has no fields, and no rows to evaluate either.
            if exists || field_names.is_empty() || is_optional(&tokens, name) {
                continue;
            }
            let message = describe_missing_field(&input.name, name, &field_names);
            if !messages.contains(&message) {
                messages.push(message);
            }
        }
    }
    messages
}

/// Whether the expression assigns the property `name`, or has it as a string other than a subscript, as
/// `"name" in row` and `Object.hasOwn(row, "name")` do.
fn is_optional(tokens: &[Token<'_>], name: &str) -> bool {
    (0..tokens.len()).any(|index| {
        if parse_member(&tokens[index..])
            .is_some_and(|(member, rest)| member == name && matches!(rest, [Token::Operator("="), ..]))
        {
            return true;
        }
        match &tokens[index] {
            Token::String(text) => *text == name,
            Token::Group('[', inner) if inner.len() == 1 && index > 0 && is_subscripted(&tokens[index - 1]) => false,
            Token::Group(_, inner) => is_optional(inner, name),
            _ => false,
        }
    })
}

fn is_subscripted(token: &Token<'_>) -> bool {
    *token == Token::Operator("?.") || !precedes_operand(token)
}

/// Whether `tokens` may declare or assign `variable`. `is_pattern` is true if they may be parameters or a pattern.
fn is_rebound(tokens: &[Token<'_>], variable: &str, is_pattern: bool) -> bool {
    (0..tokens.len()).any(|index| {
        let rest = &tokens[index + 1..];
        let is_target =
            is_pattern || matches!(rest, [Token::Operator("=>" | "=") | Token::Word("of") | Token::Group('{', _), ..]);
        let is_declared = matches!(tokens[..index], [.., Token::Word("let" | "const" | "var" | "function")]);
        let is_dereferenced = matches!(rest, [Token::Operator("." | "?.") | Token::Group('[', _), ..]);
        match &tokens[index] {
            Token::Word(word) => *word == variable && !is_dereferenced && (is_target || is_declared),
            Token::Group(_, inner) => is_rebound(inner, variable, is_target),
            _ => false,
        }
    })
}

/// Returns the tokens that follow each use of `variable`, or nothing if that name may also mean another value.
fn find_uses<'t, 'a>(tokens: &'t [Token<'a>], variable: &str) -> Vec<&'t [Token<'a>]> {
    let mut uses = Vec::new();
    let mut sequences = if is_rebound(tokens, variable, false) { Vec::new() } else { vec![tokens] };
    while let Some(sequence) = sequences.pop() {
        for (index, token) in sequence.iter().enumerate() {
            let is_property = matches!(sequence[..index], [.., Token::Operator("." | "?." | "#")]);
            match token {
                Token::Word(word) if *word == variable && !is_property => uses.push(&sequence[index + 1..]),
                Token::Group(_, inner) => sequences.push(inner),
                _ => {}
            }
        }
    }
    uses
}

fn collect_row_reads<'a>(tokens: &[Token<'a>], variable: &str, reads: &mut Vec<&'a str>) {
    reads.extend(find_uses(tokens, variable).into_iter().filter_map(parse_member).map(|(name, _)| name));
}

/// `chain` is the tokens that follow an array of rows, such as `.filter(line => line.paid)[0].total`.
fn collect_array_reads<'a>(mut chain: &[Token<'a>], reads: &mut Vec<&'a str>) {
    while let Some((method, [Token::Group('(', arguments), rest @ ..])) = parse_member(chain) {
        let row_parameter_indices: &[usize] = match method {
            "sort" | "toSorted" => &[0, 1],
            "reduce" | "reduceRight" => &[1],
            "map" | "flatMap" | "filter" | "find" | "findLast" | "findIndex" | "some" | "every" | "forEach" => &[0],
            _ => &[],
        };
        for index in row_parameter_indices {
            collect_callback_reads(arguments, *index, reads);
        }
        match method {
            "filter" | "slice" | "sort" | "toSorted" | "reverse" | "toReversed" => chain = rest,
            "at" | "find" | "findLast" => {
                reads.extend(parse_member(rest).map(|(name, _)| name));
                return;
            }
            _ => return,
        }
    }
    if let [Token::Group('[', subscript), rest @ ..] = chain
        && !matches!(subscript[..], [Token::String(_)])
    {
        reads.extend(parse_member(rest).map(|(name, _)| name));
    }
}

/// `arguments` may start with an arrow function, whose parameter at `parameter_index` is a row.
fn collect_callback_reads<'a>(arguments: &[Token<'a>], parameter_index: usize, reads: &mut Vec<&'a str>) {
    let is_comma = |token: &Token<'_>| *token == Token::Operator(",");
    let Some([parameters, Token::Operator("=>"), body @ ..]) = arguments.split(is_comma).next() else { return };
    let parameters = if let Token::Group(_, list) = parameters { &list[..] } else { std::slice::from_ref(parameters) };
    match parameters.split(is_comma).nth(parameter_index) {
        Some([Token::Word(variable)]) => collect_row_reads(body, variable, reads),
        Some([Token::Group('{', pattern)]) => {
            for property in pattern.split(is_comma) {
                if let [Token::Word(name), ..] = property {
                    reads.push(name);
                }
            }
        }
        _ => {}
    }
}
