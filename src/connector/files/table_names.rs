//! Maps between file names and the names of the tables that they replicate.

use percent_encoding::percent_decode_str;

use super::file_name::split_directory;
use crate::format::{self, FileType};

/// Parquet is the default because it keeps the key and the types.
pub fn complete_template(template: &str) -> String {
    match FileType::find(template) {
        Some(_) => template.to_owned(),
        None => format!("{template}.{}", format::PARQUET.info().extension),
    }
}

/// Percent-encodes what would lead into another directory or hide the file. Distinct names stay distinct.
pub fn escape_name_part(part: &str) -> String {
    let mut escaped = String::new();
    for (offset, character) in part.char_indices() {
        if matches!(character, '/' | '\\' | '%') || character.is_control() || (offset, character) == (0, '.') {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                escaped.push_str(&format!("%{byte:02X}"));
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Returns the base name without its extension. If `escape_name_part` could have produced it, it is unescaped.
pub fn to_logical_name(file_name: &str) -> String {
    let (_, base_name) = split_directory(file_name);
    let stem = format::strip_extension(base_name);
    match percent_decode_str(stem).decode_utf8() {
        Ok(decoded) if escape_name_part(&decoded) == stem => decoded.into_owned(),
        _ => stem.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connector::files::file_name::validate_name;

    #[test]
    fn any_table_name_is_one_visible_file_and_comes_back() {
        for table in ["orders", "Größe 100%", "../up", "..", ".hidden", "a\\b\n", "a.csv", "a%2Fb"] {
            let file_name = complete_template("{table}").replace("{table}", &escape_name_part(table));
            assert!(validate_name(&file_name).is_ok() && !file_name.contains('/') && !file_name.starts_with('.'));
            assert_eq!(to_logical_name(&file_name), table);
        }
        assert_eq!(complete_template("{schema}/{table}.CSV"), "{schema}/{table}.CSV");
        assert_eq!(to_logical_name("2026/a%20b.csv"), "a%20b");
    }
}
