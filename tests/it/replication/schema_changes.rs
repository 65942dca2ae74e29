//! Changes of the source's schema, under each policy.

use crate::support::{Catalog, Value, json};
use crate::transfer_run::fixture::{DatabaseKind, FinishedRun, TransferFixture};

const CREATE_ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, name varchar(5), price decimal(8,2), version int);";
const INSERT_ITEMS: &str = "INSERT INTO items VALUES (1, 'pen', 1.25, 1), (2, 'ink', 3.5, 2);";

/// Returns each change as `KIND table.column`, with `(not applied)` if the destination does not follow it.
async fn list_changes(fixture: &TransferFixture, run: &FinishedRun) -> Vec<String> {
    let query = "query($id: ID!) { run(id: $id) { schemaChanges { kind table column applied } } }";
    let changes = fixture.server.execute(query, json!({ "id": run.0["id"] })).await["schemaChanges"].take();
    let format_change = |change: &Value| {
        let column = change["column"].as_str().map(|name| format!(".{name}")).unwrap_or_default();
        let suffix = if change["applied"] == true { "" } else { " (not applied)" };
        format!("{} {}{column}{suffix}", change["kind"].as_str().unwrap(), change["table"].as_str().unwrap())
    };
    let mut lines: Vec<_> = changes.as_array().unwrap().iter().map(format_change).collect();
    lines.sort();
    lines
}

async fn accept_changes(fixture: &TransferFixture, code: &str) {
    let mutation = "mutation($code: String!) { acceptSchemaChanges(code: $code) { code } }";
    fixture.server.execute(mutation, json!({ "code": code })).await;
}

async fn assert_created_table_evolves(catalog: Catalog, destination: DatabaseKind) {
    let fixture = TransferFixture::with_catalog(catalog, DatabaseKind::Postgres, destination).await;
    fixture.source.execute(&[CREATE_ITEMS, INSERT_ITEMS].concat()).await;
    fixture.create_copy_transfer("items", json!({ "cursorField": "version" })).await;
    fixture.run_until_cursor("items", json!(2)).await;

    // No version changes, so only a full compare finds these values.
    let alter = "ALTER TABLE items ADD stock int, ALTER price TYPE decimal(12,4), DROP name;
        UPDATE items SET stock = id * 10; UPDATE items SET price = 1.2549 WHERE id = 1";
    fixture.source.execute(alter).await;
    let expected = ["COLUMN_ADDED items.stock", "COLUMN_CHANGED items.price", "COLUMN_REMOVED items.name"];
    let rows_before = fixture.destination.dump_table("items").await;
    let dry_run = fixture.dry_run("items").await;
    assert_eq!(dry_run.expect_success(), "2 updated");
    assert_eq!(list_changes(&fixture, &dry_run).await, expected);
    assert_eq!(fixture.destination.dump_table("items").await, rows_before);

    // A run that fails keeps the changes for the next one, and only MySQL keeps the new column.
    fixture.source.execute("INSERT INTO items VALUES (3, 0, 3, 0)").await;
    let failing_mapping = json!([{ "destination": "version", "expression": "row.id == 3 ? null.x : row.version" }]);
    fixture.update_transfer("items", json!({ "fieldMappings": failing_mapping })).await;
    let failed = fixture.run_transfer("items").await;
    failed.expect_failure("");
    assert!(list_changes(&fixture, &failed).await.iter().all(|change| change.ends_with("(not applied)")));
    assert_eq!(fixture.destination.dump_table("items").await == rows_before, destination != DatabaseKind::MySql);
    fixture.update_transfer("items", json!({ "fieldMappings": [] })).await;

    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1 inserted, 2 updated");
    assert_eq!(list_changes(&fixture, &run).await, expected);
    assert!(run.0["warnings"].to_string().contains("no longer has the column"), "{:#}", run.0);
    let rows = fixture.destination.query_text("SELECT id, name, round(price * 10000), stock FROM items").await;
    assert_eq!(rows, "1|pen|12549|10 2|ink|35000|20 3|~|0|0");
    assert_eq!(list_changes(&fixture, &fixture.run_transfer("items").await).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn created_table_evolves_on_postgres() {
    assert_created_table_evolves(Catalog::Postgres, DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn created_table_evolves_on_mysql() {
    assert_created_table_evolves(Catalog::Sqlite, DatabaseKind::MySql).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn created_table_evolves_on_sqlite() {
    assert_created_table_evolves(Catalog::Sqlite, DatabaseKind::Sqlite).await;
}

#[tokio::test]
async fn other_table_is_not_altered_and_a_rename_needs_acceptance() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.execute_on_both(CREATE_ITEMS).await;
    fixture.source.execute(INSERT_ITEMS).await;
    fixture.create_copy_transfer("items", json!({})).await;
    fixture.run_transfer("items").await.expect_success();

    fixture.source.execute("ALTER TABLE items ADD stock int DEFAULT 7").await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "2 unchanged");
    assert_eq!(list_changes(&fixture, &run).await, ["COLUMN_ADDED items.stock (not applied)"]);
    assert!(run.0["warnings"].to_string().contains("is not copied"), "{:#}", run.0);

    fixture.source.execute("ALTER TABLE items RENAME price TO cost; INSERT INTO items (id, cost) VALUES (3, 9)").await;
    for run in [fixture.dry_run("items").await, fixture.run_transfer("items").await] {
        run.expect_failure("copied column \"price\"").expect_failure("acceptSchemaChanges");
        let expected = ["COLUMN_ADDED items.cost (not applied)", "COLUMN_REMOVED items.price (not applied)"];
        assert_eq!(list_changes(&fixture, &run).await, expected);
    }
    assert_eq!(fixture.destination.query_text("SELECT id FROM items").await, "1 2");
    // A mapping of the new name needs no acceptance.
    fixture.update_transfer("items", json!({ "fieldMappings": [{ "destination": "price", "source": "cost" }] })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 2 unchanged");

    fixture.update_transfer("items", json!({ "schemaChanges": "EVOLVE" })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "3 updated");
    assert_eq!(fixture.destination.query_text("SELECT stock FROM items").await, "7 7 7");

    fixture.update_transfer("items", json!({ "schemaChanges": "FAIL" })).await;
    fixture.source.execute("ALTER TABLE items ADD color text").await;
    fixture.run_transfer("items").await.expect_failure("new column \"color\"");
    accept_changes(&fixture, "items").await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "3 unchanged");
}

#[tokio::test]
async fn vanished_csv_header_or_json_property_fails_until_accepted() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let cases = [
        ("from_csv", "in.csv", "id,name\n1,pen\n", "id\n1\n2\n"),
        ("from_json", "in.jsonl", "{\"id\":1,\"name\":\"pen\"}\n", "{\"id\":1}\n{\"id\":2}\n"),
    ];
    for (table, file_name, content, content_without_name) in cases {
        fixture.destination.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, name text)")).await;
        fixture.write_file(file_name, content);
        fixture.create_copy_transfer(table, json!({ "source": "files", "sourceTable": file_name })).await;
        fixture.run_transfer(table).await.expect_success();
        fixture.write_file(file_name, content_without_name);
        fixture.run_transfer(table).await.expect_failure("copied column \"name\"");
        accept_changes(&fixture, table).await;
        fixture.run_transfer(table).await.expect_success();
        assert_eq!(fixture.destination.dump_table(table).await, "1|pen 2|~");
    }
}

#[tokio::test]
async fn selected_tables_come_and_go_and_a_renamed_excluded_column_fails() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, password text);
        CREATE TABLE admins (id int PRIMARY KEY, password text); CREATE TABLE drafts (id int PRIMARY KEY);
        INSERT INTO users VALUES (1, 'Ada', 'secret')";
    fixture.source.execute(create).await;
    let selection = json!({ "include": ["*"] });
    let transfer =
        json!({ "code": "all", "description": "A test", "sourceTables": selection, "excludeFields": ["password"] });
    fixture.create_transfer(transfer).await;
    let first_run = fixture.run_transfer("all").await;
    assert_eq!(first_run.expect_success(), "1 inserted");
    assert_eq!(list_changes(&fixture, &first_run).await, [""; 0]);

    let alter = "DROP TABLE drafts; CREATE TABLE tags (id int PRIMARY KEY); ALTER TABLE users DROP name;
        INSERT INTO users VALUES (2, 'secret')";
    fixture.source.execute(alter).await;
    let run = fixture.run_transfer("all").await;
    run.expect_success();
    let expected = ["COLUMN_REMOVED users.name", "TABLE_ADDED tags", "TABLE_REMOVED drafts (not applied)"];
    assert_eq!(list_changes(&fixture, &run).await, expected);
    assert_eq!(list_changes(&fixture, &fixture.run_transfer("all").await).await, [""; 0]);

    fixture.source.execute("ALTER TABLE users RENAME password TO passphrase").await;
    fixture.run_transfer("all").await.expect_failure("excluded column \"password\"");
    assert_eq!(fixture.destination.dump_table("users").await, "1|Ada 2|~");
}

#[tokio::test]
async fn changes_that_would_duplicate_lose_round_or_unmask_values_fail_the_run() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE events (name text); INSERT INTO events VALUES ('a'), ('b');
        CREATE TABLE orders (id int PRIMARY KEY, region int NOT NULL); INSERT INTO orders VALUES (1, 1);
        CREATE TABLE prices (id int PRIMARY KEY, price decimal(10,2)); INSERT INTO prices VALUES (1, 1.5);
        CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'ada@example.com')";
    fixture.source.execute(create).await;
    let selection = json!({ "include": ["events"] });
    fixture.create_transfer(json!({ "code": "events", "description": "A test", "sourceTables": selection })).await;
    fixture.create_copy_transfer("orders", json!({})).await;
    fixture.create_copy_transfer("prices", json!({})).await;
    // The string makes the field optional, so that the planner does not report its absence.
    let expression = "row.email ?? 'email'";
    let mappings = json!([{ "destination": "email", "expression": expression, "mask": "HASH" }]);
    fixture.create_copy_transfer("users", json!({ "fieldMappings": mappings })).await;
    for code in ["events", "orders", "prices", "users"] {
        fixture.run_transfer(code).await.expect_success();
    }

    let alter = "ALTER TABLE events ADD level int DEFAULT 1; ALTER TABLE users RENAME email TO contact;
        DROP TABLE orders; CREATE TABLE orders (id int NOT NULL, region int NOT NULL, PRIMARY KEY (id, region));
        DROP TABLE prices; CREATE TABLE prices (id int PRIMARY KEY, price double); INSERT INTO prices VALUES (1, 1.25)";
    fixture.source.execute(alter).await;
    fixture.run_transfer("orders").await.expect_failure("from (id) to (id, region)");
    fixture.run_transfer("users").await.expect_failure("input of a mask");
    fixture.source.execute("ALTER TABLE users ADD email text").await;
    fixture.run_transfer("users").await.expect_failure("under a new name");
    fixture.run_transfer("prices").await.expect_failure("values may change");
    fixture.run_transfer("events").await.expect_failure("has no key");
    fixture.update_transfer("events", json!({ "delete": true })).await;
    fixture.run_transfer("events").await.expect_success();
    assert_eq!(fixture.destination.dump_table("events").await, "a|1 b|1");
}
