//! File data stores and file formats.

mod changes;
mod compression;
mod csv;
mod csv_options;
mod file_store;
mod json;
mod notations;
mod parquet;
mod parquet_types;
mod xlsx;

use ferryline::connector::files::{FileStore, WrittenFile};
use ferryline::connector::{AllowedPaths, Connector, Endpoint, Select, Table};
use ferryline::data::{Batch, BatchBuilder, Column, DataType, Rounding, Value};
use ferryline::error::Result;
use ferryline::format::{self, FileLayout, Format, FormatOptions};
use futures::TryStreamExt;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

pub fn build_endpoint(url: &str, options: Json, secrets: &[(&str, &str)]) -> Endpoint {
    let secrets = secrets.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
    Endpoint { url: url.into(), options: options.as_object().unwrap().clone(), secrets }
}

fn create_file_store(options: Json) -> (TempDir, FileStore) {
    let directory = tempfile::tempdir().unwrap();
    let allowed = AllowedPaths::new(directory.path(), &[]).unwrap();
    (directory, FileStore::new(&build_endpoint("file:", options, &[]), &allowed).unwrap())
}

/// Builds rows from the text of their values.
fn build_batch<'a>(columns: &[Column], rows: impl IntoIterator<Item = impl AsRef<[Option<&'a str>]>>) -> Batch {
    let mut builder = BatchBuilder::default();
    for row in rows {
        for (text, column) in row.as_ref().iter().zip(columns) {
            let value = text.map_or(Value::Null, Value::text).convert(column.data_type, Rounding::Never).unwrap();
            builder.push_value(&value, column.data_type);
        }
        builder.end_row();
    }
    builder.finish()
}

fn build_text_columns(names: &[&str]) -> Vec<Column> {
    names.iter().map(|name| Column::new(*name, DataType::TEXT)).collect()
}

async fn write_file(store: &FileStore, name: &str, columns: &[Column], rows: Batch) -> Result<()> {
    let layout = format::FileType::require(name).unwrap().create_layout(columns.to_vec(), &Default::default());
    write_file_with_layout(store, name, layout, rows).await.map(drop)
}

async fn write_file_with_layout(store: &FileStore, name: &str, layout: FileLayout, rows: Batch) -> Result<WrittenFile> {
    let mut file = store.create_file(name, layout)?;
    file.push(rows).await?;
    file.commit().await
}

/// Each row as an object, with values as the API returns them.
async fn select_rows(store: &FileStore, select: &Select) -> Result<Json> {
    let batches: Vec<_> = store.begin_read().await?.select(select).await?.try_collect().await?;
    Ok(batches.iter().flat_map(Batch::rows).map(|row| row.to_api_json(&select.columns)).collect())
}

async fn read_file(store: &FileStore, name: &str) -> Result<(Table, Json)> {
    let table = store.describe_table(name).await?.unwrap();
    let rows = select_rows(store, &Select::new(&table, table.columns.clone())).await?;
    Ok((table, rows))
}

async fn read_from_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Json> {
    let (directory, store) = create_file_store(json!({}));
    std::fs::write(directory.path().join(name), bytes).unwrap();
    Ok(read_file(&store, name).await?.1)
}

fn read_records(bytes: impl AsRef<[u8]>, format: &dyn Format, options: &[(&str, &str)]) -> Result<Vec<String>> {
    let options = FormatOptions::from_pairs(options.iter().map(|(name, text)| (name.to_string(), text.to_string())))?;
    let mut input = bytes.as_ref();
    let read_all = move || -> Result<Vec<String>> {
        let mut reader = format.read_records(&mut input, &options)?;
        let mut records = Vec::new();
        while let Some(record) = reader.next_record()? {
            records.push(record.to_owned());
        }
        Ok(records)
    };
    // A reader blocks, which the thread of an async test must not.
    std::thread::scope(|scope| scope.spawn(read_all).join().unwrap())
}

#[track_caller]
fn assert_error_contains<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message} should name {parts:?}");
}
