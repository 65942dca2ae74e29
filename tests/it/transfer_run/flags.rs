//! The effect of each transfer flag on a single table.

use super::fixture::{DatabaseKind, TransferFixture};
use crate::support::json;

on_each_database!(
    only_differences_are_written,
    delete_stays_within_its_filters,
    delete_all_is_rolled_back_on_failure,
    generated_keys_are_linked,
    move_deletes_only_what_was_written,
    invalid_rows_are_rejected_and_retried,
    composite_and_text_keys_work,
);

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, name varchar(20))";

async fn create_items(fixture: &TransferFixture, source: &str, destination: &str) {
    fixture.execute_on_both(ITEMS).await;
    for (database, rows) in [(&fixture.source, source), (&fixture.destination, destination)] {
        if !rows.is_empty() {
            database.execute(&format!("INSERT INTO items VALUES {rows}")).await;
        }
    }
}

async fn only_differences_are_written(fixture: TransferFixture) {
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, NULL)")).await;
    fixture.create_copy_transfer("items", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "3 inserted");
    assert_eq!(fixture.dry_run_then_run("items").await, "3 unchanged");

    fixture.source.execute("UPDATE items SET name = 'B' WHERE id = 2; DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (4, '')").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 updated, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("items").await, "1|a 2|B 3|~ 4|");
}

#[tokio::test]
async fn add_and_update_can_be_switched_off() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    create_items(&fixture, "(1, 'new'), (2, 'new')", "(1, 'old')").await;
    fixture.create_copy_transfer("items", json!({ "add": false, "update": false })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 unchanged");
    fixture.update_transfer("items", json!({ "add": true })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("items").await, "1|old 2|new");
}

async fn delete_stays_within_its_filters(fixture: TransferFixture) {
    create_items(
        &fixture,
        "(1, 'included'), (2, 'excluded'), (5, 'included')",
        "(1, 'included'), (3, 'included'), (4, 'excluded')",
    )
    .await;
    let filters = json!([{ "field": "name", "operator": "EQ", "value": "included" }]);
    fixture
        .create_copy_transfer(
            "items",
            json!({ "delete": true, "sourceFilters": filters, "destinationFilters": filters }),
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 unchanged, 1 deleted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|included 4|excluded 5|included");

    fixture.source.execute("DELETE FROM items WHERE name = 'included'").await;
    fixture.run_transfer("items").await.expect_failure("allowEmptySource");
    fixture.update_transfer("items", json!({ "allowEmptySource": true })).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 deleted");
    assert_eq!(fixture.destination.dump_table("items").await, "4|excluded");
}

#[tokio::test]
async fn delete_keeps_rejected_rows_and_requires_every_key() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .destination
        .execute("CREATE TABLE items (id int PRIMARY KEY, size int); INSERT INTO items VALUES (1, 1), (2, 2), (3, 3)")
        .await;
    fixture
        .create_copy_transfer(
            "items",
            json!({ "source": "files", "sourceTable": "in.csv", "delete": true, "continueOnError": true }),
        )
        .await;

    fixture.write_file("in.csv", "id,size\n1,1\ntwo,2\n");
    fixture.run_transfer("items").await.expect_failure("has an invalid value in a key field");
    assert_eq!(fixture.destination.dump_table("items").await, "1|1 2|2 3|3");

    fixture.write_file("in.csv", "id,size\n1,1\n2,large\n");
    assert_eq!(fixture.dry_run_then_run("items").await, "1 unchanged, 1 deleted, 1 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, "1|1 2|2");
}

async fn delete_all_is_rolled_back_on_failure(fixture: TransferFixture) {
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a'), (2, NULL)")).await;
    fixture.destination.execute("CREATE TABLE items (id int PRIMARY KEY, name varchar(20) NOT NULL); INSERT INTO items VALUES (1, 'old'), (9, 'old')").await;
    fixture.create_copy_transfer("items", json!({ "deleteAll": true })).await;
    fixture.run_transfer("items").await.expect_failure("Nothing was changed");
    assert_eq!(fixture.destination.dump_table("items").await, "1|old 9|old");

    fixture.source.execute("UPDATE items SET name = 'b' WHERE id = 2").await;
    fixture
        .update_transfer("items", json!({ "destinationFilters": [{ "field": "id", "operator": "LT", "value": 5 }] }))
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted, 1 deleted");
    assert_eq!(fixture.destination.dump_table("items").await, "1|a 2|b 9|old");

    fixture.source.execute("DELETE FROM items").await;
    fixture.run_transfer("items").await.expect_failure("allowEmptySource");
    assert_eq!(fixture.destination.dump_table("items").await, "1|a 2|b 9|old");
}

#[tokio::test]
async fn disable_dest_lookup_inserts_without_a_lookup() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a')")).await;
    fixture.create_copy_transfer("items", json!({ "disableDestLookup": true })).await;
    assert_eq!([fixture.dry_run_then_run("items").await, fixture.dry_run_then_run("items").await], ["1 inserted"; 2]);
    assert_eq!(fixture.destination.dump_table("items").await, "1|a 1|a");
}

async fn generated_keys_are_linked(fixture: TransferFixture) {
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (10, 'a'), (20, 'b'), (30, 'c')")).await;
    fixture.destination.execute("CREATE TABLE items (id GENERATED_KEY, name varchar(20)); INSERT INTO items (name) VALUES ('own'), ('older a')").await;
    fixture.create_copy_transfer("items", json!({ "autogenerateKey": true, "delete": true })).await;
    let save = "mutation { saveLinks(linkStorage: \"ITEMS\", links: [{ sourceKey: [10], destinationKey: [\"2\"] }]) { code } }";
    fixture.server.execute(save, json!({})).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted, 1 updated");
    assert_eq!(fixture.destination.dump_table("items").await, "1|own 2|a 3|b 4|c");
    assert_eq!(fixture.list_links("items").await, ["[10][\"2\"]", "[20][3]", "[30][4]"]);
    assert_eq!(fixture.dry_run_then_run("items").await, "3 unchanged");

    fixture.destination.execute("DELETE FROM items WHERE name = 'b'").await;
    fixture.source.execute("DELETE FROM items WHERE id = 10").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 unchanged, 1 deleted");
    assert_eq!(fixture.destination.query_text("SELECT name FROM items").await, "b c own");
    let new_key = fixture.destination.query_text("SELECT id FROM items WHERE name = 'b'").await;
    assert_eq!(fixture.list_links("items").await, [format!("[20][{new_key}]"), "[30][4]".into()]);
}

#[tokio::test]
async fn table_links_match_rows_that_have_no_link_yet() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (10, 'a'), (20, 'b')")).await;
    fixture
        .destination
        .execute("CREATE TABLE items (id GENERATED_KEY, name text); INSERT INTO items VALUES (7, 'b')")
        .await;
    fixture
        .create_copy_transfer(
            "items",
            json!({ "autogenerateKey": true, "tableLinks": [{ "destination": "name", "source": "name" }] }),
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 unchanged");
    fixture.source.execute("UPDATE items SET name = 'renamed' WHERE id = 20").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 updated, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("items").await, "7|renamed 8|a");

    // A new table generates the old keys again, so the old links must be discarded.
    fixture.destination.execute("DROP TABLE items").await;
    fixture.source.execute("DELETE FROM items WHERE id = 10").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted");
    assert_eq!(fixture.list_links("items").await, ["[20][1]"]);
}

async fn move_deletes_only_what_was_written(fixture: TransferFixture) {
    fixture.source.execute(&format!("{ITEMS}; INSERT INTO items VALUES (1, 'a'), (2, NULL), (3, 'c')")).await;
    fixture.destination.execute("CREATE TABLE items (id int, name varchar(20) NOT NULL)").await;
    fixture
        .create_copy_transfer("items", json!({ "move": true, "continueOnError": true, "disableDestLookup": true }))
        .await;
    fixture.dry_run("items").await.expect_success();
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted, 1 rejected");
    assert_eq!(fixture.source.dump_table("items").await, "2|~");

    // Row 1 equals a row that was already moved, but is a new row.
    fixture.source.execute("UPDATE items SET name = 'b'; INSERT INTO items VALUES (1, 'a')").await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    assert_eq!(fixture.source.dump_table("items").await, "");
    assert_eq!(fixture.destination.dump_table("items").await, "1|a 1|a 2|b 3|c");
}

#[tokio::test]
async fn rows_move_between_two_tables_of_one_sqlite_file() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    create_items(&fixture, "(1, 'a'), (2, 'b')", "").await;
    fixture
        .create_copy_transfer("items", json!({ "destination": "source", "destinationTable": "archive", "move": true }))
        .await;
    assert_eq!(fixture.dry_run_then_run("items").await, "2 inserted");
    assert_eq!([fixture.source.dump_table("items").await, fixture.source.dump_table("archive").await], ["", "1|a 2|b"]);
}

async fn invalid_rows_are_rejected_and_retried(fixture: TransferFixture) {
    fixture.source.execute("CREATE TABLE items (id int PRIMARY KEY, size varchar(20))").await;
    fixture.source.execute("INSERT INTO items VALUES (1, '1'), (2, 'secret'), (3, '-3'), (4, '4')").await;
    fixture.destination.execute("CREATE TABLE items (id int PRIMARY KEY, size int CHECK (size > 0))").await;
    fixture.create_copy_transfer("items", json!({})).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_failure("\"size\"").find_rejected_row("not a number"), &json!({ "id": 2, "size": "secret" }));
    assert!(!run.0["error"].to_string().contains("secret") && !fixture.server.read_log().contains("\"secret\""));
    assert_eq!(fixture.destination.dump_table("items").await, "");

    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "2 inserted, 2 rejected");
    assert_eq!(run.0["dataErrors"]["nodes"][1]["row"], json!({ "id": 3, "size": "-3" }));

    fixture
        .source
        .execute("UPDATE items SET size = '7' WHERE id IN (2, 3); UPDATE items SET size = '0' WHERE id = 1")
        .await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 inserted, 1 unchanged, 1 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, "1|1 2|7 3|7 4|4");
}

async fn composite_and_text_keys_work(fixture: TransferFixture) {
    let table = r#""Order Lines""#;
    let create = format!(
        r#"CREATE TABLE {table} ("select" varchar(9), "Größe" int, "a""b" int, PRIMARY KEY ("select", "Größe"))"#
    );
    fixture
        .source
        .execute(&format!("{create}; INSERT INTO {table} VALUES ('x', 1, 1), ('x', 2, 2), ('y', 1, 3)"))
        .await;
    fixture.create_copy_transfer("Order Lines", json!({ "delete": true })).await;
    assert_eq!(fixture.dry_run_then_run("Order Lines").await, "3 inserted");
    fixture
        .source
        .execute(&format!(
            r#"UPDATE {table} SET "Größe" = 5 WHERE "a""b" = 1; UPDATE {table} SET "a""b" = 9 WHERE "select" = 'y'"#
        ))
        .await;
    assert_eq!(fixture.dry_run_then_run("Order Lines").await, "1 inserted, 1 updated, 1 unchanged, 1 deleted");
    assert_eq!(fixture.destination.dump_table(table).await, "x|2|2 x|5|1 y|1|9");
}
