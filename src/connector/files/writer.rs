//! A transaction that replaces files. They are written one after another, so that only one encoder holds memory.

use async_trait::async_trait;
use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use super::file_name::{add_file_name, validate_name};
use super::file_store::FileStore;
use super::group_commit::{CommitId, commit_files, recover_commits};
use super::pending_file::{FinishedFile, PendingFile};
use crate::connector::{Reader, Select, TableName, WriteTarget, Writer};
use crate::data::{Batch, BatchStream, Column, is_same_name};
use crate::error::{Error, Result};
use crate::format::{FileLayout, FileType, list_sheet_names, split_sheet_name};
use crate::operator::Spool;

pub struct FileWriter {
    store: FileStore,
    /// Of `finished_files`, and then of `current_file`.
    names: Vec<String>,
    /// For each of `names`, that of its table, which may also name a sheet.
    table_names: Vec<String>,
    finished_files: Vec<FinishedFile>,
    current_file: Option<CurrentFile>,
    /// Set from the second file on. All files are then staged under the hidden names of this commit.
    commit_id: Option<CommitId>,
    /// None unless a savepoint is set. These rows are not encoded yet, since encoding cannot be rolled back.
    rows_since_savepoint: Option<Spool>,
}

struct CurrentFile {
    layout: FileLayout,
    file: PendingFile,
}

impl FileWriter {
    pub fn new(store: FileStore) -> Self {
        Self {
            store,
            names: Vec::new(),
            table_names: Vec::new(),
            finished_files: Vec::new(),
            current_file: None,
            commit_id: None,
            rows_since_savepoint: None,
        }
    }

    /// Finishes the current file, and starts that of the table `table_name`.
    async fn start_file(&mut self, table_name: String, target: &WriteTarget) -> Result<()> {
        let file_type = FileType::require(validate_name(&table_name)?)?;
        let (name, sheet) = split_sheet_name(&table_name);
        let name = name.to_owned();
        if self.names.contains(&name) {
            return Err(Error::failed(format!(
                "A run can write only one sheet to \"{name}\". Use a file for each table."
            )));
        }
        if let Some(sheet) = sheet {
            check_no_other_sheet(&self.store, &name, sheet).await?;
        }
        let layout = FileLayout {
            primary_key: target.table.primary_key.clone(),
            ..file_type.create_layout(target.columns.clone(), &self.store.options)
        };
        self.finish_current_file().await?;
        // The first file was staged under its own name, since it might have been the only one.
        if self.commit_id.is_none()
            && let Some(first_file) = self.finished_files.pop()
        {
            let hidden_name = self.commit_id.insert(CommitId::generate()).get_hidden_name(0, &self.names[0]);
            let copy = first_file.copy_to(self.store.storage.clone(), hidden_name).await?;
            self.finished_files.push(copy);
        }
        let staged_name =
            self.commit_id.as_ref().map_or(name.clone(), |id| id.get_hidden_name(self.names.len(), &name));
        let file = self.store.create_file(&staged_name, layout.clone())?;
        self.current_file = Some(CurrentFile { layout, file });
        self.names.push(name);
        self.table_names.push(table_name);
        Ok(())
    }

    /// Unsets the savepoint if rows of this file follow it, since they can no longer be rolled back.
    async fn finish_current_file(&mut self) -> Result<()> {
        if self.rows_since_savepoint.as_ref().is_some_and(|rows| !rows.is_empty()) {
            self.release_savepoint().await?;
        }
        if let Some(current) = self.current_file.take() {
            let finished_file = current.file.finish().await?;
            self.finished_files.push(finished_file);
        }
        Ok(())
    }

    /// Unsets the savepoint, and encodes the rows that were inserted since.
    async fn release_savepoint(&mut self) -> Result<()> {
        if let (Some(mut rows), Some(current)) = (self.rows_since_savepoint.take(), &mut self.current_file) {
            for batch in rows.read()? {
                current.file.push(batch?).await?;
            }
        }
        Ok(())
    }
}

/// A table name with a sheet suggests that the other sheets stay, but the whole workbook is replaced.
async fn check_no_other_sheet(store: &FileStore, name: &str, sheet: &str) -> Result<()> {
    let Some(file) = store.storage.open_for_sampling(name).await? else { return Ok(()) };
    let result = spawn_blocking(move || list_sheet_names(&file.contents)).await?;
    let sheet_names = result.map_err(|error| add_file_name(error, name))?;
    match sheet_names.iter().find(|other| !is_same_name(other, sheet)) {
        None => Ok(()),
        Some(other) => Err(Error::failed(format!(
            "To write the sheet \"{sheet}\" would replace all of \"{name}\", which has the sheet \"{other}\". Write \
             another file."
        ))),
    }
}

/// For an insert into the finished file `name`.
async fn require_no_rows(mut rows: BatchStream<'_>, name: &str) -> Result<u64> {
    while let Some(batch) = rows.try_next().await? {
        if !batch.is_empty() {
            return Err(Error::failed(format!("The file \"{name}\" is complete, so the run cannot add rows to it.")));
        }
    }
    Ok(0)
}

fn unsupported_operation_error() -> Error {
    Error::failed("A file can only be replaced as a whole.")
}

#[async_trait]
impl Reader for FileWriter {
    async fn select<'a>(&'a mut self, _: &Select) -> Result<BatchStream<'a>> {
        Err(unsupported_operation_error())
    }

    async fn estimate_row_count(&mut self, _: &Select) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn close(self: Box<Self>) {}
}

#[async_trait]
impl Writer for FileWriter {
    async fn insert(&mut self, target: &WriteTarget, mut rows: BatchStream<'_>) -> Result<u64> {
        let name = target.table.name.to_string();
        match self.table_names.iter().rposition(|started_name| *started_name == name) {
            None => self.start_file(name, target).await?,
            Some(index) if index < self.finished_files.len() => return require_no_rows(rows, &name).await,
            Some(_) => {}
        }
        let current = self.current_file.as_mut().ok_or_else(|| Error::internal("a writer was used after an error"))?;
        let CurrentFile { layout, file } = current;
        if layout.columns != target.columns {
            return Err(Error::failed("A run can write only one set of columns to a file."));
        }
        let mut row_count = 0;
        while let Some(batch) = rows.try_next().await? {
            row_count += batch.len() as u64;
            match &mut self.rows_since_savepoint {
                Some(spool) => {
                    layout.format.check_batch(layout, &batch)?;
                    spool.push(batch)?;
                }
                None => file.push(batch).await?,
            }
        }
        if self.rows_since_savepoint.is_none() {
            file.wait_until_encoded().await?;
        }
        Ok(row_count)
    }

    async fn insert_returning(&mut self, _: &WriteTarget, _: Batch, _: &[Column]) -> Result<Batch> {
        Err(unsupported_operation_error())
    }

    async fn update(&mut self, _: &WriteTarget, _: usize, _: BatchStream<'_>) -> Result<u64> {
        Err(unsupported_operation_error())
    }

    async fn delete(&mut self, _: &WriteTarget, _: BatchStream<'_>) -> Result<u64> {
        Err(unsupported_operation_error())
    }

    /// Before the first insert there is nothing to do, since the commit replaces all old rows.
    async fn delete_all(&mut self, target: &WriteTarget) -> Result<u64> {
        if target.conditions.is_empty() && !self.table_names.contains(&target.table.name.to_string()) {
            Ok(0)
        } else {
            Err(unsupported_operation_error())
        }
    }

    async fn set_savepoint(&mut self) -> Result<()> {
        self.release_savepoint().await?;
        self.rows_since_savepoint = Some(Spool::default());
        Ok(())
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        *self.rows_since_savepoint.as_mut().ok_or_else(|| Error::internal("no savepoint is set"))? = Spool::default();
        Ok(())
    }

    async fn call_procedure(&mut self, _: &TableName) -> Result<()> {
        Err(Error::failed("A file data store has no stored procedures."))
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.finish_current_file().await?;
        let Self { store, names, mut finished_files, commit_id, .. } = *self;
        recover_commits(&store, &names).await?;
        match commit_id {
            Some(id) => commit_files(&store, id, names, finished_files).await,
            None => match finished_files.pop() {
                Some(only_file) => only_file.publish().await.map(drop),
                None => Ok(()),
            },
        }
    }
}
