//! Transfer groups, paging and authorization.

use super::fixture::{DatabaseKind, TransferFixture, merge_json};
use crate::support::{Catalog, Value, json, pluck};

on_both_catalogs!(a_group_runs_in_code_order_until_one_fails, links_are_saved_and_paged);

async fn a_group_runs_in_code_order_until_one_fails(catalog: Catalog) {
    let fixture = TransferFixture::with_catalog(catalog, DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute(
            "CREATE TABLE items (id int PRIMARY KEY, size int); INSERT INTO items VALUES (1, 1), (2, 'x'), (3, 'y')",
        )
        .await;
    let members = [
        ("d", json!({})),
        ("c", json!({})),
        ("b", json!({ "enabled": false })),
        ("A", json!({ "continueOnError": true })),
    ];
    for (code, overrides) in members {
        fixture
            .create_copy_transfer(code, merge_json(json!({ "group": "Nightly", "sourceTable": "items" }), overrides))
            .await;
    }
    let started = fixture.server.execute(r#"mutation { runTransferGroup(group: "nightly") { id } }"#, json!({})).await;
    let run = fixture.wait_for_run(&started["id"]).await;
    assert_eq!(pluck(&run.expect_failure("of c failed").0["countsByTransfer"], "/code"), json!(["A", "c"]));
    assert_eq!(fixture.destination.dump_table("A").await, "1|1");
    assert_eq!(fixture.get_transfer_field("A", "lastRun { status }").await["status"], "SUCCEEDED");
    assert_eq!(fixture.get_transfer_field("d", "lastRun { status }").await, Value::Null);

    let query = "query($id: ID!, $after: String) { run(id: $id) { dataErrors(first: 2, after: $after) { nodes { transferCode } pageInfo { endCursor } } } }";
    let first = fixture.server.execute(query, json!({ "id": started["id"] })).await["dataErrors"].clone();
    let second = fixture
        .server
        .execute(query, json!({ "id": started["id"], "after": first["pageInfo"]["endCursor"] }))
        .await["dataErrors"]
        .clone();
    assert_eq!([first, second].map(|page| pluck(&page["nodes"], "/transferCode")), [json!(["A", "A"]), json!(["c"])]);
    fixture
        .server
        .expect_error("NOT_FOUND", r#"mutation { runTransferGroup(group: "other") { id } }"#, json!({}))
        .await;
}

async fn links_are_saved_and_paged(catalog: Catalog) {
    let server = crate::support::Server::start(catalog).await;
    let page =
        "links(first: 1000, after: $after) { totalCount nodes { sourceKey destinationKey } pageInfo { endCursor } }";
    let save = format!(
        "mutation($links: [LinkInput!]!, $after: String) {{ saveLinks(linkStorage: \"ships\", links: $links) {{ {page} }} }}"
    );
    let build_link = |source: Value, destination: Value| json!({ "sourceKey": source, "destinationKey": destination });
    let read = format!("query($after: String) {{ linkStorage(code: \"Ships\") {{ {page} }} }}");
    server
        .expect_error(
            "BAD_USER_INPUT",
            &save,
            json!({ "links": [build_link(json!([1]), json!([1])), build_link(json!([null]), json!([]))] }),
        )
        .await;
    server.expect_error("NOT_FOUND", &read, json!({})).await;

    let initial_links: Vec<_> = (1..=1001).map(|key| build_link(json!([key]), json!([0]))).collect();
    let first = server.execute(&save, json!({ "links": initial_links })).await["links"].clone();
    assert_eq!(first["nodes"], json!(initial_links[..1000]));
    let later_links = [
        build_link(json!([1001]), json!(["9007199254740993", "b"])),
        build_link(json!(["x".repeat(5000)]), json!([1])),
    ];
    server.execute(&save, json!({ "links": later_links })).await;
    let second = server.execute(&read, json!({ "after": first["pageInfo"]["endCursor"] })).await["links"].clone();
    assert_eq!((&second["nodes"], &second["totalCount"]), (&json!(later_links), &json!(1002)));
}

#[tokio::test]
async fn integration_tables_work_as_source_and_destination_and_require_their_scope() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let table = r#"mutation { createIntegrationTable(input: { name: "inbox", fields: [{ name: "code", type: INTEGER }, { name: "twice", type: INTEGER }],
        transformSteps: [{ transformStepMethod: JAVASCRIPT, code: "record.twice = record.code * 2" }] }) { id } }"#;
    fixture.server.execute(table, json!({})).await;
    fixture.source.execute("CREATE TABLE inbox (code int PRIMARY KEY); INSERT INTO inbox VALUES (7), (8)").await;
    fixture.create_copy_transfer("inbox", json!({ "destination": "tables", "cursorField": "code" })).await;
    assert_eq!(
        [fixture.dry_run_then_run("inbox").await, fixture.dry_run_then_run("inbox").await],
        ["2 inserted", "1 unchanged"]
    );
    fixture
        .create_copy_transfer("out", json!({ "source": "tables", "sourceTable": "inbox", "cursorField": "id" }))
        .await;
    let dry_run = fixture.dry_run("out").await;
    assert_eq!(fixture.dry_run_then_run("out").await, "2 inserted");
    assert_eq!(fixture.destination.query_text("SELECT code, twice FROM out").await, "7|14 8|16");

    let (client_without_scope, id) =
        (fixture.server.create_client("outsider", &["transfers_write"]), json!({ "id": dry_run.0["id"] }));
    client_without_scope.expect_error("FORBIDDEN", r#"mutation { runTransfer(code: "out") { id } }"#, json!({})).await;
    client_without_scope.execute("query($id: ID!) { run(id: $id) { countsByTransfer { code } } }", id.clone()).await;
    for field in ["changes { key }", "dataErrors { totalCount }"] {
        client_without_scope
            .expect_error("FORBIDDEN", &format!("query($id: ID!) {{ run(id: $id) {{ {field} }} }}"), id.clone())
            .await;
    }
}
