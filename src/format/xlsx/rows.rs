//! Parses the XML of a sheet into rows of undecoded cells.

use quick_xml::events::BytesStart;

use super::cell::{CellKind, decode_cell};
use super::dates::DateSystem;
use super::shared_strings::SharedStrings;
use super::styles::Style;
use super::xml::{XmlReader, damaged_workbook_error, decode_escapes, visit_attributes};
use crate::data::Value;
use crate::error::Result;
use crate::format::csv::Record;
use crate::format::text::check_record_size;
use crate::limits::{MAX_FILE_COLUMNS, MAX_SHEET_ROWS};

const MISSING_RESULT: &str = "a formula that was never calculated; save the workbook in a spreadsheet program";
/// Some programs write more rows than Excel opens.
const MAX_ROW_NUMBER: u64 = 16 * MAX_SHEET_ROWS as u64;

#[derive(Clone, Default)]
pub struct SheetRow {
    /// Its line is the number of the row. A cell of text counts as quoted, so that the rules of CSV do not take it for
    /// a number.
    pub record: Record,
    /// One for each cell of `record`, up to its last value.
    kinds: Vec<CellKind>,
}

impl SheetRow {
    pub fn reset(&mut self, line: u64) {
        self.record.reset(line);
        self.kinds.clear();
    }

    #[inline]
    pub fn get_value(&self, index: usize, date_system: DateSystem) -> Value<'_> {
        match self.record.get_cell(index).and_then(|text| str::from_utf8(text).ok()) {
            Some(text) => decode_cell(text, self.kinds[index], date_system),
            None => Value::Null,
        }
    }

    #[inline]
    fn push_cell(&mut self, index: usize, text: &[u8], kind: CellKind, is_quoted: bool) {
        self.record.pad_cells(index);
        self.record.push_cell(text, is_quoted);
        self.kinds.resize(index + 1, kind);
    }
}

/// The attribute `t` of a cell.
#[derive(Clone, Copy, PartialEq)]
enum StoredType {
    Number,
    SharedString,
    /// An inline string, or the text that a formula has returned.
    String,
    Boolean,
    IsoDate,
    Error,
}

struct CellAttributes {
    /// None if it follows the previous cell.
    column_index: Option<usize>,
    style_index: usize,
    stored_type: StoredType,
}

enum CellChild {
    Value,
    InlineString,
    Formula,
    Other,
}

pub struct RowReader<'a> {
    xml: XmlReader<'a>,
    strings: SharedStrings<'a>,
    styles: Vec<Style>,
    /// Programs that cannot calculate store 0 as the result of each formula.
    has_placeholder_results: bool,
    /// The number of the last row.
    line: u64,
    is_finished: bool,
    /// Of the current cell.
    text: String,
}

impl<'a> RowReader<'a> {
    pub fn new(
        mut xml: XmlReader<'a>,
        strings: SharedStrings<'a>,
        styles: Vec<Style>,
        has_placeholder_results: bool,
    ) -> Result<Self> {
        if !xml.find_child("sheetData")? {
            return Err(damaged_workbook_error("a sheet has no list of rows"));
        }
        Ok(Self { xml, strings, styles, has_placeholder_results, line: 0, is_finished: false, text: String::new() })
    }

    /// Reads the next row that is not blank. Returns false after the last, once the checksums are verified.
    pub fn read_row(&mut self, row: &mut SheetRow) -> Result<bool> {
        while !self.is_finished {
            self.xml.reset_size_limit();
            let next_line = self.line + 1;
            match self
                .xml
                .read_child(|name, tag| (name == "row").then(|| parse_row_number(tag, next_line)).transpose())?
            {
                Some(Some(line)) => {
                    self.line = line;
                    row.reset(line);
                    self.read_cells(row)?;
                    if !row.record.is_blank() {
                        return Ok(true);
                    }
                }
                Some(None) => self.xml.skip_element()?,
                None => {
                    self.xml.verify_checksum()?;
                    self.strings.verify_checksum()?;
                    self.is_finished = true;
                }
            }
        }
        Ok(false)
    }

    fn read_cells(&mut self, row: &mut SheetRow) -> Result<()> {
        let mut next_index = 0;
        while let Some(child) =
            self.xml.read_child(|name, tag| (name == "c").then(|| parse_cell_tag(tag)).transpose())?
        {
            let Some(attributes) = child else {
                self.xml.skip_element()?;
                continue;
            };
            let index = attributes.column_index.unwrap_or(next_index);
            if !(next_index..MAX_FILE_COLUMNS).contains(&index) {
                return Err(damaged_workbook_error(format!("the cells of row {} are out of order", self.line)));
            }
            next_index = index + 1;
            self.read_cell(index, &attributes, row)?;
            check_record_size(row.record.count_bytes(), self.line)?;
        }
        Ok(())
    }

    #[inline]
    fn read_cell(&mut self, index: usize, attributes: &CellAttributes, row: &mut SheetRow) -> Result<()> {
        let has_formula = self.read_cell_text(attributes.stored_type)?;
        let style = self.styles.get(attributes.style_index).copied().unwrap_or_default();
        let lacks_result = has_formula
            && attributes.stored_type == StoredType::Number
            && (self.text.is_empty() || self.has_placeholder_results && self.text == "0");
        let (text, kind) = match attributes.stored_type {
            _ if lacks_result => (MISSING_RESULT.as_bytes(), CellKind::Error),
            StoredType::SharedString if !self.text.is_empty() => {
                let string_index =
                    self.text.trim().parse().map_err(|_| damaged_workbook_error("a cell has no text"))?;
                (self.strings.get_text(string_index)?, CellKind::Text)
            }
            StoredType::SharedString | StoredType::String => (self.text.as_bytes(), CellKind::Text),
            StoredType::Number => (self.text.as_bytes(), CellKind::Number(style)),
            StoredType::Boolean => (self.text.as_bytes(), CellKind::Boolean),
            StoredType::IsoDate => (self.text.as_bytes(), CellKind::IsoDate),
            StoredType::Error => (self.text.as_bytes(), CellKind::Error),
        };
        if !text.is_empty() {
            row.push_cell(index, text, kind, kind == CellKind::Text && !text.trim_ascii().is_empty());
        } else if style.marks_null_row && index == 0 {
            // A record with a quoted cell is not blank.
            row.push_cell(index, text, kind, true);
        }
        Ok(())
    }

    /// Sets `text`, and returns whether the cell has a formula.
    #[inline]
    fn read_cell_text(&mut self, stored_type: StoredType) -> Result<bool> {
        self.text.clear();
        let mut has_formula = false;
        while let Some(child) = self.xml.read_child(|name, _| Ok(classify_cell_child(name)))? {
            match child {
                CellChild::Value if self.text.is_empty() => {
                    self.xml.read_text(&mut self.text)?;
                    if stored_type == StoredType::String {
                        decode_escapes(&mut self.text);
                    }
                }
                CellChild::InlineString => {
                    self.text.clear();
                    self.xml.read_rich_text(&mut self.text)?;
                }
                CellChild::Formula => {
                    has_formula = true;
                    self.xml.skip_element()?;
                }
                CellChild::Value | CellChild::Other => self.xml.skip_element()?,
            }
        }
        Ok(has_formula)
    }
}

fn classify_cell_child(name: &str) -> CellChild {
    match name {
        "v" => CellChild::Value,
        "is" => CellChild::InlineString,
        "f" => CellChild::Formula,
        _ => CellChild::Other,
    }
}

fn parse_row_number(tag: &BytesStart<'_>, next_line: u64) -> Result<u64> {
    let mut line = next_line;
    visit_attributes(tag, |name, value| {
        if name == "r" {
            line = value.parse().ok().filter(|line| (next_line..=MAX_ROW_NUMBER).contains(line))?;
        }
        Some(())
    })?;
    Ok(line)
}

#[inline]
fn parse_cell_tag(tag: &BytesStart<'_>) -> Result<CellAttributes> {
    let mut attributes = CellAttributes { column_index: None, style_index: 0, stored_type: StoredType::Number };
    visit_attributes(tag, |name, value| {
        match (name, value) {
            ("r", _) => attributes.column_index = Some(parse_column_index(value)?),
            ("s", _) => attributes.style_index = value.parse().ok()?,
            ("t", "n") => {}
            ("t", "s") => attributes.stored_type = StoredType::SharedString,
            ("t", "str" | "inlineStr") => attributes.stored_type = StoredType::String,
            ("t", "b") => attributes.stored_type = StoredType::Boolean,
            ("t", "d") => attributes.stored_type = StoredType::IsoDate,
            ("t", "e") => attributes.stored_type = StoredType::Error,
            ("t", _) => return None,
            _ => {}
        }
        Some(())
    })?;
    Ok(attributes)
}

/// Returns 27 for the reference `AB12`.
fn parse_column_index(reference: &str) -> Option<usize> {
    let letters = reference.bytes().take_while(u8::is_ascii_alphabetic).take(4);
    letters
        .fold(0usize, |number, letter| number * 26 + usize::from(letter.to_ascii_uppercase() - b'A') + 1)
        .checked_sub(1)
}
