//! Files that change under a reader, and S3 servers that misbehave.

use std::assert_matches;
use std::io::Write;

use axum::http::StatusCode;
use ferryline::error::Error;
use tokio_util::task::AbortOnDropHandle;

use super::file_store::{open_file_store, open_s3_store};
use super::*;
use crate::support::servers::{create_bucket, get_required_env};

#[track_caller]
fn assert_changed<T: std::fmt::Debug>(result: Result<T>) {
    assert_matches!(result, Err(Error::Unavailable(message)) if message.contains("changed while it was being read"));
}

async fn assert_replacement_is_detected(store: &FileStore) {
    for name in ["t.csv", "t.jsonl", "t.parquet"] {
        let columns = build_text_columns(&["v"]);
        write_file(store, name, &columns, build_batch(&columns, [[Some("old")]])).await.unwrap();
        let table = store.describe_table(name).await.unwrap().unwrap();
        write_file(store, name, &columns, build_batch(&columns, [[Some("newer")]])).await.unwrap();
        assert_changed(select_rows(store, &Select::new(&table, table.columns.clone())).await);
    }
}

#[tokio::test]
async fn a_file_that_is_replaced_after_its_description_fails_the_read() {
    let (_directory, store) = create_file_store(json!({}));
    assert_replacement_is_detected(&store).await;
}

#[tokio::test]
#[ignore = "needs S3"]
async fn an_object_that_is_replaced_after_its_description_fails_the_read() {
    assert_replacement_is_detected(&open_s3_store(&create_bucket(), &get_required_env("TEST_S3_SECRET"))).await;
}

#[tokio::test]
async fn a_file_that_is_modified_during_or_between_reads_fails_them() {
    let modifications: [fn(&mut std::fs::File); 3] = [
        |file| file.write_all(b"w\nz").unwrap(),
        |file| file.set_len(10).unwrap(),
        |file| file.set_len(file.metadata().unwrap().len() + 1).unwrap(),
    ];
    for modify in modifications {
        let (directory, store) = create_file_store(json!({}));
        let path = directory.path().join("t.csv");
        // Larger than what the parser reads ahead.
        std::fs::write(&path, format!("v\n{}", format!("{}\n", "x".repeat(999)).repeat(3_000))).unwrap();
        let mut file = std::fs::File::options().write(true).open(&path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        let table = store.describe_table("t.csv").await.unwrap().unwrap();
        let (all, mut reader) = (Select::new(&table, table.columns.clone()), store.begin_read().await.unwrap());
        let mut batches = reader.select(&all).await.unwrap();
        batches.try_next().await.unwrap().unwrap();
        modify(&mut file);
        assert_changed(batches.try_collect::<Vec<_>>().await.map(drop));
        assert_changed(reader.select(&all).await.unwrap().try_next().await.map(drop));
    }
}

fn open_loopback_s3(address: std::net::SocketAddr, read_timeout_seconds: u32) -> FileStore {
    let options = json!({ "endpoint": format!("http://{address}"), "allowHttp": true, "readTimeoutSeconds": read_timeout_seconds });
    open_file_store("s3://bucket/in", options, &[("accessKeyId", "id"), ("secretAccessKey", "key")]).unwrap()
}

/// Starts a server that gives the same response to every request.
async fn serve_response(status: StatusCode, body: String) -> (FileStore, AbortOnDropHandle<()>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = open_loopback_s3(listener.local_addr().unwrap(), 60);
    let routes = axum::Router::new().fallback(async move || (status, body));
    (store, AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, routes).await.unwrap() })))
}

#[tokio::test]
async fn keys_that_are_no_file_names_are_skipped() {
    let keys = ["in/a&amp;b.csv", "in/tab\t.csv", "in/bell&#x7;.csv", "in/..", "in/", "in/z.csv"];
    let objects = keys.map(|key| {
        format!("<Contents><Key>{key}</Key><LastModified>2026-01-01T00:00:00Z</LastModified><Size>1</Size></Contents>")
    });
    let prefixes = "<CommonPrefixes><Prefix>in//</Prefix></CommonPrefixes>";
    let body = format!("<ListBucketResult>{}{prefixes}</ListBucketResult>", objects.concat());
    let (store, _server) = serve_response(StatusCode::OK, body).await;
    assert_eq!(store.list_files("").await.unwrap(), ["a&b.csv", "z.csv"]);
}

#[tokio::test]
#[ignore = "needs S3"]
async fn a_key_with_a_tab_does_not_block_writes() {
    let bucket = create_bucket();
    let directory = format!("{}/{bucket}/some prefix", get_required_env("TEST_S3_ROOT"));
    std::fs::create_dir(&directory).unwrap();
    std::fs::write(format!("{directory}/a\tb.csv"), "v\n").unwrap();
    let (store, columns) = (open_s3_store(&bucket, &get_required_env("TEST_S3_SECRET")), build_text_columns(&["v"]));
    store.plan_table_schema("t.csv", &columns, &[], false).await.unwrap();
    write_file(&store, "t.csv", &columns, Batch::default()).await.unwrap();
    assert_eq!(store.list_table_names().await.unwrap(), ["t.csv"]);
}

#[tokio::test]
async fn s3_outages_and_timeouts_are_unavailable() {
    let (closed, silent) =
        (crate::delivery::reserve_closed_port(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (overloaded, _server) = serve_response(StatusCode::SERVICE_UNAVAILABLE, "<Code>SlowDown</Code>".into()).await;
    let [refusing, stalled] =
        [closed.local_addr(), silent.local_addr()].map(|address| open_loopback_s3(address.unwrap(), 1));
    for result in futures::future::join_all([&overloaded, &refusing, &stalled].map(|store| store.list_files(""))).await
    {
        assert_matches!(result, Err(Error::Unavailable(_)));
    }
    let (oversized, _server) = serve_response(StatusCode::OK, " ".repeat(17 << 20)).await;
    assert_matches!(oversized.list_files("").await, Err(Error::Failed(message)) if message.contains("16 MiB"));
}
