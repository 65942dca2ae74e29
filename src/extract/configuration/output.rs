//! How an extract's files are encoded and named.

use async_graphql::{InputObject, SimpleObject};
use serde::{Deserialize, Serialize};

use super::model::{Definition, ExtractType, UploadSpace};
use super::name_template::NameTemplate;
use crate::error::{Problems, Result};
use crate::format::{Compression, FormatOptions};

/// The dialect, compression and names of an extract's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "ExtractOutputInput")]
#[serde(default)]
pub struct ExtractOutput {
    /// For CSV: one ASCII character, or `tab`. Null means the option of the target data store, or else a comma.
    pub delimiter: Option<String>,
    /// For CSV: `.` or `,`. Null means the option of the target data store, or else `.`.
    pub decimal_separator: Option<String>,
    /// For CSV: start each file with a byte-order mark, by which Excel recognizes UTF-8. Null means true if
    /// `uploadSpace` is `DOWNLOAD`, and otherwise false.
    pub byte_order_mark: Option<bool>,
    /// Compresses CSV and JSONL files, or the pages of Parquet files. Null means no compression, or Parquet's default.
    pub compression: Option<Compression>,
    /// The name of each file, with the placeholders `{name}`, `{split}`, `{asOf:%Y-%m}`, `{run}` and `{part}`. `/` starts
    /// a subdirectory. If a file of that name exists, the run's id is added. Null means names that contain the run's id.
    pub file_name_template: Option<String>,
    /// Write each group of `splitBy` to a directory `field=value`, and manifests to `_manifests`. Null means false.
    pub hive_partitioning: Option<bool>,
}

impl ExtractOutput {
    pub fn has_hive_partitioning(&self) -> bool {
        self.hive_partitioning == Some(true)
    }

    /// Overrides `options`, which are those of the target.
    pub fn apply_dialect(&self, mut options: FormatOptions, upload_space: UploadSpace) -> Result<FormatOptions> {
        if let Some(delimiter) = &self.delimiter {
            options = options.with_delimiter(delimiter)?;
        }
        if let Some(separator) = &self.decimal_separator {
            options = options.with_decimal_separator(separator)?;
        }
        Ok(options.with_byte_order_mark(self.byte_order_mark.unwrap_or(upload_space == UploadSpace::Download)))
    }

    /// `definition` is the one that has this output.
    pub(super) fn validate(&self, definition: &Definition, problems: &mut Problems) {
        if matches!(definition.upload_space, UploadSpace::Kafka | UploadSpace::D365) {
            if *self != Self::default() {
                problems.add("output", "output requires uploadSpace DOWNLOAD or STORAGE.");
            }
            return;
        }
        let options = FormatOptions::default();
        let dialect = [
            ("delimiter", self.delimiter.as_ref().map(|text| options.with_delimiter(text))),
            ("decimalSeparator", self.decimal_separator.as_ref().map(|text| options.with_decimal_separator(text))),
            ("byteOrderMark", (self.byte_order_mark == Some(true)).then_some(Ok(options))),
        ];
        for (field, result) in dialect {
            match result {
                Some(_) if definition.extract_type != ExtractType::Csv => {
                    problems.add(format!("output.{field}"), format!("{field} requires extractType CSV."));
                }
                Some(Err(error)) => problems.add(format!("output.{field}"), error.to_string()),
                Some(Ok(_)) | None => {}
            }
        }
        if self.compression.is_some() && definition.extract_type == ExtractType::Xlsx {
            problems.add("output.compression", "An XLSX file is already compressed. Omit compression.");
        }
        let is_split = definition.settings.split_by.is_some();
        if self.has_hive_partitioning() && !is_split {
            problems.add("output.hivePartitioning", "hivePartitioning requires splitBy, which names the field.");
        }
        let message = match self.file_name_template.as_deref().map(NameTemplate::parse) {
            Some(Err(error)) => error.to_string(),
            Some(Ok(template)) if template.has_split() && !is_split => "{split} requires splitBy.".into(),
            Some(Ok(template)) if is_split && !template.has_split() && !self.has_hive_partitioning() => {
                "With splitBy, fileNameTemplate must contain {split}.".into()
            }
            Some(Ok(_)) | None => return,
        };
        problems.add("output.fileNameTemplate", message);
    }
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn output() {
        crate::catalog::assert_stored_json::<super::ExtractOutput>(concat!(
            r#"{"delimiter":";","decimal_separator":",","byte_order_mark":true,"compression":"GZIP","#,
            r#""file_name_template":"{name}","hive_partitioning":true}"#
        ));
    }
}
