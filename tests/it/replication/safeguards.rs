//! Cases in which a run would otherwise succeed over lost, duplicated, half-written or unmasked rows.

use crate::support::{json, pluck};
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link};
use crate::transfer_run::helpers::select_numbers;

#[tokio::test]
async fn a_delete_is_refused_if_its_filter_compares_a_time_with_other_text() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let create = |table: &str, column_type: &str| {
        format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, at {column_type});
            INSERT INTO {table} VALUES (1, '2024-01-31 00:00:00'), (2, '2024-02-01 10:00:00');"
        )
    };
    fixture.source.execute(&(create("times", "datetime") + &create("texts", "text"))).await;
    fixture.destination.execute(&(create("times", "text") + &create("texts", "datetime"))).await;
    for table in ["times", "texts"] {
        fixture.create_copy_transfer(table, json!({})).await;
    }
    for (table, deletes_all, operator, value, is_valid) in [
        ("times", false, "GT", "2024-01-31", false),
        ("times", true, "LT", "2024-02-01T09:00:00+01:00", false),
        ("texts", false, "GTE", "2024-01-31T00:00:00", false),
        ("times", false, "GTE", "2024-02-01", true),
        ("times", true, "LT", "2024-02-01", true),
    ] {
        let filters = json!([{ "field": "at", "operator": operator, "value": value }]);
        let patch = json!({
            "delete": !deletes_all, "deleteAll": deletes_all, "sourceFilters": filters, "destinationFilters": filters,
        });
        fixture.update_transfer(table, patch).await;
        let run = fixture.run_transfer(table).await;
        if is_valid {
            run.expect_success();
        } else {
            run.expect_failure("compares text on one side and times on the other");
        }
        assert_eq!(fixture.destination.query_text(&format!("SELECT id FROM {table}")).await, "1 2");
    }
}

#[tokio::test]
async fn move_keeps_a_row_whose_insert_only_value_was_not_written() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.execute_on_both("CREATE TABLE items (id int PRIMARY KEY, name text, note text, batch text)").await;
    let rows = "(1, 'a', 'new'), (2, 'b', 'new'), (3, 'c', 'same'), (4, 'd', 'new')";
    fixture.source.execute(&format!("INSERT INTO items (id, name, note) VALUES {rows}")).await;
    let rows = "(1, 'a', 'old', 'first'), (2, 'x', 'old', 'first'), (3, 'c', 'same', 'first')";
    fixture.destination.execute(&format!("INSERT INTO items VALUES {rows}")).await;
    let mappings = json!([
        { "destination": "note", "onInsertOnly": true },
        { "destination": "batch", "expression": "'second'", "onInsertOnly": true },
    ]);
    fixture.create_copy_transfer("items", json!({ "move": true, "fieldMappings": mappings })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1 inserted, 1 updated, 2 unchanged");
    assert!(run.0["warnings"].to_string().contains("2 rows stay in the source"), "{}", run.0);
    assert_eq!(fixture.source.query_text("SELECT id, note FROM items").await, "1|new 2|new");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_whose_cyclic_reference_fails_is_not_written() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    let create = "CREATE TABLE teams (id int PRIMARY KEY, name text, leader int);
        CREATE TABLE people (id int PRIMARY KEY, team int NOT NULL)";
    fixture.execute_on_both(create).await;
    let prepare = "ALTER TABLE teams ADD FOREIGN KEY (leader) REFERENCES people;
        ALTER TABLE people ADD FOREIGN KEY (team) REFERENCES teams; INSERT INTO teams VALUES (3, 'old', NULL)";
    fixture.destination.execute(prepare).await;
    let rows = "INSERT INTO teams VALUES (1, 'a', 10), (2, 'b', 99), (3, 'new', 99); INSERT INTO people VALUES (10, 1), (20, 2)";
    fixture.source.execute(rows).await;
    let transfer =
        json!({ "code": "all", "description": "d", "sourceTables": { "include": ["*"] }, "continueOnError": true });
    fixture.create_transfer(transfer).await;
    let run = fixture.run_transfer("all").await;
    assert_eq!(run.expect_success(), "2 inserted, 3 rejected");
    assert_eq!(run.0["dataErrors"]["totalCount"], 3);
    assert_eq!(fixture.destination.dump_table("teams").await, "1|a|10 3|old|~");
    assert_eq!(fixture.destination.dump_table("people").await, "10|1");
}

#[tokio::test]
async fn a_dry_run_shows_no_clear_value_in_the_link_of_a_child() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE users (id int PRIMARY KEY, email text); INSERT INTO users VALUES (1, 'ada@example.com');
        CREATE TABLE posts (id int PRIMARY KEY, user_id int, author text)";
    fixture.execute_on_both(create).await;
    fixture.source.execute("INSERT INTO posts VALUES (1, 1, NULL), (2, 1, NULL)").await;
    fixture.destination.execute("INSERT INTO posts VALUES (1, 1, 'ada@example.com')").await;
    let links = json!({
        "sourceLinks": build_parent_link("user_id", "id"), "destinationLinks": build_parent_link("author", "email"),
    });
    let mappings = json!([{ "destination": "email", "mask": "HASH" }]);
    let attributes = json!({ "fieldMappings": mappings, "subTransfers": [build_copy_transfer("posts", links)] });
    fixture.create_copy_transfer("users", attributes).await;
    // Without `update`, the children get the clear value that the destination holds for their parent.
    for (updates_parent, expected_counts) in [(true, "1 inserted, 2 updated"), (false, "1 inserted, 2 unchanged")] {
        fixture.update_transfer("users", json!({ "update": updates_parent })).await;
        let run = fixture.dry_run("users").await;
        assert_eq!(run.expect_success(), expected_counts);
        assert!(!run.0.to_string().contains("example.com"), "{:#}", run.0);
    }
}

#[tokio::test]
async fn a_dry_run_keeps_changes_of_each_kind_and_names_their_table() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let create = "CREATE TABLE added (id int PRIMARY KEY); CREATE TABLE edited (id int PRIMARY KEY, name text)";
    fixture.execute_on_both(create).await;
    let rows =
        format!("INSERT INTO added SELECT n FROM {}; INSERT INTO edited VALUES (1, 'new')", select_numbers(1001));
    fixture.source.execute(&rows).await;
    fixture.destination.execute("INSERT INTO edited VALUES (1, 'old'), (2, 'old')").await;
    let transfer = json!({ "code": "all", "description": "d", "sourceTables": { "include": ["*"] }, "delete": true });
    fixture.create_transfer(transfer).await;
    let run = fixture.dry_run("all").await;
    assert_eq!(run.expect_success(), "1001 inserted, 1 updated, 1 deleted");
    let query = "query($id: ID!) { run(id: $id) { changes { kind table } } }";
    let changes = fixture.server.execute(query, json!({ "id": run.0["id"] })).await["changes"].take();
    let expected = json!([
        { "kind": "INSERT", "table": "added" }, { "kind": "UPDATE", "table": "edited" }, { "kind": "DELETE", "table": "edited" },
    ]);
    assert_eq!(json!(changes.as_array().unwrap()[999..]), expected, "{}", pluck(&changes, "/kind"));
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn masks_apply_to_selected_tables_in_a_database_and_in_files() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::MySql).await;
    let create = "CREATE TABLE users (id int PRIMARY KEY, email varchar(20), phone varchar(20));
        INSERT INTO users VALUES (1, 'ada@example.com', '555 0100'), (2, NULL, NULL);
        CREATE TABLE visits (email varchar(20)); INSERT INTO visits VALUES ('ada@example.com')";
    fixture.source.execute(create).await;
    let transfer = json!({ "code": "all", "description": "d", "sourceTables": { "include": ["visits"] } });
    fixture.create_transfer(transfer).await;
    fixture.run_transfer("all").await.expect_success();
    fixture.destination.execute("ALTER TABLE visits MODIFY email varchar(64)").await;

    let overrides = json!([{ "table": "users", "fieldMappings": [{ "destination": "phone", "mask": "REDACT" }] }]);
    let masks = json!({
        "sourceTables": { "include": ["*"], "overrides": overrides },
        "fieldMappings": [{ "destination": "email", "mask": "HASH" }],
    });
    fixture.update_transfer("all", masks).await;
    // The clear row of the keyless table would stay beside its masked version.
    fixture.run_transfer("all").await.expect_failure("has no key").expect_failure("Set delete");
    fixture.update_transfer("all", json!({ "delete": true })).await;
    assert_eq!(fixture.run_transfer("all").await.expect_success(), "3 inserted, 1 deleted");
    assert_eq!(fixture.dry_run_then_run("all").await, "3 unchanged");
    let hash = fixture.destination.dump_table("visits").await;
    assert!(hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()), "{hash}");
    assert_eq!(fixture.destination.dump_table("users").await, format!("1|{hash}|*** 2|~|~"));

    let to_files = json!({ "destination": "files", "destinationTable": "{table}.csv", "delete": false });
    fixture.update_transfer("all", to_files).await;
    fixture.run_transfer("all").await.expect_success();
    assert_eq!(fixture.read_file("users.csv"), format!("id,email,phone\n1,{hash},***\n2,,\n"));
    assert_eq!(fixture.read_file("visits.csv"), format!("email\n{hash}\n"));
}

#[tokio::test]
async fn a_masked_column_that_a_later_file_renames_fails_the_run() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.write_file("users_1.csv", "id,email\n1,ada@example.com\n");
    let attributes = json!({
        "source": "files", "sourceTable": "users_*.csv", "tableLinks": [{ "destination": "id" }],
        "fieldMappings": [{ "destination": "email", "mask": "HASH" }],
    });
    fixture.create_copy_transfer("users", attributes).await;
    fixture.run_transfer("users").await.expect_success();
    fixture.write_file("users_2.csv", "id,contact\n2,bob@example.com\n");
    fixture.run_transfer("users").await.expect_failure("\"email\" under a new name");
    assert_eq!(fixture.destination.query_text("SELECT id FROM users").await, "1");
}
