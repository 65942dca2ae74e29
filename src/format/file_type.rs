//! What the name of a table selects: a format, a compression around it, and a sheet.

use std::io;

use super::options::SheetName;
use super::{Compression, FORMATS, FileContents, FileLayout, FileSchema, Format, FormatOptions, Scan, XLSX};
use crate::data::Column;
use crate::error::{Error, Result};

const CHECKSUM_CHUNK_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct FileType {
    pub format: &'static dyn Format,
    pub compression: Option<Compression>,
    sheet: Option<SheetName>,
}

impl FileType {
    /// Matches extensions in any case.
    pub fn find(table_name: &str) -> Option<Self> {
        let (file_name, sheet) = split_sheet_name(table_name);
        let (file_name, compression) = split_compression(file_name);
        let (_, extension) = file_name.rsplit_once('.')?;
        let format = FORMATS.iter().copied().find(|format| {
            format.info().list_extensions().any(|known| known.eq_ignore_ascii_case(extension))
                && (compression.is_none() || format.info().is_text)
        })?;
        Some(Self { format, compression, sheet: sheet.map(SheetName::from).transpose().ok()? })
    }

    pub fn require(table_name: &str) -> Result<Self> {
        Self::find(table_name).ok_or_else(|| {
            let extension = table_name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
            let hint = match extension.as_deref() {
                _ if split_sheet_name(table_name).1.is_some() => "The name of its sheet is too long.".into(),
                Some("xls" | "xlsb" | "xlsm" | "ods") => "Save the workbook as .xlsx.".into(),
                Some("zip" | "7z" | "tar" | "tgz" | "bz2" | "xz") => "Extract the archive, or use .gz or .zst.".into(),
                _ => {
                    let extensions: Vec<_> =
                        FORMATS.iter().flat_map(|format| format.info().list_extensions()).collect();
                    format!(
                        "The name must end in one of: .{}. That of a text file may go on with .gz or .zst.",
                        extensions.join(", .")
                    )
                }
            };
            Error::invalid_input(format!("The file format of \"{table_name}\" is unsupported. {hint}"))
        })
    }

    pub fn get_content_type(&self) -> &'static str {
        self.compression.map_or(self.format.info().content_type, Compression::get_content_type)
    }

    /// Like `Format::describe`.
    pub fn describe(&self, contents: &FileContents, options: &FormatOptions) -> Result<FileSchema> {
        let contents = contents.with_compression(self.compression);
        let result = self.format.describe(&contents, &self.add_sheet(options));
        result.map_err(|error| self.find_root_cause(error, &contents))
    }

    /// Like `Format::scan`.
    pub fn scan(&self, contents: &FileContents, options: &FormatOptions, scan: &mut Scan) -> Result<()> {
        let contents = contents.with_compression(self.compression);
        let result = self.format.scan(&contents, &self.add_sheet(options), scan);
        result.map_err(|error| self.find_root_cause(error, &contents))
    }

    pub fn create_layout(&self, columns: Vec<Column>, options: &FormatOptions) -> FileLayout {
        FileLayout {
            compression: self.compression,
            options: self.add_sheet(options),
            ..FileLayout::new(self.format, columns)
        }
    }

    fn add_sheet(&self, options: &FormatOptions) -> FormatOptions {
        FormatOptions { sheet: self.sheet.or(options.sheet), ..*options }
    }

    /// Damaged data may decompress to malformed text long before its checksum fails.
    fn find_root_cause(&self, error: Error, contents: &FileContents) -> Error {
        if self.compression.is_none() || !matches!(error, Error::InvalidInput(_)) {
            return error;
        }
        let read_to_end =
            || -> Result<u64> { Ok(io::copy(&mut contents.open_stream(CHECKSUM_CHUNK_BYTES)?, &mut io::sink())?) };
        read_to_end().err().unwrap_or(error)
    }
}

/// Splits `book.xlsx#Sheet` into the names of the file and of the sheet. Any other `#` belongs to the file's name.
pub fn split_sheet_name(table_name: &str) -> (&str, Option<&str>) {
    for (offset, _) in table_name.match_indices('#') {
        let (file_name, sheet) = (&table_name[..offset], &table_name[offset + 1..]);
        if strip_suffix(file_name, XLSX.info().extension).is_some() && !sheet.contains('/') {
            return (file_name, Some(sheet).filter(|sheet| !sheet.is_empty()));
        }
    }
    (table_name, None)
}

/// Returns `orders` for `orders.csv.gz` and for `orders.xlsx#Sheet`.
pub fn strip_extension(table_name: &str) -> &str {
    let (file_name, _) = split_compression(split_sheet_name(table_name).0);
    file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem)
}

fn split_compression(file_name: &str) -> (&str, Option<Compression>) {
    let split =
        |compression: Compression| Some((strip_suffix(file_name, compression.get_extension())?, Some(compression)));
    Compression::ALL.into_iter().find_map(split).unwrap_or((file_name, None))
}

fn strip_suffix<'a>(file_name: &'a str, extension: &str) -> Option<&'a str> {
    file_name.rsplit_once('.').filter(|(_, suffix)| suffix.eq_ignore_ascii_case(extension)).map(|(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_selects_a_format_a_compression_and_a_sheet() {
        for (name, extension, compression, sheet, stem) in [
            ("a.b.CSV", "csv", None, None, "a.b"),
            ("a.ndjson.ZST", "jsonl", Some(Compression::Zstd), None, "a"),
            ("#1.tsv.gz", "tsv", Some(Compression::Gzip), None, "#1"),
            ("#1.XLSX#Q1.csv #2", "xlsx", None, Some("Q1.csv #2"), "#1"),
        ] {
            let file_type = FileType::require(name).unwrap();
            assert_eq!((file_type.format.info().extension, file_type.compression), (extension, compression));
            assert_eq!((file_type.sheet.as_deref(), strip_extension(name)), (sheet, stem));
        }
        for name in ["csv", "a.gz", "a.parquet.gz", "a.xls", "a.csv#Sheet", "a.csv.gz.gz"] {
            assert!(FileType::require(name).unwrap_err().to_string().contains("unsupported"), "{name}");
        }
    }
}
