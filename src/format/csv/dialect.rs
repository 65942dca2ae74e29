//! Detects the delimiter and the header line from the first rows of a file.

use std::cmp::Reverse;

use super::COMMON_DELIMITERS;
use super::headerless::find_data_column;
use super::record::{Record, Syntax};
use crate::error::Result;
use crate::format::FormatOptions;
use crate::format::text::{TextInput, line_error};

pub const SAMPLE_ROW_COUNT: usize = 50;
const MAX_TITLE_ROWS: usize = 10;

/// One way to parse a file.
pub struct Dialect {
    pub syntax: Syntax,
    pub header_line: u64,
    /// The number of cells in the header or, without a header, in most rows. 0 if the sample is empty.
    pub column_count: usize,
    /// Every row ends in a delimiter that the header lacks.
    pub has_trailing_delimiter: bool,
    /// The percentage of the sampled rows that have `column_count` cells.
    match_percent: usize,
}

/// Inspects what `input` has buffered. With the option `headerLine`, that must start at the header.
pub fn detect_dialect(input: &TextInput<'_>, options: &FormatOptions) -> Result<Dialect> {
    let dialect = choose_delimiter(input, options)?;
    if options.header.is_none() && options.header_line.is_none() {
        reject_data_as_header(input, &dialect)?;
    }
    Ok(dialect)
}

fn choose_delimiter(input: &TextInput<'_>, options: &FormatOptions) -> Result<Dialect> {
    let evaluate = |delimiter| Dialect::from_sample(&read_sample(input, delimiter), delimiter, input.line(), options);
    if let Some(delimiter) = options.delimiter {
        return Ok(evaluate(delimiter));
    }
    // The sort is stable, so the comma wins if no delimiter splits the header.
    let mut candidates = COMMON_DELIMITERS.map(evaluate);
    candidates.sort_by_key(|candidate| Reverse(candidate.get_score()));
    let [best, second, ..] = candidates;
    if best.get_score().is_some() && best.get_score() == second.get_score() {
        let predicate = format!(
            "may be separated by {:?} or by {:?}. Set the option delimiter.",
            char::from(best.syntax.delimiter),
            char::from(second.syntax.delimiter)
        );
        return Err(line_error(best.header_line, predicate));
    }
    Ok(best)
}

fn reject_data_as_header(input: &TextInput<'_>, dialect: &Dialect) -> Result<()> {
    let mut rows = read_sample(input, dialect.syntax.delimiter);
    rows.retain(|row| row.line >= dialect.header_line);
    check_header_is_not_data(&rows)
}

/// `rows` start with the header.
pub fn check_header_is_not_data(rows: &[Record]) -> Result<()> {
    let Some(index) = rows.split_first().and_then(|(header, body)| find_data_column(header, body)) else {
        return Ok(());
    };
    let predicate = format!(
        "has a value in column {}, not a name, so the file seems to have no header. Set the option header to false to \
         name the columns column1, column2 and so on, or to true if this line is the header.",
        index + 1
    );
    Err(line_error(rows[0].line, predicate))
}

/// Returns the first rows that are not blank, as far as they can be parsed with `delimiter`.
fn read_sample(input: &TextInput<'_>, delimiter: u8) -> Vec<Record> {
    let syntax = Syntax { delimiter, skips_initial_space: false };
    let mut unparsed = input.buffered();
    let mut line = input.line();
    let mut record = Record::default();
    let mut rows = Vec::new();
    while rows.len() < SAMPLE_ROW_COUNT
        && let Ok(Some(length @ 1..)) = record.parse(unparsed, input.is_eof(), line, syntax)
    {
        unparsed = &unparsed[length..];
        line += record.line_break_count;
        if !record.is_blank() {
            rows.push(record.clone());
        }
    }
    rows
}

impl Dialect {
    fn from_sample(rows: &[Record], delimiter: u8, first_line: u64, options: &FormatOptions) -> Self {
        let may_have_titles = options.has_header() && options.header_line.is_none();
        let table = if may_have_titles { &rows[count_title_rows(rows)..] } else { rows };
        let Some((header, body)) = table.split_first() else {
            return Self {
                syntax: Syntax { delimiter, skips_initial_space: false },
                header_line: first_line,
                column_count: 0,
                has_trailing_delimiter: false,
                match_percent: 0,
            };
        };
        let column_count = if options.has_header() { header.cell_count() } else { find_most_common_cell_count(table) };
        let ends_in_delimiter =
            |row: &Record| row.cell_count() == column_count + 1 && row.get_cell(column_count).is_none();
        let has_trailing_delimiter = body.len() > 1 && column_count > 1 && body.iter().all(ends_in_delimiter);
        let match_count = if has_trailing_delimiter { body.len() } else { count_rows_with(body, column_count) };
        // The wrong delimiter cuts a quoted name in two.
        let has_unbalanced_quotes =
            header.non_blank_cells().any(|name| memchr::memchr_iter(b'"', name).count() % 2 == 1);
        let skips_initial_space =
            header.has_space_after_delimiter && !table.iter().any(|row| row.has_text_after_delimiter);
        Self {
            syntax: Syntax { delimiter, skips_initial_space },
            header_line: header.line,
            column_count,
            has_trailing_delimiter,
            match_percent: if has_unbalanced_quotes { 0 } else { 100 * (match_count + 1) / (body.len() + 1) },
        }
    }

    /// A higher score is more plausible: more matching rows, then an earlier header, then more columns. None if the
    /// delimiter does not occur in the header.
    fn get_score(&self) -> Option<(usize, Reverse<u64>, usize)> {
        (self.column_count > 1).then_some((self.match_percent, Reverse(self.header_line), self.column_count))
    }
}

fn count_rows_with(rows: &[Record], cell_count: usize) -> usize {
    rows.iter().filter(|row| row.cell_count() == cell_count).count()
}

/// Of equally common counts, returns the one that occurs first.
fn find_most_common_cell_count(rows: &[Record]) -> usize {
    rows.iter().rev().map(Record::cell_count).max_by_key(|cell_count| count_rows_with(rows, *cell_count)).unwrap_or(0)
}

fn has_blank_line_between(row: &Record, next_row: &Record) -> bool {
    next_row.line > row.line + row.line_break_count
}

/// Returns how many rows precede the header. If in doubt it returns 0, so that a row is rejected and never dropped.
pub fn count_title_rows(rows: &[Record]) -> usize {
    let title_count =
        rows.windows(2).take(MAX_TITLE_ROWS).take_while(|pair| resembles_title(&pair[0], &pair[1])).count();
    let ([.., last_title], [header, body @ ..]) = rows.split_at(title_count) else { return 0 };
    let is_number = |cell: &[u8]| cell.iter().all(|byte| byte.is_ascii_digit() || b"+-.,/: ".contains(byte));
    let name_count = header.non_blank_cells().count();
    if name_count < 2 || header.non_blank_cells().any(is_number) {
        return 0;
    }
    if has_blank_line_between(last_title, header) || last_title.cell_count() == header.cell_count() {
        return title_count;
    }
    // A file of one column may hold text with a delimiter, such as "Smith, John", so two columns need more evidence.
    let match_count = count_rows_with(body, header.cell_count());
    let is_table = match name_count {
        2 => match_count == body.len() && !header.has_space_after_delimiter,
        _ => 2 * match_count > body.len(),
    };
    if is_table && match_count >= title_count.min(2) { title_count } else { 0 }
}

fn resembles_title(row: &Record, next_row: &Record) -> bool {
    let value_count = row.non_blank_cells().count();
    let is_separate = has_blank_line_between(row, next_row) && value_count < next_row.non_blank_cells().count();
    !row.has_unnamed_index_column() && (value_count <= 1 || is_separate)
}
