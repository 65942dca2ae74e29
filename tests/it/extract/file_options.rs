//! A data store's options apply to the files that extracts write there, and malformed source lines fail an extract.

use super::*;

#[tokio::test]
async fn files_follow_the_options_of_their_target_and_read_back() {
    let sql =
        "CREATE TABLE sales (name TEXT, total DECIMAL(10,3)); INSERT INTO sales VALUES ('Luís', 1.25), (NULL, NULL)";
    let server = start_with_shop(Catalog::Sqlite, sql).await;
    let options = json!({ "delimiter": ";", "decimalSeparator": ",", "encoding": "windows-1252" });
    server.save_data_store(json!({ "name": "legacy", "url": "file:legacy", "options": options })).await;
    create_extract(&server, "out", json!({ "uploadSpace": "STORAGE", "targetName": "legacy" })).await;
    let expected = b"\"name\";total\r\nLu\xEDs;1,250\r\n;\r\n";
    let dry_run = run_extract_with(&server, json!({ "name": "out", "dryRun": true })).await;
    assert_eq!(download_file(&server, &dry_run["files"][0]["url"]).await.bytes().await.unwrap(), &expected[..]);
    let file_name = run_extract(&server, "out").await["files"][0]["name"].take();
    assert_eq!(std::fs::read(server.files_dir().join("legacy").join(file_name.as_str().unwrap())).unwrap(), expected);

    create_extract(
        &server,
        "back",
        json!({ "extractType": "JSONL", "query": { "namespace": "legacy", "entity": file_name } }),
    )
    .await;
    let text =
        download_file(&server, &run_extract(&server, "back").await["files"][0]["url"]).await.text().await.unwrap();
    assert_eq!(text, "{\"name\":\"Luís\",\"total\":\"1,250\"}\n{\"name\":null,\"total\":null}\n");
}

#[tokio::test]
async fn a_malformed_line_fails_an_extract() {
    let server = Server::start(Catalog::Sqlite).await;
    std::fs::write(server.files_dir().join("in.csv"), "id,name\n1,a\n2\n3,c\n").unwrap();
    create_extract(&server, "out", json!({ "query": { "namespace": "files", "entity": "in.csv" } })).await;
    let run = try_run_extract(&server, json!({ "name": "out" })).await;
    assert!(run["error"].as_str().unwrap().contains("in.csv: Line 3"), "{run:#}");
}
