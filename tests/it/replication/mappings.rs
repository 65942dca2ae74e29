//! Masks, conversions, typed mappings, look-ups in the destination, and `Decimal` and `sha256` in expressions.

use crate::support::{Value, json, pluck};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, build_parent_link};

async fn create_fixture(source_sql: &str) -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(source_sql).await;
    fixture
}

async fn assert_problem(fixture: &TransferFixture, code: &str, patch: Value, expected_text: &str) {
    fixture.update_transfer(code, patch).await;
    let problems = fixture.get_transfer_field(code, "problems { message }").await;
    let messages = pluck(&problems, "/message").to_string();
    assert!(messages.contains(expected_text), "{messages} lacks {expected_text:?}");
}

#[tokio::test]
async fn masks_hide_values_everywhere_and_keep_joins() {
    let fixture = create_fixture(
        "CREATE TABLE people (id INTEGER PRIMARY KEY, email TEXT, pin INTEGER, note TEXT, age TEXT);
         INSERT INTO people VALUES (1, 'ann@secret.test', 4711, 'secret', '30'), (2, NULL, NULL, NULL, '40'),
             (3, 'bob@secret.test', 4711, 'secret', 'old');
         CREATE TABLE logins (email TEXT PRIMARY KEY, pin TEXT); INSERT INTO logins VALUES ('ann@secret.test', '4711')",
    )
    .await;
    let hash = |name: &str| json!({ "destination": name, "mask": "HASH" });
    let age = "row.age === 'old' ? (() => { throw row.email })() : row.age";
    let mappings = json!([
        hash("email"), hash("pin"), { "destination": "note", "mask": "REDACT" }, { "destination": "age", "expression": age },
    ]);
    fixture.create_copy_transfer("people", json!({ "fieldMappings": mappings, "continueOnError": true })).await;
    fixture.create_copy_transfer("logins", json!({ "fieldMappings": [hash("email"), hash("pin")] })).await;
    for run in [fixture.dry_run("people").await, fixture.run_transfer("people").await] {
        assert_eq!(run.expect_success(), "2 inserted, 1 rejected");
        let expected = json!({ "id": 3, "email": "***", "pin": "***", "note": "***", "age": "old" });
        assert_eq!(run.find_rejected_row("\"age\""), &expected);
        assert!(!run.0.to_string().contains("secret"), "{:#}", run.0);
    }
    assert_eq!(fixture.run_transfer("people").await.expect_success(), "2 unchanged, 1 rejected");
    assert_eq!(fixture.dry_run_then_run("logins").await, "1 inserted");
    let join = "SELECT id, length(email), note FROM people JOIN logins USING (email, pin)";
    assert_eq!(fixture.destination.query_rows(join).await, ["1|64|***"]);
    assert_eq!(fixture.destination.query_rows("SELECT email, note FROM people WHERE id = 2").await, ["~|~"]);
    assert!(!fixture.server.read_log().contains("secret.test"));

    let renamed = json!({ "destinationTable": "other", "fieldMappings": [{ "destination": "h", "source": "email", "mask": "HASH" }] });
    assert_problem(&fixture, "people", renamed, "unmasked").await;
    assert_problem(&fixture, "people", json!({ "fieldMappings": [hash("pin")], "cursorField": "pin" }), "clear value")
        .await;
    let dynamic = json!({ "destination": "h", "expression": "'email' in row ? row.email : null", "mask": "HASH" });
    assert_problem(&fixture, "people", json!({ "fieldMappings": [dynamic] }), "fields to hide").await;
    let repeated = json!({ "tableLinks": [{ "destination": "email" }] });
    assert_problem(&fixture, "logins", repeated, "without this mask").await;
    let redacted_key = json!({ "tableLinks": [{ "destination": "email", "mask": "REDACT" }], "fieldMappings": [] });
    assert_problem(&fixture, "logins", redacted_key, "Use HASH").await;
}

#[tokio::test]
async fn a_dry_run_hides_values_that_were_copied_before_the_mask() {
    let fixture = create_fixture(
        "CREATE TABLE people (id INTEGER PRIMARY KEY, email TEXT);
         INSERT INTO people VALUES (1, 'ann@secret.test'), (2, 'bob@secret.test')",
    )
    .await;
    fixture.create_copy_transfer("people", json!({ "delete": true })).await;
    assert_eq!(fixture.run_transfer("people").await.expect_success(), "2 inserted");
    fixture.source.execute("DELETE FROM people WHERE id = 2").await;
    fixture.update_transfer("people", json!({ "fieldMappings": [{ "destination": "email", "mask": "HASH" }] })).await;
    let run = fixture.dry_run("people").await;
    assert_eq!(run.expect_success(), "1 updated, 1 deleted");
    let report = run.0.to_string();
    assert!(report.contains("***") && !report.contains("secret"), "{report}");
}

#[tokio::test]
async fn conversions_replace_listed_values_and_survive_an_export() {
    let fixture = create_fixture(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, status INTEGER, country TEXT);
         INSERT INTO t VALUES (1, 1, 'DK'), (2, 2, NULL), (3, NULL, 'n/a')",
    )
    .await;
    let list = json!([
        { "field_name": "status", "from_value": "1", "to_value": "007", "disabled": false },
        { "field_name": "status", "from_value": 2, "to_value": "unused", "disabled": true },
        { "field_name": "Country", "from_value": null, "to_value": "??", "disabled": false },
        { "field_name": "country", "from_value": "n/a", "to_value": null, "disabled": false },
    ]);
    let document = json!([{
        "code": "t", "description": "A test", "source": "source", "destination": "destination", "source_table": "t",
        "destination_table": "t", "all_fields": true, "conversions": { "list": list },
    }]);
    let import = "mutation($document: String!) { importTransfers(document: $document) { __typename } }";
    fixture.server.execute(import, json!({ "document": document.to_string() })).await;
    assert_eq!(fixture.dry_run_then_run("t").await, "3 inserted");
    assert_eq!(fixture.destination.query_rows("SELECT * FROM t ORDER BY id").await, ["1|007|DK", "2|2|??", "3|~|~"]);
    assert_eq!(fixture.dry_run_then_run("t").await, "3 unchanged");
    let export = fixture.server.execute("{ exportTransfers }", json!({})).await;
    assert_eq!(serde_json::from_str::<Value>(export.as_str().unwrap()).unwrap()[0]["conversions"]["list"], list);

    for (conversions, expected_text) in [
        (json!([{ "field": "staus", "from": 1, "to": 2 }]), "No mapping fills"),
        (json!([{ "field": "id", "from": 1, "to": "one" }]), "is not a"),
        (json!([{ "field": "status", "from": 1, "to": 2 }, { "field": "status", "from": "1" }]), "already replaces"),
    ] {
        assert_problem(&fixture, "t", json!({ "conversions": conversions }), expected_text).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn typed_mappings_hold_exact_results() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let source_sql = "CREATE TABLE t (id INTEGER PRIMARY KEY, price TEXT, day TEXT); INSERT INTO t VALUES (1, '1.005', '2026-03-29')";
    fixture.source.execute(source_sql).await;
    let mappings = json!([
        { "destination": "day", "type": "DATE" },
        { "destination": "rounded", "expression": "Decimal(row.price).round(2)", "type": "DECIMAL", "precision": 8, "scale": 2 },
        { "destination": "exact", "expression": "new Decimal(0.1).add(0.2).mul(10n ** 20n).add(1).div(3, 4)", "type": "DECIMAL" },
        { "destination": "hash", "expression": "sha256('abc') === sha256(Uint8Array.of(97, 98, 99)) && sha256('abc').slice(0, 8)" },
    ]);
    fixture.create_copy_transfer("t", json!({ "allFields": false, "fieldMappings": mappings })).await;
    assert_eq!(fixture.dry_run_then_run("t").await, "1 inserted");
    let query = "SELECT pg_typeof(day)::text, rounded::text, exact::text, hash FROM t";
    assert_eq!(fixture.destination.query_rows(query).await, ["date|1.01|10000000000000000000.3333|ba7816bf"]);
    let scale_alone = json!({ "fieldMappings": [{ "destination": "day", "type": "DATE", "scale": 2 }] });
    assert_problem(&fixture, "t", scale_alone, "require the type DECIMAL").await;
}

#[tokio::test]
async fn a_destination_lookup_sees_the_rows_of_the_same_run() {
    let fixture = create_fixture(
        "CREATE TABLE teams (id INTEGER PRIMARY KEY, code TEXT, name TEXT); INSERT INTO teams VALUES (1, 'a', 'Ants'), (2, 'b', 'Bees');
         CREATE TABLE games (id INTEGER PRIMARY KEY, team INTEGER, rival TEXT, city TEXT); INSERT INTO games VALUES (1, 1, 'b', 'CPH')",
    )
    .await;
    fixture
        .destination
        .execute("CREATE TABLE cities (code TEXT, number INTEGER); INSERT INTO cities VALUES ('CPH', 45)")
        .await;
    let look_up = |destination: &str, table: &str, result_field: &str| {
        let lookup = json!({ "side": "DESTINATION", "table": table, "keyField": "code", "resultField": result_field });
        json!({ "destination": destination, "lookup": lookup })
    };
    let games = json!({
        "code": "games", "description": "A test", "sourceTable": "games", "destinationTable": "games", "allFields": true,
        "sourceLinks": build_parent_link("team", "id"),
        "fieldMappings": [look_up("rival", "teams", "name"), look_up("city", "cities", "number")],
    });
    fixture.create_copy_transfer("teams", json!({ "subTransfers": [games] })).await;
    assert_eq!(fixture.dry_run_then_run("teams").await, "3 inserted");
    let changes = "UPDATE teams SET name = 'Bats' WHERE id = 2; INSERT INTO teams VALUES (3, 'c', 'Cats');
        INSERT INTO games VALUES (2, 1, 'c', 'CPH'), (3, 2, 'a', 'CPH')";
    fixture.source.execute(changes).await;
    assert_eq!(fixture.dry_run_then_run("teams").await, "3 inserted, 2 updated, 1 unchanged");
    let rows = fixture.destination.query_rows("SELECT id, rival, city FROM games").await;
    assert_eq!(rows, ["1|Bats|45", "2|Cats|45", "3|Ants|45"]);

    fixture.source.execute("INSERT INTO games VALUES (4, 1, 'unknown', 'CPH')").await;
    fixture.run_transfer("teams").await.expect_failure("is not in the look-up table");
    assert_problem(&fixture, "teams", json!({ "fieldMappings": [look_up("name", "teams", "name")] }), "itself writes")
        .await;
}
