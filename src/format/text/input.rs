//! A buffered reader that decodes to UTF-8, counts lines, and holds little more than one record.

use std::io::Read;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::validation::{check_record_size, line_error};
use crate::error::{Error, Result};
use crate::format::FormatOptions;

pub const READ_BYTES: u64 = 256 << 10;

pub struct TextInput<'a> {
    decoder: DecodeReaderBytes<&'a mut dyn Read, Vec<u8>>,
    /// The decoder of a legacy encoding emits U+FFFD for bytes that are invalid in it.
    is_legacy_encoding: bool,
    buffer: Vec<u8>,
    /// The length of the consumed prefix of `buffer`.
    consumed_length: usize,
    is_eof: bool,
    line: u64,
}

impl<'a> TextInput<'a> {
    pub fn new(input: &'a mut dyn Read, options: &FormatOptions) -> Result<Self> {
        let mut builder = DecodeReaderBytesBuilder::new();
        builder.encoding(options.encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        let mut input = Self {
            decoder: builder.build(input),
            is_legacy_encoding: options.encoding.is_some_and(|label| label.output_encoding() != encoding_rs::UTF_8),
            buffer: Vec::new(),
            consumed_length: 0,
            is_eof: false,
            line: 1,
        };
        input.fill_buffer()?;
        match input.buffered() {
            // UTF-16 without a byte-order mark.
            [0, ..] | [_, 0, ..] => Err(encoding_error(1)),
            // The signatures of ZIP and of compound files.
            [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => Err(Error::invalid_input(
                "The file is a workbook or a ZIP archive, and is not text. Read a workbook as .xlsx, and extract an \
                 archive.",
            )),
            // The signatures of gzip and Zstandard.
            [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => Err(Error::invalid_input(
                "The file is compressed, and is not text. End its name in .gz or .zst, or upload it with the header \
                 Content-Encoding.",
            )),
            _ => Ok(input),
        }
    }

    /// The bytes that have been read and not consumed. They are not validated as UTF-8 yet.
    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.consumed_length..]
    }

    /// Whether `buffered` reaches the end of the file.
    #[inline]
    pub fn is_eof(&self) -> bool {
        self.is_eof
    }

    /// The line on which `buffered` starts, counted from 1.
    #[inline]
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Reads more input. Call it when `buffered` ends inside its first record.
    pub fn fill_buffer(&mut self) -> Result<()> {
        // The record's line break does not count.
        check_record_size(self.buffered().len().saturating_sub(2), self.line)?;
        self.buffer.drain(..std::mem::take(&mut self.consumed_length));
        let read_count = (&mut self.decoder).take(READ_BYTES).read_to_end(&mut self.buffer)?;
        self.is_eof = (read_count as u64) < READ_BYTES;
        Ok(())
    }

    /// Consumes and returns `length` bytes, which contain `line_break_count` line breaks.
    pub fn consume(&mut self, length: usize, line_break_count: u64) -> Result<&str> {
        let bytes = &self.buffer[self.consumed_length..self.consumed_length + length];
        let first_line = self.line;
        check_record_size(bytes.trim_ascii_end().len(), first_line)?;
        self.consumed_length += length;
        self.line += line_break_count;
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) if !(self.is_legacy_encoding && text.contains('\u{FFFD}')) => Ok(text),
            _ => Err(encoding_error(first_line)),
        }
    }

    /// Consumes and returns the next line, with its line break.
    pub fn read_line(&mut self) -> Result<Option<&str>> {
        loop {
            let buffered = self.buffered();
            let text_end = memchr::memchr2(b'\n', b'\r', buffered).unwrap_or(buffered.len());
            match find_line_end(buffered, text_end, self.is_eof) {
                Some(0) => return Ok(None),
                Some(length) => return self.consume(length, 1).map(Some),
                None => self.fill_buffer()?,
            }
        }
    }
}

/// Returns the offset after the line break at `offset`, or None if that depends on input that is not in `text` yet.
#[inline]
pub fn find_line_end(text: &[u8], offset: usize, is_eof: bool) -> Option<usize> {
    match &text[offset..] {
        [b'\r', b'\n', ..] => Some(offset + 2),
        [] | [b'\r'] => is_eof.then_some(text.len()),
        _ => Some(offset + 1),
    }
}

/// Counts LF, CRLF and CR.
pub fn count_line_breaks(text: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', text).filter(|offset| !text[*offset..].starts_with(b"\r\n")).count() as u64
}

fn encoding_error(line: u64) -> Error {
    line_error(
        line,
        "is not text in the expected encoding, which is UTF-8 by default. Save the file as UTF-8, or set the option \
         encoding, for example to \"windows-1252\" or \"utf-16le\".",
    )
}
