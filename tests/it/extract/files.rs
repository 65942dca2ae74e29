use ferryline::auth::SecretKey;
use sha2::{Digest, Sha256};

use super::*;
use crate::support::ServerBuilder;

on_both_catalogs!(splits_are_chunked_into_files_that_the_manifest_lists, files_are_purged_with_their_run);

async fn splits_are_chunked_into_files_that_the_manifest_lists(catalog: Catalog) {
    let server = start_with_shop(catalog, SALES).await;
    let query = json!({ "fields": ["id", "total"], "clustering": ["total"] });
    create_extract(
        &server,
        "by country",
        json!({ "splitBy": { "attribute": "country" }, "chunkSize": 2, "query": query }),
    )
    .await;
    let run = run_extract(&server, "by country").await;
    assert_eq!(pluck(&run["files"], "/recordCount"), json!([1, 2, 1, 1]));
    assert_eq!(download_lines(&server, &run).await, ["2,5.00", "1,0.10", "3,0.20", "5,10.00", "4,7.50"]);
    assert_eq!((&run["counts"]["read"], &run["counts"]["inserted"]), (&json!(5), &json!(5)));

    let manifest: Value = download_file(&server, &run["manifestUrl"]).await.json().await.unwrap();
    assert_eq!(manifest["recordCount"], 5);
    assert_eq!(pluck(&manifest["files"], "/splitValue"), json!(["Chile", "USA", "USA", null]));
    let name = run["files"][2]["name"].as_str().unwrap();
    assert!(name.starts_with("by-country_USA_2") && name.ends_with("Z_run1_0002.csv"), "{name}");
    for (file, listed) in run["files"].as_array().unwrap().iter().zip(manifest["files"].as_array().unwrap()) {
        let bytes = download_file(&server, &file["url"]).await.bytes().await.unwrap();
        assert_eq!(file["deliveryStatus"], "DELIVERED");
        for entry in [file, listed] {
            assert_eq!((&entry["name"], &entry["byteCount"]), (&file["name"], &json!(bytes.len())));
            assert_eq!(entry["sha256"], hex::encode(Sha256::digest(&bytes)));
        }
    }
}

async fn files_are_purged_with_their_run(catalog: Catalog) {
    let mut server = start_with_shop(catalog, SALES).await;
    let (directory, target_settings) = create_target_store(&server).await;
    create_extract(&server, "kept", json!({})).await;
    create_extract(&server, "stored", target_settings).await;
    let url = run_extract(&server, "kept").await["files"][0]["url"].take();
    assert_eq!(run_extract(&server, "stored").await["files"][0]["url"], Value::Null);
    server.builder = server.builder.clone().args(["--keep-runs-for", "1s"]);
    server.restart().await;
    let count = async || server.execute("{ runs { totalCount } }", json!({})).await["totalCount"].take();
    wait_until("the purge", async || (count().await == 0).then_some(())).await;
    assert_eq!(download_file(&server, &url).await.status(), 404);
    assert_eq!(list_file_names(&server.builder.data_dir().join("downloads")), [""; 0]);
    assert_eq!(read_delivered_lines(&directory).len(), 5);
}

#[tokio::test]
async fn download_url_is_valid_for_one_file_and_fifteen_minutes() {
    let secret = "a key of the test, long enough to be taken";
    let server = ServerBuilder::new(Catalog::Sqlite).await.env("FERRYLINE_SECRET_KEY", secret).start().await;
    std::fs::write(server.files_dir().join("a.csv"), "n\n1\n2\n").unwrap();
    create_extract(&server, "Größe", json!({ "chunkSize": 1, "query": { "namespace": "files", "entity": "a.csv" } }))
        .await;
    let file = run_extract(&server, "Größe").await["files"][0].take();
    let reply = download_file(&server, &file["url"]).await;
    assert_eq!(reply.headers()["content-type"], "text/csv; charset=utf-8");
    assert!(reply.headers()["content-disposition"].to_str().unwrap().contains("UTF-8''Gr%C3%B6%C3%9Fe_"));

    let url = file["url"].as_str().unwrap();
    let (path, query_string) = url.split_once("?expires=").unwrap();
    let (expires, now) =
        (query_string.split_once('&').unwrap().0.parse::<i64>().unwrap(), chrono::Utc::now().timestamp());
    assert!((800..=900).contains(&(expires - now)));
    let key = SecretKey::load(Some(secret), Path::new("")).unwrap();
    let until = |time: i64| {
        let signature = key.sign("download", &format!("{time} {}", file["name"].as_str().unwrap()));
        format!("{path}?expires={time}&signature={signature}")
    };
    assert_eq!(until(expires), url);
    let prolonged = url.replace(&expires.to_string(), &(expires + 1).to_string());
    for rejected_url in [path.to_owned(), url.replace("0001", "0002"), prolonged, until(now - 1)] {
        assert_eq!(download_file(&server, &json!(rejected_url)).await.status(), 403, "{rejected_url}");
    }
}

#[tokio::test]
async fn any_split_value_gives_a_safe_and_distinct_name() {
    let values = "('../x'), ('a/b'), ('a b'), ('a-b'), ('usa'), ('USA'), (''), (NULL), ('null'), (hex(zeroblob(300)))";
    let server = start_with_shop(
        Catalog::Sqlite,
        &format!("CREATE TABLE sales (k TEXT COLLATE NOCASE); INSERT INTO sales VALUES {values}"),
    )
    .await;
    let (directory, target_settings) = create_target_store(&server).await;
    create_extract(&server, "../up", merge_json(target_settings, json!({ "splitBy": { "attribute": "k" } }))).await;
    run_extract(&server, "../up").await;
    let names: std::collections::BTreeSet<_> =
        list_file_names(&directory).iter().map(|name| name.to_lowercase()).collect();
    assert_eq!((names.len(), read_delivered_lines(&directory).len()), (11, 10));
}

#[tokio::test]
async fn only_downloaded_csv_escapes_formulas() {
    let rows = "(1, NULL, -1), (2, '', 2), (3, 'NULL', 3), (4, '\\N', 4), (5, '=1+1', 5)";
    let server = start_with_shop(
        Catalog::Sqlite,
        &format!("CREATE TABLE sales (id INT, t TEXT, n INT); INSERT INTO sales VALUES {rows}"),
    )
    .await;
    let (directory, target_settings) = create_target_store(&server).await;
    create_extract(&server, "people", json!({})).await;
    create_extract(&server, "exact", target_settings).await;
    assert_eq!(extract_lines(&server, "people").await, ["1,,-1", "2,\"\",2", "3,NULL,3", "4,\\N,4", "5,'=1+1,5"]);
    run_extract(&server, "exact").await;
    assert_eq!(read_delivered_lines(&directory)[4], "5,=1+1,5");

    execute_in_shop(&server, "DELETE FROM sales");
    let empty = run_extract(&server, "people").await;
    assert_eq!(
        download_file(&server, &empty["files"][0]["url"]).await.text().await.unwrap().trim_end(),
        "\u{FEFF}id,t,n"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn arrays_are_json_arrays_and_money_is_a_number_in_json_lines() {
    let server = Server::start(Catalog::Sqlite).await;
    create_postgres_shop(&server, "CREATE TABLE sales AS SELECT ARRAY['a', 'b c'] AS tags, 1000.5::money AS price")
        .await;
    create_extract(&server, "sales", json!({ "extractType": "JSONL" })).await;
    let file = download_file(&server, &run_extract(&server, "sales").await["files"][0]["url"]).await;
    assert_eq!(file.text().await.unwrap().trim_end(), r#"{"tags":["a","b c"],"price":1000.50}"#);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and pyarrow"]
async fn edge_case_values_are_exact_in_every_format() {
    let server = Server::start(Catalog::Sqlite).await;
    let table = "CREATE TABLE sales AS SELECT 9007199254740993 AS big, 0.000000000000000001::numeric(38,18) AS tiny,
        timestamp '2026-03-29 02:30:00' AS wall, timestamptz '2026-03-29 02:30:00+02' AS moment";
    create_postgres_shop(&server, table).await;
    let mut files = Vec::new();
    for format in ["CSV", "JSONL", "PARQUET"] {
        create_extract(&server, format, json!({ "extractType": format })).await;
        files.push(run_extract(&server, format).await["files"][0].take());
    }
    let text = async |file: &Value| download_file(&server, &file["url"]).await.text().await.unwrap();
    let csv = "9007199254740993,0.000000000000000001,2026-03-29 02:30:00,2026-03-29T00:30:00Z";
    assert_eq!(text(&files[0]).await.lines().nth(1), Some(csv));
    let jsonl = r#"{"big":9007199254740993,"tiny":0.000000000000000001,"wall":"2026-03-29 02:30:00","moment":"2026-03-29T00:30:00Z"}"#;
    assert_eq!(text(&files[1]).await.trim_end(), jsonl);
    let script = "import sys, pyarrow.parquet as p; print(*p.read_table(sys.argv[1]).to_pylist()[0].values(), sep=',')";
    let parquet = server.builder.data_dir().join("downloads").join(files[2]["name"].as_str().unwrap());
    let read = std::process::Command::new(servers::get_required_env("TEST_PYTHON"))
        .args(["-c", script])
        .arg(parquet)
        .output()
        .unwrap();
    let expected = "9007199254740993,1E-18,2026-03-29 02:30:00,2026-03-29 00:30:00+00:00\n";
    assert_eq!(String::from_utf8_lossy(&read.stdout), expected, "{read:?}");
}

#[tokio::test]
#[ignore = "needs S3"]
async fn files_are_delivered_to_s3() {
    let (server, bucket) = (start_with_shop(Catalog::Sqlite, SALES).await, servers::create_bucket());
    let options = json!({ "endpoint": servers::get_required_env("TEST_S3_URL"), "allowHttp": true });
    let secrets = json!({ "accessKeyId": servers::get_required_env("TEST_S3_KEY"), "secretAccessKey": servers::get_required_env("TEST_S3_SECRET") });
    server
        .save_data_store(
            json!({ "name": "s3", "url": format!("s3://{bucket}/out"), "options": options, "secrets": secrets }),
        )
        .await;
    create_extract(&server, "sales", json!({ "uploadSpace": "STORAGE", "targetName": "s3", "chunkSize": 2 })).await;
    run_extract(&server, "sales").await;
    let directory = Path::new(&servers::get_required_env("TEST_S3_ROOT")).join(bucket).join("out");
    assert_eq!((list_file_names(&directory).len(), read_delivered_lines(&directory).len()), (4, 5));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn many_splits_use_few_file_descriptors() {
    let rows =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000) SELECT i % 500 AS k FROM n";
    let server =
        start_with_shop(Catalog::Sqlite, &format!("CREATE TABLE sales (k INT); INSERT INTO sales {rows}")).await;
    let few = rustix::process::Rlimit { current: Some(128), maximum: Some(128) };
    rustix::process::prlimit(
        rustix::process::Pid::from_raw(server.pid() as i32),
        rustix::process::Resource::Nofile,
        few,
    )
    .unwrap();
    create_extract(&server, "groups", json!({ "extractType": "PARQUET", "splitBy": { "attribute": "k" } })).await;
    assert_eq!(pluck(&run_extract(&server, "groups").await["files"], "/recordCount"), json!(vec![2; 500]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn intervals_are_not_ordered_as_text() {
    let server = Server::start(Catalog::Sqlite).await;
    create_postgres_shop(&server, "CREATE TABLE sales AS SELECT interval '9 days' AS span").await;
    let maximum = json!({ "aggregations": [{ "function": "MAX", "field": "span", "name": "longest" }] });
    let filter = json!({ "filters": [{ "field": "span", "operator": "GT", "value": "10 days" }] });
    for query in [maximum, filter] {
        let error =
            server.expect_error("BAD_USER_INPUT", CREATE, build_input("sales", json!({ "query": query }))).await;
        assert!(error.to_string().contains("has the type interval"), "{error}");
    }
}
