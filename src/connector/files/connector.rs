//! A `FileStore` as a store of tables.

use async_trait::async_trait;
use tokio::task::spawn_blocking;

use super::file_name::{add_file_name, split_directory, validate_name};
use super::file_store::FileStore;
use super::group_commit::check_consistent;
use super::pattern::{FilePattern, is_extract_manifest};
use super::reader::FileReader;
use super::storage::OpenFile;
use super::table_names;
use super::writer::FileWriter;
use crate::connector::{Capabilities, Connector, Reader, Table, TableKind, TableListing, TableName, Writer};
use crate::data::{Column, find_by_name};
use crate::error::{Error, Result};
use crate::format::{FileSchema, FileType, split_sheet_name};

#[async_trait]
impl Connector for FileStore {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities::FILES
    }

    async fn list_table_names(&self) -> Result<Vec<String>> {
        let mut names = self.list_files("").await?;
        names.retain(|name| FileType::find(name).is_some() && !is_extract_manifest(name));
        Ok(names)
    }

    /// Omits hidden files, such as the `._NAME` that macOS leaves beside each file.
    async fn list_tables(&self) -> Result<Vec<TableListing>> {
        let names = self.list_table_names().await?.into_iter().filter(|name| !name.starts_with('.'));
        Ok(names
            .map(|name| TableListing { name: TableName::unqualified(name), schema: None, kind: TableKind::Table })
            .collect())
    }

    fn to_logical_name(&self, name: &TableName) -> TableName {
        let name = name.to_string();
        // A pattern has a directory here, since `sourceTables` takes any other `*` to match many tables.
        if FilePattern::is_explicit(&name) && name.contains('/') {
            return TableName::unqualified(FilePattern::to_logical_name(&name));
        }
        TableName::unqualified(table_names::to_logical_name(&name))
    }

    fn complete_table_template(&self, template: &str) -> String {
        table_names::complete_template(template)
    }

    fn escape_name_part(&self, part: &str) -> String {
        table_names::escape_name_part(part)
    }

    async fn describe_table(&self, name: &str) -> Result<Option<Table>> {
        let is_explicit_pattern = FilePattern::is_explicit(name);
        // A file's own name may contain `*`.
        if (!is_explicit_pattern || validate_name(name).is_ok())
            && let Some(table) = self.describe_file(name).await?
        {
            return Ok(Some(table));
        }
        if !is_explicit_pattern && FileType::find(name).is_some() {
            return Ok(None);
        }
        match self.describe_file_set(name).await? {
            None if is_explicit_pattern => {
                Err(Error::NotFound(format!("No file of a supported format matches \"{name}\".")))
            }
            table => Ok(table),
        }
    }

    async fn describe_file_set(&self, name: &str) -> Result<Option<Table>> {
        let pattern = FilePattern::parse(name)?;
        let files = self.list_matching_files(&pattern).await?;
        if files.iter().all(|file| pattern.find_file_type(&file.name).is_none()) {
            return Ok(None);
        }
        self.describe_files(name, pattern, files, Vec::new(), Vec::new()).await.map(Some)
    }

    async fn plan_table_schema(
        &self,
        name: &str,
        columns: &[Column],
        key: &[String],
        generates_key: bool,
    ) -> Result<Table> {
        let format = FileType::require(validate_name(name)?)?.format;
        if generates_key {
            return Err(Error::invalid_input("A file cannot generate keys."));
        }
        let name = self.find_table_file(name).await?.map_or(name.to_owned(), |(existing_name, _)| existing_name);
        // The source's text options are kept, so that the encoder can reject copied text whose meaning would change.
        let plan_column = |column: &Column| Column {
            nullable: !key.contains(&column.name) && (column.nullable || !format.stores_not_null()),
            text_options: column.text_options,
            ..Column::new(&column.name, format.choose_column_type(column))
        };
        Ok(Table::new(TableName::unqualified(name), columns.iter().map(plan_column).collect(), key.to_vec()))
    }

    /// A file appears only with its rows, at the commit.
    async fn create_table(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    async fn begin_read(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(FileReader::new(self.clone())))
    }

    /// Each file is checked against its description when it is opened. This covers a commit that is between two renames.
    async fn begin_locked_read(&self, tables: &[&Table]) -> Result<Box<dyn Reader>> {
        let mut names = Vec::new();
        for table in tables {
            match &table.file_set {
                Some(file_set) => names.extend(file_set.list_names().map(str::to_owned)),
                None => names.push(split_sheet_name(&table.name.to_string()).0.to_owned()),
            }
        }
        if names.len() > 1 {
            check_consistent(self, &names).await?;
        }
        self.begin_read().await
    }

    async fn begin_write(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(FileWriter::new(self.clone())))
    }

    async fn list_open_transactions(&self) -> Result<Option<Vec<String>>> {
        Ok(Some(Vec::new()))
    }
}

impl FileStore {
    async fn describe_file(&self, name: &str) -> Result<Option<Table>> {
        let Some((name, OpenFile { contents, version })) = self.find_table_file(validate_name(name)?).await? else {
            return Ok(None);
        };
        let file_type = FileType::require(&name)?;
        let options = self.options;
        let _cancel_guard = contents.cancel_on_drop();
        let schema = spawn_blocking(move || file_type.describe(&contents, &options)).await?;
        let FileSchema { columns, primary_key, line_column } = schema.map_err(|error| add_file_name(error, &name))?;
        let table = Table::new(TableName::unqualified(name), columns, primary_key);
        Ok(Some(Table { line_column, file_version: Some(version), ..table }))
    }

    /// Like `find_file`, for a name that may end in `#Sheet`. The returned name keeps the sheet.
    async fn find_table_file(&self, table_name: &str) -> Result<Option<(String, OpenFile)>> {
        let (file_name, _) = split_sheet_name(table_name);
        let sheet_suffix = &table_name[file_name.len()..];
        Ok(self.find_file(file_name).await?.map(|(name, file)| (name + sheet_suffix, file)))
    }

    /// Opens the file `name`, or else the one whose name differs only in case. Also returns its actual name.
    async fn find_file(&self, name: &str) -> Result<Option<(String, OpenFile)>> {
        if let Some(file) = self.storage.open_for_sampling(name).await? {
            return Ok(Some((name.to_owned(), file)));
        }
        let (directory, _) = split_directory(name);
        let Some(name) = find_by_name(self.list_files(directory).await?, name, |name| name)? else { return Ok(None) };
        Ok(self.storage.open_for_sampling(&name).await?.map(|file| (name, file)))
    }
}
