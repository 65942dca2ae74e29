//! Source keys that change only their case, in a destination column that ignores case.

use super::fixture::{DatabaseKind, TransferFixture, build_sub_transfer};
use crate::support::json;

on_each_database!(
    key_that_changes_case_updates_its_row,
    keys_that_differ_only_in_case_do_not_overwrite_each_other,
    referenced_key_changes_case,
    key_stays_without_delete_or_if_its_update_is_rejected,
);

/// Returns the type of a text column that ignores case in the destination, and of one that does not in the source.
async fn create_key_types(fixture: &TransferFixture) -> (&'static str, &'static str) {
    match fixture.destination.kind {
        DatabaseKind::Sqlite => ("text COLLATE NOCASE", "text"),
        DatabaseKind::MySql => ("varchar(9) COLLATE utf8mb4_general_ci", "varchar(9) COLLATE utf8mb4_bin"),
        DatabaseKind::Postgres => {
            fixture.destination.execute("CREATE EXTENSION citext").await;
            ("citext", "text")
        }
    }
}

/// Adds a table outside the transfer that refers to all tags, so that none can be deleted.
async fn reference_all_tags(fixture: &TransferFixture, key_type: &str) {
    let foreign_key = "FOREIGN KEY (tag) REFERENCES tags (id) ON UPDATE CASCADE";
    let statements = format!("CREATE TABLE uses (tag {key_type}, {foreign_key}); INSERT INTO uses SELECT id FROM tags");
    fixture.destination.execute(&statements).await;
}

/// The destination has a column that the transfer does not map, which must keep its values.
async fn load_tags(fixture: &TransferFixture) {
    let (destination_type, source_type) = create_key_types(fixture).await;
    let rows = "INSERT INTO tags VALUES ('abc', 1), ('def', 2), ('ghi', 3)";
    fixture.source.execute(&format!("CREATE TABLE tags (id {source_type} PRIMARY KEY, version int); {rows}")).await;
    fixture
        .destination
        .execute(&format!("CREATE TABLE tags (id {destination_type} PRIMARY KEY, version int, note int)"))
        .await;
    fixture.create_copy_transfer("tags", json!({ "cursorField": "version", "delete": true })).await;
    fixture.run_until_cursor("tags", json!(3)).await;
    fixture.destination.execute("UPDATE tags SET note = 9").await;
    reference_all_tags(fixture, destination_type).await;
}

async fn key_that_changes_case_updates_its_row(fixture: TransferFixture) {
    load_tags(&fixture).await;
    fixture.source.execute("UPDATE tags SET id = upper(id), version = version + 3 WHERE version < 3").await;
    assert_eq!(fixture.run_transfer("tags").await.expect_success(), "2 updated, 1 unchanged");
    assert_eq!(fixture.destination.dump_table("tags").await, "ABC|4|9 DEF|5|9 ghi|3|9");

    fixture.update_transfer("tags", json!({ "cursorField": null, "continueOnError": true })).await;
    fixture.source.execute("UPDATE tags SET id = 'Ghi' WHERE version = 3").await;
    assert_eq!(fixture.run_transfer("tags").await.expect_success(), "1 updated, 2 unchanged");
    assert_eq!(fixture.destination.dump_table("tags").await, "ABC|4|9 DEF|5|9 Ghi|3|9");
    assert_eq!(fixture.run_transfer("tags").await.expect_success(), "3 unchanged");
}

async fn keys_that_differ_only_in_case_do_not_overwrite_each_other(fixture: TransferFixture) {
    load_tags(&fixture).await;
    fixture.source.execute("INSERT INTO tags VALUES ('ABC', 4)").await;
    fixture.run_transfer("tags").await.expect_failure("Nothing was changed.");
    assert_eq!(fixture.destination.dump_table("tags").await, "abc|1|9 def|2|9 ghi|3|9");
}

async fn referenced_key_changes_case(fixture: TransferFixture) {
    let (destination_type, source_type) = create_key_types(&fixture).await;
    let create_tables = |key_type: &str, constraint: &str| {
        format!(
            "CREATE TABLE tags (id {key_type} PRIMARY KEY); CREATE TABLE uses (id int PRIMARY KEY, tag {key_type}{constraint})"
        )
    };
    fixture.source.execute(&create_tables(source_type, "")).await;
    let foreign_key = ", FOREIGN KEY (tag) REFERENCES tags (id) ON UPDATE CASCADE";
    fixture.destination.execute(&create_tables(destination_type, foreign_key)).await;
    let uses = build_sub_transfer("uses", "tag", json!({ "delete": true }));
    fixture.create_copy_transfer("tags", json!({ "delete": true, "subTransfers": [uses] })).await;
    fixture.source.execute("INSERT INTO tags VALUES ('abc'); INSERT INTO uses VALUES (1, 'abc'), (2, 'abc')").await;
    assert_eq!(fixture.run_transfer("tags").await.expect_success(), "3 inserted");

    fixture.source.execute("UPDATE tags SET id = 'ABC'; DELETE FROM uses; INSERT INTO uses VALUES (1, 'ABC')").await;
    fixture.run_transfer("tags").await.expect_success();
    assert_eq!(fixture.destination.dump_table("tags").await, "ABC");
    assert_eq!(fixture.destination.dump_table("uses").await, "1|ABC");
}

async fn key_stays_without_delete_or_if_its_update_is_rejected(fixture: TransferFixture) {
    let (destination_type, source_type) = create_key_types(&fixture).await;
    let source =
        format!("CREATE TABLE tags (id {source_type} PRIMARY KEY, amount int); INSERT INTO tags VALUES ('ABC', -1)");
    fixture.source.execute(&source).await;
    let destination = format!("CREATE TABLE tags (id {destination_type} PRIMARY KEY, amount int CHECK (amount >= 0))");
    fixture.destination.execute(&format!("{destination}; INSERT INTO tags VALUES ('abc', 1)")).await;
    reference_all_tags(&fixture, destination_type).await;
    fixture.create_copy_transfer("tags", json!({ "continueOnError": true, "delete": true })).await;
    fixture.source.execute("INSERT INTO tags VALUES ('new', 5)").await;
    assert_eq!(fixture.run_transfer("tags").await.expect_success(), "1 inserted, 2 rejected");
    assert_eq!(fixture.destination.dump_table("tags").await, "abc|1 new|5");

    fixture.source.execute("UPDATE tags SET amount = 5").await;
    fixture.update_transfer("tags", json!({ "delete": false })).await;
    assert_eq!(fixture.run_transfer("tags").await.expect_success(), "1 unchanged, 1 rejected");
    assert_eq!(fixture.destination.dump_table("tags").await, "abc|1 new|5");
}
