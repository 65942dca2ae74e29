//! A directory of the server's file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt;
use futures::TryStreamExt;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use super::contract::{FileDownload, ListedFile, MoveOutcome, OpenFile, StagedFile, Storage, add_listed_file};
use super::disk_moves::move_unless_taken;
use crate::connector::AllowedPaths;
use crate::connector::files::file_name::split_directory;
use crate::connector::files::pattern::FilePattern;
use crate::error::{Error, Result};

const DOWNLOAD_CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct DiskStorage {
    root: PathBuf,
    allowed_paths: AllowedPaths,
}

impl DiskStorage {
    pub fn new(root: PathBuf, allowed_paths: AllowedPaths) -> Result<Self> {
        allowed_paths.resolve(&root)?;
        Ok(Self { root, allowed_paths })
    }

    /// Returns the path of `name` with symbolic links followed. Links change, so each operation resolves it anew.
    fn resolve_path(&self, name: &str) -> Result<PathBuf> {
        let root = self.allowed_paths.resolve(&self.root)?;
        match self.allowed_paths.resolve(root.join(name)) {
            Ok(path) if path.starts_with(&root) => Ok(path),
            _ => Err(Error::invalid_input(format!(
                "\"{name}\" is a link that leads outside the data store's directory."
            ))),
        }
    }

    /// Calls `operation` with the path of `name` on a blocking thread. `verb` names it in an error.
    async fn run_blocking<T: Send + 'static>(
        &self,
        name: &str,
        verb: &'static str,
        operation: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let storage = self.clone();
        let name = name.to_owned();
        spawn_blocking(move || {
            operation(&storage.resolve_path(&name)?).map_err(|error| map_io_error(error, verb, &name))
        })
        .await?
    }

    async fn open_regular_file(&self, name: &str) -> Result<Option<File>> {
        // Opening a FIFO would block forever.
        let open = |path: &Path| if path.metadata()?.is_file() { File::open(path).map(Some) } else { Ok(None) };
        self.run_blocking(name, "read", move |path| ignore_not_found(open(path))).await
    }

    /// Includes the symbolic links that lead to a file inside the root.
    fn read_file_names(&self, directory: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let links_to_file = || self.resolve_path(&entry.path().to_string_lossy()).is_ok_and(|path| path.is_file());
            if entry.file_type()?.is_file() || links_to_file() {
                names.extend(entry.file_name().into_string());
            }
        }
        Ok(names)
    }

    /// Like `resolve_path`, but if `name` is a symbolic link, returns the path of the link.
    fn resolve_entry(&self, name: &str) -> Result<PathBuf> {
        self.resolve_path(name)?;
        let (directory, base_name) = split_directory(name);
        Ok(self.resolve_path(directory)?.join(base_name))
    }

    /// Follows symbolic links to files inside the root. Links to directories could form a cycle, and are not followed.
    fn walk_directories(&self, pattern: &FilePattern) -> Result<Vec<ListedFile>> {
        let mut files = Vec::new();
        let mut directories = vec![pattern.base_directory().to_owned()];
        while let Some(directory) = directories.pop() {
            let map_error = |error| map_io_error(error, "list", &directory);
            let entries =
                ignore_not_found(fs::read_dir(self.resolve_path(&directory)?).map(Some)).map_err(map_error)?;
            for entry in entries.into_iter().flatten() {
                let entry = entry.map_err(map_error)?;
                let file_type = entry.file_type().map_err(map_error)?;
                let name = format!("{directory}{}", entry.file_name().to_string_lossy());
                let name = if file_type.is_dir() { name + "/" } else { name };
                let is_selected =
                    if file_type.is_dir() { pattern.may_match_below(&name) } else { pattern.matches(&name) };
                if !is_selected {
                    continue;
                }
                if entry.file_name().to_str().is_none() {
                    return Err(Error::failed(format!("The name \"{name}\" is not valid UTF-8. Rename it.")));
                }
                if file_type.is_dir() {
                    directories.push(name);
                    continue;
                }
                let path = if file_type.is_symlink() { self.resolve_path(&name)? } else { entry.path() };
                let metadata = ignore_not_found(path.metadata().map(Some)).map_err(map_error)?;
                if let Some(metadata) = metadata.filter(fs::Metadata::is_file) {
                    add_listed_file(&mut files, ListedFile::from_metadata(name, &metadata)?)?;
                }
            }
        }
        Ok(files)
    }
}

#[async_trait]
impl Storage for DiskStorage {
    async fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        let storage = self.clone();
        self.run_blocking(directory, "list", move |path| ignore_not_found(storage.read_file_names(path))).await
    }

    async fn list_matching_files(&self, pattern: &FilePattern) -> Result<Vec<ListedFile>> {
        let storage = self.clone();
        let pattern = pattern.clone();
        spawn_blocking(move || storage.walk_directories(&pattern)).await?
    }

    async fn open_for_sampling(&self, name: &str) -> Result<Option<OpenFile>> {
        self.open_for_scan(name).await
    }

    async fn open_for_scan(&self, name: &str) -> Result<Option<OpenFile>> {
        self.open_regular_file(name).await?.map(|file| OpenFile::from_local_file(file, name)).transpose()
    }

    async fn download_file(&self, name: &str) -> Result<Option<FileDownload>> {
        let Some(file) = self.open_regular_file(name).await? else { return Ok(None) };
        let byte_count = file.metadata()?.len();
        let stream = ReaderStream::with_capacity(tokio::fs::File::from_std(file), DOWNLOAD_CHUNK_BYTES);
        Ok(Some(FileDownload { byte_count, stream: Box::pin(stream.err_into()) }))
    }

    fn stage_file(&self, name: &str) -> Result<Box<dyn StagedFile>> {
        let path = self.resolve_path(name)?;
        let existing_directory = path.ancestors().skip(1).find(|ancestor| ancestor.is_dir());
        let temporary_path = existing_directory
            .filter(|directory| Some(*directory) != path.parent())
            .map(|directory| directory.join(format!(".ferryline-{}", uuid::Uuid::new_v4())));
        let file = AtomicWriteFile::options()
            .read(true)
            .preserve_owner(false)
            .open(temporary_path.as_ref().unwrap_or(&path))
            .map_err(|error| map_io_error(error, "write", name))?;
        Ok(Box::new(StagedDiskFile { storage: self.clone(), name: name.to_owned(), file, temporary_path }))
    }

    async fn rename_file(&self, from: &str, to: &str) -> Result<()> {
        let storage = self.clone();
        let from = from.to_owned();
        let rename = move |to_path: &Path| ignore_not_found(replace_file(&storage.resolve_path(&from)?, to_path));
        self.run_blocking(to, "write", rename).await
    }

    async fn move_file(&self, from: &str, expected: Option<&ListedFile>, to: &str) -> Result<MoveOutcome> {
        let storage = self.clone();
        let from = from.to_owned();
        let expected = expected.cloned();
        let to = to.to_owned();
        spawn_blocking(move || {
            move_unless_taken(&storage.resolve_entry(&from)?, expected.as_ref(), &storage.resolve_entry(&to)?)
                .map_err(|error| map_io_error(error, "write", &to))
        })
        .await?
    }

    /// Deletes a symbolic link itself, and not its target.
    async fn delete_file(&self, name: &str) -> Result<()> {
        let storage = self.clone();
        let name = name.to_owned();
        spawn_blocking(move || {
            ignore_not_found(fs::remove_file(storage.resolve_entry(&name)?))
                .map_err(|error| map_io_error(error, "delete", &name))
        })
        .await?
    }
}

/// Where the file system supports `O_TMPFILE`, it has no name until it is published, so even a crash leaves nothing.
struct StagedDiskFile {
    storage: DiskStorage,
    name: String,
    file: AtomicWriteFile,
    /// Where `file` commits to if its directory does not exist. A write that fails must not leave a new directory.
    temporary_path: Option<PathBuf>,
}

#[async_trait]
impl StagedFile for StagedDiskFile {
    fn as_file(&self) -> &File {
        self.file.as_file()
    }

    fn needs_sync(&self) -> bool {
        true
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        let Self { storage, name, file, temporary_path } = *self;
        let publish = move |path: &Path| {
            file.commit()?;
            let Some(temporary_path) = temporary_path else { return Ok(()) };
            move_file(&temporary_path, path).inspect_err(|_| drop(fs::remove_file(&temporary_path)))
        };
        storage.run_blocking(&name, "write", publish).await
    }
}

/// Creates the directory of `to` if it is missing.
fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    let directory = to.parent().ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(directory)?;
    fs::rename(from, to)?;
    File::open(directory)?.sync_all()
}

/// Keeps the permissions of the replaced file.
fn replace_file(from: &Path, to: &Path) -> io::Result<()> {
    if let Some(replaced) = to.metadata().ok().filter(fs::Metadata::is_file) {
        fs::set_permissions(from, replaced.permissions())?;
    }
    move_file(from, to)
}

fn ignore_not_found<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(T::default()),
        other => other,
    }
}

fn map_io_error(error: io::Error, verb: &str, name: &str) -> Error {
    let object = if name.is_empty() { "the directory".into() } else { format!("\"{name}\"") };
    Error::failed(format!("Cannot {verb} {object}: {error}.")).with_cause(error)
}
