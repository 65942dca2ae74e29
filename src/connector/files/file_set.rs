//! Many files as one table. Its columns are those of all files, those of their `key=value` directories, and `_file`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt};
use percent_encoding::percent_decode_str;
use tokio::task::spawn_blocking;

use super::file_name::{add_file_name, split_directory};
use super::file_store::FileStore;
use super::pattern::FilePattern;
use super::storage::{ListedFile, OpenFile, file_changed_error};
use crate::connector::{FileVersion, Table, TableName};
use crate::data::{Cell, Column, DataType, TextParseOptions, Value, fold_case, is_same_name};
use crate::error::{Error, Result};
use crate::format::{FileSchema, FileType, merge_columns};

/// The value of a `key=value` directory that stands for null.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const FILE_NAME_COLUMN: &str = "_file";
const CONCURRENT_DESCRIPTIONS: usize = 4;
/// A cell of the line column has the line in this many low bits, and the file's index above them.
const LINE_BITS: u32 = 40;

/// The files of a table, as they were when it was described.
#[derive(Debug, PartialEq)]
pub struct FileSet {
    pattern: FilePattern,
    /// Sorted by name.
    pub(super) files: Vec<Member>,
    /// False if a file has a column of that name itself, or if no file has any column.
    has_file_name_column: bool,
    /// The name of each column that some files lack, with the first of those files.
    partial_columns: Vec<(String, String)>,
    /// The matching files that have no supported format.
    unsupported_names: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Member {
    pub name: String,
    pub version: FileVersion,
    /// Shared by the files that have the same columns. Empty for an empty file.
    pub sources: Arc<ColumnSources>,
    /// Otherwise its rows are numbered.
    pub has_lines: bool,
}

/// The names of the table's columns for which a file has a value, and where that is.
pub(super) type ColumnSources = Vec<(String, ColumnSource)>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum ColumnSource {
    /// The file's own name of the column.
    Column(String),
    /// The index in `list_partitions`.
    Partition(usize),
}

impl FileSet {
    pub fn pattern(&self) -> &FilePattern {
        &self.pattern
    }

    pub fn list_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.files.iter().map(|file| file.name.as_str())
    }

    /// The names of the columns that some files lack.
    pub fn list_partial_columns(&self) -> impl Iterator<Item = &str> {
        self.partial_columns.iter().map(|(name, _)| name.as_str())
    }

    /// Returns the name of the first file that lacks the column `name`.
    pub fn find_file_without_column(&self, name: &str) -> Option<&str> {
        self.partial_columns.iter().find(|(other, _)| other == name).map(|(_, file_name)| file_name.as_str())
    }

    pub(in crate::connector) fn is_file_name_column(&self, name: &str) -> bool {
        self.has_file_name_column && name == FILE_NAME_COLUMN
    }

    /// Returns the index of the file of a row, by the row's cell in the line column.
    pub fn find_file_index(&self, line: Cell<'_>) -> Option<usize> {
        match line.decode(DataType::Int64) {
            Value::Int(position) => Some((position >> LINE_BITS) as usize),
            // The message of a malformed line starts with the file's name, which may contain the separator too.
            Value::Invalid(message) => message.match_indices(": ").find_map(|(length, _)| {
                self.files.binary_search_by(|file| file.name.as_str().cmp(&message[..length])).ok()
            }),
            _ => None,
        }
    }

    /// Formats a value of the line column, as in `a.csv: Line 3`.
    pub fn format_position(&self, position: i64) -> String {
        let file = &self.files[(position >> LINE_BITS) as usize];
        format!("{}: {} {}", file.name, if file.has_lines { "Line" } else { "Row" }, position & ((1 << LINE_BITS) - 1))
    }

    /// For a run that reads `columns`.
    pub fn list_warnings(&self, columns: &[Column]) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.unsupported_names.is_empty() {
            let names = format_file_names(&self.unsupported_names);
            warnings.push(format!("The run skipped {names}, whose format is unsupported."));
        }
        for (name, file_name) in &self.partial_columns {
            if columns.iter().any(|column| column.name == *name) {
                warnings.push(format!(
                    "The column \"{name}\" is null in the rows of the files that lack it, such as \"{file_name}\"."
                ));
            }
        }
        warnings
    }
}

/// Returns the value of the line column for `line` of the file at `file_index`.
pub(super) fn encode_position(file_index: usize, line: i64) -> i64 {
    ((file_index as i64) << LINE_BITS) | line
}

/// Names the first few of `names` in a message, and counts the others.
pub fn format_file_names(names: &[String]) -> String {
    const MAX_LISTED_NAMES: usize = 3;
    let listed: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(|name| format!("\"{name}\"")).collect();
    match names.len() - listed.len() {
        0 => listed.join(", "),
        other_count => format!("{} and {other_count} more", listed.join(", ")),
    }
}

/// Returns the decoded key and value of each `key=value` directory of `file_name`.
pub(super) fn list_partitions(file_name: &str) -> Vec<(String, Value<'static>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    let pairs = split_directory(file_name).0.split('/').filter_map(|part| part.split_once('='));
    pairs
        .filter(|(key, _)| !key.is_empty())
        .map(|(key, value)| {
            (decode(key), if value == NULL_PARTITION { Value::Null } else { Value::text(decode(value)) })
        })
        .collect()
}

impl FileStore {
    /// Returns the files that `pattern` matches, whatever their format, sorted by name.
    pub async fn list_matching_files(&self, pattern: &FilePattern) -> Result<Vec<ListedFile>> {
        let mut files = self.storage.list_matching_files(pattern).await?;
        files.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(files)
    }

    /// Describes `files`, which are from `list_matching_files`, as the table `name`. If none of them has a column, the
    /// table gets `default_columns` and `default_key`.
    pub async fn describe_files(
        &self,
        name: &str,
        pattern: FilePattern,
        files: Vec<ListedFile>,
        default_columns: Vec<Column>,
        default_key: Vec<String>,
    ) -> Result<Table> {
        let mut unsupported_names = Vec::new();
        let mut supported_files = Vec::new();
        for file in files {
            match pattern.find_file_type(&file.name) {
                Some(file_type) => supported_files.push((self.clone(), file, file_type)),
                None => unsupported_names.push(file.name),
            }
        }
        let mut merger = SchemaMerger::default();
        let mut descriptions =
            futures::stream::iter(supported_files).map(describe_member).buffered(CONCURRENT_DESCRIPTIONS).boxed();
        while let Some((file_name, version, schema)) = descriptions.try_next().await? {
            merger.add_file(file_name, version, schema)?;
        }

        let partial_columns = merger.mark_partial_columns();
        let SchemaMerger { columns, primary_key, files, .. } = merger;
        let (mut columns, primary_key) = match primary_key {
            Some(primary_key) => (columns, primary_key),
            None => (default_columns, default_key),
        };
        let has_file_name_column =
            !columns.is_empty() && !columns.iter().any(|column| is_same_name(&column.name, FILE_NAME_COLUMN));
        if has_file_name_column {
            columns.push(Column { native_type: "text".into(), ..Column::new(FILE_NAME_COLUMN, DataType::TEXT) });
        }
        let FileSchema { columns, line_column, .. } = FileSchema::with_line_column(columns);
        let file_set = FileSet { pattern, files, has_file_name_column, partial_columns, unsupported_names };
        let table = Table::new(TableName::unqualified(name), columns, primary_key);
        Ok(Table { line_column, file_set: Some(Arc::new(file_set)), ..table })
    }
}

async fn describe_member(
    (store, file, file_type): (FileStore, ListedFile, FileType),
) -> Result<(String, FileVersion, FileSchema)> {
    let open_file = store.storage.open_for_sampling(&file.name).await?;
    let Some(OpenFile { contents, version }) = open_file.filter(|open_file| file.has_version(&open_file.version))
    else {
        return Err(file_changed_error(&file.name));
    };
    let options = store.options;
    let _cancel_guard = contents.cancel_on_drop();
    let schema = spawn_blocking(move || file_type.describe(&contents, &options)).await?;
    let schema = schema.map_err(|error| add_file_name(error, &file.name))?;
    Ok((file.name, version, schema))
}

#[derive(Default)]
struct SchemaMerger {
    columns: Vec<Column>,
    /// Indices into `columns`.
    indices_by_folded_name: HashMap<String, Vec<usize>>,
    /// None until a file has a column. Empty unless all such files declare the same key.
    primary_key: Option<Vec<String>>,
    files: Vec<Member>,
    distinct_sources: HashSet<Arc<ColumnSources>>,
}

impl SchemaMerger {
    fn add_file(&mut self, name: String, version: FileVersion, schema: FileSchema) -> Result<()> {
        let mut sources = ColumnSources::new();
        let earlier_column_count = self.columns.len();
        let mut has_known_column = earlier_column_count == 0;
        for column in &schema.columns {
            let index = self.merge_column(column, &schema.columns);
            has_known_column |= index < earlier_column_count;
            sources.push((self.columns[index].name.clone(), ColumnSource::Column(column.name.clone())));
        }
        if !sources.is_empty() {
            if !has_known_column {
                return Err(Error::failed(format!(
                    "{name}: The file has none of the columns of the files before it. Remove it, or use a pattern that \
                     does not match it."
                )));
            }
            self.add_partitions(&name, &mut sources);
            let is_same_key = self.primary_key.as_ref().is_none_or(|key| *key == schema.primary_key);
            self.primary_key = Some(if is_same_key { schema.primary_key } else { Vec::new() });
        }
        let sources = Arc::new(sources);
        let sources = self.distinct_sources.get(&sources).cloned().unwrap_or(sources);
        self.distinct_sources.insert(sources.clone());
        self.files.push(Member { name, version, sources, has_lines: schema.line_column.is_some() });
        Ok(())
    }

    /// A file's own column takes precedence over a directory with the same key.
    fn add_partitions(&mut self, file_name: &str, sources: &mut ColumnSources) {
        for (partition_index, (key, _)) in list_partitions(file_name).into_iter().enumerate() {
            if !sources.iter().any(|(name, _)| is_same_name(name, &key)) {
                let column = Column {
                    native_type: "text".into(),
                    text_options: Some(TextParseOptions::default()),
                    ..Column::new(key, DataType::TEXT)
                };
                let index = self.merge_column(&column, &[]);
                sources.push((self.columns[index].name.clone(), ColumnSource::Partition(partition_index)));
            }
        }
    }

    /// Returns the index of `column` in the table. Case is ignored, unless it distinguishes two of `file_columns`.
    fn merge_column(&mut self, column: &Column, file_columns: &[Column]) -> usize {
        let columns = &mut self.columns;
        let candidates = self.indices_by_folded_name.entry(fold_case(&column.name)).or_default();
        let is_unambiguous = || file_columns.iter().filter(|other| is_same_name(&other.name, &column.name)).count() < 2;
        let exact_index = candidates.iter().copied().find(|index| columns[*index].name == column.name);
        if let Some(index) = exact_index.or_else(|| candidates.first().copied().filter(|_| is_unambiguous())) {
            merge_columns(&mut columns[index], column);
            columns[index].nullable |= column.nullable;
            return index;
        }
        candidates.push(columns.len());
        columns.push(column.clone());
        columns.len() - 1
    }

    /// Makes the columns that some file lacks nullable, and returns `FileSet::partial_columns`.
    fn mark_partial_columns(&mut self) -> Vec<(String, String)> {
        let mut first_files: Vec<Option<&str>> = vec![None; self.columns.len()];
        let mut seen_sources = HashSet::default();
        for file in &self.files {
            if file.sources.is_empty() || !seen_sources.insert(Arc::as_ptr(&file.sources)) {
                continue;
            }
            let names: HashSet<_> = file.sources.iter().map(|(name, _)| name).collect();
            for (column, first_file) in self.columns.iter().zip(&mut first_files) {
                if !names.contains(&column.name) {
                    first_file.get_or_insert(&file.name);
                }
            }
        }
        let mut partial_columns = Vec::new();
        for (column, first_file) in self.columns.iter_mut().zip(first_files) {
            if let Some(file_name) = first_file {
                column.nullable = true;
                partial_columns.push((column.name.clone(), file_name.to_owned()));
            }
        }
        partial_columns
    }
}
