//! Confines the paths in data store URLs to the directories that the server allows.

use std::path::{Component, Path, PathBuf};

use super::data_directory;
use crate::error::{Error, Result};

/// The directories that users may name: the server's `files` directory, and those of `--allow-path`.
#[derive(Clone, Debug)]
pub struct AllowedPaths {
    /// Canonical paths. Relative paths start at the first.
    roots: Vec<PathBuf>,
    data_directory: Option<PathBuf>,
}

impl AllowedPaths {
    pub fn new(files_directory: &Path, other_directories: &[PathBuf]) -> Result<Self> {
        let mut roots = Vec::new();
        for root in std::iter::once(files_directory).chain(other_directories.iter().map(PathBuf::as_path)) {
            roots.push(root.canonicalize().map_err(|error| {
                Error::failed(format!("Cannot open the directory {}: {error}.", root.display())).with_cause(error)
            })?);
        }
        Ok(Self { roots, data_directory: None })
    }

    /// Rejects the server's own files in `data_directory`, even if an allowed path contains them.
    pub fn protect_data_directory(self, data_directory: &Path) -> Self {
        Self { data_directory: Some(data_directory.into()), ..self }
    }

    /// Returns `path` with symbolic links resolved, or fails if the result is not allowed. `path` need not exist.
    /// Call it each time that a file is opened, because links can change.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        let describe_outside_path = || {
            Error::invalid_input(format!(
                "The path \"{}\" leads outside the server's files directory. Start the server with --allow-path to \
                 allow another directory.",
                path.display()
            ))
        };
        let mut resolved = self.roots[0].clone();
        for component in path.components() {
            match component {
                Component::ParentDir => drop(resolved.pop()),
                Component::CurDir => {}
                component => resolved.push(component),
            }
            if resolved.is_symlink() {
                resolved = resolved.canonicalize().map_err(|_| describe_outside_path())?;
            }
        }
        if !self.roots.iter().any(|root| resolved.starts_with(root)) {
            return Err(describe_outside_path());
        }
        if let Some(directory) = &self.data_directory
            && data_directory::is_private(&resolved, directory, &self.roots)
        {
            return Err(Error::invalid_input(format!(
                "The path \"{}\" leads to the server's own files. In the data directory, data stores can use only \
                 \"files\".",
                path.display()
            )));
        }
        Ok(resolved)
    }
}
