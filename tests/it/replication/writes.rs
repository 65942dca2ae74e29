//! How `sourceTables` writes: foreign key order and cycles, tables without a key, and loads into created tables.

use crate::support::{Value, json, pluck};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, merge_json};

async fn create_transfer(fixture: &TransferFixture, attributes: Value) {
    let transfer =
        json!({ "code": "all", "description": "A test", "sourceTables": { "include": ["*"] }, "delete": true });
    fixture.create_transfer(merge_json(transfer, attributes)).await;
}

/// A team has a leader, who belongs to a team. `awards` sorts first, but must be written last.
async fn check_cycle(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    let source =
        "CREATE TABLE teams (id int PRIMARY KEY, leader int); CREATE TABLE people (id int PRIMARY KEY, team int);
        CREATE TABLE awards (id int PRIMARY KEY, person int);
        INSERT INTO teams VALUES (1, 10), (2, 20), (3, NULL); INSERT INTO people VALUES (10, 1), (20, 2);
        INSERT INTO awards VALUES (7, 10), (8, 20)";
    fixture.source.execute(source).await;
    let leader_key = "FOREIGN KEY (leader) REFERENCES people (id)";
    let (inline_key, added_key) = match kind {
        DatabaseKind::Sqlite => (format!(", {leader_key}"), String::new()),
        _ => (String::new(), format!("; ALTER TABLE teams ADD {leader_key}")),
    };
    let destination = format!(
        "CREATE TABLE teams (id int PRIMARY KEY, leader int{inline_key});
        CREATE TABLE people (id int PRIMARY KEY, team int NOT NULL, FOREIGN KEY (team) REFERENCES teams (id));
        CREATE TABLE awards (id int PRIMARY KEY, person int NOT NULL, FOREIGN KEY (person) REFERENCES people (id)){added_key}"
    );
    fixture.destination.execute(&destination).await;
    create_transfer(&fixture, json!({})).await;
    let assert_copy_is_equal = async || {
        for table in ["teams", "people", "awards"] {
            assert_eq!(fixture.destination.dump_table(table).await, fixture.source.dump_table(table).await);
        }
    };
    assert_eq!(fixture.dry_run_then_run("all").await, "7 inserted");
    assert_copy_is_equal().await;

    let changes = "DELETE FROM teams WHERE id = 2; DELETE FROM people WHERE id = 20; DELETE FROM awards WHERE id = 8;
        INSERT INTO people VALUES (30, 3); UPDATE teams SET leader = 30 WHERE id = 3";
    fixture.source.execute(changes).await;
    assert_eq!(fixture.dry_run_then_run("all").await, "1 inserted, 1 updated, 3 unchanged, 3 deleted");
    assert_copy_is_equal().await;

    // A failure in the last table leaves nothing of the first.
    fixture.source.execute("INSERT INTO teams VALUES (4, NULL); INSERT INTO awards VALUES (9, 99)").await;
    let run = fixture.run_transfer("all").await;
    run.expect_failure("Table \"awards\"");
    assert_eq!(fixture.destination.dump_table("teams").await, "1|10 3|30");
    let query = "query($id: ID!) { run(id: $id) { countsByTransfer { table } } }";
    let counts = fixture.server.execute(query, json!({ "id": run.0["id"] })).await;
    assert_eq!(pluck(&counts["countsByTransfer"], "/table"), json!(["teams", "people", "awards"]));

    fixture.source.execute("DELETE FROM awards WHERE id = 9").await;
    fixture.update_transfer("all", json!({ "deleteAll": true })).await;
    fixture.run_transfer("all").await.expect_success();
    assert_copy_is_equal().await;
}

async fn check_keyless_table(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    let source = "CREATE TABLE events (name text, amount decimal(6, 2), ratio double);
        INSERT INTO events VALUES ('a', 1.5, 0.1), ('a', 1.5, 0.1), ('a', 1.5, 0.1), ('A', 1.5, 0.1), (NULL, NULL, NULL), ('b', 2, NULL)";
    fixture.source.execute(source).await;
    create_transfer(&fixture, json!({})).await;
    assert_eq!(fixture.dry_run_then_run("all").await, "6 inserted");
    assert_eq!(fixture.dry_run_then_run("all").await, "6 unchanged");

    fixture.destination.execute("ALTER TABLE events ADD note int DEFAULT 0; UPDATE events SET note = 9").await;
    let changes = "DELETE FROM events WHERE rowid = 1 OR name IS NULL; UPDATE events SET name = 'c' WHERE name = 'b'";
    fixture.source.execute(changes).await;
    assert_eq!(fixture.dry_run_then_run("all").await, "1 inserted, 3 unchanged, 3 deleted");
    assert_eq!(fixture.destination.query_text("SELECT name, note FROM events").await, "A|9 a|9 a|9 c|0");
    assert_eq!(fixture.dry_run_then_run("all").await, "4 unchanged");

    fixture.source.execute("UPDATE events SET name = 'd' WHERE name = 'c'").await;
    fixture.update_transfer("all", json!({ "add": false })).await;
    fixture.run_transfer("all").await.expect_failure("No primary key is mapped");
    fixture.update_transfer("all", json!({ "add": true, "delete": false })).await;
    fixture.run_transfer("all").await.expect_failure("has no key");
    assert_eq!(fixture.destination.query_text("SELECT name FROM events").await, "A a a c");
    // The rows outside `destinationFilters` belong to other writers.
    let filters = json!([{ "field": "name", "operator": "NE", "value": "c" }]);
    fixture.update_transfer("all", json!({ "destinationFilters": filters })).await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "1 inserted, 3 unchanged");
}

#[tokio::test]
async fn cycles_and_keyless_tables_load_on_sqlite() {
    check_cycle(DatabaseKind::Sqlite).await;
    check_keyless_table(DatabaseKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cycles_and_keyless_tables_load_on_postgres() {
    check_cycle(DatabaseKind::Postgres).await;
    check_keyless_table(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn cycles_and_keyless_tables_load_on_mariadb() {
    check_cycle(DatabaseKind::MySql).await;
    check_keyless_table(DatabaseKind::MySql).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn large_created_table_has_its_key_after_the_load() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let source = "CREATE TABLE items (id int PRIMARY KEY, name text);
        INSERT INTO items SELECT n, repeat('x', 200) FROM generate_series(1, 10000) AS n";
    fixture.source.execute(source).await;
    create_transfer(&fixture, json!({})).await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "10000 inserted");
    let keys = "SELECT count(*) FROM pg_constraint WHERE conrelid = 'items'::regclass AND contype = 'p'";
    assert_eq!(fixture.destination.query_text(keys).await, "1");
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "10000 unchanged");
}
