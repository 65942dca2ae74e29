//! Reads and writes the files of a data store by name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;

use super::file_name::{split_directory, validate_name};
use super::pending_file::{self, PendingFile, WrittenFile};
use super::storage::{DiskStorage, FileDownload, NamedStorage, S3Storage, Storage};
use crate::connector::{AllowedPaths, Endpoint};
use crate::data::parse_options;
use crate::error::{Error, Result};
use crate::format::{FileLayout, FormatOptions};

/// A directory on disk or a prefix in S3. A file name may lead into subdirectories, as `2026/orders.csv` does, but
/// never out of it.
#[derive(Clone)]
pub struct FileStore {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) options: FormatOptions,
}

impl FileStore {
    /// For `file:PATH` and `s3://bucket/prefix`. It does not connect, and the directory need not exist yet.
    pub fn new(endpoint: &Endpoint, allowed_paths: &AllowedPaths) -> Result<Self> {
        if let Some(location) = endpoint.url.strip_prefix("s3://") {
            let mut format_options = endpoint.options.clone();
            format_options.retain(|name, _| !S3Storage::OPTION_NAMES.contains(&name.as_str()));
            let options = parse_options(&format_options)?;
            return Ok(Self { storage: Arc::new(S3Storage::new(location, endpoint)?), options });
        }
        let path = parse_file_url(&endpoint.url)
            .ok_or_else(|| Error::invalid_field("url", "url must have the form file:PATH or s3://bucket/prefix."))?;
        endpoint.check_secret_names(&[])?;
        let options = endpoint.parse_options()?;
        Ok(Self { storage: Arc::new(DiskStorage::new(path, allowed_paths.clone())?), options })
    }

    /// For a directory of the server itself, which is created if it is missing.
    pub fn from_directory(directory: impl AsRef<Path>) -> Result<Self> {
        std::fs::create_dir_all(&directory)?;
        Self::new(&Endpoint::from_url("file:"), &AllowedPaths::new(directory.as_ref(), &[])?)
    }

    /// Makes its outages name the data store `store_name`.
    pub fn with_store_name(self, store_name: &str) -> Self {
        Self { storage: Arc::new(NamedStorage::new(self.storage, store_name)), ..self }
    }

    pub fn get_options(&self) -> FormatOptions {
        self.options
    }

    pub fn with_options(self, options: FormatOptions) -> Self {
        Self { options, ..self }
    }

    /// Starts a file that replaces any other of its name at its commit. The store's options override those of `layout`.
    pub fn create_file(&self, name: &str, layout: FileLayout) -> Result<PendingFile> {
        let layout = layout.with_store_options(self.options);
        Ok(PendingFile::start(self.storage.clone(), validate_name(name)?.to_owned(), layout))
    }

    /// Creates or replaces a file atomically.
    pub async fn write_bytes(&self, name: &str, bytes: Bytes) -> Result<WrittenFile> {
        pending_file::write_bytes(self.storage.clone(), validate_name(name)?.to_owned(), bytes).await
    }

    pub async fn download_file(&self, name: &str) -> Result<Option<FileDownload>> {
        self.storage.download_file(validate_name(name)?).await
    }

    /// For small files, since it holds the whole file in memory.
    pub async fn read_bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(download) = self.download_file(name).await? else { return Ok(None) };
        download.stream.map_ok(Vec::from).try_concat().await.map(Some)
    }

    /// Returns the sorted names that start with `prefix` and have no `/` after it.
    pub async fn list_files(&self, prefix: &str) -> Result<Vec<String>> {
        let (directory, name_prefix) = split_directory(prefix);
        let directory_name = directory.strip_suffix('/').map_or(Ok(""), validate_name)?;
        let mut names = self.storage.list_files(directory_name).await?;
        names.retain(|name| name.starts_with(name_prefix));
        names.sort();
        Ok(names.into_iter().map(|name| format!("{directory}{name}")).collect())
    }

    /// Succeeds if the file does not exist.
    pub async fn delete_file(&self, name: &str) -> Result<()> {
        self.storage.delete_file(validate_name(name)?).await
    }
}

/// `file://` starts a URL with percent-encoding. After `file:` alone, the path is literal.
fn parse_file_url(url: &str) -> Option<PathBuf> {
    match url.strip_prefix("file:")? {
        path if path.starts_with("//") => url::Url::parse(url).ok()?.to_file_path().ok(),
        path => Some(path.into()),
    }
}
