//! Errors in expressions are reported as validation problems or rejected rows.

use super::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link};
use crate::support::{Value, json, pluck};

async fn create_fixture() -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let source = "CREATE TABLE people (id INTEGER PRIMARY KEY, Email TEXT); INSERT INTO people VALUES (1, 'a@b');
        CREATE TABLE orders (id INTEGER PRIMARY KEY, person INTEGER, total REAL); INSERT INTO orders VALUES (1, 1, 2)";
    fixture.source.execute(source).await;
    let destination = "CREATE TABLE people (id INTEGER PRIMARY KEY, x REAL, y REAL);
        CREATE TABLE orders (id INTEGER PRIMARY KEY, x REAL); CREATE TABLE parts (id INTEGER PRIMARY KEY, x REAL)";
    fixture.destination.execute(destination).await;
    fixture
}

fn map_expression(destination: &str, expression: &str) -> Value {
    json!([{ "destination": destination, "expression": expression }])
}

#[tokio::test]
async fn a_missing_field_is_a_problem_in_every_kind_of_transfer() {
    let fixture = create_fixture().await;
    let child = json!({ "sourceLinks": build_parent_link("person", "id"), "fieldMappings": map_expression("x", "parent.total") });
    let gather = json!({
        "code": "totals", "description": "A test", "sourceTable": "orders", "sourceLinks": build_parent_link("person", "id"),
        "fieldMappings": map_expression("y", "rows.reduce((sum, order) => sum + order.totl, row.id)"),
    });
    let scatter = json!({
        "code": "parts", "description": "A test", "destinationTable": "parts", "scatterExpression": "row.emial.split('@')",
        "tableLinks": map_expression("id", "index + row.ID"), "fieldMappings": map_expression("x", "item.length"),
    });
    let transfer = json!({
        "fieldMappings": map_expression("x", "row.email"),
        "subTransfers": [build_copy_transfer("orders", child)], "gathers": [gather], "scatters": [scatter],
    });
    fixture.create_copy_transfer("people", transfer).await;
    let problems = fixture.get_transfer_field("people", "problems { field message }").await;
    let messages = pluck(&problems, "/message").to_string().replace("\\\"", "'");
    for expected in [
        "`row` has no field 'email'. The nearest is 'Email'",
        "`parent` has no field 'total'",
        "`rows` has no field 'totl'. The nearest is 'total'",
        "`row` has no field 'emial'. The nearest is 'Email'",
        "`row` has no field 'ID'. The nearest is 'id'",
    ] {
        assert!(messages.contains(expected), "{expected}: {problems:#}");
    }
    assert_eq!(problems.as_array().unwrap().len(), 5, "{problems:#}");
    fixture.run_transfer("people").await.expect_failure("The nearest is \"Email\"");
    assert_eq!(fixture.destination.dump_table("people").await, "");
}

#[tokio::test]
async fn a_computed_field_name_or_nan_rejects_the_row() {
    let fixture = create_fixture().await;
    fixture.create_copy_transfer("people", json!({ "continueOnError": true })).await;
    for (expression, message) in [("row['e' + 'mail']", "The nearest is \"Email\""), ("row.Email * 2", "is NaN")] {
        fixture.update_transfer("people", json!({ "fieldMappings": map_expression("x", expression) })).await;
        let run = fixture.run_transfer("people").await;
        assert_eq!((run.expect_success().as_str(), &run.find_rejected_row(message)["id"]), ("1 rejected", &json!(1)));
    }
    fixture
        .update_transfer("people", json!({ "fieldMappings": map_expression("x", "'fax' in row ? row.fax : 7") }))
        .await;
    assert_eq!(fixture.dry_run_then_run("people").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("people").await, "1|7|~");
}

#[tokio::test]
async fn an_unsafe_integer_rejects_the_row() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.execute_on_both("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)").await;
    fixture.source.execute("INSERT INTO t VALUES (1, 9007199254740991)").await;
    fixture.create_copy_transfer("t", json!({ "continueOnError": true })).await;
    for expression in ["row.n + 2", "row.n * 1000 + 1"] {
        fixture.update_transfer("t", json!({ "fieldMappings": map_expression("n", expression) })).await;
        assert_eq!(fixture.run_transfer("t").await.find_rejected_row("calculate with BigInt")["id"], 1);
    }
    fixture.update_transfer("t", json!({ "fieldMappings": map_expression("n", "BigInt(row.n) + 2n") })).await;
    assert_eq!(fixture.dry_run_then_run("t").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("t").await, "1|9007199254740993");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_expression_needs_no_privilege_on_other_columns() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let role = crate::support::servers::generate_unique_name();
    let create = format!(
        "CREATE TABLE items (secret text, id int PRIMARY KEY, price int, name text);
        INSERT INTO items VALUES ('hidden', 1, 5, 'pen');
        CREATE ROLE {role} LOGIN; GRANT SELECT (id, price, name) ON items TO {role}"
    );
    fixture.source.execute(&create).await;
    let url = fixture.source.url.replace("postgres@", &format!("{role}@"));
    fixture.server.save_data_store(json!({ "name": "source", "url": url })).await;
    let mappings = json!([{ "destination": "label", "expression": "`${row.name}: ${row['price']}`" }]);
    fixture.create_copy_transfer("items", json!({ "allFields": false, "fieldMappings": mappings })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|pen: 5");
}
