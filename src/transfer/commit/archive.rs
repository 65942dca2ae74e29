//! `archiveDirectory`: moves the files that the committed checkpoint lists as loaded.
//!
//! It keeps no state of its own. A loaded file that is still in the source is moved, so it can be repeated after a crash.

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use super::CommitCoordinator;
use super::loaded_files::LoadedFiles;
use super::new_files::FileSource;
use crate::connector::files::{ListedFile, MoveOutcome, add_name_suffix};
use crate::error::{Error, Result};
use crate::run::RunContext;
use crate::transfer::Tree;

/// A move mostly waits for the disk or for S3.
const CONCURRENT_MOVES: usize = 8;
/// A name with a run's id is taken only if run ids were assigned again, as after the catalog was restored.
const MAX_NAME_ATTEMPTS: usize = 100;

impl CommitCoordinator {
    /// A file that has changed since it was loaded, or that had rejected rows, stays where it is.
    pub fn archive_loaded_files<'a>(&'a self, cx: &'a RunContext, tree: &'a Tree) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Some(directory) = &tree.transfer.definition().archive_directory else { return Ok(()) };
            self.move_loaded_files(cx.run.id, tree, directory.trim_end_matches('/')).await.map_err(|error| {
                error.with_context(
                    "The destination has committed, but the files could not be archived; the next run tries again.",
                )
            })
        })
    }

    async fn move_loaded_files(&self, run_id: i64, tree: &Tree, directory: &str) -> Result<()> {
        let Some(source) = self.open_file_source(tree).await? else { return Ok(()) };
        let state = LoadedFiles::load(&self.open_saved_checkpoint(tree).await?).await?;
        let mut files = source.store.list_matching_files(&source.pattern).await?;
        files.retain(|file| {
            let loaded = state.files.get(&file.name);
            loaded.is_some_and(|loaded| !loaded.has_rejected_rows && loaded.stamp == file.compute_stamp())
        });
        let source = &source;
        let archive = move |file: ListedFile| archive_file(source, file, directory, run_id);
        futures::stream::iter(files).map(Ok).try_for_each_concurrent(CONCURRENT_MOVES, archive).await
    }
}

/// The file keeps its name below the pattern's base directory. If that is taken, the run's id is added to it.
async fn archive_file(source: &FileSource, file: ListedFile, directory: &str, run_id: i64) -> Result<()> {
    let plain_name = format!("{directory}/{}", &file.name[source.pattern.base_directory().len()..]);
    for attempt in 0..MAX_NAME_ATTEMPTS {
        let name = match attempt {
            0 => plain_name.clone(),
            1 => add_name_suffix(&plain_name, &format!("_run{run_id}")),
            _ => add_name_suffix(&plain_name, &format!("_run{run_id}-{attempt}")),
        };
        if source.pattern.matches(&name) {
            return Err(Error::failed(format!("sourceTable matches \"{name}\". Use another archiveDirectory.")));
        }
        if source.store.move_file(&file.name, Some(&file), &name).await? != MoveOutcome::TargetExists {
            return Ok(());
        }
    }
    Err(Error::failed(format!("\"{plain_name}\" exists, and so do {MAX_NAME_ATTEMPTS} names with the run's id.")))
}
