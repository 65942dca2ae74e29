//! A file that is being written. It is staged, and appears under its name only at its commit.

use std::io::{self, BufReader, Read, Seek, Write};
use std::sync::Arc;

use aws_lc_rs::digest;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking};

use super::storage::{StagedFile, Storage};
use crate::data::Batch;
use crate::error::{Error, Result};
use crate::format::{Compression, Compressor, FileLayout, HeaderReplacement};

const QUEUED_BATCHES: usize = 16;
/// A large file is synced at this interval while it grows, which leaves the commit little to wait for.
const SYNC_INTERVAL_BYTES: u64 = 8 << 20;
const COPY_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrittenFile {
    pub byte_count: u64,
    /// In lower-case hex.
    pub sha256: String,
}

/// Encodes on a blocking thread while the caller reads the next batches. Dropping it discards the file, and after an
/// error that is all that can be done with it.
pub struct PendingFile {
    commands: mpsc::Sender<Command>,
    encoder_task: Option<JoinHandle<Result<StagedOutput>>>,
}

enum Command {
    Encode(Batch),
    /// Answered once all earlier commands are done.
    Acknowledge(oneshot::Sender<()>),
    Finish,
}

impl PendingFile {
    pub(super) fn start(storage: Arc<dyn Storage>, name: String, layout: FileLayout) -> Self {
        let (commands, receiver) = mpsc::channel(QUEUED_BATCHES);
        let encoder_task = spawn_blocking(move || encode_file(&*storage, &name, &layout, receiver));
        Self { commands, encoder_task: Some(encoder_task) }
    }

    /// An error may be that of an earlier batch.
    pub async fn push(&mut self, batch: Batch) -> Result<()> {
        match self.commands.send(Command::Encode(batch)).await {
            Ok(()) => Ok(()),
            Err(_) => self.join_encoder().await.map(drop),
        }
    }

    /// Fails if any batch so far could not be encoded.
    pub(super) async fn wait_until_encoded(&mut self) -> Result<()> {
        let (sender, acknowledgement) = oneshot::channel();
        if self.commands.send(Command::Acknowledge(sender)).await.is_ok() && acknowledgement.await.is_ok() {
            return Ok(());
        }
        self.join_encoder().await.map(drop)
    }

    pub async fn commit(self) -> Result<WrittenFile> {
        self.finish().await?.publish().await
    }

    /// Encodes the remaining batches, and frees the encoder.
    pub(super) async fn finish(mut self) -> Result<FinishedFile> {
        // If the task has already ended, its result is the cause.
        drop(self.commands.send(Command::Finish).await);
        self.join_encoder().await.map(FinishedFile)
    }

    async fn join_encoder(&mut self) -> Result<StagedOutput> {
        self.encoder_task.take().ok_or_else(|| Error::internal("a pending file was used after an error"))?.await?
    }
}

/// A complete file that is not published yet. Dropping it discards it.
pub(super) struct FinishedFile(StagedOutput);

impl FinishedFile {
    pub async fn publish(self) -> Result<WrittenFile> {
        self.0.publish().await
    }

    /// Returns a copy that will be published as `name`. The name of a staged file cannot be changed.
    pub async fn copy_to(self, storage: Arc<dyn Storage>, name: String) -> Result<Self> {
        let Self(original) = self;
        let copy = move || {
            copy_with_header(original, &HeaderReplacement::default(), None, StagedOutput::new(&*storage, &name)?)
        };
        spawn_blocking(copy).await?.map(Self)
    }
}

fn encode_file(
    storage: &dyn Storage,
    name: &str,
    layout: &FileLayout,
    mut commands: mpsc::Receiver<Command>,
) -> Result<StagedOutput> {
    let mut output = StagedOutput::new(storage, name)?;
    let compression = layout.get_outer_compression();
    let mut compressor = Compressor::new(compression, &mut output)?;
    let mut encoder = layout.create_encoder(&mut compressor)?;
    loop {
        match commands.blocking_recv().ok_or(Error::Stopped)? {
            Command::Encode(batch) => encoder.push(&batch)?,
            Command::Acknowledge(sender) => sender.send(()).unwrap_or_default(),
            Command::Finish => break,
        }
    }
    let header_replacement = encoder.get_header_replacement()?;
    encoder.finish()?;
    compressor.finish()?;
    match header_replacement {
        Some(replacement) => copy_with_header(output, &replacement, compression, StagedOutput::new(storage, name)?),
        None => Ok(output),
    }
}

/// The new header has another length, so the rows must be copied.
fn copy_with_header(
    mut original: StagedOutput,
    replacement: &HeaderReplacement,
    compression: Option<Compression>,
    mut copy: StagedOutput,
) -> Result<StagedOutput> {
    original.wait_for_sync()?;
    let mut file = BufReader::with_capacity(COPY_BUFFER_BYTES, original.staged_file.as_file());
    file.rewind()?;
    let decompressed: Box<dyn Read + '_> = match compression {
        Some(compression) => compression.decompress(file)?,
        None => Box::new(file),
    };
    let mut rows = BufReader::with_capacity(COPY_BUFFER_BYTES, decompressed);
    io::copy(&mut (&mut rows).take(replacement.replaced_length), &mut io::sink())?;
    let mut compressor = Compressor::new(compression, &mut copy)?;
    compressor.write_all(&replacement.header)?;
    io::copy(&mut rows, &mut compressor)?;
    compressor.finish()?;
    Ok(copy)
}

pub(super) async fn write_bytes(storage: Arc<dyn Storage>, name: String, bytes: Bytes) -> Result<WrittenFile> {
    let output = spawn_blocking(move || -> Result<_> {
        let mut output = StagedOutput::new(&*storage, &name)?;
        output.write_all(&bytes)?;
        Ok(output)
    });
    output.await??.publish().await
}

/// Writes to a staged file, hashes what it writes, and syncs in the background.
struct StagedOutput {
    staged_file: Box<dyn StagedFile>,
    byte_count: u64,
    hasher: digest::Context,
    /// The size at which the next sync starts. None if the file needs no sync.
    next_sync_bytes: Option<u64>,
    sync_thread: Option<std::thread::JoinHandle<io::Result<()>>>,
}

impl StagedOutput {
    fn new(storage: &dyn Storage, name: &str) -> Result<Self> {
        let staged_file = storage.stage_file(name)?;
        Ok(Self {
            next_sync_bytes: staged_file.needs_sync().then_some(SYNC_INTERVAL_BYTES),
            staged_file,
            byte_count: 0,
            hasher: digest::Context::new(&digest::SHA256),
            sync_thread: None,
        })
    }

    fn start_sync_if_due(&mut self) -> io::Result<()> {
        let is_due = self.next_sync_bytes.is_some_and(|threshold| self.byte_count >= threshold);
        if is_due && self.sync_thread.as_ref().is_none_or(|thread| thread.is_finished()) {
            self.wait_for_sync()?;
            let file = self.staged_file.as_file().try_clone()?;
            self.sync_thread = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.next_sync_bytes = Some(self.byte_count + SYNC_INTERVAL_BYTES);
        }
        Ok(())
    }

    /// The kernel reports a failed write to one sync only, so the result of each must be checked.
    fn wait_for_sync(&mut self) -> io::Result<()> {
        match self.sync_thread.take() {
            Some(thread) => thread.join().map_err(|_| io::Error::other("the sync thread panicked"))?,
            None => Ok(()),
        }
    }

    async fn publish(mut self) -> Result<WrittenFile> {
        if self.sync_thread.is_some() {
            self = spawn_blocking(move || self.wait_for_sync().map(|()| self)).await??;
        }
        self.staged_file.publish().await?;
        Ok(WrittenFile { byte_count: self.byte_count, sha256: hex::encode(self.hasher.finish()) })
    }
}

impl Write for StagedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written_count = self.staged_file.as_file().write(bytes)?;
        self.hasher.update(&bytes[..written_count]);
        self.byte_count += written_count as u64;
        self.start_sync_if_due()?;
        Ok(written_count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.staged_file.as_file().flush()
    }
}
