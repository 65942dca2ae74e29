//! Sub-transfers, scatters and gathers.

mod collated_links;

use super::fixture::{
    DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link, build_sub_transfer, merge_json,
};
use crate::support::{Value, json};

on_each_database!(
    a_tree_with_generated_keys_stays_in_sync,
    an_invalid_child_fails_the_run_or_is_rejected_alone,
    a_child_deletes_only_under_the_parents_of_the_run,
    a_parent_is_moved_only_with_all_its_descendants,
);

const SOURCE_TABLES: &str = "CREATE TABLE customers (id int PRIMARY KEY, name varchar(20));
    CREATE TABLE invoices (id int PRIMARY KEY, customer int, label varchar(20), FOREIGN KEY (customer) REFERENCES customers (id));
    CREATE TABLE items (id int PRIMARY KEY, invoice int, amount int, FOREIGN KEY (invoice) REFERENCES invoices (id));
    INSERT INTO customers VALUES (10, 'Ada'), (20, 'Bo');
    INSERT INTO invoices VALUES (100, 10, 'a1'), (200, 20, 'b1'), (300, 20, 'b2');
    INSERT INTO items VALUES (1000, 100, 1), (2000, 200, 2), (3000, 300, 3), (4000, 300, 4)";

const DESTINATION_TABLES: &str = "CREATE TABLE customers (id GENERATED_KEY, name varchar(20) NOT NULL);
    CREATE TABLE invoices (id GENERATED_KEY, customer int NOT NULL, label varchar(20), FOREIGN KEY (customer) REFERENCES customers (id));
    CREATE TABLE items (id GENERATED_KEY, invoice int NOT NULL, amount int CHECK (amount > 0), FOREIGN KEY (invoice) REFERENCES invoices (id))";

/// Creates a tree of three transfers, each with the `shared` settings.
async fn create_shop_tree(fixture: &TransferFixture, shared: Value) {
    fixture.source.execute(SOURCE_TABLES).await;
    fixture.destination.execute(DESTINATION_TABLES).await;
    let shared = merge_json(json!({ "autogenerateKey": true }), shared);
    let with_child = |child: Value| merge_json(shared.clone(), json!({ "subTransfers": [child] }));
    fixture
        .create_copy_transfer(
            "customers",
            with_child(build_sub_transfer(
                "invoices",
                "customer",
                with_child(build_sub_transfer("items", "invoice", shared.clone())),
            )),
        )
        .await;
}

async fn query_joined_items(fixture: &TransferFixture) -> String {
    let joined = "items JOIN invoices ON invoices.id = invoice JOIN customers ON customers.id = customer";
    fixture.destination.query_text(&format!("SELECT name, label, amount FROM {joined}")).await
}

async fn a_tree_with_generated_keys_stays_in_sync(fixture: TransferFixture) {
    create_shop_tree(&fixture, json!({ "delete": true })).await;
    assert_eq!(fixture.dry_run("customers").await.expect_success(), "9 inserted");
    assert_eq!(
        (fixture.destination.dump_table("customers").await, fixture.list_links("items").await),
        (String::new(), vec![])
    );
    assert_eq!(fixture.dry_run_then_run("customers").await, "9 inserted");
    assert_eq!(fixture.destination.dump_table("customers").await, "1|Ada 2|Bo");
    assert_eq!(query_joined_items(&fixture).await, "Ada|a1|1 Bo|b1|2 Bo|b2|3 Bo|b2|4");
    assert_eq!(fixture.dry_run_then_run("customers").await, "9 unchanged");

    fixture.source.execute("UPDATE items SET amount = 9 WHERE id = 1000; DELETE FROM items WHERE id = 4000; INSERT INTO items VALUES (5000, 200, 5)").await;
    let build_change = |kind: &str, key: Value, changes: Value| json!({ "transferCode": "items", "kind": kind, "key": [key], "changes": changes });
    let field = |field: &str, before: Value, after: Value| json!({ "field": field, "before": before, "after": after });
    let (added, removed) = (
        |name, value: i32| field(name, Value::Null, value.into()),
        |name, value: i32| field(name, value.into(), Value::Null),
    );
    let expected = [
        build_change("INSERT", Value::Null, json!([added("invoice", 2), added("amount", 5)])),
        build_change("UPDATE", 1.into(), json!([field("amount", 1.into(), 9.into())])),
        build_change("DELETE", 4.into(), json!([removed("id", 4), removed("invoice", 3), removed("amount", 4)])),
    ];
    assert_eq!(fixture.dry_run("customers").await.0["changes"], json!(expected));
    assert_eq!(fixture.dry_run_then_run("customers").await, "1 inserted, 1 updated, 7 unchanged, 1 deleted");

    // One item moves to a new invoice. Its old invoice is deleted, with the customer and the other items.
    let changes = "INSERT INTO invoices VALUES (400, 10, 'a2'); UPDATE items SET invoice = 400 WHERE id = 3000;
        DELETE FROM items WHERE invoice = 200; DELETE FROM invoices WHERE customer = 20; DELETE FROM customers WHERE id = 20";
    fixture.source.execute(changes).await;
    assert_eq!(fixture.dry_run_then_run("customers").await, "1 inserted, 1 updated, 3 unchanged, 5 deleted");
    assert_eq!(query_joined_items(&fixture).await, "Ada|a1|9 Ada|a2|3");
    assert_eq!(fixture.list_links("items").await, ["[1000][1]", "[3000][3]"]);
}

async fn an_invalid_child_fails_the_run_or_is_rejected_alone(fixture: TransferFixture) {
    create_shop_tree(&fixture, json!({ "delete": true })).await;
    fixture.source.execute("UPDATE items SET amount = -3 WHERE id = 3000").await;
    assert_eq!(fixture.run_transfer("customers").await.expect_failure("items: ").find_rejected_row("")["id"], 3000);
    assert_eq!(
        (fixture.destination.dump_table("customers").await, fixture.list_links("customers").await),
        (String::new(), vec![])
    );

    fixture.update_transfer("items", json!({ "continueOnError": true })).await;
    let run = fixture.run_transfer("customers").await;
    assert_eq!(
        [run.get_transfer_counts("invoices"), run.get_transfer_counts("items")],
        ["3 inserted", "3 inserted, 1 rejected"]
    );
    fixture.source.execute("UPDATE items SET amount = 3 WHERE id = 3000").await;
    assert_eq!(fixture.dry_run_then_run("customers").await, "1 inserted, 8 unchanged");

    // The children of a rejected parent are rejected too, and none of them is deleted.
    fixture.update_transfer("customers", json!({ "continueOnError": true })).await;
    fixture.source.execute("UPDATE customers SET name = NULL WHERE id = 20").await;
    let run = fixture.run_transfer("customers").await;
    assert_eq!(
        (run.expect_success(), &run.0["dataErrors"]["totalCount"]),
        ("3 unchanged, 6 rejected".into(), &json!(6))
    );
    assert_eq!(run.find_rejected_row("parent row was rejected")["customer"], 20);
    assert_eq!(query_joined_items(&fixture).await, "Ada|a1|1 Bo|b1|2 Bo|b2|3 Bo|b2|4");
}

async fn a_child_deletes_only_under_the_parents_of_the_run(fixture: TransferFixture) {
    fixture.source.execute(SOURCE_TABLES).await;
    fixture
        .create_copy_transfer(
            "invoices",
            json!({ "subTransfers": [build_sub_transfer("items", "invoice", json!({ "delete": true }))] }),
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("invoices").await, "7 inserted");
    fixture.source.execute("DELETE FROM items WHERE id IN (1000, 3000)").await;
    fixture
        .update_transfer(
            "invoices",
            json!({ "sourceFilters": [{ "field": "customer", "operator": "EQ", "value": 20 }] }),
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("invoices").await, "4 unchanged, 1 deleted");
    assert_eq!(fixture.destination.query_text("SELECT id FROM items").await, "1000 2000 4000");

    fixture.update_transfer("items", json!({ "enabled": false })).await;
    assert_eq!(fixture.dry_run_then_run("invoices").await, "2 unchanged");
}

async fn a_parent_is_moved_only_with_all_its_descendants(fixture: TransferFixture) {
    create_shop_tree(&fixture, json!({ "move": true, "continueOnError": true })).await;
    fixture.source.execute("UPDATE items SET amount = -3 WHERE id = 3000").await;
    assert_eq!(fixture.run_transfer("customers").await.expect_success(), "8 inserted, 1 rejected");
    assert_eq!(
        fixture.source.query_text("SELECT id FROM customers UNION SELECT id FROM items").await,
        "20 2000 3000 4000"
    );

    fixture.source.execute("UPDATE items SET amount = 3 WHERE id = 3000").await;
    assert_eq!(fixture.dry_run_then_run("customers").await, "1 inserted, 5 unchanged");
    assert_eq!(fixture.source.dump_table("customers").await, "");
    assert_eq!(query_joined_items(&fixture).await, "Ada|a1|1 Bo|b1|2 Bo|b2|3 Bo|b2|4");
}

fn build_scatter(table: &str, expression: &str, overrides: Value) -> Value {
    merge_json(
        json!({ "code": table, "description": "A test", "destinationTable": table, "scatterExpression": expression }),
        overrides,
    )
}

fn build_gather(table: &str, links: Value, field: &str, expression: &str, overrides: Value) -> Value {
    let mappings = json!([{ "destination": field, "expression": expression }]);
    merge_json(
        json!({ "code": table, "description": "A test", "sourceTable": table, "sourceLinks": links, "fieldMappings": mappings }),
        overrides,
    )
}

#[tokio::test]
async fn scatters_expand_rows_at_any_depth() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let posts = r#"(1, 'A', '[{"Word": "hi"}, {"word": "yo"}]'), (2, 'B', '[{"word": "x"}]'), (3, 'C', NULL)"#;
    fixture
        .source
        .execute(&format!(
            "CREATE TABLE posts (id INTEGER PRIMARY KEY, title text, tags text); INSERT INTO posts VALUES {posts}"
        ))
        .await;
    fixture.destination.execute("CREATE TABLE tags (id GENERATED_KEY, post int, word text, heading text)").await;
    let mappings =
        json!([{ "destination": "position", "source": "index" }, { "destination": "letter", "expression": "item" }]);
    let letters =
        json!({ "destinationLinks": build_parent_link("tag", "id"), "fieldMappings": mappings, "delete": true });
    let tags = json!({
        "destinationLinks": build_parent_link("post", "id"), "autogenerateKey": true, "allFields": true, "delete": true, "continueOnError": true,
        "fieldMappings": [{ "destination": "heading", "expression": "parent.title + index" }],
        "scatters": [build_scatter("letters", "[...Object.values(row.item)[0]]", letters)],
    });
    fixture
        .create_copy_transfer("posts", json!({ "scatters": [build_scatter("tags", "JSON.parse(row.tags)", tags)] }))
        .await;
    assert_eq!(fixture.dry_run_then_run("posts").await, "11 inserted");
    assert_eq!(fixture.destination.dump_table("tags").await, "1|1|hi|A0 2|1|yo|A1 3|2|x|B0");
    assert_eq!(fixture.destination.dump_table("letters").await, "1|0|h 1|1|i 2|0|y 2|1|o 3|0|x");

    fixture
        .source
        .execute(
            r#"UPDATE posts SET tags = '[{"word": "h"}]' WHERE id = 1; UPDATE posts SET tags = 'broken' WHERE id = 2"#,
        )
        .await;
    assert_eq!(fixture.dry_run_then_run("posts").await, "3 updated, 2 unchanged, 4 deleted, 1 rejected");
    assert_eq!(fixture.destination.dump_table("tags").await, "1|1|h|A0 3|2|x|B0");
    assert_eq!(fixture.destination.dump_table("letters").await, "1|0|h 3|0|x");
}

#[tokio::test]
async fn gathers_aggregate_rows_at_any_depth() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture
        .source
        .execute(&format!(
            "{SOURCE_TABLES}; INSERT INTO customers VALUES (30, 'Cy'); INSERT INTO invoices VALUES (99, 20, 'b0')"
        ))
        .await;
    fixture.destination.execute("CREATE TABLE customers (id int PRIMARY KEY, name text, labels text, total int)").await;
    let total = build_gather(
        "items",
        build_parent_link("invoice", "id"),
        "total",
        "rows.reduce((sum, row) => sum + row.amount, 0)",
        json!({}),
    );
    let copies = json!({ "code": "copies", "sourceLinks": build_parent_link("invoice", "id"), "destinationLinks": build_parent_link("owner", "id") });
    let children = json!({ "gathers": [total], "subTransfers": [build_copy_transfer("items", copies)] });
    let labels = build_gather(
        "invoices",
        build_parent_link("customer", "id"),
        "labels",
        "parent.name + ':' + rows.map(row => row.label)",
        children,
    );
    fixture.create_copy_transfer("customers", json!({ "gathers": [labels] })).await;
    assert_eq!(fixture.dry_run_then_run("customers").await, "7 inserted");
    assert_eq!(fixture.destination.dump_table("customers").await, "10|Ada|Ada:a1|1 20|Bo|Bo:b0,b1,b2|9 30|Cy|Cy:|0");
    assert_eq!(fixture.destination.query_text("SELECT owner, amount FROM items").await, "10|1 20|2 20|3 20|4");

    // A rejected child never rejects its parent.
    fixture.source.execute("UPDATE customers SET name = 'Ava' WHERE id = 10").await;
    let failing = json!([{ "destination": "total", "expression": "rows.length == 1 ? 'many' : 5" }]);
    fixture.update_transfer("items", json!({ "fieldMappings": failing, "continueOnError": true })).await;
    assert_eq!(fixture.run_transfer("customers").await.get_transfer_counts("items"), "1 rejected");
    assert_eq!(fixture.destination.query_text("SELECT name, total FROM customers").await, "Ava|1 Bo|5 Cy|5");
}

#[tokio::test]
async fn child_keys_are_scoped_to_their_parent() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.write_file("orders.csv", "id\n1\n2\n");
    fixture.write_file("rows.csv", "parent,number\n1,1\n2,1\n2,2\n7,1\n");
    let key = |field: &str| json!([{ "destination": field, "source": field }]);
    let rows = build_sub_transfer(
        "rows",
        "parent",
        json!({ "sourceTable": "rows.csv", "destinationTable": "numbered", "tableLinks": key("number") }),
    );
    let orders =
        json!({ "source": "files", "sourceTable": "orders.csv", "tableLinks": key("id"), "subTransfers": [rows] });
    fixture.create_copy_transfer("orders", orders).await;
    assert_eq!(
        [fixture.dry_run_then_run("orders").await, fixture.dry_run_then_run("orders").await],
        ["5 inserted", "5 unchanged"]
    );
    assert_eq!(fixture.destination.dump_table("numbered").await, "1|1 2|1 2|2");
}

#[tokio::test]
async fn a_files_rows_are_gathered_in_the_order_of_their_table_links() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    fixture.write_file("orders.csv", "id\n1\n");
    fixture.write_file("rows.csv", "parent,number\n1,10\n1,\n1,9\n");
    let overrides =
        json!({ "sourceTable": "rows.csv", "tableLinks": [{ "destination": "number", "source": "number" }] });
    let rows = build_gather(
        "rows",
        build_parent_link("parent", "id"),
        "numbers",
        "rows.map(row => row.number).join('-')",
        overrides,
    );
    let files = json!({ "source": "files", "sourceTable": "orders.csv", "destination": "files", "destinationTable": "out.csv" });
    fixture.create_copy_transfer("orders", merge_json(files, json!({ "gathers": [rows] }))).await;
    assert_eq!(fixture.dry_run_then_run("orders").await, "1 inserted");
    assert_eq!(fixture.read_file("out.csv"), "id,numbers\n1,9-10-\n");
}
