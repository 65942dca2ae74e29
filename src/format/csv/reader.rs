//! Reads the header of a file, and then its rows.

use std::io::Read;

use super::dialect::{Dialect, detect_dialect};
use super::header::{Header, RowRules};
use super::record::{Record, Syntax};
use crate::data::{Cell, Column, CurrencyDetector, DataType, TextParseOptions};
use crate::error::Result;
use crate::format::FormatOptions;
use crate::format::text::{TextInput, line_error};

/// The rows in which the currency sign and the decimal comma of a column are detected, as far as they are buffered.
const NOTATION_SAMPLE_ROW_COUNT: usize = 1_000;

struct RecordParser<'a> {
    input: TextInput<'a>,
    syntax: Syntax,
    /// The current record.
    record: Record,
}

impl RecordParser<'_> {
    /// Skips the title rows. Afterwards the header is the current record. A blank file has no columns.
    fn read_header(&mut self, dialect: &Dialect) -> Result<Header> {
        while self.read_record()? {
            if self.record.line >= dialect.header_line && !self.record.is_blank() {
                return Header::parse(&self.record, self.record.has_unnamed_index_column());
            }
        }
        Ok(Header::default())
    }

    /// Consumes no input. If all sampled rows are blank, the first record determines the number of columns.
    fn generate_header(&mut self, dialect: &Dialect) -> Result<Header> {
        let has_record = self.parse_buffered_record()? != Some(0);
        let column_count = match dialect.column_count {
            0 if has_record => self.record.cell_count(),
            column_count => column_count,
        };
        Header::generate(column_count, self.input.line())
    }

    #[inline]
    fn parse_buffered_record(&mut self) -> Result<Option<usize>> {
        self.record.parse(self.input.buffered(), self.input.is_eof(), self.input.line(), self.syntax)
    }

    /// Returns false at the end of the file.
    fn read_record(&mut self) -> Result<bool> {
        loop {
            match self.parse_buffered_record()? {
                Some(0) => return Ok(false),
                Some(length) => return self.input.consume(length, self.record.line_break_count).map(|_| true),
                None => self.input.fill_buffer()?,
            }
        }
    }
}

pub struct CsvReader<'a> {
    parser: RecordParser<'a>,
    rules: RowRules,
    text_options: TextParseOptions,
}

impl<'a> CsvReader<'a> {
    /// Reads up to the end of the header.
    pub fn new(input: &'a mut dyn Read, options: &FormatOptions) -> Result<Self> {
        let mut input = TextInput::new(input, options)?;
        if let Some(header_line) = options.header_line {
            skip_to_line(&mut input, header_line.get().into())?;
        }
        let dialect = detect_dialect(&input, options)?;
        let mut parser = RecordParser { input, syntax: dialect.syntax, record: Record::default() };
        let header =
            if options.has_header() { parser.read_header(&dialect)? } else { parser.generate_header(&dialect)? };
        let rules = RowRules::for_csv(header, &parser.record, &dialect, options);
        Ok(Self { parser, rules, text_options: options.to_text_options(dialect.syntax.delimiter) })
    }

    /// Advances to the next row and returns its line. Call `validate_row` before using it.
    pub fn read_row(&mut self) -> Result<Option<u64>> {
        while self.parser.read_record()? {
            if self.rules.accept_record(&self.parser.record)? {
                return Ok(Some(self.parser.record.line));
            }
        }
        Ok(None)
    }

    /// Fails if the current row does not match the header. The following rows can still be read.
    pub fn validate_row(&self) -> Result<()> {
        self.rules.validate_row(&self.parser.record)
    }

    /// Whether the header is one unquoted name that another delimiter would split. Call it before the first row is read.
    pub fn has_unsplit_header(&self) -> bool {
        matches!(self.get_column_names(), [name] if name.contains([',', ';'])) && !self.parser.record.is_quoted(0)
    }

    pub fn get_column_names(&self) -> &[String] {
        &self.rules.header.names
    }

    /// Call it before the first row is read.
    pub fn list_columns(&self) -> Vec<Column> {
        let (currencies, decimal_commas) = (self.detect_currencies(), self.detect_decimal_commas());
        let build_column = |(index, name): (usize, &String)| Column {
            text_options: Some(TextParseOptions {
                currency_sign: currencies[index].get_shared_sign(),
                is_point_ambiguous: self.text_options.is_point_ambiguous || decimal_commas[index],
                ..self.text_options
            }),
            native_type: "text".into(),
            ..Column::new(name, DataType::TEXT)
        };
        self.get_column_names().iter().enumerate().map(build_column).collect()
    }

    /// Returns a detector for each column.
    fn detect_currencies(&self) -> Vec<CurrencyDetector> {
        let mut detectors = vec![CurrencyDetector::default(); self.get_column_names().len()];
        if CurrencyDetector::may_contain_currency_sign(self.parser.input.buffered()) {
            self.visit_sample_cells(|index, cell| detectors[index].add_cell(cell));
        }
        detectors
    }

    /// Returns for each column whether it has an amount such as `12,50`, beside which `1.234` may mean 1234.
    fn detect_decimal_commas(&self) -> Vec<bool> {
        let mut decimal_commas = vec![false; self.get_column_names().len()];
        let is_decided = self.text_options.decimal_comma.is_some() || self.text_options.is_point_ambiguous;
        // If the comma is the delimiter, only a quoted cell can contain one.
        let required_byte = if self.parser.syntax.delimiter == b',' { b'"' } else { b',' };
        if !is_decided && self.parser.input.buffered().contains(&required_byte) {
            self.visit_sample_cells(|index, cell| decimal_commas[index] |= has_decimal_comma(cell));
        }
        decimal_commas
    }

    /// Calls `visit` with the column index and the trimmed text of each cell of the first rows. Consumes no input.
    fn visit_sample_cells(&self, mut visit: impl FnMut(usize, &[u8])) {
        let RecordParser { input, syntax, .. } = &self.parser;
        let mut unparsed = input.buffered();
        let mut record = Record::default();
        for _ in 0..NOTATION_SAMPLE_ROW_COUNT {
            let Ok(Some(length @ 1..)) = record.parse(unparsed, input.is_eof(), input.line(), *syntax) else { break };
            unparsed = &unparsed[length..];
            for (column_index, cell_index) in self.rules.header.cell_indices.iter().enumerate() {
                visit(column_index, record.get_trimmed_cell(*cell_index));
            }
        }
    }

    /// Returns the current row's UTF-8 text in a column, or None if it is null.
    #[inline]
    pub fn get_text(&self, column_index: usize) -> Option<&[u8]> {
        self.parser.record.get_cell(self.rules.header.cell_indices[column_index])
    }

    #[inline]
    pub fn get_cell(&self, column_index: usize) -> Cell<'_> {
        self.get_text(column_index).map_or(Cell::Null, Cell::Bytes)
    }
}

/// Also refills the buffer, so that the dialect is detected from a full sample.
fn skip_to_line(input: &mut TextInput<'_>, line: u64) -> Result<()> {
    while input.line() < line && input.read_line()?.is_some() {}
    if !input.is_eof() {
        input.fill_buffer()?;
    }
    if input.buffered().is_empty() {
        return Err(line_error(line, "is past the end of the file. Correct the option headerLine."));
    }
    Ok(())
}

/// Whether `cell` has no letter, and one comma between a digit and its last two digits.
fn has_decimal_comma(cell: &[u8]) -> bool {
    let Some(comma_index) = cell.iter().position(|byte| *byte == b',') else { return false };
    let [b',', b'0'..=b'9', b'0'..=b'9', suffix @ ..] = &cell[comma_index..] else { return false };
    cell[..comma_index].last().is_some_and(u8::is_ascii_digit)
        && !suffix.iter().any(u8::is_ascii_digit)
        && !cell.iter().any(u8::is_ascii_alphabetic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_comma_makes_the_point_ambiguous_in_its_column() {
        for text in [
            "total,rate,sizes\n1.234,1.234,1.234\n\"1.234,56-\",\"1,234.5\",\"10,20,30\"\n",
            "total\trate\tsizes\n1.234\t1.234\t1.234\n12,50\t1.5\tS\n",
        ] {
            let (mut input, options) = (text.as_bytes(), FormatOptions::default());
            let columns = CsvReader::new(&mut input, &options).unwrap().list_columns();
            let actual: Vec<_> = columns.iter().map(|column| column.text_options.unwrap().is_point_ambiguous).collect();
            assert_eq!(actual, [true, false, false], "{text}");
        }
    }
}
