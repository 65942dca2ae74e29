//! `move` with source keys that are used again, and with foreign keys from outside the tree.

use super::fixture::{DatabaseKind, TransferFixture, build_parent_link, build_sub_transfer};
use crate::support::{json, servers};

on_each_database!(
    reused_key_of_moved_row_is_inserted,
    copied_row_is_updated_until_it_is_moved,
    reused_keys_of_children_and_scattered_items_are_inserted,
    self_link_resolves_to_latest_row_with_reused_key,
    delete_does_not_cascade_outside_the_tree,
    delete_does_not_cascade_by_collation,
);

async fn reused_key_of_moved_row_is_inserted(fixture: TransferFixture) {
    fixture.execute_on_both("CREATE TABLE inbox (id GENERATED_KEY, name varchar(9)); CREATE TABLE notes (id int PRIMARY KEY, message int)").await;
    fixture.create_copy_transfer("inbox", json!({ "move": true, "autogenerateKey": true })).await;
    let restart_keys = match fixture.source.kind {
        DatabaseKind::Sqlite => "DELETE FROM inbox",
        DatabaseKind::Postgres => "TRUNCATE inbox RESTART IDENTITY",
        DatabaseKind::MySql => "TRUNCATE inbox",
    };
    for name in ["first", "second", "second"] {
        fixture.source.execute(&format!("{restart_keys}; INSERT INTO inbox (name) VALUES ('{name}')")).await;
        assert_eq!(fixture.dry_run_then_run("inbox").await, "1 inserted");
        assert_eq!(fixture.source.dump_table("inbox").await, "");
    }
    assert_eq!(fixture.destination.dump_table("inbox").await, "1|first 2|second 3|second");
    assert_eq!(fixture.list_links("inbox").await, ["[1][3]"]);

    fixture.source.execute("INSERT INTO notes VALUES (7, 1)").await;
    let mappings = json!([{ "destination": "message", "source": "message", "linkStorage": "inbox" }]);
    fixture.create_copy_transfer("notes", json!({ "fieldMappings": mappings })).await;
    assert_eq!(fixture.dry_run_then_run("notes").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("notes").await, "7|3");
}

async fn copied_row_is_updated_until_it_is_moved(fixture: TransferFixture) {
    let source = "CREATE TABLE inbox (id int PRIMARY KEY, name varchar(9));
        CREATE TABLE pins (message int, FOREIGN KEY (message) REFERENCES inbox (id));
        INSERT INTO inbox VALUES (1, 'first'); INSERT INTO pins VALUES (1)";
    fixture.source.execute(source).await;
    fixture.destination.execute("CREATE TABLE inbox (id GENERATED_KEY, name varchar(9))").await;
    fixture.create_copy_transfer("inbox", json!({ "move": true, "autogenerateKey": true })).await;
    fixture.run_transfer("inbox").await.expect_failure("the source rows could not be deleted");

    fixture.source.execute("DELETE FROM pins; UPDATE inbox SET name = 'edited'").await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "1 updated");
    fixture.source.execute("INSERT INTO inbox VALUES (1, 'second')").await;
    assert_eq!(fixture.dry_run_then_run("inbox").await, "1 inserted");
    assert_eq!(fixture.destination.dump_table("inbox").await, "1|edited 2|second");
}

async fn reused_keys_of_children_and_scattered_items_are_inserted(fixture: TransferFixture) {
    let source = "CREATE TABLE inbox (id int PRIMARY KEY, name varchar(9));
        CREATE TABLE parts (id int PRIMARY KEY, message int, name varchar(9))";
    fixture.source.execute(source).await;
    let destination = "CREATE TABLE inbox (id GENERATED_KEY, name varchar(9));
        CREATE TABLE parts (id GENERATED_KEY, message int, name varchar(9));
        CREATE TABLE tags (id GENERATED_KEY, message int, name varchar(9))";
    fixture.destination.execute(destination).await;
    let parts = build_sub_transfer("parts", "message", json!({ "move": true, "autogenerateKey": true }));
    let tags = json!({
        "code": "tags", "description": "A test", "destinationTable": "tags", "scatterExpression": "[row.name]",
        "autogenerateKey": true, "destinationLinks": build_parent_link("message", "id"),
        "fieldMappings": [{ "destination": "name", "expression": "item" }],
    });
    let tree = json!({ "move": true, "autogenerateKey": true, "subTransfers": [parts], "scatters": [tags] });
    fixture.create_copy_transfer("inbox", tree).await;
    for name in ["first", "second"] {
        fixture
            .source
            .execute(&format!("INSERT INTO inbox VALUES (1, '{name}'); INSERT INTO parts VALUES (5, 1, '{name}')"))
            .await;
        assert_eq!(fixture.dry_run_then_run("inbox").await, "3 inserted");
    }
    for table in ["parts", "tags"] {
        assert_eq!(fixture.destination.dump_table(table).await, "1|1|first 2|2|second");
    }
}

async fn self_link_resolves_to_latest_row_with_reused_key(fixture: TransferFixture) {
    fixture.source.execute("CREATE TABLE inbox (id int PRIMARY KEY, parent int, name varchar(9))").await;
    fixture.destination.execute("CREATE TABLE inbox (id GENERATED_KEY, parent int, name varchar(9))").await;
    let mappings = json!([{ "destination": "parent", "source": "parent", "linkStorage": "inbox" }]);
    fixture
        .create_copy_transfer("inbox", json!({ "move": true, "autogenerateKey": true, "fieldMappings": mappings }))
        .await;
    for rows in ["(1, NULL, 'a'), (2, 1, 'b')", "(1, NULL, 'c'), (2, 1, 'd')", "(2, 1, 'e')"] {
        fixture.source.execute(&format!("INSERT INTO inbox VALUES {rows}")).await;
        fixture.dry_run_then_run("inbox").await;
    }
    let pairs = "SELECT reply.name, original.name FROM inbox reply JOIN inbox original ON original.id = reply.parent";
    assert_eq!(fixture.destination.query_text(pairs).await, "b|a d|c e|c");
}

async fn delete_does_not_cascade_outside_the_tree(fixture: TransferFixture) {
    fixture.execute_on_both("CREATE TABLE inbox (id int PRIMARY KEY)").await;
    let source = "CREATE TABLE notes (message int, FOREIGN KEY (message) REFERENCES inbox (id) ON DELETE CASCADE);
        INSERT INTO inbox VALUES (1), (2); INSERT INTO notes VALUES (1), (NULL)";
    fixture.source.execute(source).await;
    fixture.create_copy_transfer("inbox", json!({ "move": true })).await;
    let run = fixture.run_transfer("inbox").await;
    assert_eq!(run.expect_success(), "2 inserted");
    assert!(run.0["warnings"].to_string().contains("1 copied row stays in the source"), "{}", run.0);
    assert_eq!(fixture.source.dump_table("inbox").await, "1");
    assert_eq!(fixture.source.dump_table("notes").await, "1 ~");

    fixture.source.execute("DELETE FROM notes").await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "1 unchanged");
    assert_eq!(fixture.source.dump_table("inbox").await, "");
}

async fn delete_does_not_cascade_by_collation(fixture: TransferFixture) {
    let (setup, key_type) = match fixture.source.kind {
        DatabaseKind::Sqlite => ("", "text COLLATE NOCASE"),
        DatabaseKind::Postgres => ("CREATE EXTENSION citext;", "citext"),
        DatabaseKind::MySql => ("", "varchar(9) COLLATE utf8mb4_general_ci"),
    };
    let source = format!(
        "{setup} CREATE TABLE inbox (id {key_type} PRIMARY KEY);
        CREATE TABLE notes (message {key_type}, FOREIGN KEY (message) REFERENCES inbox (id) ON DELETE CASCADE);
        INSERT INTO inbox VALUES ('US'), ('DE'); INSERT INTO notes VALUES ('us')"
    );
    fixture.source.execute(&source).await;
    fixture.destination.execute("CREATE TABLE inbox (id varchar(9) PRIMARY KEY)").await;
    fixture.create_copy_transfer("inbox", json!({ "move": true })).await;
    fixture.run_transfer("inbox").await.expect_failure("only by the source's collation");
    assert_eq!(fixture.source.dump_table("notes").await, "us");

    fixture.source.execute("UPDATE notes SET message = 'US'").await;
    fixture.run_transfer("inbox").await.expect_success();
    assert_eq!(fixture.source.dump_table("inbox").await, "US");
    assert_eq!(fixture.source.dump_table("notes").await, "US");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn move_needs_to_see_all_foreign_keys() {
    let fixture = TransferFixture::new(DatabaseKind::MySql, DatabaseKind::Sqlite).await;
    let user = &servers::generate_unique_name()[..20];
    let accounts = format!("'{user}'@'%', '{user}'@'localhost'");
    let source = format!(
        "CREATE TABLE inbox (id int PRIMARY KEY);
        CREATE TABLE notes (message int, FOREIGN KEY (message) REFERENCES inbox (id) ON DELETE CASCADE);
        INSERT INTO inbox VALUES (1), (2); INSERT INTO notes VALUES (1);
        CREATE USER {accounts}; GRANT SELECT, UPDATE, DELETE ON inbox TO {accounts};
        GRANT CREATE TEMPORARY TABLES ON * TO {accounts}"
    );
    fixture.source.execute(&source).await;
    let url = fixture.source.url.replace("root@", &format!("{user}@"));
    fixture.server.save_data_store(json!({ "name": "source", "url": url })).await;
    fixture.create_copy_transfer("inbox", json!({ "move": true })).await;
    fixture.run_transfer("inbox").await.expect_failure("GRANT REFERENCES ON *.*");

    fixture
        .source
        .execute(&format!("GRANT REFERENCES ON *.* TO {accounts}; GRANT SELECT ON notes TO {accounts}"))
        .await;
    // A global privilege applies only to new sessions.
    fixture.server.save_data_store(json!({ "name": "renewed", "url": url })).await;
    fixture.update_transfer("inbox", json!({ "source": "renewed" })).await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "2 inserted");
    assert_eq!(fixture.source.dump_table("inbox").await, "1");
    assert_eq!(fixture.source.dump_table("notes").await, "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_share_a_key_by_inheritance_are_moved_separately() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let source = "CREATE TABLE inbox (id int PRIMARY KEY, name text); CREATE TABLE old_inbox () INHERITS (inbox);
        CREATE TABLE parts (id int PRIMARY KEY, message int); CREATE TABLE old_parts () INHERITS (parts);
        INSERT INTO inbox VALUES (1, 'done'), (2, 'done'); INSERT INTO old_inbox VALUES (1, 'open'), (2, 'done');
        INSERT INTO parts VALUES (5, 1); INSERT INTO old_parts VALUES (5, 9)";
    fixture.source.execute(source).await;
    let overrides = json!({
        "move": true, "disableDestLookup": true,
        "sourceFilters": [{ "field": "name", "operator": "EQ", "value": "done" }],
        "subTransfers": [build_sub_transfer("parts", "message", json!({ "move": true }))],
    });
    fixture.create_copy_transfer("inbox", overrides).await;
    assert_eq!(fixture.run_transfer("inbox").await.expect_success(), "4 inserted");
    assert_eq!(fixture.source.dump_table("inbox").await, "1|open");
    assert_eq!(fixture.source.dump_table("parts").await, "5|9");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn row_that_shares_its_key_with_an_unread_row_stays_with_a_warning() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let source = "CREATE TABLE inbox (id int PRIMARY KEY, version int); CREATE TABLE old_inbox () INHERITS (inbox);
        INSERT INTO inbox VALUES (1, 5); INSERT INTO old_inbox VALUES (1, 1)";
    fixture.source.execute(source).await;
    fixture.create_copy_transfer("inbox", json!({ "move": true, "cursorField": "version" })).await;
    fixture.set_cursor("inbox", json!(5)).await;
    let run = fixture.run_transfer("inbox").await;
    assert_eq!(run.expect_success(), "1 inserted");
    assert!(run.0["warnings"].to_string().contains("share their primary key"), "{}", run.0);
    assert_eq!(fixture.source.dump_table("inbox").await, "1|1 1|5");
}
