//! Writes each row as an object on a line of its own.

use std::io::Write;

use encoding_rs::Encoding;

use crate::data::{Batch, JsonObjectWriter};
use crate::error::{Error, Result};
use crate::format::text::{encode_output, encode_text, get_byte_order_mark};
use crate::format::{Encoder, FileLayout};

/// The text around the objects.
pub struct Framing {
    before_first_row: &'static [u8],
    between_rows: &'static [u8],
    after_last_row: &'static [u8],
    without_rows: &'static [u8],
}

pub const LINES_FRAMING: Framing =
    Framing { before_first_row: b"", between_rows: b"\n", after_last_row: b"\n", without_rows: b"" };
pub const ARRAY_FRAMING: Framing =
    Framing { before_first_row: b"[\n", between_rows: b",\n", after_last_row: b"\n]\n", without_rows: b"[]\n" };

pub struct JsonEncoder<'a> {
    object_writer: JsonObjectWriter,
    framing: &'static Framing,
    encoding: Option<&'static Encoding>,
    output: &'a mut (dyn Write + Send),
    /// The text that is not written yet, as UTF-8.
    buffer: Vec<u8>,
    has_rows: bool,
}

impl<'a> JsonEncoder<'a> {
    pub fn new(layout: &FileLayout, framing: &'static Framing, output: &'a mut (dyn Write + Send)) -> Result<Self> {
        let encoding = layout.options.encoding;
        output.write_all(get_byte_order_mark(encoding))?;
        let object_writer = JsonObjectWriter::new(&layout.columns);
        Ok(Self { object_writer, framing, encoding, output, buffer: Vec::new(), has_rows: false })
    }

    fn write_buffer(&mut self) -> Result<()> {
        let bytes = encode_output(&self.buffer, self.encoding)
            .or_else(|| encode_with_escapes(&self.buffer, self.encoding?).map(Into::into))
            .ok_or_else(|| Error::failed("A row cannot be written in the data store's option encoding."))?;
        self.output.write_all(&bytes)?;
        self.buffer.clear();
        Ok(())
    }
}

impl Encoder for JsonEncoder<'_> {
    fn push(&mut self, batch: &Batch) -> Result<()> {
        for row in batch.rows() {
            let prefix = if self.has_rows { self.framing.between_rows } else { self.framing.before_first_row };
            self.buffer.extend_from_slice(prefix);
            self.object_writer.write_row(row, &mut self.buffer)?;
            self.has_rows = true;
        }
        self.write_buffer()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let suffix = if self.has_rows { self.framing.after_last_row } else { self.framing.without_rows };
        self.buffer.extend_from_slice(suffix);
        self.write_buffer()
    }
}

/// Replaces the characters that `encoding` lacks by `\u` escapes. They can occur only inside the strings of `json`.
fn encode_with_escapes(json: &[u8], encoding: &'static Encoding) -> Option<Vec<u8>> {
    let mut escaped = String::with_capacity(json.len());
    for character in str::from_utf8(json).ok()?.chars() {
        if character.is_ascii() || encode_text(character.encode_utf8(&mut [0; 4]), encoding).is_some() {
            escaped.push(character);
            continue;
        }
        for code_unit in character.encode_utf16(&mut [0; 2]) {
            escaped.push_str(&format!("\\u{code_unit:04x}"));
        }
    }
    Some(encode_text(&escaped, encoding)?.into_owned())
}
