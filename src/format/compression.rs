//! gzip and Zstandard around a text format. Both are streamed, and a file may consist of several members or frames.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::rc::Rc;

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::limits::{MAX_EXPANSION_RATIO, MAX_UNGUARDED_EXPANSION_BYTES};

/// How a file is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, async_graphql::Enum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Compression {
    /// gzip. The name of a text file ends in `.gz`.
    Gzip,
    /// Zstandard. The name of a text file ends in `.zst`.
    Zstd,
}

impl Compression {
    pub(super) const ALL: [Self; 2] = [Self::Gzip, Self::Zstd];

    pub fn from_content_encoding(value: &str) -> Option<Self> {
        match value.trim().to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Without the dot.
    pub(super) fn get_extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
        }
    }

    pub(super) fn get_content_type(self) -> &'static str {
        match self {
            Self::Gzip => "application/gzip",
            Self::Zstd => "application/zstd",
        }
    }

    /// The checksum is verified at the end, so the data is known to be intact only once all of it has been read.
    pub fn decompress<'a>(self, input: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
        let compressed_bytes = Rc::new(Cell::new(0));
        let input = CompressedInput { input: Box::new(input), byte_count: compressed_bytes.clone() };
        let (name, decoder): (_, Box<dyn Read + 'a>) = match self {
            Self::Gzip => ("gzip", Box::new(MultiGzDecoder::new(input))),
            Self::Zstd => ("Zstandard", Box::new(zstd::Decoder::new(input)?)),
        };
        Ok(Box::new(Decompressor { name, decoder, compressed_bytes, expanded_bytes: 0 }))
    }
}

/// Fails for data that expands far more than tables do, and could fill the disk with spooled rows.
pub(super) fn check_expansion(compressed_bytes: u64, expanded_bytes: u64) -> Result<()> {
    if expanded_bytes <= MAX_UNGUARDED_EXPANSION_BYTES.max(compressed_bytes.saturating_mul(MAX_EXPANSION_RATIO)) {
        return Ok(());
    }
    Err(Error::LimitExceeded(format!(
        "The compressed data expands past the limit: to more than {} MiB, and more than {MAX_EXPANSION_RATIO} times its \
         size.",
        MAX_UNGUARDED_EXPANSION_BYTES >> 20
    )))
}

/// Returns the error of the storage or the connection, if `error` has passed one through a decoder.
pub(super) fn find_input_error(error: &io::Error) -> Option<Error> {
    error.get_ref()?.downcast_ref::<Error>().cloned()
}

/// Counts the bytes, and marks its errors for `find_input_error`.
struct CompressedInput<'a> {
    input: Box<dyn Read + 'a>,
    byte_count: Rc<Cell<u64>>,
}

impl Read for CompressedInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer).map_err(Error::from)?;
        self.byte_count.set(self.byte_count.get() + length as u64);
        Ok(length)
    }
}

struct Decompressor<'a> {
    name: &'static str,
    decoder: Box<dyn Read + 'a>,
    compressed_bytes: Rc<Cell<u64>>,
    expanded_bytes: u64,
}

impl Read for Decompressor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let name = self.name;
        let length = self.decoder.read(buffer).map_err(|error| {
            find_input_error(&error).unwrap_or_else(|| {
                Error::invalid_input(match error.kind() {
                    io::ErrorKind::UnexpectedEof => format!("The {name} data is truncated. Copy or send it again."),
                    _ => format!("The data is damaged, or is not {name} ({error})."),
                })
            })
        })?;
        self.expanded_bytes += length as u64;
        check_expansion(self.compressed_bytes.get(), self.expanded_bytes)?;
        Ok(length)
    }
}

type Output<'a> = &'a mut (dyn Write + Send);

/// Compresses what an encoder writes, or passes it through.
pub enum Compressor<'a> {
    None(Output<'a>),
    Gzip(Box<GzEncoder<Output<'a>>>),
    Zstd(Box<zstd::Encoder<'static, Output<'a>>>),
}

impl<'a> Compressor<'a> {
    pub fn new(compression: Option<Compression>, output: Output<'a>) -> Result<Self> {
        Ok(match compression {
            None => Self::None(output),
            Some(Compression::Gzip) => Self::Gzip(Box::new(GzEncoder::new(output, flate2::Compression::default()))),
            Some(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(Box::new(encoder))
            }
        })
    }

    /// Writes whatever is buffered, and the checksum.
    pub fn finish(self) -> Result<()> {
        match self {
            Self::None(_) => Ok(()),
            Self::Gzip(encoder) => Ok(encoder.finish().map(drop)?),
            Self::Zstd(encoder) => Ok(encoder.finish().map(drop)?),
        }
    }

    fn get_writer(&mut self) -> &mut dyn Write {
        match self {
            Self::None(output) => output,
            Self::Gzip(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }
}

impl Write for Compressor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.get_writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.get_writer().flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compress(compression: Compression, bytes: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        let mut compressor = Compressor::new(Some(compression), &mut output).unwrap();
        compressor.write_all(bytes).unwrap();
        compressor.finish().unwrap();
        output
    }

    fn decompress(compression: Compression, bytes: &[u8]) -> Result<String> {
        Ok(io::read_to_string(compression.decompress(bytes)?)?)
    }

    #[test]
    fn all_members_are_read_and_every_truncation_inside_one_fails() {
        for compression in Compression::ALL {
            let first_member = compress(compression, b"a,b\n");
            let bytes = [first_member.clone(), compress(compression, b"1,2\n")].concat();
            assert_eq!(decompress(compression, &bytes).unwrap(), "a,b\n1,2\n");
            for length in (0..bytes.len()).filter(|length| *length != first_member.len()) {
                let result = decompress(compression, &bytes[..length]);
                assert!(matches!(result, Err(Error::InvalidInput(_))), "{compression:?}, {length} bytes: {result:?}");
            }
        }
    }
}
