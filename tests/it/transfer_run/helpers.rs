//! SQL generators and assertions that several test files share.

use super::fixture::{Database, TransferFixture};
use crate::support::{json, servers};

/// Returns a derived table with the numbers 1 to `count` in the column `n`, in SQL that every database accepts.
pub fn select_numbers(count: u32) -> String {
    let digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 \
        UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
    let powers = 0..=(count - 1).ilog10();
    let terms: Vec<_> = powers.clone().map(|power| format!("{} * d{power}.d", 10u32.pow(power))).collect();
    let tables: Vec<_> = powers.map(|power| format!("{digits} d{power}")).collect();
    format!(
        "(SELECT n FROM (SELECT 1 + {} AS n FROM {}) a WHERE n <= {count}) numbers",
        terms.join(" + "),
        tables.join(", ")
    )
}

/// Points the data store `store` at `database` as a new role, to which row-level security applies.
pub async fn connect_as_new_role(fixture: &TransferFixture, store: &str, database: &Database) {
    let role = servers::generate_unique_name();
    let grant = format!("CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}; GRANT ALL ON items TO {role}");
    database.execute(&grant).await;
    let url = database.url.replace("postgres@", &format!("{role}@"));
    fixture.server.save_data_store(json!({ "name": store, "url": url })).await;
}

/// Replaces the contents of the source `table` with `rows`, and asserts that one run makes the destination equal.
pub async fn assert_loads(fixture: &TransferFixture, table: &str, rows: &str) {
    fixture.source.execute(&format!("DELETE FROM {table}; INSERT INTO {table} VALUES {rows}")).await;
    assert!(!fixture.dry_run_then_run(table).await.contains("rejected"));
    assert_eq!(fixture.destination.dump_table(table).await, fixture.source.dump_table(table).await, "{rows}");
}
