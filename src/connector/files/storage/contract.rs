use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::connector::FileVersion;
use crate::connector::files::pattern::FilePattern;
use crate::error::{Error, Result};
use crate::format::FileContents;
use crate::limits::MAX_TABLE_FILES;

/// Names are relative, have `/` between their parts, and have been validated. A file that does not exist is None.
#[async_trait]
pub trait Storage: Send + Sync {
    /// Returns the base names of the files directly in `directory`, which is empty for the root.
    async fn list_files(&self, directory: &str) -> Result<Vec<String>>;

    /// Returns the files that `pattern` matches, in any order. Collect them with `add_listed_file`.
    async fn list_matching_files(&self, pattern: &FilePattern) -> Result<Vec<ListedFile>>;

    /// For reading parts of a file. A read may fail if the file has been replaced since.
    async fn open_for_sampling(&self, name: &str) -> Result<Option<OpenFile>>;

    /// For reading a whole file, perhaps repeatedly. The contents stay the same if the file is replaced, and a read
    /// fails if it is modified in place.
    async fn open_for_scan(&self, name: &str) -> Result<Option<OpenFile>>;

    async fn download_file(&self, name: &str) -> Result<Option<FileDownload>>;

    /// Creates an empty local file that will be published as `name`. It blocks.
    fn stage_file(&self, name: &str) -> Result<Box<dyn StagedFile>>;

    /// Atomically and durably replaces `to` with `from`, which is in the same directory. Does nothing if `from` does not
    /// exist, so that it can be repeated.
    async fn rename_file(&self, from: &str, to: &str) -> Result<()>;

    /// Durably moves `from` to `to` in any directory, unless `to` exists or `from` differs from `expected`.
    async fn move_file(&self, from: &str, expected: Option<&ListedFile>, to: &str) -> Result<MoveOutcome>;

    /// Succeeds if the file does not exist.
    async fn delete_file(&self, name: &str) -> Result<()>;

    /// The second half of a move whose copy exists: deletes the file `name` if it still has `version`.
    async fn delete_unchanged_file(&self, name: &str, version: &FileVersion) -> Result<MoveOutcome> {
        if !self.open_for_sampling(name).await?.is_some_and(|file| file.version.matches(version)) {
            return Ok(MoveOutcome::SourceChanged);
        }
        self.delete_file(name).await.map(|()| MoveOutcome::Moved)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveOutcome {
    Moved,
    TargetExists,
    /// The file is missing, or is not the expected one.
    SourceChanged,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedFile {
    pub name: String,
    pub(super) version: FileVersion,
    /// On disk the time of the last status change, which no program can set. In S3 the modification time.
    pub(super) changed_at: SystemTime,
}

impl ListedFile {
    pub(super) fn from_metadata(name: String, metadata: &Metadata) -> io::Result<Self> {
        let since_epoch = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Ok(Self { name, version: to_version(metadata)?, changed_at: SystemTime::UNIX_EPOCH + since_epoch })
    }

    /// Returns a digest of the metadata, which changes whenever the file is written or replaced.
    pub fn compute_stamp(&self) -> String {
        let FileVersion { size, modified_at, tag } = &self.version;
        let [modified_at, changed_at] = [*modified_at, self.changed_at].map(|time| to_unix_time(time).as_nanos());
        let metadata = format!("{size} {modified_at} {changed_at} {}", tag.as_deref().unwrap_or_default());
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(metadata.as_bytes()))
    }

    /// The sender's clock may have set the modification time to the future.
    pub fn is_unchanged_for(&self, duration: Duration) -> bool {
        self.version.modified_at.min(self.changed_at).elapsed().is_ok_and(|age| age >= duration)
    }

    /// Whether `version`, that of the opened file, is the listed one. S3 lists milliseconds, but sends whole seconds.
    pub(in crate::connector::files) fn has_version(&self, version: &FileVersion) -> bool {
        to_unix_time(self.version.modified_at).as_secs() == to_unix_time(version.modified_at).as_secs()
            && self.version.matches(&FileVersion { modified_at: self.version.modified_at, ..version.clone() })
    }
}

fn to_unix_time(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

pub(super) fn add_listed_file(files: &mut Vec<ListedFile>, file: ListedFile) -> Result<()> {
    if files.len() == MAX_TABLE_FILES {
        return Err(Error::LimitExceeded(format!(
            "A table can have at most {MAX_TABLE_FILES} files. Use a narrower pattern, or move files elsewhere."
        )));
    }
    files.push(file);
    Ok(())
}

/// A file that readers cannot see yet. Dropping it deletes it.
#[async_trait]
pub trait StagedFile: Send {
    /// Open for reading and writing.
    fn as_file(&self) -> &File;

    /// Whether this very file is published, and not a copy, so that it must reach the disk.
    fn needs_sync(&self) -> bool;

    /// Atomically and durably replaces any other file of its name.
    async fn publish(self: Box<Self>) -> Result<()>;
}

pub struct FileDownload {
    pub byte_count: u64,
    pub stream: BoxStream<'static, Result<Bytes>>,
}

#[derive(Clone)]
pub struct OpenFile {
    pub contents: FileContents,
    pub version: FileVersion,
}

impl OpenFile {
    /// Each read checks that `file` has not been modified. `name` is for error messages.
    pub(super) fn from_local_file(file: File, name: &str) -> Result<Self> {
        let version = read_version(&file)?;
        let expected_version = version.clone();
        let name = name.to_owned();
        let contents = FileContents::new(version.size, move |buffer, offset| {
            let result = file.read_exact_at(buffer, offset);
            // A write sets the modification time before it changes a byte, so the check follows the read.
            if read_version(&file)? != expected_version {
                return Err(file_changed_error(&name).into());
            }
            result.map_err(|error| Error::failed(format!("Cannot read \"{name}\": {error}.")).with_cause(error).into())
        });
        Ok(Self { contents, version })
    }

    /// For a file from `Storage::open_for_scan`. Fails if it has been modified since.
    pub fn check_unchanged(&self) -> Result<()> {
        Ok(self.contents.read_exact_at(&mut [], 0)?)
    }
}

fn read_version(file: &File) -> io::Result<FileVersion> {
    to_version(&file.metadata()?)
}

fn to_version(metadata: &Metadata) -> io::Result<FileVersion> {
    Ok(FileVersion { size: metadata.len(), modified_at: metadata.modified()?, tag: Some(metadata.ino().to_string()) })
}

/// The next attempt may find the file complete, so this counts as an outage.
pub fn file_changed_error(name: &str) -> Error {
    Error::unavailable(format!(
        "The file \"{name}\" changed while it was being read. Run again once it is complete, or have it written \
         under another name and then renamed."
    ))
}
