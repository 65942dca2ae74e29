use super::set_up_items;
use crate::support::json;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture};

on_each_database!(
    decimals_are_rounded_only_with_allow_rounding,
    times_are_truncated_but_keys_are_exact,
    expressions_and_floats_are_rounded_from_15_digits,
    fractions_become_the_nearest_float,
    constraint_messages_are_not_repeated,
);

async fn decimals_are_rounded_only_with_allow_rounding(fixture: TransferFixture) {
    let (columns, rows) =
        ("price numeric(10,3), label varchar(9)", "(1, 0.004, '1'), (2, 1.25, '2.5'), (3, 1, '1.005')");
    set_up_items(&fixture, columns, rows, "price numeric(10,2), label numeric(10,2)", json!({ "move": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1 inserted, 2 rejected");
    assert_eq!(run.find_rejected_row("\"price\" has more decimal places than its column keeps; set the")["id"], 1);
    assert_eq!(fixture.source.query_text("SELECT id FROM items").await, "1 3");

    fixture.update_transfer("items", json!({ "allowRounding": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted");
    let rounded = "SELECT id FROM items WHERE (price = 0 AND label = 1) OR (price = 1 AND label = 1.01)";
    assert_eq!(fixture.destination.query_text(rounded).await, "1 3");
}

async fn times_are_truncated_but_keys_are_exact(fixture: TransferFixture) {
    let name = if fixture.source.kind == DatabaseKind::MySql { "datetime" } else { "timestamp" };
    let columns = |digits: u8| format!("moment {name}({digits}), clock time({digits})");
    set_up_items(&fixture, &columns(6), "(1, '2026-12-31 23:59:59.9', '23:59:59.9')", &columns(0), json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|2026-12-31 23:59:59|23:59:59");
    assert_eq!(fixture.dry_run_then_run("items").await, "1 unchanged");
    fixture
        .update_transfer("items", json!({ "tableLinks": [{ "destination": "moment" }], "allowRounding": true }))
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 rejected");
}

async fn expressions_and_floats_are_rounded_from_15_digits(fixture: TransferFixture) {
    let mappings = json!({ "fieldMappings": [
        { "destination": "total", "expression": "row.price * 3" },
        { "destination": "cents", "expression": "19.99 * 100" },
        { "destination": "large", "expression": "12345678901234.56" },
    ] });
    let destination = "total numeric(10,2), ratio numeric(10,2), cents int, large numeric(20,2)";
    let source = "price numeric(10,3), ratio double precision";
    set_up_items(&fixture, source, "(1, 1.005, 3.0149999999999997e0)", destination, mappings).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|3.02|3.02|1999|12345678901234.56");
}

async fn fractions_become_the_nearest_float(fixture: TransferFixture) {
    let real = match fixture.source.kind {
        DatabaseKind::Postgres => "real",
        DatabaseKind::MySql => "float",
        DatabaseKind::Sqlite => "FLOAT32",
    };
    let rows = "(1, 48.8583701, 48.8583701, 1), (2, 1, 1e300, 1), (3, 1, 1, 16777217)";
    let destination = format!("a {real}, b {real}, c {real}");
    set_up_items(&fixture, "a numeric(10,7), b double precision, c int", rows, &destination, json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 2 rejected");
    let nearest = "SELECT id FROM items WHERE a = b AND abs(a - 48.8583701) < 0.000002";
    assert_eq!(fixture.destination.query_text(nearest).await, "1");
    assert_eq!(fixture.dry_run_then_run("items").await, "1 unchanged, 2 rejected");
}

async fn constraint_messages_are_not_repeated(fixture: TransferFixture) {
    let destination = "name varchar(9) NOT NULL, size int, CONSTRAINT positive_size CHECK (size > 0)";
    set_up_items(&fixture, "name varchar(9), size int", "(1, NULL, 1), (2, 'a', -1)", destination, json!({})).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "2 rejected");
    for error in run.0["dataErrors"]["nodes"].as_array().unwrap() {
        let message = error["message"].as_str().unwrap().to_lowercase();
        assert!(!message.contains("the value is"), "{message}");
        assert!(
            message.matches("check constraint").count() <= 1 && message.matches("failed").count() <= 1,
            "{message}"
        );
    }
}

#[tokio::test]
async fn integration_tables_reject_copied_decimals_and_round_script_results() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let field = |name: &str| json!({ "name": name, "type": "DECIMAL", "precision": 10, "scale": 2 });
    let step = json!({ "transformStepMethod": "JAVASCRIPT", "code": "record.total = 1.005 * 3" });
    let table = json!({ "name": "sales", "fields": [field("price"), field("total")], "transformSteps": [step] });
    let create = "mutation($input: IntegrationTableInput!) { createIntegrationTable(input: $input) { name } }";
    fixture.server.execute(create, json!({ "input": table })).await;
    let insert = r#"mutation($fields: JSON) { insertRecords(tableName: "sales", records: [{ fields: $fields }]) { __typename } }"#;
    let error = fixture.server.expect_error("BAD_USER_INPUT", insert, json!({ "fields": { "price": "0.004" } })).await;
    assert!(error.to_string().contains("more decimal places"), "{error}");
    fixture.server.execute(insert, json!({ "fields": { "price": "0.040" } })).await;
    let table = fixture
        .server
        .execute(r#"{ describeIntegrationTables(names: ["sales"]) { records { nodes { fields } } } }"#, json!({}))
        .await;
    assert_eq!(table[0]["records"]["nodes"], json!([{ "fields": { "price": "0.04", "total": "3.02" } }]));
}

#[tokio::test]
async fn sqlite_float_noise_is_dropped_but_finer_decimals_are_not() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let column = "price NUMERIC(10,2)";
    set_up_items(&fixture, column, "(1, 0.1 + 0.2), (2, 1.005)", column, json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, "1|0.3");
    let to_file = json!({ "sourceTable": "items", "destination": "files", "destinationTable": "items.parquet" });
    fixture.create_copy_transfer("file", to_file).await;
    fixture.run_transfer("file").await.expect_failure("more decimal places");
}

#[tokio::test]
async fn an_expression_repairs_epoch_milliseconds() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let mappings = json!({ "fieldMappings": [{ "destination": "moment", "expression": "new Date(row.moment)" }] });
    set_up_items(&fixture, "moment DATETIME", "(1, 1700000000000)", "moment DATETIME", mappings).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|2023-11-14 22:13:20");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn whole_digits_never_change_between_floats_and_exact_numbers() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let rows = "(1, 123456789012345678.91, 1, 1), (2, 1, 16777217.00, 1), (3, 123456789012345678901234, 1, 1),
        (4, 1, 1, 1700000000123456.5), (5, 1e20, 1234567.89, 1152921504606846976)";
    set_up_items(&fixture, "a numeric(38,2), b numeric(12,2), c float8", rows, "a float8, b real, c bigint", json!({}))
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 4 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, "5|1e+20|1.2345679e+06|1152921504606846976");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn elements_and_attributes_follow_the_rules_of_columns() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let types = "CREATE DOMAIN price AS numeric(10,2); CREATE TYPE item AS (total numeric(10,2), name text)";
    fixture.destination.execute(types).await;
    let source = "a numeric[], b numeric[], c int[], d text, e float8[], f box[]";
    let destination = "a price[], b money[], c interval[], d item, e numeric(10,2)[], f text[]";
    let rows = "(1, '{0.004}', NULL, NULL, NULL, NULL, NULL), (2, NULL, '{0.004}', NULL, NULL, NULL, NULL),
        (3, NULL, NULL, '{5}', NULL, NULL, NULL), (4, NULL, NULL, NULL, '(0.004,a)', NULL, NULL),
        (5, '{1.5}', '{1.5}', '{}', '(1.50,a)', '{0.30000000000000004}', '{(1,1),(0,0)}')";
    set_up_items(&fixture, source, rows, destination, json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 4 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, r#"5|{1.50}|{$1.50}|{}|(1.50,a)|{0.30}|{"(1,1),(0,0)"}"#);
    assert_eq!(fixture.dry_run_then_run("items").await, "1 unchanged, 4 rejected");
}
