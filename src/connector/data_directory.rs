//! Recognizes the server's own files, whatever path leads to them. Files are compared by device and inode, which
//! symbolic links, hard links and bind mounts share.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Listed because each may be a link to another disk, or be given to `--allow-path`.
const PRIVATE_DIRECTORIES: [&str; 3] = ["tables", "downloads", "tmp"];
/// SQLite opens these beside a database file.
const SQLITE_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

fn is_same_file(left: &Metadata, right: &Metadata) -> bool {
    (left.dev(), left.ino()) == (right.dev(), right.ino())
}

/// Whether `path`, which has no symbolic links, is private to the server. Inside `data_directory`, only what is below
/// one of `allowed_roots`, such as `files`, is not.
pub fn is_private(path: &Path, data_directory: &Path, allowed_roots: &[PathBuf]) -> bool {
    let subdirectories = PRIVATE_DIRECTORIES.map(|name| data_directory.join(name));
    let private_directories: Vec<_> =
        subdirectories.iter().map(fs::metadata).chain([data_directory.metadata()]).filter_map(Result::ok).collect();
    for ancestor in path.ancestors() {
        if ancestor
            .metadata()
            .is_ok_and(|metadata| private_directories.iter().any(|directory| is_same_file(directory, &metadata)))
        {
            return true;
        }
        if allowed_roots.iter().any(|root| root == ancestor) {
            break;
        }
    }
    let mut files =
        list_related_paths(path).into_iter().filter_map(|path| path.metadata().ok()).filter(Metadata::is_file);
    files.any(|file| {
        contains_file(data_directory, &file, false)
            || (file.nlink() > 1 && subdirectories.iter().any(|directory| contains_file(directory, &file, true)))
    })
}

/// `path`, and the other files of its database if it is a SQLite file or one of its journals.
fn list_related_paths(path: &Path) -> Vec<PathBuf> {
    let text = path.to_string_lossy();
    let database = SQLITE_SUFFIXES.iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(&text);
    let mut paths = vec![path.to_owned()];
    if database != text {
        paths.push(database.into());
    }
    paths.extend(SQLITE_SUFFIXES.map(|suffix| PathBuf::from(format!("{database}{suffix}"))));
    paths
}

fn contains_file(directory: &Path, file: &Metadata, is_recursive: bool) -> bool {
    let Ok(entries) = fs::read_dir(directory) else { return false };
    entries.filter_map(Result::ok).any(|entry| match entry.file_type() {
        Ok(file_type) if file_type.is_dir() => is_recursive && contains_file(&entry.path(), file, true),
        _ => entry.path().metadata().is_ok_and(|metadata| is_same_file(&metadata, file)),
    })
}
