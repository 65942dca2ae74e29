//! Converts the UTF-8 that an encoder produces to the option `encoding`.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

/// Returns the bytes with which a file in `encoding` starts.
pub fn get_byte_order_mark(encoding: Option<&'static Encoding>) -> &'static [u8] {
    match encoding {
        Some(encoding) if encoding == UTF_16LE => b"\xFF\xFE",
        Some(encoding) if encoding == UTF_16BE => b"\xFE\xFF",
        _ => b"",
    }
}

/// Like `encode_text`, but returns `utf8` unchanged if there is no `encoding`.
pub fn encode_output<'a>(utf8: &'a [u8], encoding: Option<&'static Encoding>) -> Option<Cow<'a, [u8]>> {
    match encoding {
        Some(encoding) => encode_text(str::from_utf8(utf8).ok()?, encoding),
        None => Some(utf8.into()),
    }
}

/// Returns None unless the result decodes to `text` again. Some encoders substitute a similar character.
pub fn encode_text<'a>(text: &'a str, encoding: &'static Encoding) -> Option<Cow<'a, [u8]>> {
    // encoding_rs has no encoder for UTF-16.
    if encoding == UTF_16LE || encoding == UTF_16BE {
        let to_bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        return Some(text.encode_utf16().flat_map(to_bytes).collect());
    }
    let (bytes, ..) = encoding.encode(text);
    let is_exact = encoding.decode_without_bom_handling(&bytes).0 == text && !text.contains('\u{FFFD}');
    is_exact.then_some(bytes)
}
