//! Large tables: statement counts that grow with batches instead of rows, and joins that spill to disk.

use super::fixture::{DatabaseKind, TransferFixture, build_sub_transfer};
use crate::support::json;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn statement_count_depends_on_batches_and_not_rows() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let source = "CREATE TABLE heads (id int PRIMARY KEY, name text); CREATE TABLE items (id int PRIMARY KEY, head int, size int);
        INSERT INTO heads SELECT n, n FROM generate_series(1, 2500) AS n;
        INSERT INTO items SELECT n, n % 2500 + 1, n FROM generate_series(1, 10000) AS n";
    fixture.source.execute(source).await;
    let destination = "CREATE TABLE heads (id GENERATED_KEY, name text); CREATE TABLE items (id int PRIMARY KEY, head int, size int);
        CREATE TABLE statements ();
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO statements DEFAULT VALUES; RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON heads EXECUTE FUNCTION note();
        CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON items EXECUTE FUNCTION note()";
    fixture.destination.execute(destination).await;
    let items = build_sub_transfer("items", "head", json!({ "delete": true }));
    fixture.create_copy_transfer("heads", json!({ "autogenerateKey": true, "subTransfers": [items] })).await;
    let take_statement_count = async || {
        fixture.destination.query_rows("WITH gone AS (DELETE FROM statements RETURNING 1) TABLE gone").await.len()
    };

    assert_eq!(fixture.run_transfer("heads").await.expect_success(), "12500 inserted");
    assert!((2..=8).contains(&take_statement_count().await));
    assert_eq!(
        (fixture.run_transfer("heads").await.expect_success(), take_statement_count().await),
        ("12500 unchanged".into(), 0)
    );
    fixture
        .source
        .execute("UPDATE items SET size = 0 WHERE id % 2 = 0; UPDATE items SET id = -id WHERE id % 10 = 1")
        .await;
    assert_eq!(
        fixture.run_transfer("heads").await.expect_success(),
        "1000 inserted, 5000 updated, 6500 unchanged, 1000 deleted"
    );
    assert_eq!(take_statement_count().await, 3);
    let count_misplaced_rows =
        "SELECT count(*) FROM items JOIN heads ON heads.id = head WHERE name::int <> abs(items.id) % 2500 + 1";
    assert_eq!(fixture.destination.query_text(count_misplaced_rows).await, "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tables_past_the_memory_budget_are_compared_on_disk() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    // About 40 MB on each side, in opposite orders, so that few identical rows are skipped while streaming.
    let build_setup = |series: &str| {
        format!(
            "CREATE TABLE wide (id int PRIMARY KEY, filler text); INSERT INTO wide SELECT n, repeat(n::text, 3000) FROM generate_series({series}) AS n"
        )
    };
    fixture
        .source
        .execute(&format!("{}; UPDATE wide SET filler = '' WHERE id % 100 = 0", build_setup("1001, 4400")))
        .await;
    fixture.destination.execute(&build_setup("4390, 981, -1")).await;
    fixture.create_copy_transfer("wide", json!({ "delete": true })).await;
    assert_eq!(
        fixture.run_transfer("wide").await.expect_success(),
        "10 inserted, 33 updated, 3357 unchanged, 20 deleted"
    );
    let digest = "SELECT md5(string_agg(id || md5(filler), '' ORDER BY id)) FROM wide";
    assert_eq!(fixture.destination.query_text(digest).await, fixture.source.query_text(digest).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_small_source_reads_only_its_own_rows_of_the_destination() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    fixture
        .source
        .execute("CREATE TABLE items (id int PRIMARY KEY, size int); INSERT INTO items VALUES (1, 1), (2, 0), (0, 0)")
        .await;
    // Reading any other row of this view is an error.
    let view = "CREATE TABLE numbers (id int PRIMARY KEY); INSERT INTO numbers SELECT generate_series(1, 50);
        CREATE VIEW items AS SELECT id, 1 / (id < 3)::int AS size FROM numbers";
    fixture.destination.execute(view).await;
    fixture.create_copy_transfer("items", json!({})).await;
    assert_eq!(fixture.dry_run("items").await.expect_success(), "1 inserted, 1 updated, 1 unchanged");
}

#[tokio::test]
async fn more_rows_than_are_looked_up_by_key_all_find_their_links() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let setup = "CREATE TABLE items (id int PRIMARY KEY, size int);
        WITH RECURSIVE n (id) AS (SELECT 60000 UNION ALL SELECT id - 1 FROM n WHERE id > 1)
        INSERT INTO items SELECT id, id FROM n";
    fixture.source.execute(setup).await;
    fixture.destination.execute("CREATE TABLE items (id GENERATED_KEY, size int)").await;
    fixture.create_copy_transfer("items", json!({ "autogenerateKey": true })).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "60000 inserted");
    fixture.source.execute("UPDATE items SET size = -id WHERE id IN (1, 60000); INSERT INTO items VALUES (0, 7)").await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 2 updated, 59998 unchanged");
    let select_changed_rows = "SELECT id, size FROM items WHERE id + size <> 60001 ORDER BY id";
    assert_eq!(fixture.destination.query_rows(select_changed_rows).await, ["1|-60000", "60000|-1", "60001|7"]);
}
