//! `testDataStore`, and the structure and rows of one table.

use crate::delivery::{D365Mock, reserve_closed_port};
use crate::support::*;
use crate::transfer_run::fixture::{Database, DatabaseKind};

const TEST: &str = "mutation($input: DataStoreInput!) { testDataStore(input: $input) { ok message } }";

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_data_store_is_tested_described_and_previewed() {
    let server = Server::start(Catalog::Sqlite).await;
    let inspect = async |store: &str, selection: &str| {
        server.execute_raw(&format!(r#"{{ dataStore(name: "{store}") {{ {selection} }} }}"#), json!({})).await
    };
    for (name, kind) in [("a", DatabaseKind::Sqlite), ("b", DatabaseKind::Postgres), ("c", DatabaseKind::MySql)] {
        let database = Database::new(&server, name, kind).await;
        let schema = "CREATE TABLE orders (id bigint PRIMARY KEY);
            CREATE TABLE items (id int PRIMARY KEY, order_id bigint, FOREIGN KEY (order_id) REFERENCES orders (id));
            CREATE VIEW recent AS SELECT * FROM orders;
            INSERT INTO orders VALUES (9007199254740993); INSERT INTO items VALUES (1, NULL), (2, NULL)";
        database.execute(schema).await;
        let selection = r#"tables { kind } table(name: "ITEMS") { name foreignKeys { fields table referencedFields } }
            orders: previewRows(table: "recent") items: previewRows(table: "items", first: 1)"#;
        let foreign_keys = json!([{ "fields": ["order_id"], "table": "orders", "referencedFields": ["id"] }]);
        let expected = json!({
            "tables": [{ "kind": "TABLE" }, { "kind": "TABLE" }, { "kind": "VIEW" }],
            "table": { "name": "items", "foreignKeys": foreign_keys },
            "orders": [{ "id": "9007199254740993" }],
            "items": [{ "id": 1, "order_id": null }],
        });
        assert_eq!(inspect(name, selection).await, json!({ "data": { "dataStore": expected } }), "{name}");
        if kind != DatabaseKind::Sqlite {
            let result = server.execute(TEST, json!({ "input": { "name": "unsaved", "url": database.url } })).await;
            assert_eq!(result, json!({ "ok": true, "message": "Connected, and found 3 tables." }));
        }
    }

    std::fs::write(server.files_dir().join("prices.csv"), "sku,price\n007,1.50\n").unwrap();
    let file = inspect("files", r#"table(name: "prices.csv") { kind } previewRows(table: "prices.csv")"#).await;
    let expected = json!({ "table": { "kind": "FILE" }, "previewRows": [{ "sku": "007", "price": "1.50" }] });
    assert_eq!(file["data"]["dataStore"], expected);
    for (selection, expected_code) in [
        (r#"table(name: "missing") { name }"#, "NOT_FOUND"),
        (r#"previewRows(table: "missing")"#, "NOT_FOUND"),
        (r#"previewRows(table: "items", first: 1001)"#, "BAD_USER_INPUT"),
    ] {
        assert_eq!(inspect("a", selection).await["errors"][0]["extensions"]["code"], expected_code, "{selection}");
    }
    for (scope, selection) in [
        ("data_structure_read", r#"previewRows(table: "items")"#),
        ("transfers_write", r#"table(name: "items") { name }"#),
    ] {
        let query = format!(r#"{{ dataStore(name: "a") {{ {selection} }} }}"#);
        server.create_client(scope, &[scope]).expect_error("FORBIDDEN", &query, json!({})).await;
    }

    let closed_port = reserve_closed_port();
    let address = closed_port.local_addr().unwrap();
    let api_options = json!({ "allowHttp": true, "tables": { "a": { "path": "a" } } });
    for (url, options, expected) in [
        (format!("postgres://me:very-secret@{address}/shop"), json!({}), "refused"),
        (format!("kafka://{address}"), json!({}), "The connection to Kafka failed"),
        (format!("http://me:very-secret@{address}"), api_options, "Cannot connect to 127.0.0.1"),
        ("ftp://files".to_owned(), json!({}), "url must start with"),
    ] {
        let result =
            server.execute(TEST, json!({ "input": { "name": "unsaved", "url": url, "options": options } })).await;
        let message = result["message"].as_str().unwrap();
        assert!(result["ok"] == false && message.contains(expected) && !message.contains("very-secret"), "{result}");
    }

    // An omitted secret is that of the saved definition.
    let d365 = D365Mock::start().await;
    let endpoint = d365.endpoint();
    let mut input =
        json!({ "name": "erp", "url": endpoint.url, "options": endpoint.options, "secrets": endpoint.secrets });
    server.save_data_store(input.clone()).await;
    for (secrets, expected) in [(json!({ "clientSecret": "wrong" }), false), (Value::Null, true)] {
        input["secrets"] = secrets;
        assert_eq!(server.execute(TEST, json!({ "input": input })).await["ok"], expected);
    }
    let stores = server.execute("{ dataStores { name } }", json!({})).await;
    assert_eq!(pluck(&stores, "/name"), json!(["a", "b", "c", "erp", "files", "tables"]));
}
