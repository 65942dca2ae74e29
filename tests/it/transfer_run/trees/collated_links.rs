//! Child rows whose link field matches its parent only by the source's collation.

use crate::support::json;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, build_parent_link, build_sub_transfer};

const MESSAGE: &str = "only by the source's collation";

/// Item 3 is an orphan.
async fn create_fixture(source: DatabaseKind, setup: &str, parent_type: &str, child_type: &str) -> TransferFixture {
    let fixture = TransferFixture::new(source, DatabaseKind::Sqlite).await;
    let tables = format!(
        "{setup} CREATE TABLE countries (id {parent_type} PRIMARY KEY);
        CREATE TABLE items (id int PRIMARY KEY, country {child_type});
        INSERT INTO countries VALUES ('US'), ('DE'); INSERT INTO items VALUES (1, 'US'), (2, 'US'), (3, 'XX')"
    );
    fixture.source.execute(&tables).await;
    let items = build_sub_transfer("items", "country", json!({ "delete": true }));
    fixture.create_copy_transfer("countries", json!({ "subTransfers": [items] })).await;
    assert_eq!(fixture.run_transfer("countries").await.get_transfer_counts("items"), "2 inserted");
    fixture
}

async fn check_inexact_link(fixture: TransferFixture, inexact_value: &str) {
    fixture.source.execute(&format!("UPDATE items SET country = '{inexact_value}' WHERE id = 2")).await;
    assert_eq!(
        fixture.run_transfer("countries").await.expect_failure(MESSAGE).find_rejected_row("link field \"country\"")["id"],
        2
    );

    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("countries").await.get_transfer_counts("items"), "1 unchanged, 1 rejected");
    assert_eq!(fixture.destination.dump_table("items").await, "1|US 2|US");

    fixture.update_transfer("items", json!({ "delete": false })).await;
    fixture.update_transfer("countries", json!({ "move": true })).await;
    fixture.run_transfer("countries").await.expect_failure(MESSAGE);
    assert_eq!(fixture.source.query_text("SELECT count(*) FROM countries").await, "2");

    let gather = json!({
        "code": "item_count", "description": "A test", "sourceTable": "items", "sourceLinks": build_parent_link("country", "id"),
        "fieldMappings": [{ "destination": "item_count", "expression": "rows.length" }]
    });
    let totals = json!({ "code": "totals", "destinationTable": "totals", "gathers": [gather] });
    fixture.create_copy_transfer("countries", totals).await;
    fixture.run_transfer("totals").await.expect_failure(MESSAGE);
    // The children of a parent outside the run are not checked.
    fixture
        .update_transfer("totals", json!({ "sourceFilters": [{ "field": "id", "operator": "EQ", "value": "DE" }] }))
        .await;
    assert_eq!(fixture.run_transfer("totals").await.get_transfer_counts("totals"), "1 inserted");
}

async fn check_exact_collation(fixture: TransferFixture) {
    fixture.source.execute("UPDATE items SET country = 'us' WHERE id = 2").await;
    assert_eq!(fixture.run_transfer("countries").await.get_transfer_counts("items"), "1 unchanged, 1 deleted");
}

#[tokio::test]
async fn inexact_link_is_rejected_on_sqlite() {
    check_inexact_link(create_fixture(DatabaseKind::Sqlite, "", "text COLLATE NOCASE", "text").await, "us").await;
    check_inexact_link(
        create_fixture(DatabaseKind::Sqlite, "", "text COLLATE RTRIM", "text COLLATE RTRIM").await,
        "US ",
    )
    .await;
    check_exact_collation(create_fixture(DatabaseKind::Sqlite, "", "text", "text").await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn inexact_link_is_rejected_on_postgres() {
    let citext = "CREATE EXTENSION citext;";
    check_inexact_link(create_fixture(DatabaseKind::Postgres, citext, "citext", "citext").await, "us").await;
    check_inexact_link(create_fixture(DatabaseKind::Postgres, citext, "citext", "text").await, "us").await;
    let icu = "CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);";
    check_inexact_link(
        create_fixture(DatabaseKind::Postgres, icu, "text COLLATE ci", "text COLLATE \"C\"").await,
        "us",
    )
    .await;
    check_exact_collation(create_fixture(DatabaseKind::Postgres, "", "text", "text").await).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn inexact_link_is_rejected_on_mariadb() {
    let [general, unicode, binary] =
        ["general_ci", "unicode_ci", "bin"].map(|suffix| format!("varchar(9) COLLATE utf8mb4_{suffix}"));
    check_inexact_link(create_fixture(DatabaseKind::MySql, "", "varchar(9)", "varchar(9)").await, "us").await;
    // The server refuses to compare these two collations directly.
    check_inexact_link(create_fixture(DatabaseKind::MySql, "", &general, &unicode).await, "US ").await;
    check_exact_collation(create_fixture(DatabaseKind::MySql, "", &general, &binary).await).await;
}
