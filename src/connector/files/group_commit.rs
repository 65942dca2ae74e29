//! Replaces several files as one unit, although a rename is atomic for a single file only.
//!
//! 1. Each new file is published under a hidden name in its final directory. A failure here changes no table.
//! 2. A journal that lists the files is written to `.ferryline/`. This is the commit point.
//! 3. Each hidden file is renamed to its final name, and then the journal is deleted.
//!
//! Step 3 is idempotent. If it is interrupted, the next writer of one of those files completes it, and until then a
//! reader of several of them fails.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::file_name::{split_directory, validate_name};
use super::file_store::FileStore;
use super::pending_file::FinishedFile;
use crate::error::{Error, Result};

const JOURNAL_DIRECTORY: &str = ".ferryline/";
const JOURNAL_SUFFIX: &str = ".json";
const HIDDEN_PREFIX: &str = ".ferryline-";
/// Small files spend their time waiting for the disk or for S3, so several wait together.
const CONCURRENT_OPERATIONS: usize = 8;
/// A hidden file of this age without a journal was left by a crash in step 1.
const ORPHAN_AGE: Duration = Duration::from_hours(7 * 24);
/// Less than `ORPHAN_AGE`, so that no file of a live commit is deleted as an orphan.
const MAX_COMMIT_AGE: Duration = Duration::from_hours(6 * 24);

/// Unix seconds, a hyphen and a UUID.
pub struct CommitId(String);

impl CommitId {
    pub fn generate() -> Self {
        Self(format!("{}-{}", chrono::Utc::now().timestamp(), uuid::Uuid::new_v4().simple()))
    }

    /// Returns the name under which the file `name`, the commit's `index`th, waits for step 3.
    pub fn get_hidden_name(&self, index: usize, name: &str) -> String {
        let (directory, _) = split_directory(name);
        format!("{directory}{HIDDEN_PREFIX}{}-{index}", self.0)
    }

    fn get_journal_name(&self) -> String {
        format!("{JOURNAL_DIRECTORY}{}{JOURNAL_SUFFIX}", self.0)
    }
}

/// `text` starts with a `CommitId`.
fn is_older_than(text: &str, age: Duration) -> bool {
    let created_at = text.split_once('-').and_then(|(seconds, _)| seconds.parse::<i64>().ok());
    created_at.is_some_and(|seconds| chrono::Utc::now().timestamp().saturating_sub(seconds) > age.as_secs() as i64)
}

#[derive(Serialize, Deserialize)]
struct Journal {
    /// The final names. A file's index is that of `CommitId::get_hidden_name`.
    files: Vec<String>,
}

/// A commit that has passed step 2, and has not finished step 3.
struct PendingCommit {
    id: CommitId,
    names: Vec<String>,
}

impl PendingCommit {
    fn count_matching_files(&self, names: &BTreeSet<&str>) -> usize {
        self.names.iter().filter(|name| names.contains(name.as_str())).count()
    }
}

/// `files` are staged under the hidden names of `names`.
pub async fn commit_files(store: &FileStore, id: CommitId, names: Vec<String>, files: Vec<FinishedFile>) -> Result<()> {
    delete_orphans(store, &names).await?;
    if let Err(error) = publish_hidden_files(&id, files).await {
        // What cannot be deleted now becomes an orphan.
        for (index, name) in names.iter().enumerate() {
            if store.delete_file(&id.get_hidden_name(index, name)).await.is_err() {
                break;
            }
        }
        return Err(error);
    }
    // If this fails, the journal may exist all the same, so the hidden files must stay.
    let journal = serde_json::to_vec(&Journal { files: names.clone() })?;
    store.write_bytes(&id.get_journal_name(), journal.into()).await?;
    rename_files(store, &PendingCommit { id, names }).await
}

async fn publish_hidden_files(id: &CommitId, files: Vec<FinishedFile>) -> Result<()> {
    let publications: Vec<BoxFuture<'_, _>> = files.into_iter().map(|file| file.publish().boxed()).collect();
    // All are awaited, so that none appears after the caller's cleanup.
    let results: Vec<_> = futures::stream::iter(publications).buffer_unordered(CONCURRENT_OPERATIONS).collect().await;
    results.into_iter().try_for_each(|result| result.map(drop))?;
    if is_older_than(&id.0, MAX_COMMIT_AGE) {
        return Err(Error::failed("The run took more than 6 days to write its files, and cannot commit them."));
    }
    Ok(())
}

async fn rename_files(store: &FileStore, commit: &PendingCommit) -> Result<()> {
    let mut renames: Vec<BoxFuture<'_, Result<()>>> = Vec::new();
    for (index, name) in commit.names.iter().enumerate() {
        let hidden_name = commit.id.get_hidden_name(index, name);
        renames.push(Box::pin(async move { store.storage.rename_file(&hidden_name, name).await }));
    }
    let journal_name = commit.id.get_journal_name();
    let result = futures::stream::iter(renames).buffer_unordered(CONCURRENT_OPERATIONS).try_collect::<()>().await;
    result.map_err(|error| {
        error.with_context(format!(
            "Only some of the files that {journal_name} lists have been replaced. The next run that writes one of them \
             replaces the others."
        ))
    })?;
    store.delete_file(&journal_name).await
}

/// Completes the interrupted commits that include one of `names`. Call it before replacing those files, or a later
/// recovery would overwrite them with older ones.
pub async fn recover_commits(store: &FileStore, names: &[String]) -> Result<()> {
    let names: BTreeSet<_> = names.iter().map(String::as_str).collect();
    for commit in list_pending_commits(store).await? {
        if commit.count_matching_files(&names) > 0 {
            rename_files(store, &commit).await?;
        }
    }
    Ok(())
}

/// Fails if the files `names` may be a mix of two commits. A reader changes nothing, so it does not recover them.
pub async fn check_consistent(store: &FileStore, names: &[String]) -> Result<()> {
    let names: BTreeSet<_> = names.iter().map(String::as_str).collect();
    let commits = list_pending_commits(store).await?;
    // One match is enough, since the commit's other files may be new, and not listed yet.
    match commits.iter().find(|commit| commit.count_matching_files(&names) > 0) {
        Some(commit) => Err(Error::unavailable(format!(
            "The files that {} lists are being replaced. If the run that writes them was interrupted, run its transfer \
             again.",
            commit.id.get_journal_name()
        ))),
        None => Ok(()),
    }
}

/// Oldest first.
async fn list_pending_commits(store: &FileStore) -> Result<Vec<PendingCommit>> {
    let journal_names = match store.list_files(JOURNAL_DIRECTORY).await {
        // Credentials that cannot list may still read and replace single files.
        Err(Error::Denied(_)) => Vec::new(),
        result => result?,
    };
    let mut commits = Vec::new();
    for journal_name in journal_names {
        let (_, base_name) = split_directory(&journal_name);
        let Some(id) = base_name.strip_suffix(JOURNAL_SUFFIX) else { continue };
        // Its commit may have finished since the listing.
        let Some(json) = store.read_bytes(&journal_name).await? else { continue };
        let journal = serde_json::from_slice::<Journal>(&json).ok();
        let Some(journal) = journal.filter(|journal| journal.files.iter().all(|name| validate_name(name).is_ok()))
        else {
            return Err(Error::failed(format!("The file {journal_name} is not a valid commit journal. Delete it.")));
        };
        commits.push(PendingCommit { id: CommitId(id.to_owned()), names: journal.files });
    }
    Ok(commits)
}

/// Deletes the orphans in the directories of `names`.
async fn delete_orphans(store: &FileStore, names: &[String]) -> Result<()> {
    let pending_commits = list_pending_commits(store).await?;
    let directories: BTreeSet<_> = names.iter().map(|name| split_directory(name).0).collect();
    for directory in directories {
        let prefix = format!("{directory}{HIDDEN_PREFIX}");
        for hidden_name in store.list_files(&prefix).await? {
            let suffix = &hidden_name[prefix.len()..];
            let has_journal = pending_commits.iter().any(|commit| suffix.starts_with(&commit.id.0));
            if !has_journal && is_older_than(suffix, ORPHAN_AGE) {
                store.delete_file(&hidden_name).await?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod stored_format {
    #[test]
    fn journal() {
        crate::catalog::assert_stored_json::<super::Journal>(r#"{"files":["a.parquet","b/c.csv"]}"#);
    }
}
