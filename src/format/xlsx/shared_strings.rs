//! The table of strings that cells refer to by index. It is parsed only as far as the cells need it, and a large one
//! goes to temporary files.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use super::xml::{XmlReader, damaged_workbook_error};
use crate::error::{Error, Result};
use crate::format::compression::check_expansion;

/// For the texts, and again for their ranges. Strings are listed in the order of their first use, so those that recur
/// tend to stay in memory.
const MEMORY_BYTES: usize = 16 << 20;
const WRITE_BYTES: usize = 256 << 10;
/// The offset and the length of a text.
const RANGE_BYTES: usize = 16;

pub struct SharedStrings<'a> {
    /// None once all strings are parsed.
    xml: Option<XmlReader<'a>>,
    texts: SpillBuffer,
    ranges: SpillBuffer,
    string_count: u64,
    parsed_text: String,
    workbook_bytes: u64,
    /// The size of all texts that were returned. Many cells may refer to one long text.
    expanded_bytes: u64,
}

impl<'a> SharedStrings<'a> {
    pub fn new(xml: Option<XmlReader<'a>>, workbook_bytes: u64) -> Self {
        let (texts, ranges) = (SpillBuffer::new(MEMORY_BYTES), SpillBuffer::new(MEMORY_BYTES));
        Self { xml, texts, ranges, string_count: 0, parsed_text: String::new(), workbook_bytes, expanded_bytes: 0 }
    }

    /// Returns UTF-8.
    pub fn get_text(&mut self, index: u64) -> Result<&[u8]> {
        while self.string_count <= index {
            self.parse_next_string()?;
        }
        let range = self.ranges.read_entry(index * RANGE_BYTES as u64, RANGE_BYTES)?;
        let range = u128::from_le_bytes(range.try_into().map_err(Error::internal)?);
        let (offset, length) = ((range >> 64) as u64, range as u64);
        self.expanded_bytes += length;
        check_expansion(self.workbook_bytes, self.expanded_bytes)?;
        self.texts.read_entry(offset, length as usize)
    }

    fn parse_next_string(&mut self) -> Result<()> {
        let missing_string_error = || damaged_workbook_error("a cell refers to a missing text");
        let xml = self.xml.as_mut().ok_or_else(missing_string_error)?;
        xml.reset_size_limit();
        if !xml.find_child("si")? {
            return Err(missing_string_error());
        }
        self.parsed_text.clear();
        xml.read_rich_text(&mut self.parsed_text)?;
        let offset = self.texts.append_entry(self.parsed_text.as_bytes())?;
        self.ranges.append_entry(&((u128::from(offset) << 64) | self.parsed_text.len() as u128).to_le_bytes())?;
        self.string_count += 1;
        Ok(())
    }

    pub fn verify_checksum(&mut self) -> Result<()> {
        self.xml.take().map_or(Ok(()), |mut xml| xml.verify_checksum())
    }
}

/// Append-only bytes in three consecutive regions: `head`, `file` and `tail`. No entry spans two of them.
struct SpillBuffer {
    max_head_bytes: usize,
    head: Vec<u8>,
    file: Option<File>,
    file_bytes: u64,
    /// Not written to `file` yet.
    tail: Vec<u8>,
    /// The entry that was last read from `file`.
    entry: Vec<u8>,
}

impl SpillBuffer {
    fn new(max_head_bytes: usize) -> Self {
        Self { max_head_bytes, head: Vec::new(), file: None, file_bytes: 0, tail: Vec::new(), entry: Vec::new() }
    }

    /// Returns the offset of the entry.
    fn append_entry(&mut self, bytes: &[u8]) -> Result<u64> {
        let offset = (self.head.len() + self.tail.len()) as u64 + self.file_bytes;
        if offset == self.head.len() as u64 && self.head.len() + bytes.len() <= self.max_head_bytes {
            self.head.extend_from_slice(bytes);
            return Ok(offset);
        }
        self.tail.extend_from_slice(bytes);
        if self.tail.len() >= WRITE_BYTES {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
            self.file.insert(file).write_all(&self.tail)?;
            self.file_bytes += self.tail.len() as u64;
            self.tail.clear();
        }
        Ok(offset)
    }

    fn read_entry(&mut self, offset: u64, length: usize) -> Result<&[u8]> {
        let Some(file_offset) = offset.checked_sub(self.head.len() as u64) else {
            return Ok(&self.head[offset as usize..][..length]);
        };
        match &self.file {
            Some(file) if file_offset < self.file_bytes => {
                self.entry.resize(length, 0);
                file.read_exact_at(&mut self.entry, file_offset)?;
                Ok(&self.entry)
            }
            _ => Ok(&self.tail[(file_offset - self.file_bytes) as usize..][..length]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_to_one_text_count_towards_the_expansion_limit() {
        let xml = format!("<sst><si><t>{}</t></si></sst>", "x".repeat(1 << 20));
        let mut strings = SharedStrings::new(Some(XmlReader::new(Box::new(xml.as_bytes())).unwrap()), 5_000);
        for _ in 0..crate::limits::MAX_UNGUARDED_EXPANSION_BYTES >> 20 {
            assert_eq!(strings.get_text(0).unwrap().len(), 1 << 20);
        }
        assert!(matches!(strings.get_text(0), Err(Error::LimitExceeded(_))));
    }

    #[test]
    fn entries_are_read_back_from_every_region() {
        let mut buffer = SpillBuffer::new(5_000);
        let entries: Vec<_> = (0..1_000).map(|number| vec![number as u8; number * 7 % 1_500]).collect();
        let offsets: Vec<_> = entries.iter().map(|entry| buffer.append_entry(entry).unwrap()).collect();
        assert!(!buffer.head.is_empty() && buffer.file_bytes > 0 && !buffer.tail.is_empty());
        for (entry, offset) in entries.iter().zip(offsets) {
            assert_eq!(buffer.read_entry(offset, entry.len()).unwrap(), entry);
        }
    }
}
