//! The options that resolve what is ambiguous in a text file. A file is written so that the same options read it back.

use std::num::NonZeroU16;

use arrayvec::ArrayString;
use encoding_rs::Encoding;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use crate::data::{DateOrder, NullValues, TextParseOptions, parse_options};
use crate::error::{Error, Result};
use crate::limits::MAX_NULL_VALUES_BYTES;

const EXPECTED_DELIMITER: &str = "one ASCII character other than a quote or a line break, or \"tab\"";

/// Excel allows 31 characters.
pub(super) type SheetName = ArrayString<128>;

/// The options of a file data store, or the query parameters of an upload.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct FormatOptions {
    /// None detects it when reading, and writes commas.
    #[serde(deserialize_with = "deserialize_delimiter")]
    pub(super) delimiter: Option<u8>,
    /// None for UTF-8. A byte-order mark overrides it.
    #[serde(deserialize_with = "deserialize_encoding")]
    pub(super) encoding: Option<&'static Encoding>,
    /// None expects a header, but fails if that resembles data.
    pub(super) header: Option<bool>,
    /// Counted from 1. None detects it.
    pub(super) header_line: Option<NonZeroU16>,
    /// None depends on the file: see `EmptyRowPolicy`.
    pub(super) empty_rows: Option<EmptyRows>,
    pub(super) short_rows: ShortRows,
    pub(super) repeated_headers: RepeatedHeaders,
    pub(super) decimal_separator: Option<DecimalSeparator>,
    pub(super) date_order: Option<DateOrder>,
    #[serde(deserialize_with = "deserialize_null_values")]
    pub(super) null_values: Option<NullValues>,
    /// Whether a CSV file in UTF-8 is written with one.
    pub(super) byte_order_mark: bool,
    /// None reads the first sheet of a workbook.
    #[serde(deserialize_with = "deserialize_sheet")]
    pub(super) sheet: Option<SheetName>,
    pub(super) parquet_compression: ParquetCompression,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ParquetCompression {
    #[default]
    Snappy,
    Gzip,
    Zstd,
    Brotli,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum EmptyRows {
    Skip,
    Keep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ShortRows {
    #[default]
    #[serde(rename = "refuse")]
    Reject,
    Pad,
}

/// What to do with a row that consists of the column names, as in concatenated files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum RepeatedHeaders {
    #[default]
    #[serde(rename = "refuse")]
    Reject,
    Skip,
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) enum DecimalSeparator {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

impl FormatOptions {
    /// Parses the parameters of a URL's query. Of two with one name, the later one applies, except that each
    /// `nullValues` adds a text.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut options = serde_json::Map::new();
        for (name, text) in pairs {
            let value = match (text.parse::<u64>(), text.parse::<bool>()) {
                _ if name == "sheet" => Json::String(text),
                _ if name == "nullValues" => {
                    let earlier_texts = options.get(&name).and_then(Json::as_array).into_iter().flatten().cloned();
                    earlier_texts.chain([Json::String(text)]).collect()
                }
                (Ok(number), _) => Json::from(number),
                (_, Ok(flag)) => Json::Bool(flag),
                _ => Json::String(text),
            };
            options.insert(name, value);
        }
        parse_options(&options)
    }

    pub fn with_delimiter(self, delimiter: &str) -> Result<Self> {
        match parse_delimiter(delimiter) {
            None => Err(Error::invalid_input(format!("delimiter must be {EXPECTED_DELIMITER}, not {delimiter:?}."))),
            delimiter => Ok(Self { delimiter, ..self }),
        }
    }

    pub fn with_decimal_separator(self, separator: &str) -> Result<Self> {
        let decimal_separator = match separator {
            "." => DecimalSeparator::Point,
            "," => DecimalSeparator::Comma,
            _ => {
                return Err(Error::invalid_input(format!(
                    "decimalSeparator must be \".\" or \",\", not {separator:?}."
                )));
            }
        };
        Ok(Self { decimal_separator: Some(decimal_separator), ..self })
    }

    pub fn with_byte_order_mark(self, byte_order_mark: bool) -> Self {
        Self { byte_order_mark, ..self }
    }

    pub(super) fn count_lines_above_header(&self) -> usize {
        self.header_line.map_or(0, |line| usize::from(line.get()) - 1)
    }

    pub(super) fn has_header(&self) -> bool {
        self.header != Some(false)
    }

    /// Spreadsheets use the semicolon as `delimiter` in locales where the comma marks decimals and the point thousands.
    pub(super) fn to_text_options(self, delimiter: u8) -> TextParseOptions {
        TextParseOptions {
            decimal_comma: self.decimal_separator.map(|separator| separator == DecimalSeparator::Comma),
            is_point_ambiguous: delimiter == b';',
            date_order: self.date_order,
            currency_sign: None,
            null_values: self.null_values,
        }
    }
}

fn parse_delimiter(text: &str) -> Option<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Some(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Some(byte),
        _ => None,
    }
}

fn deserialize_delimiter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    parse_delimiter(&text).map(Some).ok_or_else(|| D::Error::custom(format!("expected {EXPECTED_DELIMITER}")))
}

fn deserialize_null_values<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NullValues>, D::Error> {
    let Some(texts) = Option::<Vec<String>>::deserialize(deserializer)? else { return Ok(None) };
    NullValues::new(texts.iter().map(String::as_str)).map(Some).ok_or_else(|| {
        D::Error::custom(format!("expected texts without line breaks, of under {MAX_NULL_VALUES_BYTES} bytes together"))
    })
}

fn deserialize_sheet<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SheetName>, D::Error> {
    let Some(name) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    SheetName::from(&name).map(Some).map_err(|_| D::Error::custom("expected a name of up to 31 characters"))
}

fn deserialize_encoding<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'static Encoding>, D::Error> {
    let Some(label) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| D::Error::custom("expected an encoding such as \"utf-8\", \"windows-1252\" or \"utf-16le\""))?;
    Ok((encoding != encoding_rs::UTF_8).then_some(encoding))
}
