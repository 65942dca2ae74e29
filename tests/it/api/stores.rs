use crate::support::*;

const SAVE: &str = "mutation($input: DataStoreInput!, $version: Long) {
    saveDataStore(input: $input, expectedVersion: $version) { name version url options }
}";
const TABLES: &str = "query($name: String!) { dataStore(name: $name) { tables { name primaryKey columns { name nativeType nullable } } } }";

pub fn catalog_contains(server: &Server, text: &str) -> bool {
    let read = |name| std::fs::read(server.builder.data_dir().join(name)).unwrap_or_default();
    ["catalog.db", "catalog.db-wal"]
        .into_iter()
        .any(|name| memchr::memmem::find(&read(name), text.as_bytes()).is_some())
}

on_both_catalogs!(stores_are_saved_browsed_and_deleted);

async fn stores_are_saved_browsed_and_deleted(catalog: Catalog) {
    let server = Server::start(catalog).await;
    let shop = rusqlite::Connection::open(server.files_dir().join("shop.db")).unwrap();
    shop.execute_batch("CREATE TABLE \"Order Lines\" (id INTEGER PRIMARY KEY NOT NULL, note TEXT)").unwrap();
    let input = json!({ "name": "Shop", "url": "sqlite:shop.db" });
    assert_eq!(server.execute(SAVE, json!({ "input": input, "version": 0 })).await["version"], 1);
    let input = json!({ "name": "Shop", "url": "sqlite:shop.db", "options": { "lockTimeoutSeconds": 40 } });
    assert_eq!(server.execute(SAVE, json!({ "input": input, "version": 1 })).await["version"], 2);
    let conflict = server.expect_error("VERSION_CONFLICT", SAVE, json!({ "input": input, "version": 1 })).await;
    assert_eq!(conflict["extensions"]["currentVersion"], 2);
    let expected = "data store \"Shop\": the expected version is 1, the current version is 2";
    assert!(conflict["message"].as_str().unwrap().contains(expected), "{conflict}");

    let columns = json!([{ "name": "id", "nativeType": "INTEGER", "nullable": false }, { "name": "note", "nativeType": "TEXT", "nullable": true }]);
    let tables = server.execute(TABLES, json!({ "name": "shop" })).await;
    assert_eq!(tables["tables"], json!([{ "name": "Order Lines", "primaryKey": ["id"], "columns": columns }]));
    assert_eq!(
        pluck(&server.execute("{ dataStores { name } }", json!({})).await, "/name"),
        json!(["files", "Shop", "tables"])
    );

    let delete = r#"mutation { deleteDataStore(name: "SHOP") }"#;
    server
        .execute(
            r#"mutation { createTransfer(input: {code: "T", description: "t", source: "shop", status: LIVE}) { id } }"#,
            json!({}),
        )
        .await;
    server.expect_error("BAD_USER_INPUT", delete, json!({})).await;
    server.execute(r#"mutation { deleteTransfer(code: "T") }"#, json!({})).await;
    server.execute(delete, json!({})).await;
    server.expect_error("NOT_FOUND", TABLES, json!({ "name": "shop" })).await;
}

#[tokio::test]
async fn passwords_are_neither_returned_nor_stored_in_the_clear() {
    let server = Server::start(Catalog::Sqlite).await;
    for (url, expected) in [
        ("postgres://app:hunter%402@127.0.0.1/shop", "postgres://app@127.0.0.1/shop"),
        ("postgres://app:hunter/@2@127.0.0.1/shop", "postgres://app@127.0.0.1/shop"),
        (
            "postgres://app@127.0.0.1/shop?password=hunter2&sslmode=require",
            "postgres://app@127.0.0.1/shop?sslmode=require",
        ),
    ] {
        assert_eq!(server.execute(SAVE, json!({ "input": { "name": "pg", "url": url } })).await["url"], expected);
    }
    let ambiguous = json!({ "name": "pg", "url": "postgres://app:hunter?2@127.0.0.1/shop" });
    let error = server.expect_error("BAD_USER_INPUT", SAVE, json!({ "input": ambiguous })).await;
    assert!(error["message"].as_str().unwrap().contains("%3F"), "{error}");
    assert!(!catalog_contains(&server, "hunter") && !server.read_log().contains("hunter"));
}

#[tokio::test]
async fn secrets_are_dropped_when_an_at_sign_in_the_path_changes_the_host() {
    let server = Server::start(Catalog::Sqlite).await;
    let has_secrets = || -> bool {
        let catalog = rusqlite::Connection::open(server.data_dir().join("catalog.db")).unwrap();
        catalog.query_row("SELECT sealed_secrets IS NOT NULL FROM data_stores", [], |row| row.get(0)).unwrap()
    };
    for (url, is_kept) in [
        ("postgres://127.0.0.1/shop?user=app&password=hunter2", true),
        ("postgres://127.0.0.1/other?user=app", true),
        ("postgres://127.0.0.1/shop@127.0.0.2/shop?user=app", false),
    ] {
        server.save_data_store(json!({ "name": "pg", "url": url })).await;
        assert_eq!(has_secrets(), is_kept, "{url}");
    }
}

#[tokio::test]
#[ignore = "needs S3"]
async fn omitted_secrets_are_kept_only_for_the_same_host() {
    let mut server = Server::start(Catalog::Sqlite).await;
    let endpoint = servers::get_required_env("TEST_S3_URL");
    let mut input = json!({ "name": "s3", "url": format!("s3://{}", servers::create_bucket()), "options": { "endpoint": endpoint, "allowHttp": true } });
    let mut with_secrets = input.clone();
    with_secrets["secrets"] = json!({ "accessKeyId": servers::get_required_env("TEST_S3_KEY"), "secretAccessKey": servers::get_required_env("TEST_S3_SECRET") });
    server.save_data_store(with_secrets).await;
    server.save_data_store(input.clone()).await;
    server.restart().await;
    assert_eq!(server.execute(TABLES, json!({ "name": "s3" })).await["tables"], json!([]));

    input["options"]["endpoint"] = server.url.clone().into();
    let error = server.expect_error("BAD_USER_INPUT", SAVE, json!({ "input": input })).await;
    assert!(error["message"].as_str().unwrap().contains("accessKeyId"), "{error}");

    server.builder = server.builder.clone().env("FERRYLINE_SECRET_KEY", &"x".repeat(32));
    server.restart().await;
    let error = server.expect_error("BAD_USER_INPUT", TABLES, json!({ "name": "s3" })).await;
    assert!(error["message"].as_str().unwrap().contains("another key"), "{error}");
}

#[tokio::test]
async fn paths_are_restricted_to_the_allowed_directories() {
    let (allowed, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let server = ServerBuilder::new(Catalog::Sqlite)
        .await
        .args(["--allow-path", allowed.path().to_str().unwrap()])
        .start()
        .await;
    std::os::unix::fs::symlink(other.path(), server.files_dir().join("link")).unwrap();
    let outside = format!("file:{}", other.path().display());
    for url in
        ["sqlite:../catalog.db", "file:..", "file:new/../../x", "file:link", "sqlite:link/a.db", &outside, "ftp://x"]
    {
        let error = server.expect_error("BAD_USER_INPUT", SAVE, json!({ "input": { "name": "x", "url": url } })).await;
        assert_eq!(error["extensions"]["problems"][0]["field"], "url", "{url}");
    }
    server.save_data_store(json!({ "name": "x", "url": format!("file:{}", allowed.path().display()) })).await;
    server.expect_error("BAD_USER_INPUT", SAVE, json!({ "input": { "name": "Tables", "url": "file:x" } })).await;
}

#[tokio::test]
async fn a_file_that_cannot_be_read_does_not_hide_the_others() {
    let server = Server::start(Catalog::Sqlite).await;
    for (name, text) in [("bad.csv", "\"a,b\n1,2\n"), ("bad.parquet", ""), ("good.csv", "a,b\n1,2\n")] {
        std::fs::write(server.files_dir().join(name), text).unwrap();
    }
    let tables = server.execute(TABLES, json!({ "name": "files" })).await["tables"].take();
    assert_eq!(pluck(&tables, "/name"), json!(["bad.csv", "bad.parquet", "good.csv"]));
    assert_eq!((&tables[0]["columns"], &tables[1]["columns"]), (&json!([]), &json!([])));
    assert_eq!(pluck(&tables[2]["columns"], "/name"), json!(["a", "b"]));
}

#[tokio::test]
async fn the_download_store_cannot_be_deleted() {
    let server = ServerBuilder::new(Catalog::Sqlite).await.args(["--download-store", "outbox"]).start().await;
    server.save_data_store(json!({ "name": "Outbox", "url": "file:out" })).await;
    let error =
        server.expect_error("BAD_USER_INPUT", r#"mutation { deleteDataStore(name: "OUTBOX") }"#, json!({})).await;
    assert!(error["message"].as_str().unwrap().contains("--download-store"), "{error}");
}
