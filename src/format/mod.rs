//! File formats, for tables in a directory, for the output of extracts and for uploads.
//!
//! To add a format, implement [`Format`] in a directory of its own and list it in `FORMATS`.

mod compression;
mod contents;
mod contract;
mod csv;
mod file_type;
mod inference;
mod json;
mod options;
mod parquet;
mod scan;
mod table_records;
mod text;
mod xlsx;

pub use self::compression::{Compression, Compressor};
pub use self::contents::{ContentsReader, FileContents};
pub use self::contract::{Encoder, FileLayout, FileSchema, Format, FormatInfo, HeaderReplacement, RecordReader};
pub use self::csv::{escape_formula, unescape_formula};
pub use self::file_type::{FileType, split_sheet_name, strip_extension};
pub use self::inference::{TypeInference, build_json_column, merge_columns};
pub(crate) use self::json::visit_properties;
pub use self::options::FormatOptions;
pub use self::scan::{Scan, ScanRequest};
pub use self::xlsx::list_sheet_names;

pub const CSV: &dyn Format = &csv::Csv::Comma;
pub const TSV: &dyn Format = &csv::Csv::Tab;
pub const TEXT: &dyn Format = &csv::Csv::Text;
pub const JSON_LINES: &dyn Format = &json::JsonLines;
pub const JSON_ARRAY: &dyn Format = &json::JsonArray;
pub const PARQUET: &dyn Format = &parquet::Parquet;
pub const XLSX: &dyn Format = &xlsx::Xlsx;

const FORMATS: &[&dyn Format] = &[CSV, TSV, TEXT, JSON_LINES, JSON_ARRAY, PARQUET, XLSX];

/// Returns the format of an upload. `media_type` is in lower case and has no parameters.
pub fn find_by_media_type(media_type: &str) -> Option<&'static dyn Format> {
    FORMATS.iter().copied().find(|format| format.info().upload_media_types.contains(&media_type))
}

/// Returns the preferred media type of each format.
pub fn list_upload_media_types() -> Vec<&'static str> {
    FORMATS.iter().filter_map(|format| format.info().upload_media_types.first().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_is_found_by_its_own_extensions_and_media_types() {
        for format in FORMATS {
            let info = format.info();
            for extension in info.list_extensions() {
                assert_eq!(FileType::require(&format!("a.{extension}")).unwrap().format.info(), info);
            }
            for media_type in info.upload_media_types {
                assert_eq!(find_by_media_type(media_type).map(|found| found.info()), Some(info));
            }
        }
    }
}
