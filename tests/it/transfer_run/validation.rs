//! The validation errors that `problems` reports, and that an invalid transfer does not run.

use super::fixture::{DatabaseKind, TransferFixture, build_parent_link, build_sub_transfer, merge_json};
use crate::support::{Value, json, pluck};

const RUN_TRANSFER: &str = "mutation($code: String!) { runTransfer(code: $code) { id } }";

async fn create_fixture() -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let tables = "CREATE TABLE items (id int PRIMARY KEY, seen int); CREATE TABLE parts (id int PRIMARY KEY, item int);
        CREATE TABLE keyless (id int); CREATE TABLE log (counter int, what text, id int)";
    fixture.source.execute(tables).await;
    fixture.write_file("in.csv", "id\n1\n");
    fixture
}

async fn list_problem_fields(fixture: &TransferFixture, code: &str) -> Value {
    pluck(&fixture.get_transfer_field(code, "problems { field }").await, "/field")
}

#[tokio::test]
async fn combinations_that_would_lose_data_are_rejected() {
    let fixture = create_fixture().await;
    let cursor = json!({ "cursorField": "seen" });
    let actions =
        json!({ "actions": true, "actionTable": { "table": "log", "counterField": "counter", "actionField": "what" } });
    let file = json!({ "destination": "files", "destinationTable": "out.csv" });
    let move_rows = json!({ "move": true });
    let delete_all = json!({ "deleteAll": true });
    let merge = |base: &Value, overrides: &Value| merge_json(base.clone(), overrides.clone());
    let build_child =
        |overrides: &Value| json!({ "subTransfers": [build_sub_transfer("parts", "item", overrides.clone())] });
    let gathers = json!({ "gathers": [{ "code": "parts", "description": "A test", "sourceTable": "parts", "sourceLinks": build_parent_link("item", "id") }] });
    let scatters = json!({ "scatters": [{ "code": "parts", "description": "A test", "destinationTable": "x.csv", "scatterExpression": "[]" }] });
    let cases = [
        (merge(&delete_all, &cursor), "deleteAll"),
        (merge(&delete_all, &actions), "deleteAll"),
        (merge(&delete_all, &move_rows), "deleteAll"),
        (merge(&delete_all, &json!({ "continueOnError": true })), "deleteAll"),
        (
            merge_json(merge(&cursor, &build_child(&delete_all)), json!({ "cursorCoversChildren": true })),
            "subTransfers[0].deleteAll",
        ),
        (merge(&move_rows, &json!({ "delete": true })), "move"),
        (merge(&move_rows, &build_child(&json!({ "delete": true }))), "move"),
        (merge(&move_rows, &json!({ "source": "files", "sourceTable": "in.csv" })), "move"),
        (
            json!({ "delete": true, "sourceFilters": [{ "field": "id", "operator": "GT", "value": 1 }] }),
            "destinationFilters",
        ),
        (merge(&file, &cursor), "cursorField"),
        (merge(&file, &actions), "actions"),
        (merge(&file, &move_rows), "move"),
        (merge(&file, &json!({ "autogenerateKey": true })), "autogenerateKey"),
        (merge(&file, &build_child(&json!({}))), "subTransfers[0].destination"),
        (merge(&file, &scatters), "scatters[0].destination"),
        (build_child(&cursor), "subTransfers[0].cursorField"),
        (build_child(&actions), "subTransfers[0].actions"),
        (merge(&cursor, &build_child(&json!({}))), "cursorCoversChildren"),
        (merge(&actions, &gathers), "cursorCoversChildren"),
        (build_child(&json!({ "destination": "files" })), "subTransfers[0].destination"),
        (json!({ "triggers": [{ "at": "SOURCE_BEFORE", "procedure": "tidy" }] }), "triggers[0]"),
        (json!({ "enabled": false }), "enabled"),
        (json!({ "status": "ARCHIVED" }), "status"),
        (json!({ "source": "nowhere" }), "source"),
    ];
    for (overrides, field) in cases {
        fixture.create_copy_transfer("items", overrides.clone()).await;
        let fields = list_problem_fields(&fixture, "items").await;
        assert!(fields.as_array().unwrap().contains(&json!(field)), "{overrides} has problems with {fields}");
        let error = fixture.server.expect_error("BAD_USER_INPUT", RUN_TRANSFER, json!({ "code": "items" })).await;
        assert!(
            pluck(&error["extensions"]["problems"], "/field").as_array().unwrap().contains(&json!(field)),
            "{overrides}: {error}"
        );
        fixture.server.execute(r#"mutation { deleteTransfer(code: "items") }"#, json!({})).await;
    }
}

#[tokio::test]
async fn problems_list_every_invalid_table_and_field() {
    let fixture = create_fixture().await;
    fixture
        .server
        .execute(
            r#"mutation { createTransfer(input: { code: "new", description: "Unfinished", source: "" }) { id } }"#,
            json!({}),
        )
        .await;
    assert_eq!(
        list_problem_fields(&fixture, "new").await,
        json!(["source", "destination", "sourceTable", "destinationTable"])
    );

    let mappings = json!([
        { "destination": "a", "source": "absent" },
        { "destination": "b", "source": "id", "lookup": { "table": "parts", "keyField": "absent", "resultField": "id" } },
    ]);
    let child = build_sub_transfer("parts", "item", json!({ "sourceLinks": build_parent_link("absent", "id") }));
    fixture.create_copy_transfer("items", json!({ "fieldMappings": mappings, "cursorField": "absent", "cursorCoversChildren": true, "subTransfers": [child] })).await;
    let expected = [
        "fieldMappings[0].source",
        "fieldMappings[1].lookup.keyField",
        "cursorField",
        "subTransfers[0].sourceLinks[0].field",
    ];
    assert_eq!(list_problem_fields(&fixture, "items").await, json!(expected));
    assert_eq!(list_problem_fields(&fixture, "parts").await, json!(["sourceLinks[0].field"]));
    fixture.run_transfer("items").await.expect_failure("There is no field \"absent\"");
    fixture.server.expect_error("BAD_USER_INPUT", RUN_TRANSFER, json!({ "code": "parts" })).await;

    fixture
        .create_copy_transfer(
            "log",
            json!({ "sourceTable": "parts", "destination": "SOURCE", "destinationTable": "Parts", "move": true }),
        )
        .await;
    assert_eq!(list_problem_fields(&fixture, "log").await, json!(["move"]));
    fixture.create_copy_transfer("keyless", json!({ "move": true })).await;
    assert_eq!(list_problem_fields(&fixture, "keyless").await, json!(["move", "tableLinks"]));
}

#[tokio::test]
async fn source_layout_validates_against_another_store() {
    let fixture = create_fixture().await;
    fixture.create_copy_transfer("items", json!({ "source": "destination", "destination": "source" })).await;
    assert_eq!(list_problem_fields(&fixture, "items").await, json!(["sourceTable"]));
    fixture.update_transfer("items", json!({ "sourceLayout": "source" })).await;
    assert_eq!(list_problem_fields(&fixture, "items").await, json!([]));
    fixture.run_transfer("items").await.expect_failure("sourceTable");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_table_that_cannot_roll_back_is_rejected() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture.source.execute("CREATE TABLE items (id int PRIMARY KEY)").await;
    fixture.destination.execute("CREATE TABLE items (id int PRIMARY KEY) ENGINE = MyISAM").await;
    fixture.create_copy_transfer("items", json!({})).await;
    fixture.run_transfer("items").await.expect_failure("cannot roll back");
}
