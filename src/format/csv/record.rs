//! Splits one record into cells. The `csv` crate cannot do this: it distinguishes neither `""` from an empty cell nor
//! an unclosed quote from the end of the file.

use std::ops::Range;

use crate::error::Result;
use crate::format::text::{count_line_breaks, find_line_end, line_error};

pub const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Copy)]
pub struct Syntax {
    pub delimiter: u8,
    /// A space follows each delimiter, and is not part of the cell.
    pub skips_initial_space: bool,
}

/// The cells of one record. Its buffers are reused for the next.
#[derive(Clone, Default)]
pub struct Record {
    /// The unquoted text of all cells.
    text: Vec<u8>,
    /// Ranges of `text`. None for a null cell, which is empty and unquoted.
    cells: Vec<Option<Range<usize>>>,
    /// The indices of the quoted cells, in ascending order.
    quoted_cells: Vec<usize>,
    /// Whether a space follows some delimiter.
    pub has_space_after_delimiter: bool,
    /// Whether unquoted text directly follows some delimiter.
    pub has_text_after_delimiter: bool,
    /// The line on which it starts.
    pub line: u64,
    /// Includes the line break that ends it.
    pub line_break_count: u64,
}

impl Record {
    /// Parses the record at the start of `input`, and returns its length: 0 at the end of the file, and None if more
    /// input is needed.
    pub fn parse(&mut self, input: &[u8], is_eof: bool, line: u64, syntax: Syntax) -> Result<Option<usize>> {
        self.reset(line);
        let delimiter = syntax.delimiter;
        let skip_spaces = |offset: usize| {
            offset + input[offset..].iter().take_while(|byte| **byte == b' ' && delimiter != b' ').count()
        };
        let mut offset = 0;
        loop {
            let text_start = self.text.len();
            let content_offset = skip_spaces(offset);
            if input.get(content_offset) == Some(&b'"') {
                let end_offset = match self.append_quoted_text(input, content_offset + 1) {
                    Some(end_offset) => end_offset,
                    None if !is_eof => return Ok(None),
                    None => {
                        return Err(line_error(line, "opens a quote that is never closed. Close it, or remove it."));
                    }
                };
                self.quoted_cells.push(self.cells.len());
                self.cells.push(Some(text_start..self.text.len()));
                self.line_break_count += count_line_breaks(&input[content_offset..end_offset]);
                offset = skip_spaces(end_offset);
            } else {
                offset += usize::from(syntax.skips_initial_space && content_offset > offset && !self.cells.is_empty());
                let length = memchr::memchr3(delimiter, b'\n', b'\r', &input[offset..]).unwrap_or(input.len() - offset);
                self.text.extend_from_slice(&input[offset..offset + length]);
                self.cells.push((length > 0).then_some(text_start..text_start + length));
                offset += length;
            }
            match input.get(offset) {
                None | Some(b'\n' | b'\r') => return Ok(find_line_end(input, offset, is_eof)),
                Some(byte) if *byte == delimiter => offset += 1,
                Some(_) => {
                    let predicate = "has text after a closing quote. Write a quote inside quotes twice, or set the \
                                     option delimiter if another character separates the cells.";
                    return Err(line_error(line, predicate));
                }
            }
            self.has_space_after_delimiter |= input.get(offset) == Some(&b' ');
            self.has_text_after_delimiter |= !matches!(input.get(offset), None | Some(b' ' | b'"' | b'\n' | b'\r'));
        }
    }

    #[inline]
    pub fn reset(&mut self, line: u64) {
        self.text.clear();
        self.cells.clear();
        self.quoted_cells.clear();
        self.has_space_after_delimiter = false;
        self.has_text_after_delimiter = false;
        self.line = line;
        self.line_break_count = 1;
    }

    /// Appends a cell of a sheet. Empty `text` is null.
    #[inline]
    pub fn push_cell(&mut self, text: &[u8], is_quoted: bool) {
        if is_quoted {
            self.quoted_cells.push(self.cells.len());
        }
        let start = self.text.len();
        self.text.extend_from_slice(text);
        self.cells.push((!text.is_empty()).then_some(start..self.text.len()));
    }

    /// Appends null cells until there are `cell_count`.
    #[inline]
    pub fn pad_cells(&mut self, cell_count: usize) {
        self.cells.resize(cell_count.max(self.cells.len()), None);
    }

    /// The size of the text of all cells.
    pub fn count_bytes(&self) -> usize {
        self.text.len()
    }

    /// `offset` is after an opening quote. Returns the offset after the closing quote, if `input` has it.
    fn append_quoted_text(&mut self, input: &[u8], mut offset: usize) -> Option<usize> {
        loop {
            let quote_offset = offset + memchr::memchr(b'"', &input[offset..])?;
            self.text.extend_from_slice(&input[offset..quote_offset]);
            if input.get(quote_offset + 1) != Some(&b'"') {
                return Some(quote_offset + 1);
            }
            self.text.push(b'"');
            offset = quote_offset + 2;
        }
    }

    pub fn cell_count(&self) -> usize {
        self.cells.len()
    }

    /// Returns None for a null cell, and past the last cell.
    #[inline]
    pub fn get_cell(&self, index: usize) -> Option<&[u8]> {
        Some(&self.text[self.cells.get(index)?.clone()?])
    }

    pub fn get_trimmed_cell(&self, index: usize) -> &[u8] {
        self.get_cell(index).unwrap_or_default().trim_ascii()
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        self.quoted_cells.binary_search(&index).is_ok()
    }

    /// The trimmed cells that are not empty.
    pub fn non_blank_cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.cell_count()).map(|index| self.get_trimmed_cell(index)).filter(|cell| !cell.is_empty())
    }

    /// Whether only the first cell is blank, as in the header of a data frame whose index has no name.
    pub fn has_unnamed_index_column(&self) -> bool {
        self.cell_count() > 1
            && self.get_trimmed_cell(0).is_empty()
            && self.non_blank_cells().count() + 1 == self.cell_count()
    }

    /// Whether it starts with a byte-order mark outside quotes, as the first line of a file may.
    #[inline]
    pub fn has_byte_order_mark(&self) -> bool {
        self.get_cell(0).is_some_and(|cell| cell.starts_with(UTF8_BYTE_ORDER_MARK)) && !self.is_quoted(0)
    }

    /// Whether it consists of delimiters and whitespace only.
    pub fn is_blank(&self) -> bool {
        self.quoted_cells.is_empty() && self.text.trim_ascii().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNTAX: Syntax = Syntax { delimiter: b',', skips_initial_space: false };

    #[test]
    fn null_empty_and_quoted_cells_differ() {
        let input = b",\"\",\"a\"\"\r\nb\", c\r\nnext";
        let mut record = Record::default();
        assert_eq!(record.parse(input, true, 1, SYNTAX).unwrap(), Some(input.len() - 4));
        let cells: Vec<_> = (0..record.cell_count()).map(|index| record.get_cell(index)).collect();
        assert_eq!(cells, [None, Some(&b""[..]), Some(&b"a\"\r\nb"[..]), Some(&b" c"[..])]);
        assert_eq!(record.line_break_count, 2);
    }

    #[test]
    fn every_prefix_of_a_record_asks_for_more_input() {
        let input = b"a,\"b\"\"\n\",c\r\n";
        for length in 0..input.len() {
            assert_eq!(Record::default().parse(&input[..length], false, 1, SYNTAX).unwrap(), None, "{length}");
        }
    }
}
