//! Field mappings by name, expression, lookup and link; file sources and destinations; and triggers.

use super::fixture::{DatabaseKind, TransferFixture};
use crate::support::json;

on_each_database!(expressions_set_fields_or_leave_them_unchanged, lookups_and_links_translate_values);

async fn expressions_set_fields_or_leave_them_unchanged(fixture: TransferFixture) {
    fixture.source.execute("CREATE TABLE people (id int PRIMARY KEY, name varchar(20), town varchar(20))").await;
    fixture.source.execute("INSERT INTO people VALUES (1, 'Ada', 'Bergen'), (2, 'Bo', NULL)").await;
    let columns =
        "code varchar(9) PRIMARY KEY, NAME varchar(20), town varchar(20) DEFAULT 'unknown', first_name varchar(20)";
    fixture.destination.execute(&format!("CREATE TABLE people ({columns})")).await;
    let mappings = json!([
        { "destination": "town", "expression": "row.town?.toUpperCase()" },
        { "destination": "first_name", "source": "name", "onInsertOnly": true },
    ]);
    let key = json!([{ "destination": "code", "expression": "'P' + row.id" }]);
    fixture.create_copy_transfer("people", json!({ "tableLinks": key, "fieldMappings": mappings })).await;
    assert_eq!(fixture.dry_run_then_run("people").await, "2 inserted");
    assert_eq!(fixture.destination.dump_table("people").await, "P1|Ada|BERGEN|Ada P2|Bo|unknown|Bo");

    fixture.source.execute("UPDATE people SET name = 'Ava', town = NULL WHERE id = 1").await;
    let changes = &fixture.dry_run("people").await.0["changes"];
    assert_eq!((&changes[0]["key"], changes[0]["changes"].as_array().unwrap().len()), (&json!(["P1"]), 1));
    assert_eq!(fixture.dry_run_then_run("people").await, "1 updated, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("people").await, "P1|Ava|BERGEN|Ada P2|Bo|unknown|Bo");

    fixture
        .update_transfer(
            "people",
            json!({ "fieldMappings": [{ "destination": "town", "expression": "{ throw row.name }.x" }] }),
        )
        .await;
    assert_eq!(
        fixture.get_transfer_field("people", "problems { field }").await,
        json!([{ "field": "fieldMappings[0].expression" }])
    );
    fixture
        .update_transfer(
            "people",
            json!({ "fieldMappings": [{ "destination": "town", "expression": "(() => { throw row.name })()" }] }),
        )
        .await;
    let run = fixture.run_transfer("people").await;
    assert!(!run.expect_failure("The expression for \"town\" failed").0["error"].to_string().contains("Ava"));
    assert!(run.find_rejected_row("failed")["id"].is_number());
}

async fn lookups_and_links_translate_values(fixture: TransferFixture) {
    let tables = "CREATE TABLE countries (code varchar(2) PRIMARY KEY, name varchar(20)); INSERT INTO countries VALUES ('NO', 'Norway');
        CREATE TABLE ships (id int PRIMARY KEY, name varchar(20)); INSERT INTO ships VALUES (50, 'Fram');
        CREATE TABLE trips (id int PRIMARY KEY, ship int, country varchar(2));
        INSERT INTO trips VALUES (1, 50, 'NO'), (2, NULL, NULL), (3, 51, 'NO'), (4, 50, 'XX')";
    fixture.source.execute(tables).await;
    fixture.destination.execute("CREATE TABLE trips (id int PRIMARY KEY, ship int, country varchar(20))").await;
    fixture.create_copy_transfer("ships", json!({ "autogenerateKey": true, "linkStorage": "fleet" })).await;
    let mappings = json!([
        { "destination": "ship", "source": "ship", "linkStorage": "fleet" },
        { "destination": "country", "source": "country", "lookup": { "table": "countries", "keyField": "code", "resultField": "name" } },
    ]);
    fixture.create_copy_transfer("trips", json!({ "fieldMappings": mappings, "continueOnError": true })).await;
    assert_eq!(fixture.dry_run_then_run("ships").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("ships").await, "1|Fram");
    let run = fixture.run_transfer("trips").await;
    assert_eq!(
        (&run.find_rejected_row("has no link")["id"], &run.find_rejected_row("look-up table")["id"]),
        (&json!(3), &json!(4))
    );
    assert_eq!(fixture.destination.dump_table("trips").await, "1|1|Norway 2|~|~");
}

#[tokio::test]
async fn a_file_is_replaced_atomically() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute("CREATE TABLE items (name text, id INTEGER PRIMARY KEY); INSERT INTO items VALUES ('a', 1), ('b', 2)")
        .await;
    fixture.create_copy_transfer("items", json!({ "destination": "files", "destinationTable": "out.csv" })).await;
    assert_eq!(fixture.dry_run("items").await.expect_success(), "2 inserted");
    assert!(!fixture.server.files_dir().join("out.csv").exists());
    assert_eq!([fixture.dry_run_then_run("items").await, fixture.dry_run_then_run("items").await], ["2 inserted"; 2]);
    assert_eq!(fixture.read_file("out.csv"), "name,id\na,1\nb,2\n");

    fixture.source.execute("ALTER TABLE items ADD size INTEGER; UPDATE items SET size = 'abc' WHERE id = 2").await;
    fixture.run_transfer("items").await.expect_failure("\"size\"");
    assert_eq!(fixture.read_file("out.csv"), "name,id\na,1\nb,2\n");

    fixture.source.execute("DELETE FROM items").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "");
    assert_eq!(fixture.read_file("out.csv"), "name,id,size\n");
}

#[tokio::test]
async fn an_invalid_value_in_a_file_is_reported_with_its_line() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .destination
        .execute("CREATE TABLE items (id int PRIMARY KEY, code text, day date, size int CHECK (size > 0))")
        .await;
    fixture.write_file("in.csv", "ID; Code ;day;size\n1;007;2026-04-03;1\n2;x;03/04/2026;1\n3;x;;-1\n;x;;1\n");
    fixture.create_copy_transfer("items", json!({ "source": "files", "sourceTable": "in.csv" })).await;
    fixture.run_transfer("items").await.expect_failure("Line 3: The value of \"day\"");
    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(
        (&run.find_rejected_row("Line 4:")["size"], &run.find_rejected_row("Line 5: The key field")["Code"]),
        (&json!("-1"), &json!("x"))
    );
    assert_eq!(fixture.destination.dump_table("items").await, "1|007|2026-04-03|1");
}

#[tokio::test]
async fn a_duplicate_key_is_rejected_within_and_across_batches() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    for (table, filler_count) in [("near", 0), ("far", 9_000)] {
        let others: String = (2..2 + filler_count).map(|id| format!("{id},some text to fill a batch\n")).collect();
        fixture.write_file(&format!("{table}.csv"), format!("id,name\n1,first\n{others}1,second\n"));
        fixture.destination.execute(&format!("CREATE TABLE {table} (id int, name text)")).await;
        let overrides = json!({ "source": "files", "sourceTable": format!("{table}.csv"), "tableLinks": [{ "destination": "id", "source": "id" }] });
        fixture.create_copy_transfer(table, overrides).await;
        assert_eq!(
            fixture.run_transfer(table).await.expect_failure("same key").find_rejected_row("same key")["name"],
            "second"
        );
        assert_eq!(fixture.destination.dump_table(table).await, "");

        fixture.update_transfer(table, json!({ "continueOnError": true })).await;
        assert_eq!(
            fixture.run_transfer(table).await.expect_success(),
            format!("{} inserted, 1 rejected", filler_count + 1)
        );
        assert_eq!(fixture.destination.query_text(&format!("SELECT name FROM {table} WHERE id = 1")).await, "first");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn triggers_run_before_and_after_the_writes_and_never_in_a_dry_run() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let procedures = "CREATE TABLE items (id int PRIMARY KEY); CREATE TABLE calls (id serial, name text, items int);
        CREATE PROCEDURE before() LANGUAGE sql AS $$ INSERT INTO calls (name, items) SELECT 'before', count(*) FROM items $$;
        CREATE PROCEDURE after() LANGUAGE sql AS $$ INSERT INTO calls (name, items) SELECT 'after', count(*) FROM items $$;
        CREATE PROCEDURE fill() LANGUAGE sql AS $$ INSERT INTO items SELECT count(*) FROM items $$";
    fixture.execute_on_both(procedures).await;
    let triggers = [
        ("SOURCE_BEFORE", "fill"),
        ("SOURCE_AFTER", "after"),
        ("DESTINATION_BEFORE", "before"),
        ("DESTINATION_AFTER", "public.after"),
    ];
    let triggers = triggers.map(|(point, procedure)| json!({ "at": point, "procedure": procedure }));
    fixture.create_copy_transfer("items", json!({ "triggers": triggers })).await;
    assert_eq!(fixture.dry_run("items").await.expect_success(), "");
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted");
    assert_eq!(fixture.source.dump_table("calls").await, "1|after|1");
    assert_eq!(fixture.destination.dump_table("calls").await, "1|before|0 2|after|1");

    fixture.destination.execute("DROP PROCEDURE after").await;
    fixture.run_transfer("items").await.expect_failure("The trigger public.after failed");
    assert_eq!(fixture.destination.dump_table("items").await, "0");
}

#[tokio::test]
async fn a_similar_or_missing_header_is_reported() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.destination.execute("CREATE TABLE orders (id int PRIMARY KEY, ordered_on text, note text)").await;
    fixture.write_file("orders.csv", "ID,Ordered On\n1,today\n");
    fixture.create_copy_transfer("orders", json!({ "source": "files", "sourceTable": "orders.csv" })).await;
    assert_eq!(fixture.dry_run_then_run("orders").await, "1 inserted");
    let warning = r#"orders: "ordered_on" is not filled. To copy the source field "Ordered On" to it, add that to fieldMappings."#;
    assert_eq!(fixture.get_transfer_field("orders", "lastRun { warnings }").await["warnings"], json!([warning]));

    fixture
        .update_transfer(
            "orders",
            json!({ "fieldMappings": [{ "destination": "ordered_on", "source": "Ordered On" }] }),
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("orders").await, "1 updated");
    assert_eq!(fixture.get_transfer_field("orders", "lastRun { warnings }").await["warnings"], json!([]));

    fixture.write_file("orders.csv", "");
    fixture.update_transfer("orders", json!({ "fieldMappings": [] })).await;
    fixture.run_transfer("orders").await.expect_failure(r#"sourceTable: "orders.csv" is empty"#);
}
