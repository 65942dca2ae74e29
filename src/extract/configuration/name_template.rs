//! `output.fileNameTemplate`.

use std::fmt::Write;

use chrono::NaiveDateTime;

use crate::error::{Error, Result};

const DEFAULT_DATE_FORMAT: &str = "%Y-%m-%d";

#[derive(Debug, PartialEq)]
enum Token {
    Literal(String),
    Name,
    Split,
    /// With a `strftime` format.
    AsOf(String),
    Run,
    Part,
}

pub struct NameTemplate(Vec<Token>);

/// The values of the placeholders. `name` and `split` must be sanitized, and must not be empty where they are used.
pub struct NameValues<'a> {
    pub name: &'a str,
    pub split: &'a str,
    pub as_of: NaiveDateTime,
    pub run_id: i64,
    /// From 1.
    pub part_number: usize,
    pub extension: &'a str,
}

impl NameTemplate {
    /// Fails if any name from `template` could lead out of the directory, or be hidden.
    pub fn parse(template: &str) -> Result<Self> {
        let mut tokens = Vec::new();
        let mut rest = template;
        while let Some((literal, after_brace)) = rest.split_once('{') {
            let (placeholder, remainder) = after_brace.split_once('}').unwrap_or(("", ""));
            let token = match (placeholder, placeholder.strip_prefix("asOf:")) {
                (_, Some(format)) => Token::AsOf(format.into()),
                ("asOf", _) => Token::AsOf(DEFAULT_DATE_FORMAT.into()),
                ("name", _) => Token::Name,
                ("split", _) => Token::Split,
                ("run", _) => Token::Run,
                ("part", _) => Token::Part,
                _ => {
                    return Err(Error::invalid_input(format!(
                        "{template:?} has a placeholder other than {{name}}, {{split}}, {{asOf:FORMAT}}, {{run}} and \
                         {{part}}."
                    )));
                }
            };
            tokens.extend([Token::Literal(literal.into()), token]);
            rest = remainder;
        }
        tokens.push(Token::Literal(rest.into()));
        let template = Self(tokens);
        let as_of = NaiveDateTime::default();
        template.build_name(&NameValues {
            name: "a",
            split: "b",
            as_of,
            run_id: 1,
            part_number: 1,
            extension: "csv",
        })?;
        Ok(template)
    }

    pub fn has_split(&self) -> bool {
        self.0.contains(&Token::Split)
    }

    /// Appends the extension unless the template has it. Without `{part}`, the parts after the first get their number.
    pub fn build_name(&self, values: &NameValues<'_>) -> Result<String> {
        let mut name = String::new();
        for token in &self.0 {
            match token {
                Token::Literal(text) => name.push_str(text),
                Token::Name => name.push_str(values.name),
                Token::Split => name.push_str(values.split),
                Token::AsOf(format) => write!(name, "{}", values.as_of.format(format)).map_err(|_| {
                    Error::invalid_input(format!("{format:?} is not a date format such as %Y-%m-%d or %Y%m%dT%H%M%S."))
                })?,
                Token::Run => name.push_str(&values.run_id.to_string()),
                Token::Part => name.push_str(&format!("{:04}", values.part_number)),
            }
        }
        let is_unsafe = |character: char| character.is_control() || "\\*?\"<>|#{}".contains(character);
        if name.contains(is_unsafe) || name.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
            return Err(Error::invalid_input(
                "fileNameTemplate must give a relative name, in which no part is empty or starts with a dot, and which \
                 has none of the characters \\ * ? \" < > | # { }.",
            ));
        }
        let extension = format!(".{}", values.extension);
        // `orders.csv` also stands for `orders.csv.gz`.
        let format_extension = format!(".{}", values.extension.split('.').next().unwrap_or_default());
        let stem = name.strip_suffix(&extension).or_else(|| name.strip_suffix(&format_extension)).unwrap_or(&name);
        if values.part_number > 1 && !self.0.contains(&Token::Part) {
            return Ok(format!("{stem}_{:04}{extension}", values.part_number));
        }
        Ok(format!("{stem}{extension}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_and_the_extension_are_filled_in() {
        let as_of = "2026-03-29T02:30:00".parse().unwrap();
        let values = NameValues { name: "orders", split: "DE", as_of, run_id: 12, part_number: 2, extension: "csv.gz" };
        for (template, expected) in [
            ("{asOf:%Y/%m}/{name}_{split}_{run}_{part}", "2026/03/orders_DE_12_0002.csv.gz"),
            ("{name}_{asOf}.csv", "orders_2026-03-29_0002.csv.gz"),
            ("{part}.csv.gz", "0002.csv.gz"),
        ] {
            assert_eq!(NameTemplate::parse(template).unwrap().build_name(&values).unwrap(), expected);
        }
    }

    #[test]
    fn unsafe_and_malformed_templates_are_rejected() {
        for template in
            ["", "/a", "../a", "a/../b", "a/", ".a", "a\\b", "{asOf:..}/a", "{asOf:%Q}", "{table}", "{name", "a}"]
        {
            assert!(NameTemplate::parse(template).is_err(), "{template}");
        }
    }
}
