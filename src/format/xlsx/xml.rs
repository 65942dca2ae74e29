//! Walks the XML of one part of a workbook, in bounded memory. Namespaces are ignored.

use std::fmt::Display;
use std::io::{self, BufReader, Read, Take};

use quick_xml::escape::{resolve_xml_entity, unescape};
use quick_xml::events::{BytesStart, Event};

use crate::error::{Error, Result};
use crate::format::compression::find_input_error;
use crate::limits::MAX_WORKBOOK_XML_BYTES;

const BUFFER_BYTES: usize = 64 << 10;
/// The parser keeps the name of each open element.
const MAX_SKIPPED_DEPTH: usize = 100;

pub fn damaged_workbook_error(reason: impl Display) -> Error {
    Error::invalid_input(format!("The workbook is damaged or truncated ({reason}). Save or copy it again."))
}

pub fn map_io_error(error: &io::Error) -> Error {
    find_input_error(error).unwrap_or_else(|| damaged_workbook_error(error))
}

/// After `read_child` has returned an element, that element must be consumed: by `read_child` until it returns None, by
/// `read_text` or by `skip_element`.
pub struct XmlReader<'a> {
    parser: quick_xml::Reader<BufReader<Take<Box<dyn Read + 'a>>>>,
    buffer: Vec<u8>,
}

impl<'a> XmlReader<'a> {
    /// Enters the root element.
    pub fn new(input: Box<dyn Read + 'a>) -> Result<Self> {
        let input = BufReader::with_capacity(BUFFER_BYTES, input.take(MAX_WORKBOOK_XML_BYTES));
        let mut parser = quick_xml::Reader::from_reader(input);
        parser.config_mut().expand_empty_elements = true;
        let mut reader = Self { parser, buffer: Vec::new() };
        reader.read_child(|_, _| Ok(()))?;
        Ok(reader)
    }

    /// Allows another `MAX_WORKBOOK_XML_BYTES` to be read.
    pub fn reset_size_limit(&mut self) {
        self.parser.get_mut().get_mut().set_limit(MAX_WORKBOOK_XML_BYTES);
    }

    #[inline]
    fn read_event(&mut self) -> Result<Event<'_>> {
        self.buffer.clear();
        let error = match self.parser.read_event_into(&mut self.buffer) {
            Ok(Event::Eof) => None,
            Ok(event) => return Ok(event),
            Err(error) => Some(error),
        };
        Err(match error {
            _ if self.parser.get_mut().get_ref().limit() == 0 => Error::LimitExceeded(format!(
                "A row, a text or the styles of the workbook exceed the limit of {} MiB of XML.",
                MAX_WORKBOOK_XML_BYTES >> 20
            )),
            Some(quick_xml::Error::Io(error)) => map_io_error(&error),
            // The parser's message may quote the file.
            _ => damaged_workbook_error("its XML is malformed"),
        })
    }

    /// Enters the next child of the current element, and calls `parse` with its local name and its start tag. Returns
    /// None once it has left the current element.
    #[inline]
    pub fn read_child<T>(&mut self, parse: impl FnOnce(&str, &BytesStart<'_>) -> Result<T>) -> Result<Option<T>> {
        loop {
            match self.read_event()? {
                Event::Start(tag) => return parse(tag.local_name().into_inner(), &tag).map(Some),
                Event::End(_) => return Ok(None),
                _ => {}
            }
        }
    }

    /// Enters the next child that is named `name`. Returns false once it has left the current element.
    pub fn find_child(&mut self, name: &str) -> Result<bool> {
        while let Some(is_match) = self.read_child(|child_name, _| Ok(child_name == name))? {
            if is_match {
                return Ok(true);
            }
            self.skip_element()?;
        }
        Ok(false)
    }

    /// Calls `visit` with the start tag of each child that is named `name`, and leaves the current element.
    pub fn visit_children(&mut self, name: &str, visit: &mut dyn FnMut(&BytesStart<'_>) -> Result<()>) -> Result<()> {
        while self.read_child(|child_name, tag| if child_name == name { visit(tag) } else { Ok(()) })?.is_some() {
            self.skip_element()?;
        }
        Ok(())
    }

    /// Leaves the current element.
    pub fn skip_element(&mut self) -> Result<()> {
        let mut depth = 1;
        while depth > 0 {
            match self.read_event()? {
                Event::Start(_) if depth == MAX_SKIPPED_DEPTH => {
                    return Err(damaged_workbook_error("its XML is too deep"));
                }
                Event::Start(_) => depth += 1,
                Event::End(_) => depth -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    /// Appends the text of the current element, and leaves it.
    #[inline]
    pub fn read_text(&mut self, out: &mut String) -> Result<()> {
        loop {
            match self.read_event()? {
                Event::Text(text) => out.push_str(&text.xml10_content()),
                Event::CData(text) => out.push_str(&text.xml10_content()),
                Event::GeneralRef(reference) => match (reference.resolve_char_ref(), resolve_xml_entity(&reference)) {
                    (Ok(Some(character)), _) => out.push(character),
                    (_, Some(text)) => out.push_str(text),
                    _ => return Err(damaged_workbook_error("its XML has an unknown entity")),
                },
                Event::Start(_) => return Err(damaged_workbook_error("a text has an element")),
                Event::End(_) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Appends the runs of a shared or inline string, without its phonetic guide, and leaves the current element.
    pub fn read_rich_text(&mut self, out: &mut String) -> Result<()> {
        while let Some((is_text, is_run)) = self.read_child(|name, _| Ok((name == "t", name == "r")))? {
            if is_text {
                self.read_text(out)?;
            } else if is_run {
                while self.find_child("t")? {
                    self.read_text(out)?;
                }
            } else {
                self.skip_element()?;
            }
        }
        decode_escapes(out);
        Ok(())
    }

    /// Reads the rest of the part, which verifies its checksum.
    pub fn verify_checksum(&mut self) -> Result<()> {
        let input = self.parser.get_mut().get_mut().get_mut();
        io::copy(input, &mut io::sink()).map(drop).map_err(|error| map_io_error(&error))
    }
}

/// Calls `visit` with the local name and the escaped value of each attribute.
#[inline]
pub fn visit_attributes(tag: &BytesStart<'_>, mut visit: impl FnMut(&str, &str) -> Option<()>) -> Result<()> {
    for attribute in tag.attributes().with_checks(false) {
        let result =
            attribute.ok().and_then(|attribute| visit(attribute.key.local_name().into_inner(), &attribute.value));
        result.ok_or_else(|| damaged_workbook_error("its XML has an invalid attribute"))?;
    }
    Ok(())
}

/// Returns an empty string for a missing attribute.
pub fn get_attribute(tag: &BytesStart<'_>, name: &str) -> Result<String> {
    let mut text = String::new();
    visit_attributes(tag, |attribute_name, value| {
        if attribute_name == name {
            text = unescape(value).ok()?.into_owned();
        }
        Some(())
    })?;
    Ok(text)
}

/// Decodes `_x000D_`, by which a workbook stores the characters that XML cannot.
pub fn decode_escapes(text: &mut String) {
    if !text.contains("_x") {
        return;
    }
    let mut code_units = Vec::<u16>::new();
    let mut rest = text.as_str();
    while let Some(character) = rest.chars().next() {
        let digits = rest.strip_prefix("_x").and_then(|escape| escape.get(..5)?.strip_suffix('_'));
        let digits = digits.filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u16::from_str_radix(digits, 16).ok()) {
            Some(code_unit) => {
                code_units.push(code_unit);
                rest = &rest["_x0000_".len()..];
            }
            None => {
                code_units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
                rest = &rest[character.len_utf8()..];
            }
        }
    }
    if let Ok(decoded) = String::from_utf16(&code_units) {
        *text = decoded;
    }
}
