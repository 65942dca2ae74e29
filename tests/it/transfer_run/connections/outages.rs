//! An outage is UNAVAILABLE, names its data store, and fails only the field that needed the store.

use super::{CREATE_EXTRACT, ITEMS, build_extract_input, start_extract};
use crate::support::{DatabaseProxy, Value, json, pluck, servers};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

const SOURCE_IS_DOWN: &str = "The data store \"source\" is unavailable.";

#[track_caller]
fn assert_only_outage(response: &Value, path: Value) {
    assert_eq!(pluck(&response["errors"], "/extensions/code"), json!(["UNAVAILABLE"]), "{response}");
    assert_eq!(response["errors"][0]["path"], path);
    assert!(response["errors"][0]["message"].as_str().unwrap().starts_with(SOURCE_IS_DOWN), "{response}");
}

async fn check_outage(kind: DatabaseKind) {
    let fixture = TransferFixture::new(kind, DatabaseKind::Sqlite).await;
    fixture.execute_on_both(ITEMS).await;
    fixture.source.execute("CREATE TABLE others (id int)").await;
    let proxy = DatabaseProxy::start(&fixture.source.url).await;
    fixture.server.save_data_store(json!({ "name": "source", "url": proxy.url })).await;
    fixture.create_copy_transfer("items", json!({})).await;
    fixture.server.execute(CREATE_EXTRACT, build_extract_input("items")).await;
    drop(proxy);

    let response =
        fixture.server.execute_raw("{ transfer(code: \"items\") { code problems { field } } }", json!({})).await;
    assert_only_outage(&response, json!(["transfer", "problems"]));
    assert_eq!(response["data"]["transfer"], json!({ "code": "items", "problems": null }));

    let response = fixture.server.execute_raw("{ dataStores { name tables { name } } }", json!({})).await;
    assert_only_outage(&response, json!(["dataStores", 2, "tables"]));
    assert_eq!(response["data"]["dataStores"][0]["tables"], json!([{ "name": "items" }]));
    assert_eq!(response["data"]["dataStores"][2], json!({ "name": "source", "tables": null }));

    let response = fixture.server.execute_raw(CREATE_EXTRACT, build_extract_input("others")).await;
    assert_only_outage(&response, json!(["createExtractConfiguration"]));
    for run_id in [fixture.start_run("items", false).await, start_extract(&fixture, "items").await] {
        let run = fixture.server.wait_for_run(&run_id).await;
        assert!(run["error"].as_str().unwrap().starts_with(SOURCE_IS_DOWN), "{run}");
    }

    // A login that is rejected does not recover by itself.
    let (scheme, address) =
        (fixture.source.url.split_once(':').unwrap().0, fixture.source.url.split_once('@').unwrap().1);
    fixture
        .server
        .save_data_store(json!({ "name": "source", "url": format!("{scheme}://stranger:wrong@{address}") }))
        .await;
    assert_eq!(
        pluck(&fixture.get_transfer_field("items", "problems { field }").await, "/field"),
        json!(["sourceTable"])
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_postgres_store_that_is_down_is_unavailable() {
    check_outage(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_mariadb_store_that_is_down_is_unavailable() {
    check_outage(DatabaseKind::MySql).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_or_read_only_postgres_is_unavailable() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let role = servers::generate_unique_name();
    fixture.execute_on_both(ITEMS).await;
    fixture
        .source
        .execute(&format!("DELETE FROM items WHERE id = 2; CREATE ROLE {role} LOGIN CONNECTION LIMIT 0"))
        .await;
    let database_name = fixture.destination.url.rsplit('/').next().unwrap();
    fixture
        .destination
        .execute(&format!("ALTER DATABASE {database_name} SET default_transaction_read_only = on"))
        .await;
    fixture.create_copy_transfer("items", json!({ "delete": true, "continueOnError": true })).await;
    fixture.run_transfer("items").await.expect_failure("\"destination\" is unavailable").expect_failure("read-only");

    let url = fixture.source.url.replace("postgres@", &format!("{role}@"));
    fixture.server.save_data_store(json!({ "name": "source", "url": url })).await;
    fixture.run_transfer("items").await.expect_failure(SOURCE_IS_DOWN).expect_failure("too many connections");

    let database_name = fixture.source.url.rsplit('/').next().unwrap();
    let admin =
        servers::connect_postgres(&format!("{}/postgres", servers::get_required_env("TEST_POSTGRES_URL"))).await;
    admin.batch_execute(&format!("ALTER DATABASE {database_name} ALLOW_CONNECTIONS false")).await.unwrap();
    fixture.server.save_data_store(json!({ "name": "source", "url": fixture.source.url })).await;
    fixture
        .run_transfer("items")
        .await
        .expect_failure(SOURCE_IS_DOWN)
        .expect_failure("not currently accepting connections");
}

#[tokio::test]
async fn an_s3_store_that_is_down_is_unavailable() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    // A port that is bound and does not listen refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let options = json!({ "endpoint": format!("http://{}", socket.local_addr().unwrap()), "allowHttp": true });
    let secrets = json!({ "accessKeyId": "key", "secretAccessKey": "secret" });
    fixture
        .server
        .save_data_store(json!({ "name": "source", "url": "s3://bucket", "options": options, "secrets": secrets }))
        .await;
    fixture.create_copy_transfer("items", json!({ "sourceTable": "items.csv" })).await;
    let response = fixture.server.execute_raw("{ transfer(code: \"items\") { problems { field } } }", json!({})).await;
    assert_only_outage(&response, json!(["transfer", "problems"]));
}
