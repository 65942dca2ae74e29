//! Guards against deleting rows that only appear to be missing from the source.

use super::fixture::{DatabaseKind, TransferFixture, build_sub_transfer};
use super::helpers::{connect_as_new_role, select_numbers};
use crate::support::{Value, json};

on_each_database!(
    move_keeps_rows_whose_delete_would_cascade,
    move_into_the_same_rows_is_a_problem,
    mass_delete_fails_by_max_delete_percent,
    mass_delete_of_children_counts_their_parents_rows
);

async fn assert_limit_exceeded(fixture: &TransferFixture, code: &str, delete_count: u32, scope_count: u32) {
    let message = format!(
        "would lose {delete_count} of the {scope_count} rows in this transfer's scope, which is more than maxDeletePercent"
    );
    fixture.dry_run(code).await.expect_failure(&message);
    fixture.run_transfer(code).await.expect_failure(&message);
}

fn format_csv(ids: std::ops::RangeInclusive<u32>) -> String {
    ids.fold("id\n".into(), |csv, id| format!("{csv}{id}\n"))
}

async fn mass_delete_fails_by_max_delete_percent(fixture: TransferFixture) {
    // Rows outside the filter are not in the scope.
    let setup =
        format!("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT -n FROM {}", select_numbers(3000));
    fixture.destination.execute(&setup).await;
    let definition = json!({
        "source": "files", "sourceTable": "items.csv", "delete": true,
        "destinationFilters": [{ "field": "id", "operator": "GT", "value": 0 }],
    });
    fixture.write_file("items.csv", format_csv(1..=1000));
    fixture.create_copy_transfer("items", definition).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1000 inserted");

    fixture.write_file("items.csv", format_csv(1..=10));
    assert_limit_exceeded(&fixture, "items", 990, 1000).await;
    fixture.update_transfer("items", json!({ "deleteAll": true })).await;
    assert_limit_exceeded(&fixture, "items", 990, 1000).await;
    fixture.update_transfer("items", json!({ "deleteAll": false })).await;
    fixture.write_file("items.csv", format_csv(1..=499));
    assert_limit_exceeded(&fixture, "items", 501, 1000).await;
    assert_eq!(fixture.destination.query_text("SELECT count(*) FROM items").await, "4000");

    // Inserts offset deletes.
    fixture.write_file("items.csv", format_csv(2001..=2500));
    assert_eq!(fixture.dry_run_then_run("items").await, "500 inserted, 1000 deleted");
    fixture.write_file("items.csv", format_csv(2001..=2001));
    for patch in [json!({ "maxDeletePercent": 100 }), json!({ "maxDeletePercent": 0, "allowEmptySource": true })] {
        fixture.update_transfer("items", patch).await;
        assert_eq!(fixture.dry_run("items").await.expect_success(), "1 unchanged, 499 deleted");
    }
    fixture.update_transfer("items", json!({ "allowEmptySource": false })).await;
    fixture.write_file("items.csv", format_csv(2001..=2399));
    assert_limit_exceeded(&fixture, "items", 101, 500).await;
    fixture.write_file("items.csv", format_csv(2001..=2400));
    assert_eq!(fixture.dry_run_then_run("items").await, "400 unchanged, 100 deleted");
}

async fn mass_delete_of_children_counts_their_parents_rows(fixture: TransferFixture) {
    fixture
        .execute_on_both("CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE items (id int PRIMARY KEY, head int)")
        .await;
    fixture
        .source
        .execute(&format!("INSERT INTO orders VALUES (1); INSERT INTO items SELECT n, 1 FROM {}", select_numbers(300)))
        .await;
    fixture.destination.execute(&format!("INSERT INTO items SELECT -n, 2 FROM {}", select_numbers(1000))).await;
    fixture
        .create_copy_transfer(
            "orders",
            json!({ "subTransfers": [build_sub_transfer("items", "head", json!({ "delete": true }))] }),
        )
        .await;
    assert_eq!(fixture.run_transfer("orders").await.expect_success(), "301 inserted");
    fixture.source.execute("DELETE FROM items WHERE id > 20").await;
    assert_limit_exceeded(&fixture, "orders", 280, 300).await;
    fixture.update_transfer("items", json!({ "maxDeletePercent": 95 })).await;
    assert_eq!(fixture.dry_run_then_run("orders").await, "21 unchanged, 280 deleted");
}

#[tokio::test]
async fn mass_delete_by_actions_counts_the_whole_table() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .execute_on_both(&format!(
            "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT n FROM {}",
            select_numbers(1000)
        ))
        .await;
    fixture.source.execute("CREATE TABLE log (counter INTEGER PRIMARY KEY, action text, id int)").await;
    let log = json!({ "table": "log", "counterField": "counter", "actionField": "action" });
    fixture.create_copy_transfer("items", json!({ "delete": true, "actions": true, "actionTable": log })).await;
    let delete_above = async |id: u32| {
        let log = format!("INSERT INTO log (action, id) SELECT 'delete', id FROM items WHERE id > {id}");
        fixture.source.execute(&format!("{log}; DELETE FROM items WHERE id > {id}")).await;
    };
    delete_above(800).await;
    assert!(fixture.dry_run_then_run("items").await.ends_with("200 deleted"));
    delete_above(100).await;
    assert_limit_exceeded(&fixture, "items", 700, 800).await;
}

#[tokio::test]
async fn mass_delete_guard_covers_files_and_integration_tables() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let setup =
        format!("CREATE TABLE items (code int PRIMARY KEY); INSERT INTO items SELECT n FROM {}", select_numbers(1000));
    fixture.source.execute(&setup).await;
    for (store, table) in [("files", "items.csv"), ("tables", "items")] {
        fixture
            .create_copy_transfer(
                "items",
                json!({ "code": store, "destination": store, "destinationTable": table, "delete": true }),
            )
            .await;
        assert_eq!(fixture.run_transfer(store).await.expect_success(), "1000 inserted");
    }
    fixture.source.execute("DELETE FROM items WHERE code > 10").await;
    for code in ["files", "tables"] {
        assert_limit_exceeded(&fixture, code, 990, 1000).await;
    }
    assert_eq!(fixture.read_file("items.csv").lines().count(), 1001);
    fixture.update_transfer("files", json!({ "maxDeletePercent": 99 })).await;
    assert_eq!(fixture.run_transfer("files").await.expect_success(), "10 inserted");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn row_level_security_counts_as_source_filter() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture
        .execute_on_both(
            "CREATE TABLE items (id int PRIMARY KEY, tenant int); INSERT INTO items VALUES (1, 1), (2, 2), (3, 2)",
        )
        .await;
    fixture
        .source
        .execute("ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING (tenant = 1)")
        .await;
    fixture.create_copy_transfer("items", json!({ "delete": true })).await;
    // The table's owner bypasses the policy.
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "3 unchanged");

    connect_as_new_role(&fixture, "source", &fixture.source).await;
    assert_eq!(
        fixture.get_transfer_field("items", "problems { field }").await,
        json!([{ "field": "destinationFilters" }])
    );
    fixture.run_transfer("items").await.expect_failure("A row-level security policy filters \"items\"");
    fixture
        .update_transfer(
            "items",
            json!({ "destinationFilters": [{ "field": "tenant", "operator": "EQ", "value": 1 }] }),
        )
        .await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 unchanged");
    assert_eq!(fixture.destination.dump_table("items").await, "1|1 2|2 3|2");
}

async fn check_unreadable_link(source: DatabaseKind, unreadable: &str, root_overrides: Value) {
    let fixture = TransferFixture::new(source, DatabaseKind::Sqlite).await;
    let tables = "CREATE TABLE days (id date PRIMARY KEY); CREATE TABLE items (id int PRIMARY KEY, day date);
        INSERT INTO days VALUES ('2026-01-01'); INSERT INTO items VALUES (1, '2026-01-01'), (2, '2026-01-01')";
    fixture.execute_on_both(tables).await;
    fixture.source.execute(&format!("UPDATE items SET day = '{unreadable}' WHERE id = 2")).await;
    fixture.create_copy_transfer("days", root_overrides).await;
    assert_eq!(
        fixture.run_transfer("days").await.expect_failure("The link field \"day\"").find_rejected_row("link field")["id"],
        2
    );

    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("days").await;
    assert_eq!(run.get_transfer_counts("items"), "1 unchanged, 1 rejected");
    assert!(run.0["warnings"].to_string().contains("no row was deleted"), "{}", run.0);
    assert_eq!(fixture.destination.dump_table("items").await, "1|2026-01-01 2|2026-01-01");

    fixture.source.execute("DELETE FROM items WHERE id = 2").await;
    assert_eq!(fixture.run_transfer("days").await.get_transfer_counts("items"), "1 unchanged, 1 deleted");
}

fn build_tree(source_filters: Value) -> Value {
    json!({ "sourceFilters": source_filters, "subTransfers": [build_sub_transfer("items", "day", json!({ "delete": true }))] })
}

#[tokio::test]
async fn unreadable_link_is_rejected_and_deletes_nothing() {
    check_unreadable_link(DatabaseKind::Sqlite, "yesterday", build_tree(json!([]))).await;
    // Under a filter, children are read by the keys of their parents.
    check_unreadable_link(
        DatabaseKind::Sqlite,
        "yesterday",
        build_tree(json!([{ "field": "id", "operator": "IS_NOT_NULL" }])),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn zero_date_link_is_rejected_on_mariadb() {
    check_unreadable_link(DatabaseKind::MySql, "0000-00-00", build_tree(json!([]))).await;
}

#[tokio::test]
async fn all_rejected_rows_are_counted_and_the_first_are_kept() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let setup = format!(
        "CREATE TABLE items (id int PRIMARY KEY, size text); INSERT INTO items SELECT n, 'x' FROM {}",
        select_numbers(30_000)
    );
    fixture.source.execute(&setup).await;
    fixture.destination.execute("CREATE TABLE items (id int PRIMARY KEY, size int)").await;
    fixture.create_copy_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "30000 rejected");
    assert_eq!(run.0["dataErrors"]["totalCount"], 10_000);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn row_level_security_behind_view_counts_as_source_filter() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    fixture.destination.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1), (2)").await;
    let source = "CREATE TABLE stored (id int PRIMARY KEY); INSERT INTO stored VALUES (1), (2); GRANT SELECT ON stored TO PUBLIC;
        ALTER TABLE stored ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON stored USING (id = 1); CREATE VIEW items AS TABLE stored";
    fixture.source.execute(source).await;
    connect_as_new_role(&fixture, "source", &fixture.source).await;
    fixture.create_copy_transfer("items", json!({ "delete": true })).await;
    // The view's owner bypasses the policy.
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 unchanged");
    fixture.source.execute("ALTER VIEW items SET (security_invoker = true)").await;
    fixture.run_transfer("items").await.expect_failure("A row-level security policy filters \"items\"");
}

async fn move_keeps_rows_whose_delete_would_cascade(fixture: TransferFixture) {
    let source = "CREATE TABLE items (id int PRIMARY KEY, head int, size varchar(9),
            FOREIGN KEY (head) REFERENCES items (id) ON DELETE CASCADE);
        INSERT INTO items VALUES (1, NULL, '1'), (2, 1, '2'), (3, 2, 'bad'), (4, 1, '4')";
    fixture.source.execute(source).await;
    fixture.destination.execute("CREATE TABLE items (id int PRIMARY KEY, head int, size int)").await;
    fixture.create_copy_transfer("items", json!({ "move": true, "continueOnError": true })).await;
    let run = fixture.run_transfer("items").await;
    assert_eq!(run.expect_success(), "3 inserted, 1 rejected");
    assert!(run.0["warnings"].to_string().contains("in the source, because the foreign key"), "{}", run.0);
    assert_eq!(fixture.source.query_text("SELECT id FROM items").await, "1 2 3");

    fixture.source.execute("UPDATE items SET size = '3' WHERE id = 3").await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 2 unchanged");
    assert_eq!(fixture.source.dump_table("items").await, "");
}

async fn move_into_the_same_rows_is_a_problem(fixture: TransferFixture) {
    fixture.source.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1); CREATE VIEW shown AS SELECT * FROM items").await;
    let url = if fixture.source.kind == DatabaseKind::Sqlite { "sqlite:source.db" } else { &fixture.source.url };
    fixture.server.save_data_store(json!({ "name": "alias", "url": url })).await;
    for table in ["items", "shown"] {
        let definition = json!({ "code": table, "destination": "alias", "destinationTable": table, "move": true });
        fixture.create_copy_transfer("items", definition).await;
        fixture.run_transfer(table).await.expect_failure("Source and destination are one table");
    }
    assert_eq!(fixture.source.dump_table("items").await, "1");
}

#[tokio::test]
async fn children_that_would_delete_each_others_rows_are_a_problem() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let tables = "CREATE TABLE orders (id int PRIMARY KEY);
        CREATE TABLE a (id int PRIMARY KEY, head int); CREATE TABLE b (id int PRIMARY KEY, head int)";
    fixture.execute_on_both(tables).await;
    let children =
        ["a", "b"].map(|table| build_sub_transfer(table, "head", json!({ "destinationTable": "a", "delete": true })));
    fixture.create_copy_transfer("orders", json!({ "subTransfers": children })).await;
    fixture.run_transfer("orders").await.expect_failure("delete would delete the rows that \"b\" writes to \"a\"");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_range_on_an_enum_and_its_text_copy_cannot_scope_a_delete() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Sqlite).await;
    let sql = "CREATE TYPE level AS ENUM ('low', 'medium', 'high');
        CREATE TABLE t (id int PRIMARY KEY, priority level); INSERT INTO t VALUES (1, 'low')";
    fixture.source.execute(sql).await;
    let sql = "CREATE TABLE t (id INTEGER PRIMARY KEY, priority TEXT); INSERT INTO t VALUES (2, 'high')";
    fixture.destination.execute(sql).await;
    let range = json!([{ "field": "priority", "operator": "LT", "value": "medium" }]);
    fixture
        .create_copy_transfer("t", json!({ "delete": true, "sourceFilters": range, "destinationFilters": range }))
        .await;
    fixture.run_transfer("t").await.expect_failure("list the values with IN");

    let list = json!([{ "field": "priority", "operator": "IN", "value": ["low"] }]);
    fixture.update_transfer("t", json!({ "destinationFilters": list })).await;
    assert_eq!(fixture.run_transfer("t").await.expect_success(), "1 inserted");
}

#[tokio::test]
async fn a_filter_that_compares_another_type_on_each_side_deletes_no_row_of_the_source() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    // Row 1 matches only as the destination compares it. Row 2 has left the filter, and row 4 the file.
    for (table, column_type, operator, value, csv, stored_rows) in [
        ("ranges", "TEXT", "GT", "10", "1,9\n2,0\n3,20\n", "(1, '9'), (2, '30'), (3, '20'), (4, '40')"),
        ("equals", "DOUBLE", "EQ", "9.5", "1,9.50\n2,7\n3,9.5\n", "(1, 9.5), (2, 9.5), (3, 9.5), (4, 9.5)"),
    ] {
        let sql = format!(
            "CREATE TABLE {table} (id INTEGER PRIMARY KEY, a {column_type}); INSERT INTO {table} VALUES {stored_rows}"
        );
        fixture.destination.execute(&sql).await;
        let file_name = format!("{table}.csv");
        fixture.write_file(&file_name, format!("id,a\n{csv}"));
        let filters = json!([{ "field": "a", "operator": operator, "value": value }]);
        let attributes = json!({
            "source": "files", "sourceTable": file_name, "delete": true, "sourceFilters": filters, "destinationFilters": filters,
        });
        fixture.create_copy_transfer(table, attributes).await;
        fixture.dry_run_then_run(table).await;
        assert_eq!(fixture.destination.query_text(&format!("SELECT id FROM {table}")).await, "1 3", "{table}");
    }

    fixture
        .source
        .execute("CREATE TABLE ranges (id INTEGER PRIMARY KEY, a INTEGER); INSERT INTO ranges VALUES (1, 9)")
        .await;
    fixture.update_transfer("ranges", json!({ "source": "source", "sourceTable": "ranges" })).await;
    fixture.run_transfer("ranges").await.expect_failure("compares text on one side");
}
