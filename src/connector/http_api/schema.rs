//! The columns of a table: those that it declares, or else the properties of its records.

use foldhash::HashSet;
use futures::TryStreamExt;

use super::KnownSchema;
use super::connector::scan_contents;
use super::session::{LoadedTable, PathValues, Session};
use super::settings::ApiTable;
use crate::connector::{ParentKeys, Select, Table, TableName};
use crate::data::{Column, Value, compute_sha256_hex, is_same_name};
use crate::error::{Error, Result};
use crate::format::{TypeInference, build_json_column, merge_columns};
use crate::limits::MAX_API_PATH_KEYS;

/// The parent rows for which a sample requests children.
const SAMPLED_PARENT_COUNT: usize = 20;

impl Session {
    /// Without a parent, a table with placeholders shows only the columns that its options name.
    pub async fn describe_root(&self, table: &ApiTable) -> Result<Table> {
        if table.cursor_parameter.is_some() {
            self.state.descriptions.lock().incremental_tables.insert(table.name.clone());
        }
        let columns = match &table.declared_columns {
            Some(columns) => columns.clone(),
            None if !table.path.get_fields().is_empty() => Vec::new(),
            None => match self.take_known_columns(table) {
                Some(columns) => columns,
                None => self.learn_columns(table, self.download_root_table(table).await?),
            },
        };
        build_table(table, columns)
    }

    /// For a table with placeholders. Its columns are those of the records of all parent rows.
    pub async fn describe_child(&self, table: &ApiTable, parent: Option<ParentKeys<'_>>) -> Result<Table> {
        let parent_select = parent.and_then(|parent| select_path_values(table, parent));
        let is_inferred_twice = {
            let mut descriptions = self.state.descriptions.lock();
            if let Some(select) = &parent_select {
                if descriptions.incremental_tables.contains(&select.table.name.name) {
                    descriptions.incremental_tables.insert(table.name.clone());
                }
                descriptions.pending_children.push((table.name.clone(), select.clone()));
            }
            table.declared_columns.is_none() && !descriptions.inferred_children.insert(table.name.clone())
        };
        if let Some(columns) = &table.declared_columns {
            return build_table(table, columns.clone());
        }
        if parent_select.is_none() || is_inferred_twice {
            return Err(Error::invalid_input(format!(
                "The columns of the table \"{}\" can be inferred only if the tree reads it once, with sourceLinks from \
                 fields of its parent's table to: {}. Correct sourceLinks, or declare the table's columns.",
                table.name,
                table.path.get_fields().join(", ")
            )));
        }
        if let Some(columns) = self.take_known_columns(table) {
            return build_table(table, columns);
        }
        let pending_children = std::mem::take(&mut self.state.descriptions.lock().pending_children);
        for (name, select) in &pending_children {
            let requests = self.read_path_values(select).await?;
            self.download_table(self.get_table(name)?, requests, None).await?;
        }
        let loaded = self.download_table(table, Vec::new(), None).await?;
        build_table(table, self.learn_columns(table, loaded))
    }

    /// Returns the distinct rows of `select` that have no null, among the records of its table for its own parents.
    async fn read_path_values(&self, select: &Select) -> Result<Vec<PathValues>> {
        let parent = self.get_table(&select.table.name.name)?;
        let requests = if parent.path.get_fields().is_empty() { vec![Vec::new()] } else { Vec::new() };
        let mut batches = scan_contents(self.download_table(parent, requests, None).await?.contents, select)?;
        let mut seen_rows = HashSet::default();
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            for row in batch.rows() {
                let types = select.columns.iter().map(|column| column.data_type);
                let values: PathValues = row.decode_values(types).map(Value::into_owned).collect();
                if values.iter().all(|value| value.data_type().is_some()) && seen_rows.insert(row.bytes().to_vec()) {
                    rows.push(values);
                }
                if self.sample_size.is_some() && rows.len() == SAMPLED_PARENT_COUNT {
                    return Ok(rows);
                }
                if rows.len() > MAX_API_PATH_KEYS {
                    return Err(Table::build_path_key_limit_error());
                }
            }
        }
        Ok(rows)
    }

    /// Returns the columns of the last complete download, if an incremental run can rely on them.
    fn take_known_columns(&self, table: &ApiTable) -> Option<Vec<Column>> {
        if self.sample_size.is_some() || !self.state.descriptions.lock().incremental_tables.contains(&table.name) {
            return None;
        }
        let mut known_schemas = self.api.known_schemas.lock();
        let known = known_schemas.get_mut(&table.name)?;
        std::mem::take(&mut known.is_confirmed).then(|| known.columns.clone())
    }

    /// A sample, and a table without records, also get the columns that were seen before.
    fn learn_columns(&self, table: &ApiTable, loaded: LoadedTable) -> Vec<Column> {
        let LoadedTable { contents, text_formats, .. } = loaded;
        let mut columns = contents.inferred_columns;
        let mut known_schemas = self.api.known_schemas.lock();
        if self.sample_size.is_none() && contents.row_count > 0 {
            let known = KnownSchema { columns: columns.clone(), text_formats, is_confirmed: false };
            known_schemas.insert(table.name.clone(), known);
        } else if let Some(known) = known_schemas.get(&table.name) {
            for column in &known.columns {
                if find_column(&columns, &column.name).is_none() {
                    columns.push(column.clone());
                }
            }
        }
        columns
    }

    /// Fails with `Error::TableChanged` if `loaded` has other columns than the run was planned with.
    pub fn verify_columns(&self, table: &ApiTable, described: &Table, loaded: &LoadedTable) -> Result<()> {
        let is_inferred = table.path.get_fields().is_empty()
            || self.state.descriptions.lock().inferred_children.contains(&table.name);
        if table.declared_columns.is_some() || !is_inferred || self.sample_size.is_some() {
            return Ok(());
        }
        let found_columns = &loaded.contents.inferred_columns;
        let fits_description = |found: &Column| {
            find_column(&described.columns, &found.name).is_some_and(|column| {
                let mut merged = column.clone();
                merge_columns(&mut merged, found);
                merged == *column
            })
        };
        let has_lost_columns =
            loaded.is_complete && loaded.contents.row_count > 0 && found_columns.len() < described.columns.len();
        let is_unchanged = !has_lost_columns && found_columns.iter().all(fits_description);
        if let Some(known) = self.api.known_schemas.lock().get_mut(&table.name) {
            known.is_confirmed = is_unchanged && known.columns == described.columns;
        }
        if is_unchanged { Ok(()) } else { Err(Error::TableChanged(table.name.clone())) }
    }
}

fn find_column<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    columns.iter().find(|column| column.name == name)
}

/// Selects the parent's value for each placeholder of `table`. None if one has no link.
fn select_path_values(table: &ApiTable, parent: ParentKeys<'_>) -> Option<Select> {
    let find_parent_column = |field: &String| {
        let index = parent.child_fields.iter().position(|other| is_same_name(other, field))?;
        parent.select.columns.get(index).cloned()
    };
    let columns = table.path.get_fields().iter().map(find_parent_column).collect::<Option<_>>()?;
    Some(Select { columns, ..parent.select.clone() })
}

fn build_table(table: &ApiTable, mut columns: Vec<Column>) -> Result<Table> {
    let path_fields = table.path.get_fields();
    let mut primary_key = table.primary_key.clone();
    if columns.is_empty() && path_fields.is_empty() {
        // Like an empty file, a table without records has no columns.
        primary_key.clear();
    } else if columns.is_empty() {
        for name in primary_key.iter().chain(path_fields) {
            if find_column(&columns, name).is_none() {
                columns.push(build_json_column(name, TypeInference::default()));
            }
        }
    }
    if let Some(name) = primary_key.iter().find(|name| find_column(&columns, name).is_none()) {
        let message = format!("No record of the table \"{}\" has the field \"{name}\" of its primaryKey.", table.name);
        return Err(Error::failed(message));
    }
    // A saved cursor does not apply to the records of another path.
    let location = format!("{}\n{}", table.path.get_text(), table.records_path.as_deref().unwrap_or_default());
    Ok(Table {
        identity: Some(compute_sha256_hex(location.as_bytes())),
        path_fields: path_fields.to_vec(),
        ..Table::new(TableName::unqualified(&table.name), columns, primary_key)
    })
}
