//! A directory as the destination and the source of many tables.

use std::assert_matches;
use std::path::Path;

use ferryline::connector::files::FileStore;
use ferryline::connector::{AllowedPaths, Connector, WriteTarget, Writer};
use ferryline::data::{Batch, BatchBuilder, Column, DataType, Value};
use ferryline::error::{Error, Result};

use crate::files::build_endpoint;
use crate::support::json;
use crate::support::servers::{create_bucket, get_required_env};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

const FILE_NAMES: [&str; 3] = ["a.csv", "b b.csv", "new/c.csv"];

async fn insert_text(store: &FileStore, writer: &mut dyn Writer, name: &str, text: Option<&str>) -> Result<u64> {
    let table = store.plan_table_schema(name, &[Column::new("v", DataType::TEXT)], &[], false).await?;
    let rows = text.map_or_else(Batch::default, |text| {
        let mut rows = BatchBuilder::default();
        rows.push_value(&Value::text(text), DataType::TEXT);
        rows.end_row();
        rows.finish()
    });
    writer.insert(&WriteTarget::new(&table, table.columns.clone()), rows.into_stream()).await
}

/// Writes `text` as the only row of each file, and does not commit.
async fn stage_files(store: &FileStore, names: &[&str], text: &str) -> Box<dyn Writer> {
    let mut writer = store.begin_write().await.unwrap();
    for name in names {
        writer.set_savepoint().await.unwrap();
        insert_text(store, &mut *writer, name, Some("rolled back")).await.unwrap();
        writer.roll_back_to_savepoint().await.unwrap();
        insert_text(store, &mut *writer, name, Some(text)).await.unwrap();
    }
    writer
}

/// Returns the row of each of `FILE_NAMES`.
async fn read_texts(store: &FileStore) -> Vec<String> {
    let mut texts = Vec::new();
    for name in FILE_NAMES {
        let bytes = store.read_bytes(name).await.unwrap().unwrap_or_default();
        texts.push(String::from_utf8(bytes).unwrap().trim_start_matches("v\r\n").trim_end().to_owned());
    }
    texts
}

async fn assert_files_are_committed_together(store: &FileStore) {
    stage_files(store, &FILE_NAMES, "first").await.commit().await.unwrap();
    let mut writer = stage_files(store, &FILE_NAMES, "discarded").await;
    assert_eq!(insert_text(store, &mut *writer, "a.csv", None).await.unwrap(), 0);
    assert_matches!(insert_text(store, &mut *writer, "a.csv", Some("late")).await, Err(Error::Failed(_)));
    writer.close().await;
    assert_eq!(read_texts(store).await, ["first"; 3]);

    // The hidden file of a commit that crashed in 1970, before its journal.
    store.write_bytes(".ferryline-1-0-0", "orphan".into()).await.unwrap();
    stage_files(store, &FILE_NAMES, "second").await.commit().await.unwrap();
    assert_eq!(read_texts(store).await, ["second"; 3]);
    assert_eq!(store.list_files("").await.unwrap(), FILE_NAMES[..2]);
    assert_eq!(store.list_files("new/").await.unwrap(), FILE_NAMES[2..]);
    assert!(store.list_files(".ferryline/").await.unwrap().is_empty());
}

#[tokio::test]
async fn files_on_disk_are_committed_together() {
    let directory = tempfile::tempdir().unwrap();
    assert_files_are_committed_together(&FileStore::from_directory(&directory).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs S3"]
async fn files_in_s3_are_committed_together() {
    let options = json!({ "endpoint": get_required_env("TEST_S3_URL"), "allowHttp": true });
    let [key, secret] = ["TEST_S3_KEY", "TEST_S3_SECRET"].map(get_required_env);
    let secrets = [("accessKeyId", key.as_str()), ("secretAccessKey", secret.as_str())];
    let endpoint = build_endpoint(&format!("s3://{}/out", create_bucket()), options, &secrets);
    let store = FileStore::new(&endpoint, &AllowedPaths::new(&std::env::temp_dir(), &[]).unwrap()).unwrap();
    assert_files_are_committed_together(&store).await;
}

#[tokio::test]
async fn an_interrupted_commit_blocks_readers_until_the_next_writer_completes_it() {
    let directory = tempfile::tempdir().unwrap();
    let store = FileStore::from_directory(&directory).unwrap();
    stage_files(&store, &FILE_NAMES[..2], "old").await.commit().await.unwrap();
    // A directory under the last file's name makes its rename fail.
    let obstacle = directory.path().join(FILE_NAMES[2]);
    std::fs::create_dir_all(&obstacle).unwrap();
    let error = stage_files(&store, &FILE_NAMES, "new").await.commit().await.unwrap_err();
    assert!(error.to_string().contains("Only some of the files"), "{error}");
    std::fs::remove_dir(obstacle).unwrap();

    let first = store.describe_table(FILE_NAMES[0]).await.unwrap().unwrap();
    let second = store.describe_table(FILE_NAMES[1]).await.unwrap().unwrap();
    assert_matches!(store.begin_locked_read(&[&first, &second]).await.err(), Some(Error::Unavailable(_)));
    stage_files(&store, &FILE_NAMES[..1], "newest").await.commit().await.unwrap();
    assert_eq!(read_texts(&store).await, ["newest", "new", "new"]);
    assert!(store.begin_locked_read(&[&first, &second]).await.is_ok());
}

fn list_visible_files(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_keeps_its_columns_through_a_directory_of_parquet() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let setup = r#"CREATE TABLE items (id int PRIMARY KEY, name varchar(5) NOT NULL, code char(3), price numeric(8,2),
            sold_at timestamp(3) NOT NULL, note text);
        INSERT INTO items VALUES (1, 'a', 'x', 1.50, '2026-01-02 03:04:05.678', NULL), (2, '', NULL, NULL, '2026-01-03', 'n');
        CREATE TABLE "up/down" (a bigint, b text, PRIMARY KEY (b, a))"#;
    fixture.source.execute(setup).await;
    fixture.server.save_data_store(json!({ "name": "lake", "url": "file:lake" })).await;
    for (code, side) in [("export", "destination"), ("import", "source")] {
        let mut transfer = json!({ "code": code, "description": "A test", "sourceTables": { "include": ["*"] } });
        transfer[side] = json!("lake");
        fixture.create_transfer(transfer).await;
    }
    let directory = fixture.server.files_dir().join("lake");
    assert_eq!(fixture.dry_run("export").await.expect_success(), "2 inserted");
    assert!(!directory.exists());
    assert_eq!(fixture.run_transfer("export").await.expect_success(), "2 inserted");
    assert_eq!(list_visible_files(&directory), ["items.parquet", "up%2Fdown.parquet"]);

    fixture.write_file("lake/._items.parquet", "The metadata that macOS leaves beside a file.");
    assert_eq!(fixture.run_transfer("import").await.expect_success(), "2 inserted");
    assert_eq!(fixture.run_transfer("import").await.expect_success(), "2 unchanged");
    let tables = "relname IN ('items', 'up/down')";
    let queries = [
        "SELECT * FROM items ORDER BY id".to_owned(),
        format!(
            "SELECT relname::text, attname::text, format_type(atttypid, atttypmod), attnotnull::text
            FROM pg_attribute JOIN pg_class ON oid = attrelid WHERE {tables} AND attnum > 0 ORDER BY relname, attnum"
        ),
        format!(
            "SELECT relname::text, pg_get_constraintdef(key.oid) FROM pg_constraint key
            JOIN pg_class ON pg_class.oid = conrelid WHERE {tables} AND contype = 'p' ORDER BY relname"
        ),
    ];
    for query in queries {
        assert_eq!(fixture.destination.query_text(&query).await, fixture.source.query_text(&query).await, "{query}");
    }
}
