//! Number formats, which alone tell a date from a number.

use std::collections::HashMap;

use super::xml::{XmlReader, get_attribute};
use crate::error::Result;

/// Ends the format of a time that Ferryline has written with microseconds. It displays as a space.
pub const MICROSECOND_SUFFIX: &str = ".000_ ";
/// The format of the one empty cell by which Ferryline marks a row of nulls, which would otherwise be skipped.
pub const NULL_ROW_FORMAT: &str = "General;General;General;@";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TemporalKind {
    Date,
    Timestamp,
    TimeOfDay,
    Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Style {
    /// None for a number.
    pub temporal_kind: Option<TemporalKind>,
    pub has_microseconds: bool,
    pub marks_null_row: bool,
    /// The number of digits of a format such as `00000`, which postal codes and account numbers have.
    pub padded_width: Option<u8>,
}

impl Style {
    /// ECMA-376 part 1, section 18.8.30, including its East Asian and Thai formats.
    fn from_builtin_id(id: u32) -> Self {
        let temporal_kind = match id {
            14..=17 | 27..=31 | 34..=36 | 50..=58 | 71..=74 | 81 => Some(TemporalKind::Date),
            22 | 77 => Some(TemporalKind::Timestamp),
            18..=21 | 32 | 33 | 45 | 47 | 75 | 76 | 78 | 80 => Some(TemporalKind::TimeOfDay),
            46 | 79 => Some(TemporalKind::Duration),
            _ => None,
        };
        Self { temporal_kind, ..Self::default() }
    }

    fn from_code(code: &str) -> Self {
        Self {
            temporal_kind: classify_format(code),
            has_microseconds: code.ends_with(MICROSECOND_SUFFIX),
            marks_null_row: code == NULL_ROW_FORMAT,
            padded_width: u8::try_from(code.len())
                .ok()
                .filter(|width| *width > 1 && code.bytes().all(|byte| byte == b'0')),
        }
    }
}

/// Inspects the first section of a format, without its literal text, colors and locale.
fn classify_format(code: &str) -> Option<TemporalKind> {
    let mut symbols = String::new();
    let mut characters = code.chars().map(|character| character.to_ascii_lowercase());
    while let Some(character) = characters.next() {
        match character {
            ';' => break,
            '"' => _ = characters.find(|next| *next == '"'),
            '\\' | '_' | '*' => _ = characters.next(),
            '[' => {
                let content: String = characters.by_ref().take_while(|next| *next != ']').collect();
                if matches!(content.as_str(), "h" | "hh" | "m" | "mm" | "s" | "ss") {
                    return Some(TemporalKind::Duration);
                }
            }
            _ => symbols.push(character),
        }
    }
    // The unit in `0.00 USD` is not always quoted. In a time, zeros only follow the seconds.
    if symbols.contains(['#', '?']) || symbols.contains("general") || symbols.contains('0') && !symbols.contains("s.0")
    {
        return None;
    }
    match (symbols.contains(['y', 'd']), symbols.contains(['h', 's'])) {
        (true, true) => Some(TemporalKind::Timestamp),
        (true, false) => Some(TemporalKind::Date),
        (false, true) => Some(TemporalKind::TimeOfDay),
        (false, false) => symbols.contains('m').then_some(TemporalKind::Date),
    }
}

/// Returns the styles by the index that cells refer to.
pub fn read_styles(mut xml: XmlReader<'_>) -> Result<Vec<Style>> {
    let mut custom_styles = HashMap::new();
    let mut format_ids = Vec::new();
    while let Some(name) = xml.read_child(|name, _| Ok(name.to_owned()))? {
        match name.as_str() {
            "numFmts" => xml.visit_children("numFmt", &mut |tag| {
                custom_styles
                    .insert(get_attribute(tag, "numFmtId")?, Style::from_code(&get_attribute(tag, "formatCode")?));
                Ok(())
            })?,
            "cellXfs" => xml.visit_children("xf", &mut |tag| {
                format_ids.push(get_attribute(tag, "numFmtId")?);
                Ok(())
            })?,
            _ => xml.skip_element()?,
        }
    }
    xml.verify_checksum()?;
    let find_style =
        |id: &String| custom_styles.get(id).copied().or_else(|| id.parse().ok().map(Style::from_builtin_id));
    Ok(format_ids.iter().map(|id| find_style(id).unwrap_or_default()).collect())
}

#[cfg(test)]
mod tests {
    use super::TemporalKind::*;
    use super::*;

    #[test]
    fn only_the_symbols_of_a_format_make_it_a_date() {
        for (code, expected) in [
            ("General", None),
            (r#"0.0" days""#, None),
            ("0.00 USD", None),
            (r"[Red]\d0;yyyy", None),
            ("[$-409]mmmm", Some(Date)),
            (r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy", Some(Date)),
            ("DD.MM.YYYY HH:MM", Some(Timestamp)),
            ("yyyy-mm-dd hh:mm:ss.000_ ", Some(Timestamp)),
            ("h:mm AM/PM;@", Some(TimeOfDay)),
            ("[h]:mm", Some(Duration)),
        ] {
            assert_eq!(classify_format(code), expected, "{code}");
        }
    }
}
