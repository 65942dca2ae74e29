//! datasette, json-server and oauth2-mock-server, which `scripts/install-tools` installs.

use std::process::Stdio;

use tokio::process::{Child, Command};

use super::mock::*;
use super::{create_fixture, save_api};
use crate::support::*;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link};

/// Starts `program` on a free loopback port, which it takes as `-p`. Returns its URL, and kills it when dropped.
async fn start_tool(program: &str, arguments: &[&str]) -> (String, Child) {
    let port = servers::find_free_port();
    let mut command = Command::new(program);
    command.args(arguments).args(["-p", &port.to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().unwrap_or_else(|error| panic!("{program}: {error}"));
    wait_until(program, async || {
        assert_eq!(child.try_wait().unwrap(), None, "{program} has exited");
        tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()
    })
    .await;
    (format!("http://127.0.0.1:{port}"), child)
}

#[tokio::test]
#[ignore = "needs PostgreSQL and datasette"]
async fn customers_with_their_invoices_come_from_datasette_as_a_tree() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let schema = "CREATE TABLE Customer (CustomerId INTEGER PRIMARY KEY, Name TEXT, Company TEXT);
        CREATE TABLE Invoice (InvoiceId INTEGER PRIMARY KEY, CustomerId INTEGER, Total NUMERIC(10,2));
        INSERT INTO Customer VALUES (1, 'Luís', NULL), (2, 'Bjørn', NULL), (3, 'Zoë', 'Acme');
        INSERT INTO Invoice VALUES (1, 1, 1.98), (2, 1, 3), (3, 1, 13.86), (4, 3, 0.99)";
    fixture.source.execute(schema).await;
    let (url, _datasette) = start_tool("datasette", &[&fixture.source.url, "--host", "127.0.0.1"]).await;
    let tables = json!({
        "customers": {
            "path": "Customer.json?_shape=objects&_size=2", "records": "rows", "primaryKey": ["CustomerId"],
            "pagination": { "type": "nextUrl", "path": "next_url" },
        },
        "invoices": {
            "path": "Invoice.json?_shape=objects&_size=2&CustomerId={CustomerId}", "records": "rows",
            "primaryKey": ["InvoiceId"], "pagination": { "type": "cursor", "path": "next", "parameter": "_next" },
        },
    });
    save_api(&fixture, &format!("{url}/source"), json!({ "tables": tables }), json!({})).await;
    let links = build_parent_link("CustomerId", "CustomerId");
    let invoices =
        build_copy_transfer("invoices", json!({ "sourceLinks": links, "destinationLinks": links, "delete": true }));
    fixture.create_copy_transfer("customers", json!({ "subTransfers": [invoices], "delete": true })).await;

    assert_eq!(fixture.get_transfer_field("customers", "problems { message }").await, json!([]));
    assert_eq!(fixture.run_transfer("customers").await.expect_success(), "7 inserted");
    let totals =
        r#"SELECT "Name", "Company", sum("Total") FROM customers JOIN invoices USING ("CustomerId") GROUP BY 1, 2"#;
    assert_eq!(fixture.destination.query_text(totals).await, "Luís|~|18.84 Zoë|Acme|0.99");
    assert_eq!(fixture.run_transfer("customers").await.expect_success(), "7 unchanged");

    let changes = "DELETE FROM Invoice WHERE InvoiceId = 2; UPDATE Invoice SET Total = 5.5 WHERE InvoiceId = 4";
    fixture.source.execute(changes).await;
    assert_eq!(fixture.run_transfer("customers").await.expect_success(), "1 updated, 5 unchanged, 1 deleted");
}

#[tokio::test]
#[ignore = "needs json-server and oauth2-mock-server"]
async fn json_server_is_paged_and_oauth2_mock_server_issues_a_token() {
    let fixture = create_fixture().await;
    let posts: Value = (1..=5).map(|id| json!({ "id": id })).collect();
    fixture.write_file("db.json", json!({ "posts": posts }).to_string());
    let database = fixture.server.files_dir().join("db.json").display().to_string();
    let json_server_arguments = [database.as_str(), "--host", "127.0.0.1", "--quiet"];
    let ((url, _json_server), (issuer_url, _issuer)) = tokio::join!(
        start_tool("json-server", &json_server_arguments),
        start_tool("oauth2-mock-server", &["-a", "127.0.0.1"])
    );
    let build_table =
        |path: &str, pagination: Value| json!({ "path": path, "primaryKey": ["id"], "pagination": pagination });
    let tables = json!({
        "by_link": build_table("posts?_page=1&_limit=2", json!({ "type": "linkHeader" })),
        "by_offset": build_table("posts?_limit=2", json!({ "type": "offset", "parameter": "_start" })),
        "by_page": build_table("posts?_limit=2", json!({ "type": "page", "parameter": "_page" })),
    });
    save_api(&fixture, &url, json!({ "tables": tables }), json!({})).await;
    let transfer = json!({ "code": "ALL", "description": "A test", "sourceTables": { "include": ["*"] } });
    fixture.create_transfer(transfer).await;
    assert_eq!(fixture.run_transfer("ALL").await.expect_success(), "15 inserted");

    let api = ApiMock::start().await;
    api.set_handler(|request| {
        let claims = request.get_header("authorization").split('.').nth(1).unwrap();
        let claims = base64::Engine::decode(&base64::engine::general_purpose::URL_SAFE_NO_PAD, claims).unwrap();
        respond_with_json(json!([serde_json::from_slice::<Value>(&claims).unwrap()]))
    });
    for method in ["body", "basic"] {
        let auth = json!({
            "type": "oauth2", "tokenUrl": format!("{issuer_url}/token"), "clientId": "app", "scope": method,
            "clientAuthentication": method,
        });
        let options = json!({ "auth": auth, "tables": { "claims": { "path": "claims" } } });
        save_api(&fixture, &api.url, options, json!({ "clientSecret": "secret" })).await;
        let preview = r#"{ dataStore(name: "source") { previewRows(table: "claims") } }"#;
        assert_eq!(fixture.server.execute(preview, json!({})).await["previewRows"][0]["scope"], method);
    }
}
