//! Passes a request body to a blocking parser, on a bounded number of threads. SQLite and files share that thread pool,
//! and would hang if slow clients could fill it.

use std::io::{self, Read, Seek, Write};

use axum::body::Body;
use futures::{StreamExt, TryStreamExt};
use tempfile::SpooledTempFile;
use tokio::sync::Semaphore;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::error::{Error, Result};
use crate::limits::UPLOAD_IDLE_TIMEOUT;

/// Parsers that read from the network, and so hold their thread for as long as the client takes.
static STREAMING_PARSERS: Semaphore = Semaphore::const_new(16);
/// Parsers of bodies that were buffered first, because no streaming parser was free.
static BUFFERED_PARSERS: Semaphore = Semaphore::const_new(4);
/// A buffered body moves to a temporary file above this size.
const MAX_BUFFER_MEMORY_BYTES: usize = 64 << 10;

/// Counts bytes against a limit.
#[derive(Clone, Copy)]
pub(super) struct SizeLimit {
    max_bytes: u64,
    byte_count: u64,
}

impl SizeLimit {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, byte_count: 0 }
    }

    pub fn add_bytes(&mut self, length: usize) -> Result<()> {
        self.byte_count += length as u64;
        if self.byte_count <= self.max_bytes {
            return Ok(());
        }
        Err(Error::LimitExceeded(format!(
            "An ingest endpoint accepts at most {} MB in a request, both as sent and as records in JSON. Nothing was \
             stored. Split the request, or upload it with a token.",
            self.max_bytes >> 20
        )))
    }
}

pub(super) async fn parse_body<T: Send + 'static>(
    body: Body,
    mut size_limit: SizeLimit,
    parse: impl FnOnce(Box<dyn Read + Send>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let chunks = tokio_stream::StreamExt::timeout(body.into_data_stream(), UPLOAD_IDLE_TIMEOUT).map(move |chunk| {
        let cause = match chunk {
            Ok(Ok(bytes)) => return size_limit.add_bytes(bytes.len()).map(|()| bytes).map_err(io::Error::from),
            Ok(Err(_)) => "The connection closed before the end of the upload.".into(),
            Err(_) => format!("The upload timed out after {} s without data.", UPLOAD_IDLE_TIMEOUT.as_secs()),
        };
        Err(io::Error::from(Error::invalid_input(format!("{cause} Nothing was stored."))))
    });
    let mut chunks = Box::pin(chunks);
    let (input, permit): (Box<dyn Read + Send>, _) = match STREAMING_PARSERS.try_acquire() {
        Ok(permit) => (Box::new(SyncIoBridge::new(StreamReader::new(chunks))), permit),
        Err(_) => {
            let mut buffer = SpooledTempFile::new(MAX_BUFFER_MEMORY_BYTES);
            while let Some(chunk) = chunks.try_next().await? {
                buffer.write_all(&chunk)?;
            }
            buffer.rewind()?;
            (Box::new(buffer), BUFFERED_PARSERS.acquire().await.map_err(Error::internal)?)
        }
    };
    let parser_task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        parse(input)
    });
    parser_task.await?
}
