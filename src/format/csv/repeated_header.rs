//! Recognizes the header of another file, where several have been concatenated.

use super::record::{Record, UTF8_BYTE_ORDER_MARK};

#[derive(Clone, Copy, PartialEq)]
pub enum HeaderMatch {
    SameOrder,
    /// The row has most of the header's names, in another order or beside others. The rows below it would be read into
    /// the wrong columns.
    OtherColumns,
}

pub struct RepeatedHeaderDetector {
    /// One for each cell of the header, the blank ones included.
    names: Vec<Vec<u8>>,
    /// Untrimmed, and whether it is quoted.
    first_cell: (Vec<u8>, bool),
}

impl RepeatedHeaderDetector {
    pub fn new(header: &Record) -> Self {
        let names = (0..header.cell_count()).map(|index| header.get_trimmed_cell(index).to_vec()).collect();
        let (text, is_quoted) = get_first_cell(header);
        Self { names, first_cell: (text.to_vec(), is_quoted) }
    }

    /// Runs for every row, and nearly always returns after its first cell.
    #[inline]
    pub fn match_row(&self, row: &Record) -> Option<HeaderMatch> {
        let (untrimmed_cell, is_quoted) = get_first_cell(row);
        let first_cell = untrimmed_cell.trim_ascii();
        if row.cell_count() != self.names.len() || !self.names.iter().any(|name| name.eq_ignore_ascii_case(first_cell))
        {
            return None;
        }
        // A single cell may equal its column's name by chance, so it must be identical. The encoder quotes such a
        // value.
        if self.names.len() == 1 {
            let is_identical = untrimmed_cell == self.first_cell.0 && is_quoted == self.first_cell.1;
            return is_identical.then_some(HeaderMatch::SameOrder);
        }
        let get_cell = |index| if index == 0 { first_cell } else { row.get_trimmed_cell(index) };
        let has_name = |name: &Vec<u8>| (0..row.cell_count()).any(|index| name.eq_ignore_ascii_case(get_cell(index)));
        if self.names.iter().enumerate().all(|(index, name)| name.eq_ignore_ascii_case(get_cell(index))) {
            Some(HeaderMatch::SameOrder)
        } else {
            let shared_count = self.names.iter().filter(|name| !name.is_empty() && has_name(name)).count();
            (2 * shared_count > self.names.len()).then_some(HeaderMatch::OtherColumns)
        }
    }
}

/// Also returns whether it is quoted. A byte-order mark before it is removed, and so are the quotes that this hid from
/// the parser.
#[inline]
fn get_first_cell(row: &Record) -> (&[u8], bool) {
    let cell = row.get_cell(0).unwrap_or_default();
    match cell.strip_prefix(UTF8_BYTE_ORDER_MARK).filter(|_| !row.is_quoted(0)) {
        None => (cell, row.is_quoted(0)),
        Some([b'"', name @ .., b'"']) => (name, true),
        Some(name) => (name, false),
    }
}
