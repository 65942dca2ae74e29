//! Identifies files by their content, and moves them without overwriting others.

use std::io::BufRead;

use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::Xxh3;

use super::file_name::{split_directory, validate_name};
use super::file_store::FileStore;
use super::storage::{ListedFile, MoveOutcome, OpenFile};
use crate::connector::FileVersion;
use crate::error::Result;
use crate::format::strip_extension;

const HASH_CHUNK_BYTES: u64 = 256 << 10;

/// Inserts `suffix` before the extension of `name`, as in `orders_2.csv.gz`.
pub fn add_name_suffix(name: &str, suffix: &str) -> String {
    let (directory, base_name) = split_directory(name);
    let (stem, extension) = base_name.split_at(strip_extension(base_name).len());
    format!("{directory}{stem}{suffix}{extension}")
}

impl FileStore {
    /// Returns a hash of the file's bytes, in hex. None if the file is no longer as it was listed.
    pub async fn compute_content_hash(&self, file: &ListedFile) -> Result<Option<String>> {
        let hashed = self.hash_file(&file.name).await?;
        Ok(hashed.filter(|(version, _)| file.has_version(version)).map(|(_, hash)| format!("{hash:032x}")))
    }

    pub async fn has_file(&self, name: &str) -> Result<bool> {
        Ok(self.find_version(validate_name(name)?).await?.is_some())
    }

    /// Moves the file `from` unless `to` exists. With `expected`, it must still be as it was listed. If `to` has the
    /// same bytes, as after an interrupted move in S3, `from` is deleted.
    pub async fn move_file(&self, from: &str, expected: Option<&ListedFile>, to: &str) -> Result<MoveOutcome> {
        let outcome = self.storage.move_file(from, expected, validate_name(to)?).await?;
        if outcome != MoveOutcome::TargetExists {
            return Ok(outcome);
        }
        let Some(version) = self.find_version(from).await? else { return Ok(MoveOutcome::SourceChanged) };
        if self.find_version(to).await?.is_none_or(|target| target.size != version.size) {
            return Ok(MoveOutcome::TargetExists);
        }
        let source_hash = self.hash_file(from).await?.map(|(_, hash)| hash);
        if source_hash != self.hash_file(to).await?.map(|(_, hash)| hash) {
            return Ok(MoveOutcome::TargetExists);
        }
        self.storage.delete_unchanged_file(from, &version).await
    }

    async fn find_version(&self, name: &str) -> Result<Option<FileVersion>> {
        Ok(self.storage.open_for_sampling(name).await?.map(|file| file.version))
    }

    async fn hash_file(&self, name: &str) -> Result<Option<(FileVersion, u128)>> {
        let Some(OpenFile { contents, version }) = self.storage.open_for_scan(name).await? else { return Ok(None) };
        let _cancel_guard = contents.cancel_on_drop();
        let hash = spawn_blocking(move || -> Result<u128> {
            let mut input = contents.read_buffered(HASH_CHUNK_BYTES);
            let mut hasher = Xxh3::new();
            loop {
                let chunk = input.fill_buf()?;
                let length = chunk.len();
                if length == 0 {
                    return Ok(hasher.digest128());
                }
                hasher.update(chunk);
                input.consume(length);
            }
        });
        Ok(Some((version, hash.await??)))
    }
}
