//! When cells and column names are quoted.
//!
//! A row of nulls is written as bare delimiters, just like the empty rows that spreadsheets leave and that the reader
//! skips. A file that has such a row says so with the null-row marker, which other readers ignore: the first column
//! name that needs no quotes has them anyway.

use super::COMMON_DELIMITERS;
use super::headerless::resembles_value;
use super::record::{Record, UTF8_BYTE_ORDER_MARK};

/// By byte. Every common delimiter is quoted, so that no reader that guesses the delimiter can split a cell.
const NEEDS_QUOTES: [bool; 256] = {
    let mut table = [false; 256];
    table[b'"' as usize] = true;
    table[b'\r' as usize] = true;
    table[b'\n' as usize] = true;
    let mut index = 0;
    while index < COMMON_DELIMITERS.len() {
        table[COMMON_DELIMITERS[index] as usize] = true;
        index += 1;
    }
    table
};

/// Empty text needs quotes too, since an empty cell is null.
#[inline]
fn needs_quotes(text: &[u8], delimiter: u8) -> bool {
    text.first().is_none_or(u8::is_ascii_whitespace)
        || text.starts_with(UTF8_BYTE_ORDER_MARK)
        // A fold has no branch, so it is faster than `any` for text that needs no quotes.
        || text.iter().fold(false, |found, byte| found | NEEDS_QUOTES[usize::from(*byte)])
        || !NEEDS_QUOTES[usize::from(delimiter)] && text.contains(&delimiter)
}

/// Quotes keep the reader from mistaking a header such as `2026` for data.
pub fn name_needs_quotes(name: &[u8], delimiter: u8) -> bool {
    needs_quotes(name, delimiter) || resembles_value(name)
}

/// Whether the encoder would quote `header` like this for a file with a row of nulls.
pub fn has_null_row_marker(header: &Record, delimiter: u8) -> bool {
    let mut expects_marker = true;
    (0..header.cell_count()).all(|index| {
        let needs_quotes = header.get_cell(index).is_none_or(|name| name_needs_quotes(name, delimiter));
        header.is_quoted(index) == (needs_quotes || std::mem::take(&mut expects_marker))
    })
}

#[inline]
pub fn write_cell(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    if needs_quotes(text, delimiter) { write_quoted(text, out) } else { out.extend_from_slice(text) }
}

/// The extension `.tsv` names the delimiter, so the others need no quotes, which many of its readers do not remove.
pub fn write_tsv_cell(text: &[u8], out: &mut Vec<u8>) {
    let has_syntax = text.trim_ascii_start().starts_with(b"\"") || memchr::memchr3(b'\t', b'\r', b'\n', text).is_some();
    if has_syntax || text.first().is_none_or(u8::is_ascii_whitespace) || text.starts_with(UTF8_BYTE_ORDER_MARK) {
        write_quoted(text, out);
    } else {
        out.extend_from_slice(text);
    }
}

pub fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let mut start = 0;
    // Each quote ends one chunk and starts the next, which doubles it.
    for quote_offset in memchr::memchr_iter(b'"', text) {
        out.extend_from_slice(&text[start..=quote_offset]);
        start = quote_offset;
    }
    out.extend_from_slice(&text[start..]);
    out.push(b'"');
}
