//! A table's name and schema.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::files::FileSet;
use crate::data::Column;
use crate::error::{Error, Result};
use crate::limits::MAX_API_PATH_KEYS;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    /// Parses `name` or `schema.name`.
    pub fn parse(text: &str) -> Self {
        match text.split_once('.') {
            Some((schema, name)) => Self { schema: Some(schema.into()), name: name.into() },
            None => Self::unqualified(text),
        }
    }

    pub fn unqualified(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A table's schema. Names have the case that the store reports.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    /// False if a write cannot be rolled back, as in MyISAM.
    pub can_roll_back: bool,
    /// An extra `Int64` column that can be selected, and contains the row's line number in its file. With
    /// `file_set` it also identifies the file: see `FileSet::format_position`.
    pub line_column: Option<Column>,
    /// Changes when the table is dropped and created again, if the store can report that.
    pub identity: Option<String>,
    /// With `Capabilities::transforms_rows`: the columns by which a writer finds its rows again. A row is rejected if
    /// the store would change them.
    pub lookup_key: Vec<String>,
    /// With `Capabilities::transforms_rows`: the columns that selects return as they were written, not as stored.
    pub mapped_columns: Vec<String>,
    /// The version of the file that was described. Reading another version fails.
    pub file_version: Option<FileVersion>,
    /// Set if it is a directory or a pattern.
    pub file_set: Option<Arc<FileSet>>,
    /// A row-level security policy may hide rows from this user.
    pub has_row_security: bool,
    /// A rule or an `INSTEAD OF` trigger replaces writes, so their row counts do not show what was stored.
    pub has_unreliable_row_counts: bool,
    /// It may have a foreign key that is checked at the commit only after `Writer::defer_constraints`.
    pub has_deferrable_foreign_key: bool,
    /// The columns that a foreign key of this same table references with an `ON UPDATE` action. MySQL runs no such
    /// action.
    pub self_cascading_columns: Vec<String>,
    /// Ferryline created it, according to its comment in the database.
    pub is_managed: bool,
    pub inheritance: Inheritance,
    /// The `SELECT` that returns its rows, if it comes from `Connector::describe_query`. `name` is then only a label.
    pub query: Option<String>,
    /// The columns whose values are part of the request for its rows. If there are any, a select needs a
    /// `Condition::KeyIn` on all of them.
    pub path_fields: Vec<String>,
}

impl Table {
    pub fn new(name: TableName, columns: Vec<Column>, primary_key: Vec<String>) -> Self {
        Self {
            name,
            columns,
            primary_key,
            can_roll_back: true,
            line_column: None,
            identity: None,
            lookup_key: Vec::new(),
            mapped_columns: Vec::new(),
            file_version: None,
            file_set: None,
            has_row_security: false,
            has_unreliable_row_counts: false,
            has_deferrable_foreign_key: false,
            self_cascading_columns: Vec::new(),
            is_managed: false,
            inheritance: Inheritance::NoChildren,
            query: None,
            path_fields: Vec::new(),
        }
    }

    pub fn get_column(&self, name: &str) -> Result<&Column> {
        Ok(&self.columns[Column::find_index(&self.columns, name)?])
    }

    /// Whether the column `name` is the `_file` of a `file_set`, which is copied only where it is named.
    pub fn is_virtual_column(&self, name: &str) -> bool {
        self.file_set.as_ref().is_some_and(|file_set| file_set.is_file_name_column(name))
    }

    pub fn list_stored_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !self.is_virtual_column(&column.name))
    }

    /// Whether several files make up the table, so that even `primary_key` may repeat.
    pub fn has_several_files(&self) -> bool {
        self.file_set.as_ref().is_some_and(|file_set| file_set.list_names().len() > 1)
    }

    /// The warnings of `file_set`, for a run that reads `columns`.
    pub fn list_file_warnings(&self, columns: &[Column]) -> Vec<String> {
        self.file_set.as_ref().map_or_else(Vec::new, |file_set| file_set.list_warnings(columns))
    }

    /// Makes selects, updates and deletes skip the rows of the tables that inherit from this one.
    pub fn without_inherited_rows(mut self) -> Self {
        if self.inheritance == Inheritance::IncludesChildren {
            self.inheritance = Inheritance::ExcludesChildren;
        }
        self
    }

    /// `current` is the same table, described again.
    pub fn require_unchanged(&self, current: Option<&Self>) -> Result<()> {
        let is_unchanged = current.is_some_and(|current| match self.inheritance {
            Inheritance::ExcludesChildren => current.clone().without_inherited_rows() == *self,
            _ => current == self,
        });
        if is_unchanged { Ok(()) } else { Err(Error::TableChanged(self.name.to_string())) }
    }

    pub fn build_path_key_limit_error() -> Error {
        Error::failed(format!(
            "A path with {{field}} can be requested for at most {MAX_API_PATH_KEYS} parent rows in one run. Narrow the \
             parent with sourceFilters, or read the children from a path that lists them all."
        ))
    }

    pub fn get_key_columns(&self) -> Result<Vec<Column>> {
        self.primary_key.iter().map(|name| self.get_column(name).cloned()).collect()
    }
}

/// Whether statements on a table reach the tables that inherit from it. Partitions do not count as children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    NoChildren,
    IncludesChildren,
    ExcludesChildren,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// An ordinary or a partitioned table.
    Table,
    /// A view, a materialized view or a foreign table.
    View,
    /// A part of a partitioned table, whose rows that table includes.
    Partition,
}

/// An entry of `Connector::list_tables`.
#[derive(Clone, Debug, PartialEq)]
pub struct TableListing {
    /// In the form of `Table::name`, which has no schema if the unqualified name resolves to the table.
    pub name: TableName,
    /// The schema that contains the table. None if the store has no schemas.
    pub schema: Option<String>,
    pub kind: TableKind,
}

impl TableListing {
    /// The name as `Connector::describe_table` accepts it.
    pub(super) fn format_name(&self) -> String {
        self.name.to_string()
    }
}

/// A table to create for `columns` of another store, with a primary key on `key`.
#[derive(Clone, Debug)]
pub struct NewTable {
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
}

/// Distinguishes the contents of a file at different times.
#[derive(Clone, Debug, PartialEq)]
pub struct FileVersion {
    pub(crate) size: u64,
    pub(crate) modified_at: SystemTime,
    /// The inode number, or S3's ETag.
    pub(crate) tag: Option<String>,
}

impl FileVersion {
    /// A missing `tag` matches any, because some S3 servers send an ETag only with the object's contents.
    pub fn matches(&self, other: &Self) -> bool {
        let tags_differ = self.tag.as_ref().zip(other.tag.as_ref()).is_some_and(|(left, right)| left != right);
        self.size == other.size && self.modified_at == other.modified_at && !tags_differ
    }
}
