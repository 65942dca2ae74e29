//! Blocking random access to the bytes of a file, wherever it is stored.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::Compression;
use crate::error::{Error, Result};

/// Fills a buffer from an offset.
type ReadExactAt = dyn Fn(&mut [u8], u64) -> io::Result<()> + Send + Sync;

/// Clones share the open file.
#[derive(Clone)]
pub struct FileContents {
    byte_count: u64,
    cancellation: CancellationToken,
    read_exact_at: Arc<ReadExactAt>,
    /// Applies to `open_stream` only.
    compression: Option<Compression>,
}

impl FileContents {
    pub fn new(
        byte_count: u64,
        read_exact_at: impl Fn(&mut [u8], u64) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            byte_count,
            cancellation: CancellationToken::new(),
            read_exact_at: Arc::new(read_exact_at),
            compression: None,
        }
    }

    pub(super) fn with_compression(&self, compression: Option<Compression>) -> Self {
        Self { compression, ..self.clone() }
    }

    pub fn byte_count(&self) -> u64 {
        self.byte_count
    }

    /// Once the guard is dropped, all reads fail. That ends a blocking task whose result nobody awaits.
    pub fn cancel_on_drop(&self) -> DropGuard {
        self.cancellation.clone().drop_guard()
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.cancellation.is_cancelled() {
            return Err(Error::Stopped.into());
        }
        (self.read_exact_at)(buffer, offset)
    }

    pub fn read_from(&self, offset: u64) -> ContentsReader {
        ContentsReader { contents: self.clone(), offset }
    }

    /// Reads from the start in chunks of `chunk_bytes`, since each read may be a request to S3.
    pub fn read_buffered(&self, chunk_bytes: u64) -> BufReader<ContentsReader> {
        BufReader::with_capacity(chunk_bytes.min(self.byte_count) as usize, self.read_from(0))
    }

    /// Like `read_buffered`, and decompresses the file.
    pub(super) fn open_stream(&self, chunk_bytes: u64) -> Result<Box<dyn Read>> {
        let input = self.read_buffered(chunk_bytes);
        match self.compression {
            Some(compression) => compression.decompress(input),
            None => Ok(Box::new(input)),
        }
    }
}

pub struct ContentsReader {
    contents: FileContents,
    offset: u64,
}

impl Read for ContentsReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.contents.byte_count.saturating_sub(self.offset).min(buffer.len() as u64) as usize;
        if length > 0 {
            // As an `Error`, a failure of the storage can be told from damaged data after a decoder has passed it on.
            self.contents.read_exact_at(&mut buffer[..length], self.offset).map_err(Error::from)?;
        }
        self.offset += length as u64;
        Ok(length)
    }
}

impl Seek for ContentsReader {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        let offset = match position {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.contents.byte_count.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.offset.checked_add_signed(distance),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
