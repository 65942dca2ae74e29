//! Adds the name of the data store to the outages of a `Storage`.

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;

use super::contract::{FileDownload, ListedFile, MoveOutcome, OpenFile, StagedFile, Storage};
use crate::connector::files::pattern::FilePattern;
use crate::error::Result;

pub struct NamedStorage {
    inner: Arc<dyn Storage>,
    store_name: String,
}

impl NamedStorage {
    pub fn new(inner: Arc<dyn Storage>, store_name: &str) -> Self {
        Self { inner, store_name: store_name.to_owned() }
    }

    fn add_store_name<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.with_store_name(&self.store_name))
    }
}

#[async_trait]
impl Storage for NamedStorage {
    async fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        self.add_store_name(self.inner.list_files(directory).await)
    }

    async fn list_matching_files(&self, pattern: &FilePattern) -> Result<Vec<ListedFile>> {
        self.add_store_name(self.inner.list_matching_files(pattern).await)
    }

    async fn open_for_sampling(&self, name: &str) -> Result<Option<OpenFile>> {
        self.add_store_name(self.inner.open_for_sampling(name).await)
    }

    async fn open_for_scan(&self, name: &str) -> Result<Option<OpenFile>> {
        self.add_store_name(self.inner.open_for_scan(name).await)
    }

    async fn download_file(&self, name: &str) -> Result<Option<FileDownload>> {
        self.add_store_name(self.inner.download_file(name).await)
    }

    fn stage_file(&self, name: &str) -> Result<Box<dyn StagedFile>> {
        Ok(Box::new(NamedStagedFile { inner: self.inner.stage_file(name)?, store_name: self.store_name.clone() }))
    }

    async fn rename_file(&self, from: &str, to: &str) -> Result<()> {
        self.add_store_name(self.inner.rename_file(from, to).await)
    }

    async fn move_file(&self, from: &str, expected: Option<&ListedFile>, to: &str) -> Result<MoveOutcome> {
        self.add_store_name(self.inner.move_file(from, expected, to).await)
    }

    async fn delete_file(&self, name: &str) -> Result<()> {
        self.add_store_name(self.inner.delete_file(name).await)
    }
}

struct NamedStagedFile {
    inner: Box<dyn StagedFile>,
    store_name: String,
}

#[async_trait]
impl StagedFile for NamedStagedFile {
    fn as_file(&self) -> &File {
        self.inner.as_file()
    }

    fn needs_sync(&self) -> bool {
        self.inner.needs_sync()
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        let Self { inner, store_name } = *self;
        inner.publish().await.map_err(|error| error.with_store_name(&store_name))
    }
}
