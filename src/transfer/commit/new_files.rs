//! `newFilesOnly`: selects the files that no committed run has loaded, before the run is planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use super::CommitCoordinator;
use super::fingerprint::is_append_only;
use super::loaded_files::{LoadedFile, LoadedFiles, LoadedTable};
use crate::checkpoint::{PendingCheckpoint, ResetCause};
use crate::connector::files::{FilePattern, FileStore, ListedFile, format_file_names};
use crate::connector::{Select, Table};
use crate::data::is_same_name;
use crate::data_store::StoreClient;
use crate::error::{Error, Result};
use crate::limits::{FILE_SETTLE_TIME, MAX_REMEMBERED_FILE_VERSIONS, MAX_REMEMBERED_FILES};
use crate::transfer::Tree;
use crate::transfer::rows::has_rows;

const CONCURRENT_HASHES: usize = 4;

pub struct NewFiles {
    /// The new files as one table, which may have no file. None if there is nothing to plan a run with.
    pub table: Option<Table>,
    pub warnings: Vec<String>,
    /// False if the run accepts its destination as it is, whatever commit marker that has.
    pub(super) verifies_marker: bool,
    /// Whether the list of loaded files differs from the saved one.
    pub has_changes: bool,
    next_state: LoadedFiles,
}

/// The files of a transfer's `sourceTable`.
pub(super) struct FileSource {
    pub store: Arc<FileStore>,
    pub table_name: String,
    pub pattern: FilePattern,
}

/// Whether the destination table can still have the rows of the loaded files.
enum DestinationState {
    Intact,
    /// A consumer has emptied an append-only table.
    Drained,
    /// With a clause that follows "because".
    NeedsAllFiles(ResetCause),
}

/// The listed files, by what a run does with them.
#[derive(Default)]
struct FileSelection {
    /// Includes those of an unsupported format, which the table reports.
    new_files: Vec<ListedFile>,
    unsettled_names: Vec<String>,
    /// Written again with the content that was loaded.
    repeated_names: Vec<String>,
    has_changes: bool,
}

impl CommitCoordinator {
    /// Returns None unless `tree` has `newFilesOnly`. The definition must be valid. Changes nothing.
    pub fn select_new_files<'a>(&'a self, tree: &'a Tree, run_id: i64) -> BoxFuture<'a, Result<Option<NewFiles>>> {
        Box::pin(async move {
            let Some(source) = self.open_file_source(tree).await? else { return Ok(None) };
            let checkpoint_store = self.open_saved_checkpoint(tree).await?;
            let mut state = LoadedFiles::load(&checkpoint_store).await?;
            let destination_state = self.check_destination(tree, state.table.as_ref()).await?;
            let files = source.store.list_matching_files(&source.pattern).await?;
            forget_oldest_files(&mut state, &files);

            let mut warnings = Vec::new();
            let has_loaded_file = files.iter().any(|file| state.files.contains_key(&file.name));
            match &destination_state {
                DestinationState::NeedsAllFiles(cause) => {
                    state.table = None;
                    // The removed files are forgotten too, so that they are loaded if they are moved back.
                    let has_removed_file = !state.files.is_empty() && !has_loaded_file;
                    state.files.clear();
                    if has_removed_file {
                        warnings.push(format!(
                            "The destination lacks the rows of archived or removed files, because {cause}. Move them \
                             back to load them again."
                        ));
                    }
                    if has_loaded_file {
                        warnings.push(format!("The run loaded all files again, because {cause}."));
                    }
                }
                DestinationState::Drained if has_loaded_file => warnings.push(
                    "The destination table is empty, and gets only new files. To load all files again, call \
                     setTransferCursor with null."
                        .into(),
                ),
                DestinationState::Intact if files.is_empty() && state.files.is_empty() => {
                    warnings.push(format!("No file matches \"{}\" yet.", source.table_name));
                }
                DestinationState::Drained | DestinationState::Intact => {}
            }
            let present_names: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
            let appends_rows = has_append_only_member(tree);
            let selection = FileSelection::build(&source, files, &mut state, run_id, appends_rows).await?;
            warnings.extend(selection.list_warnings());
            warnings.extend(describe_rejected_files(&state, present_names));

            let FileSource { store, table_name, pattern } = source;
            let (columns, key) = state.table.take().map(|table| (table.columns, table.primary_key)).unwrap_or_default();
            let table = store.describe_files(&table_name, pattern, selection.new_files, columns, key).await?;
            if table.columns.is_empty() {
                warnings.extend(table.list_file_warnings(&[]));
            }
            state.table = Some(LoadedTable {
                destination_table: tree.transfer.definition().destination_table.clone().unwrap_or_default(),
                columns: table.list_stored_columns().cloned().collect(),
                primary_key: table.primary_key.clone(),
            });
            let accepts_destination =
                checkpoint_store.is_set_by_user() || matches!(destination_state, DestinationState::NeedsAllFiles(_));
            Ok(Some(NewFiles {
                table: Some(table).filter(|table| !table.columns.is_empty()),
                warnings,
                verifies_marker: !accepts_destination,
                has_changes: selection.has_changes,
                next_state: state,
            }))
        })
    }

    pub(super) async fn open_file_source(&self, tree: &Tree) -> Result<Option<FileSource>> {
        let definition = tree.transfer.definition();
        let (true, Some(store_name), Some(table_name)) =
            (definition.new_files_only, &definition.source, &definition.source_table)
        else {
            return Ok(None);
        };
        let StoreClient::Files(store) = self.stores.open_store(store_name).await? else {
            return Err(Error::failed(format!("The data store \"{store_name}\" is no longer a directory or in S3.")));
        };
        Ok(Some(FileSource { store, table_name: table_name.clone(), pattern: FilePattern::parse(table_name)? }))
    }

    async fn check_destination(&self, tree: &Tree, saved: Option<&LoadedTable>) -> Result<DestinationState> {
        let definition = tree.transfer.definition();
        let (Some(saved), Some(store_name), Some(table_name)) =
            (saved, &definition.destination, &definition.destination_table)
        else {
            return Ok(DestinationState::Intact);
        };
        let store = self.stores.open_connector(store_name).await?;
        let table = store.describe_table(table_name).await?;
        let appends_rows = has_append_only_member(tree);
        let Some(table) = table else {
            // The children's tables may still have their rows.
            if appends_rows && tree.list_active_children().next().is_some() {
                return Err(build_reset_error(&ResetCause::DestinationMissing));
            }
            return Ok(DestinationState::NeedsAllFiles(ResetCause::DestinationMissing));
        };
        if !is_same_name(&saved.destination_table, table_name) {
            let cause = ResetCause::OtherDestination { table: table_name.clone() };
            return if appends_rows {
                Err(build_reset_error(&cause))
            } else {
                Ok(DestinationState::NeedsAllFiles(cause))
            };
        }
        let select = Select::new(&table, table.columns.iter().take(1).cloned().collect());
        let mut reader = store.begin_read().await?;
        let result = has_rows(&mut *reader, &select).await;
        reader.close().await;
        Ok(match result {
            // An append-only transfer needs no privilege to read its table.
            Err(Error::Denied(_)) | Ok(true) => DestinationState::Intact,
            Ok(false) if appends_rows => DestinationState::Drained,
            Ok(false) => DestinationState::NeedsAllFiles(ResetCause::DestinationMissing),
            Err(error) => return Err(error),
        })
    }
}

impl NewFiles {
    /// Adds the loaded files to `checkpoint`. `rejected_indices` are indices among the files of `table`. Returns a
    /// warning about those.
    pub fn save_to(
        &self,
        checkpoint: &mut PendingCheckpoint,
        rejected_indices: &BTreeSet<usize>,
    ) -> Result<Option<String>> {
        if rejected_indices.is_empty() {
            return self.next_state.save_to(checkpoint).map(|()| None);
        }
        let mut state = LoadedFiles { table: self.next_state.table.clone(), files: self.next_state.files.clone() };
        let file_sets = self.table.iter().filter_map(|table| table.file_set.as_deref());
        let mut names = Vec::new();
        for (index, name) in file_sets.flat_map(|file_set| file_set.list_names()).enumerate() {
            if let Some(file) = state.files.get_mut(name).filter(|_| rejected_indices.contains(&index)) {
                file.has_rejected_rows = true;
                names.push(name.to_owned());
            }
        }
        state.save_to(checkpoint)?;
        Ok(describe_rejected_files(&state, names))
    }
}

impl FileSelection {
    /// Updates `state` to what it is once the run `run_id` has loaded `new_files`.
    async fn build(
        source: &FileSource,
        files: Vec<ListedFile>,
        state: &mut LoadedFiles,
        run_id: i64,
        appends_rows: bool,
    ) -> Result<Self> {
        let mut selection = Self::default();
        let mut candidates = Vec::new();
        for file in files {
            if state.files.get(&file.name).is_some_and(|loaded| loaded.stamp == file.compute_stamp()) {
                continue;
            }
            if !file.is_unchanged_for(FILE_SETTLE_TIME) {
                selection.unsettled_names.push(file.name);
            } else if source.pattern.find_file_type(&file.name).is_none() {
                selection.new_files.push(file);
            } else {
                candidates.push((source.store.clone(), file));
            }
        }
        let mut hashes = futures::stream::iter(candidates).map(hash_file).buffered(CONCURRENT_HASHES).boxed();
        while let Some((file, content_hash)) = hashes.try_next().await? {
            let Some(content_hash) = content_hash else {
                selection.unsettled_names.push(file.name);
                continue;
            };
            selection.has_changes = true;
            let stamp = file.compute_stamp();
            if let Some(loaded) = state.files.get_mut(&file.name)
                && (loaded.content_hash == content_hash
                    || (appends_rows && loaded.earlier_hashes.contains(&content_hash)))
            {
                loaded.stamp = stamp;
                selection.repeated_names.push(file.name);
            } else {
                let mut earlier_hashes = Vec::new();
                if appends_rows && let Some(previous) = state.files.remove(&file.name) {
                    earlier_hashes = previous.earlier_hashes;
                    earlier_hashes.push(previous.content_hash);
                    if earlier_hashes.len() > MAX_REMEMBERED_FILE_VERSIONS {
                        earlier_hashes.remove(0);
                    }
                }
                let loaded = LoadedFile { stamp, content_hash, earlier_hashes, run_id, has_rejected_rows: false };
                state.files.insert(file.name.clone(), loaded);
                selection.new_files.push(file);
            }
        }
        Ok(selection)
    }

    fn list_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.unsettled_names.is_empty() {
            warnings.push(format!(
                "A later run loads {}, which changed in the last {} seconds.",
                format_file_names(&self.unsettled_names),
                FILE_SETTLE_TIME.as_secs()
            ));
        }
        if !self.repeated_names.is_empty() {
            warnings.push(format!(
                "The run skipped {}, which an earlier run loaded with the same content.",
                format_file_names(&self.repeated_names)
            ));
        }
        warnings
    }
}

fn has_append_only_member(tree: &Tree) -> bool {
    tree.list_active().iter().any(|member| is_append_only(&member.transfer))
}

async fn hash_file((store, file): (Arc<FileStore>, ListedFile)) -> Result<(ListedFile, Option<String>)> {
    let content_hash = store.compute_content_hash(&file).await?;
    Ok((file, content_hash))
}

/// Bounds the entries of the files that are not among the sorted `present_files`.
fn forget_oldest_files(state: &mut LoadedFiles, present_files: &[ListedFile]) {
    if state.files.len() <= MAX_REMEMBERED_FILES {
        return;
    }
    let is_absent = |name: &String| present_files.binary_search_by(|file| file.name.cmp(name)).is_err();
    let absent_files = state.files.iter().filter(|(name, _)| is_absent(name));
    let mut absent_files: Vec<_> = absent_files.map(|(name, file)| (file.run_id, name.clone())).collect();
    absent_files.sort_unstable();
    for (_, name) in absent_files.iter().rev().skip(MAX_REMEMBERED_FILES) {
        state.files.remove(name);
    }
}

/// Returns a warning about those of `names` that had rejected rows.
fn describe_rejected_files(state: &LoadedFiles, mut names: Vec<String>) -> Option<String> {
    names.retain(|name| state.files.get(name).is_some_and(|file| file.has_rejected_rows));
    (!names.is_empty()).then(|| {
        format!(
            "Rows of {} were rejected. Such a file is neither loaded again nor archived. Deliver the corrected rows in \
             a new file, and remove the old one.",
            format_file_names(&names)
        )
    })
}

pub(super) fn build_reset_error(cause: &ResetCause) -> Error {
    Error::failed(format!(
        "The list of loaded files no longer applies, because {cause}. Continuing could skip or repeat a file, so nothing \
         was changed. Leave only the files that the destination lacks in the source, and call setTransferCursor with \
         null."
    ))
}
