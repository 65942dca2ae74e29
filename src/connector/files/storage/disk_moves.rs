//! Renames files on disk without replacing others.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::contract::{ListedFile, MoveOutcome};

/// See `Storage::move_file`. If `from` is a symbolic link, the link is moved.
pub(super) fn move_unless_taken(from: &Path, expected: Option<&ListedFile>, to: &Path) -> io::Result<MoveOutcome> {
    let entry = match from.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(MoveOutcome::SourceChanged),
        result => result?,
    };
    if let Some(expected) = expected
        && ListedFile::from_metadata(expected.name.clone(), &from.metadata()?)? != *expected
    {
        return Ok(MoveOutcome::SourceChanged);
    }
    let directory = to.parent().ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(directory)?;
    if !rename_unless_taken(from, to)? {
        return Ok(MoveOutcome::TargetExists);
    }
    // Another program may have written or replaced the file between the check and the rename.
    if expected.is_some() && !is_same_entry(&entry, &to.symlink_metadata()?) && rename_unless_taken(to, from)? {
        return Ok(MoveOutcome::SourceChanged);
    }
    File::open(directory)?.sync_all()?;
    Ok(MoveOutcome::Moved)
}

fn is_same_entry(left: &Metadata, right: &Metadata) -> bool {
    (left.ino(), left.len(), left.modified().ok()) == (right.ino(), right.len(), right.modified().ok())
}

/// Returns false if `to` exists.
fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<bool> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Ok(()) => Ok(true),
        Err(Errno::EXIST) => Ok(false),
        // Network file systems lack the flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match to.symlink_metadata() {
            Ok(_) => Ok(false),
            Err(_) => fs::rename(from, to).map(|()| true),
        },
        Err(errno) => Err(errno.into()),
    }
}
