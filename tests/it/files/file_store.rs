use std::assert_matches;
use std::os::unix::fs::{PermissionsExt, symlink};

use ferryline::connector::WriteTarget;
use ferryline::data::Cell;
use ferryline::error::Error;
use sha2::{Digest, Sha256};

use super::*;
use crate::support::servers::{create_bucket, get_required_env};

pub fn open_file_store(url: &str, options: Json, secrets: &[(&str, &str)]) -> Result<FileStore> {
    FileStore::new(&build_endpoint(url, options, secrets), &AllowedPaths::new(&std::env::temp_dir(), &[])?)
}

pub fn open_s3_store(bucket: &str, secret: &str) -> FileStore {
    let options = json!({"endpoint": get_required_env("TEST_S3_URL"), "allowHttp": true, "dateOrder": "DMY"});
    let secrets = [("accessKeyId", &*get_required_env("TEST_S3_KEY")), ("secretAccessKey", secret)];
    open_file_store(&format!("s3://{bucket}/some prefix/"), options, &secrets).unwrap()
}

async fn assert_files_are_replaced_atomically(store: &FileStore) {
    let columns = build_text_columns(&["v"]);
    let rows = |text| build_batch(&columns, [[Some(text)]]);
    for name in ["Order Lines.csv", "Größe 100%.jsonl", "t.parquet"] {
        assert_eq!(store.describe_table(name).await.unwrap(), None);
        write_file(store, name, &columns, rows("old")).await.unwrap();
        let table = store.plan_table_schema(&name.to_lowercase(), &columns, &[], false).await.unwrap();
        assert_eq!(table.name.name, name);
        let target = WriteTarget::new(&table, table.columns.clone());

        let mut dropped = store.begin_write().await.unwrap();
        dropped.insert(&target, rows("dropped").into_stream()).await.unwrap();
        drop(dropped);
        let failing = futures::stream::iter([Ok(rows("failed")), Err(Error::failed("The source is gone."))]);
        assert_error_contains(
            store.begin_write().await.unwrap().insert(&target, Box::pin(failing)).await,
            &["source is gone"],
        );

        let mut writer = store.begin_write().await.unwrap();
        writer.insert(&target, rows("a").into_stream()).await.unwrap();
        writer.insert(&target, rows("b").into_stream()).await.unwrap();
        let (old_table, old_rows) = read_file(store, name).await.unwrap();
        assert_eq!(old_rows, json!([{"v": "old"}]));
        let (mut reader, all) = (store.begin_read().await.unwrap(), Select::new(&old_table, old_table.columns.clone()));
        let mut count = async || reader.select(&all).await.unwrap().try_next().await.unwrap().unwrap().len();
        assert_eq!(count().await, 1);
        writer.commit().await.unwrap();
        assert_eq!(count().await, 1, "a reader keeps the file that it began with");
        assert_eq!(read_file(store, name).await.unwrap().1, json!([{"v": "a"}, {"v": "b"}]));

        write_file(store, name, &columns, Batch::default()).await.unwrap();
        assert_eq!(read_file(store, name).await.unwrap().1, json!([]));
    }
    assert_eq!(store.list_files("").await.unwrap(), ["Größe 100%.jsonl", "Order Lines.csv", "t.parquet"]);
}

async fn assert_files_are_written_listed_read_and_deleted(store: &FileStore) {
    let layout = FileLayout::new(format::CSV, build_text_columns(&["v"]));
    let rows = build_batch(&layout.columns, [[Some("a")], [Some("b")]]);
    let written = write_file_with_layout(store, "run/part-1.csv", layout, rows).await.unwrap();
    let bytes = store.read_bytes("run/part-1.csv").await.unwrap().unwrap();
    assert_eq!(bytes, b"v\r\na\r\nb\r\n");
    assert_eq!((written.byte_count, written.sha256), (9, hex::encode(Sha256::digest(&bytes))));
    store.write_bytes("run/manifest.json", "{}".into()).await.unwrap();
    assert_eq!(store.download_file("run/manifest.json").await.unwrap().unwrap().byte_count, 2);
    assert_eq!(store.list_files("run/").await.unwrap(), ["run/manifest.json", "run/part-1.csv"]);
    assert_eq!(store.list_files("run/part").await.unwrap(), ["run/part-1.csv"]);
    assert!(store.list_files("elsewhere/").await.unwrap().is_empty());
    for _ in 0..2 {
        store.delete_file("run/part-1.csv").await.unwrap();
    }
    assert_eq!(store.read_bytes("run/part-1.csv").await.unwrap(), None);
}

#[tokio::test]
async fn file_operations_work_on_disk() {
    let (_directory, store) = create_file_store(json!({}));
    assert_files_are_replaced_atomically(&store).await;
    assert_files_are_written_listed_read_and_deleted(&store).await;
}

#[tokio::test]
#[ignore = "needs S3"]
async fn file_operations_work_in_s3() {
    let store = open_s3_store(&create_bucket(), &get_required_env("TEST_S3_SECRET"));
    assert_files_are_replaced_atomically(&store).await;
    assert_files_are_written_listed_read_and_deleted(&store).await;
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_large_file_goes_to_s3_in_parts() {
    let store = open_s3_store(&create_bucket(), &get_required_env("TEST_S3_SECRET"));
    let bytes = (0..=250).collect::<Vec<u8>>().repeat(140_000);
    store.write_bytes("large.bin", bytes.clone().into()).await.unwrap();
    assert!(store.read_bytes("large.bin").await.unwrap() == Some(bytes));
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_wrong_key_is_reported_and_not_repeated() {
    let error = open_s3_store(&create_bucket(), "wrong-secret").list_table_names().await.unwrap_err();
    assert_matches!(&error, Error::Denied(text) if text.contains("403") && !text.contains("wrong-secret"));
}

#[tokio::test]
async fn a_file_that_is_synced_as_it_grows_arrives_whole() {
    let ((directory, store), columns) = (create_file_store(json!({})), build_text_columns(&["a"]));
    let mut file = store.create_file("t.csv", FileLayout::new(format::CSV, columns.clone())).unwrap();
    let line = "x".repeat(1 << 20);
    for _ in 0..20 {
        file.push(build_batch(&columns, [[Some(&line[..])]])).await.unwrap();
    }
    let (written, expected) = (file.commit().await.unwrap(), format!("a\r\n{}", format!("{line}\r\n").repeat(20)));
    assert_eq!(written.byte_count, expected.len() as u64);
    assert!(std::fs::read_to_string(directory.path().join("t.csv")).unwrap() == expected);
}

#[tokio::test]
async fn a_pending_file_has_no_name_and_an_invalid_value_leaves_nothing() {
    let (directory, store) = create_file_store(json!({}));
    let table = store.plan_table_schema("new/t.csv", &[Column::new("born", DataType::Date)], &[], false).await.unwrap();
    let (target, mut writer) = (WriteTarget::new(&table, table.columns.clone()), store.begin_write().await.unwrap());
    writer.insert(&target, build_batch(&table.columns, [[Some("2026-01-01")]]).into_stream()).await.unwrap();
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);

    let mut invalid = BatchBuilder::default();
    invalid.push_cell(Cell::Invalid(b"0000-00-00"));
    invalid.end_row();
    let invalid = invalid.finish();
    for name in ["t.csv", "t.jsonl", "t.parquet"] {
        let result = write_file(&store, name, &table.columns, invalid.clone()).await;
        assert_matches!(result, Err(Error::BadRows { message, .. }) if message.contains("\"born\""));
    }
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
}

#[tokio::test]
async fn a_replaced_file_keeps_its_permissions() {
    let (directory, store) = create_file_store(json!({}));
    let path = directory.path().join("t.csv");
    std::fs::write(&path, "old").unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
    store.write_bytes("t.csv", "new".into()).await.unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn no_name_or_link_leaves_the_directory() {
    let temp_directory = tempfile::tempdir().unwrap();
    let (files, inner) = (temp_directory.path().join("files"), temp_directory.path().join("files/inner"));
    std::fs::create_dir_all(&inner).unwrap();
    for path in [temp_directory.path().join("outside.csv"), files.join("beside.csv"), inner.join("own.csv")] {
        std::fs::write(path, "v\nkept\n").unwrap();
    }
    for (link, to) in
        [("out.csv", "../../outside.csv"), ("side.csv", "../beside.csv"), ("up", "../.."), ("in.csv", "own.csv")]
    {
        symlink(to, inner.join(link)).unwrap();
    }
    let allowed = AllowedPaths::new(&files, &[]).unwrap();
    let open_url = |url: &str| FileStore::new(&Endpoint::from_url(url), &allowed);
    let (store, absolute) =
        (open_url("file:inner").unwrap(), temp_directory.path().join("outside.csv").display().to_string());
    assert_eq!(store.list_table_names().await.unwrap(), ["in.csv", "own.csv"]);
    for name in ["../beside.csv", &absolute, "out.csv", "side.csv", "up/outside.csv", "up/new.csv", "a\0.csv"] {
        assert!(store.describe_table(name).await.is_err(), "{name}");
        assert!(store.read_bytes(name).await.is_err(), "{name}");
        assert!(store.write_bytes(name, "x".into()).await.is_err(), "{name}");
        assert!(store.delete_file(name).await.is_err(), "{name}");
    }
    assert!(store.list_files("up/").await.is_err() && store.list_files("../").await.is_err());
    assert_eq!(std::fs::read(absolute).unwrap(), b"v\nkept\n");
    for url in ["file:..", "file:inner/up", &format!("file://{}", temp_directory.path().display())] {
        assert_error_contains(open_url(url).map(drop), &["--allow-path"]);
    }
}

#[test]
fn settings_are_checked_without_connecting() {
    let keys = [("accessKeyId", "id"), ("secretAccessKey", "key")];
    let assert_rejected =
        |url, options, secrets, part| assert_error_contains(open_file_store(url, options, secrets).map(drop), &[part]);
    assert_rejected("s3://bucket", json!({}), &[], "useAmbientCredentials");
    assert_rejected("s3://bucket", json!({}), &keys[..1], "secretAccessKey");
    assert_rejected("s3://bucket", json!({}), &[("accessKeyId", "id\n"), ("secretAccessKey", "key")], "space");
    assert_rejected("s3://bucket", json!({"endpoint": "http://s3.invalid"}), &keys, "allowHttp");
    assert_rejected("s3://bucket", json!({"region": "x/y"}), &keys, "region");
    assert_rejected("s3://bucket", json!({"regoin": "x"}), &keys, "regoin");
    assert_rejected("s3://bucket/../other", json!({}), &keys, "s3://bucket/prefix");
    assert_rejected("s3://", json!({}), &keys, "s3://bucket/prefix");
    assert_rejected("file:x", json!({"region": "x"}), &[], "region");
    assert_rejected("file:x", json!({"encoding": "klingon"}), &[], "encoding");
    assert_rejected("file:x", json!({}), &keys, "accessKeyId");
}
