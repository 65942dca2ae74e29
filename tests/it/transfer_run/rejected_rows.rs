//! Large loads in which the destination rejects rows.

use super::fixture::{DatabaseKind, TransferFixture};
use crate::support::json;

async fn create_fixture(row_count: u32, destination: &str) -> TransferFixture {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let source = format!(
        "CREATE TABLE items (id int PRIMARY KEY, size int, kind int, name text);
         INSERT INTO items SELECT n, n % 100, n % 7, n FROM generate_series(1, {row_count}) AS n"
    );
    fixture.source.execute(&source).await;
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    fixture
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_kind_of_constraint_rejects_only_its_violating_rows() {
    let destination = "CREATE TABLE kinds (id bigint PRIMARY KEY); INSERT INTO kinds SELECT generate_series(0, 6);
        CREATE TABLE items (id int PRIMARY KEY, size int CONSTRAINT small CHECK (size < 99),
            kind int CONSTRAINT known REFERENCES kinds, name text NOT NULL UNIQUE)";
    let fixture = create_fixture(2000, destination).await;
    let invalidate_rows = "UPDATE items SET name = NULL WHERE id = 5; UPDATE items SET kind = 9 WHERE id = 6;
        UPDATE items SET name = '1' WHERE id = 7; UPDATE items SET size = NULL, kind = NULL WHERE id = 8";
    fixture.source.execute(invalidate_rows).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "1977 inserted, 23 rejected");
    for (id, cause) in [
        (5, "a required value is null (field \"name\")"),
        (6, "the row violates a foreign key (constraint \"known\")"),
        (7, "already exists"),
        (99, "the row violates a constraint (constraint \"small\")"),
    ] {
        assert_eq!(run.find_rejected_row(cause)["id"], id);
    }
    let valid_rows = "SELECT * FROM items WHERE id NOT IN (5, 6, 7) AND id % 100 <> 99 ORDER BY id";
    assert_eq!(
        fixture.destination.query_rows("SELECT * FROM items ORDER BY id").await,
        fixture.source.query_rows(valid_rows).await
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_fails_only_the_constraint_precheck_is_inserted() {
    let table = "CREATE TABLE items (id int PRIMARY KEY, size int, kind int, name text CHECK (name <> '1'));";
    for rule in [
        "ALTER TABLE items ADD CHECK (size < 99);
         CREATE FUNCTION reset_size() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.size = 0; RETURN NEW; END $$;
         CREATE TRIGGER reset_size BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION reset_size()",
        "ALTER TABLE items ADD FOREIGN KEY (kind) REFERENCES items; INSERT INTO items VALUES (0, 0, 0, '0')",
        "CREATE TABLE kinds (id int PRIMARY KEY); ALTER TABLE items ADD FOREIGN KEY (kind) REFERENCES kinds;
         ALTER TABLE items DISABLE TRIGGER ALL",
    ] {
        let fixture = create_fixture(1000, &format!("{table} {rule}")).await;
        fixture
            .source
            .execute("UPDATE items SET kind = least(id, 2) WHERE id > 0; UPDATE items SET kind = 0 WHERE id = 2")
            .await;
        assert_eq!(fixture.run_transfer("items").await.expect_success(), "999 inserted, 1 rejected", "{rule}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn check_violations_do_not_count_towards_the_rejection_limit() {
    let fixture = create_fixture(
        30_000,
        "CREATE TABLE items (id int PRIMARY KEY, size int CHECK (size < 50), kind int, name text)",
    )
    .await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "15000 inserted, 15000 rejected");
    fixture.update_transfer("items", json!({ "continueOnError": false })).await;
    fixture.destination.execute("TRUNCATE items").await;
    fixture.run_transfer("items").await.expect_failure("the row violates a constraint");
    assert_eq!(fixture.destination.query_text("SELECT count(*) FROM items").await, "0");
}

#[tokio::test]
async fn a_rejected_row_reports_its_unconverted_source_values() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let source = "CREATE TABLE items (id int PRIMARY KEY, name text, size text, note text);
        INSERT INTO items VALUES (1, 'invalid', 'x', NULL), (2, 'refused', '007', 'new'), (3, 'changed', '008', 'old')";
    fixture.source.execute(source).await;
    let destination = "CREATE TABLE items (note text, size int CHECK (size < 7), name text, id int PRIMARY KEY);
        INSERT INTO items VALUES ('old', 1, 'stored', 3)";
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    let rows = run.0["dataErrors"]["nodes"].as_array().unwrap().iter().map(|error| error["row"].clone());
    let expected = [
        json!({ "id": 1, "name": "invalid", "size": "x", "note": null }),
        json!({ "id": 2, "name": "refused", "size": "007", "note": "new" }),
        json!({ "id": 3, "name": "changed", "size": "008", "note": "old" }),
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}
