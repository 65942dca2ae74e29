//! Referential actions of the destination that reach rows which an incremental run has not read.

use super::fixture::{TransferFixture, build_sub_transfer};
use crate::support::json;

on_each_database!(
    delete_by_actions_does_not_cascade_to_a_source_row,
    set_null_under_a_cursor_follows_the_source,
    delete_does_not_cascade_to_a_child_of_another_parent,
    update_does_not_cascade_to_a_child_of_another_parent,
);

const KEPT_ROW_ERROR: &str = "that this run keeps";

async fn delete_by_actions_does_not_cascade_to_a_source_row(fixture: TransferFixture) {
    let rows = "INSERT INTO staff VALUES (1, NULL), (2, 1), (3, NULL)";
    let log = "CREATE TABLE log (counter int PRIMARY KEY, action varchar(9), id int)";
    fixture.source.execute(&format!("CREATE TABLE staff (id int PRIMARY KEY, boss int); {rows}; {log}")).await;
    let foreign_key = "FOREIGN KEY (boss) REFERENCES staff (id) ON DELETE CASCADE";
    fixture
        .destination
        .execute(&format!("CREATE TABLE staff (id int PRIMARY KEY, boss int, {foreign_key}); {rows}"))
        .await;
    let action_table = json!({ "table": "log", "counterField": "counter", "actionField": "action" });
    fixture
        .create_copy_transfer("staff", json!({ "delete": true, "actions": true, "actionTable": action_table }))
        .await;

    fixture.source.execute("DELETE FROM staff WHERE id = 1; INSERT INTO log VALUES (1, 'delete', 1)").await;
    fixture.run_transfer("staff").await.expect_failure(KEPT_ROW_ERROR);
    assert_eq!(fixture.destination.dump_table("staff").await, "1|~ 2|1 3|~");
}

async fn set_null_under_a_cursor_follows_the_source(fixture: TransferFixture) {
    let columns = "id int PRIMARY KEY, boss int, version int";
    let rows = "INSERT INTO staff VALUES (1, NULL, 1), (2, 1, 2), (3, NULL, 3)";
    fixture.source.execute(&format!("CREATE TABLE staff ({columns}); {rows}")).await;
    let foreign_key = "FOREIGN KEY (boss) REFERENCES staff (id) ON DELETE SET NULL";
    fixture.destination.execute(&format!("CREATE TABLE staff ({columns}, {foreign_key})")).await;
    fixture.create_copy_transfer("staff", json!({ "delete": true, "cursorField": "version" })).await;
    fixture.run_until_cursor("staff", json!(3)).await;

    fixture.source.execute("DELETE FROM staff WHERE id = 1").await;
    fixture.run_transfer("staff").await.expect_failure(KEPT_ROW_ERROR);
    assert_eq!(fixture.destination.dump_table("staff").await, "1|~|1 2|1|2 3|~|3");

    // As the source's own SET NULL would, this leaves the cursor field alone.
    fixture.source.execute("UPDATE staff SET boss = NULL").await;
    fixture.run_transfer("staff").await.expect_success();
    assert_eq!(fixture.destination.dump_table("staff").await, "2|~|2 3|~|3");
}

/// The item of order 2 refers to order 1 by its code, with `action` in the destination only.
async fn load_orders(fixture: &TransferFixture, action: &str) {
    let orders = "CREATE TABLE orders (id int PRIMARY KEY, code int UNIQUE, version int)";
    let item_columns = "id int PRIMARY KEY, order_id int, replaced_code int";
    let rows = "INSERT INTO orders VALUES (1, 10, 1), (2, 20, 2), (3, 30, 3); INSERT INTO items VALUES (7, 2, 10)";
    fixture.source.execute(&format!("{orders}; CREATE TABLE items ({item_columns}); {rows}")).await;
    let foreign_key = format!("FOREIGN KEY (replaced_code) REFERENCES orders (code) {action}");
    fixture.destination.execute(&format!("{orders}; CREATE TABLE items ({item_columns}, {foreign_key})")).await;
    let items = build_sub_transfer("items", "order_id", json!({ "delete": true }));
    let settings =
        json!({ "delete": true, "cursorField": "version", "cursorCoversChildren": true, "subTransfers": [items] });
    fixture.create_copy_transfer("orders", settings).await;
    fixture.run_until_cursor("orders", json!(3)).await;
}

async fn delete_does_not_cascade_to_a_child_of_another_parent(fixture: TransferFixture) {
    load_orders(&fixture, "ON DELETE CASCADE").await;
    fixture.source.execute("DELETE FROM orders WHERE id = 1").await;
    fixture.run_transfer("orders").await.expect_failure(KEPT_ROW_ERROR);
    assert_eq!(fixture.destination.dump_table("items").await, "7|2|10");

    fixture.source.execute("DELETE FROM items").await;
    fixture.run_transfer("orders").await.expect_success();
    assert_eq!(fixture.destination.dump_table("orders").await, "2|20|2 3|30|3");
    assert_eq!(fixture.destination.dump_table("items").await, "");
}

async fn update_does_not_cascade_to_a_child_of_another_parent(fixture: TransferFixture) {
    load_orders(&fixture, "ON UPDATE CASCADE").await;
    // The code 10 moves to order 3, and the item keeps referring to it.
    let move_code =
        "UPDATE orders SET code = 11, version = 4 WHERE id = 1; UPDATE orders SET code = 10, version = 5 WHERE id = 3";
    fixture.source.execute(move_code).await;
    fixture.run_transfer("orders").await.expect_success();
    assert_eq!(fixture.destination.dump_table("orders").await, "1|11|4 2|20|2 3|10|5");
    assert_eq!(fixture.destination.dump_table("items").await, "7|2|10");
}
