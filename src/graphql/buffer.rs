//! Buffers a request or a response during network transfer. A large one spills to a temporary file, so that a slow
//! client holds little memory.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use bytes::Bytes;
use futures::Stream;

const FILE_CHUNK_BYTES: u64 = 64 << 10;

pub(crate) struct MessageBuffer {
    /// The start of the message, if its length exceeds `memory_limit`.
    file: Option<File>,
    /// The bytes that follow those in `file`.
    memory: Vec<u8>,
    memory_limit: usize,
    length: usize,
}

impl MessageBuffer {
    /// For a connection that has one message at a time.
    pub fn for_request() -> Self {
        Self::new(512 << 10)
    }

    /// For a connection that may have a message waiting in each of its operations.
    pub fn for_stream() -> Self {
        Self::new(32 << 10)
    }

    fn new(memory_limit: usize) -> Self {
        Self { file: None, memory: Vec::new(), memory_limit, length: 0 }
    }

    pub fn get_length(&self) -> usize {
        self.length
    }

    pub fn into_bytes(self) -> io::Result<Bytes> {
        let Some(mut file) = self.file else { return Ok(self.memory.into()) };
        let mut bytes = Vec::with_capacity(self.length);
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        bytes.extend_from_slice(&self.memory);
        Ok(bytes.into())
    }

    /// Returns the buffer itself if part of it is in a file.
    pub fn try_into_vec(self) -> Result<Vec<u8>, Self> {
        if self.file.is_none() { Ok(self.memory) } else { Err(self) }
    }

    pub fn into_chunks(self) -> impl Stream<Item = io::Result<Bytes>> + Send {
        async_stream::try_stream! {
            if let Some(mut file) = self.file {
                file.rewind()?;
                loop {
                    let mut chunk = Vec::with_capacity(FILE_CHUNK_BYTES as usize);
                    if (&file).take(FILE_CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
                        break;
                    }
                    yield Bytes::from(chunk);
                }
            }
            yield Bytes::from(self.memory);
        }
    }

    #[cold]
    fn spill_to_file(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        file.write_all(&self.memory)?;
        self.memory.clear();
        file.write_all(bytes)
    }
}

impl Write for MessageBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len();
        if self.memory.len() + bytes.len() > self.memory_limit {
            return self.spill_to_file(bytes);
        }
        self.memory.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
