//! Changes of a source type after which the destination's old type would alter values.

use crate::support::json;
use crate::transfer_run::fixture::{DatabaseKind, TransferFixture, build_sub_transfer};

async fn assert_created_table_keeps_values(destination: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, destination).await;
    let create = "CREATE TABLE items (id int PRIMARY KEY, code int, amount int, ratio int, day date, rate float8);
        INSERT INTO items VALUES (1, 7, 2000000000, 1, '2024-01-31', 0.5), (2, -8, 2, 2, NULL, NULL)";
    fixture.source.execute(create).await;
    fixture.create_copy_transfer("items", json!({})).await;
    fixture.run_transfer("items").await.expect_success();

    let alter = "DELETE FROM items WHERE id = 1;
        ALTER TABLE items ALTER id TYPE text, ALTER code TYPE varchar(3), ALTER amount TYPE numeric(4,2),
            ALTER ratio TYPE float8, ALTER day TYPE timestamp(0);
        INSERT INTO items VALUES ('02', '007', 1.25, 0.25, '2024-02-01 10:30:00', NULL)";
    fixture.source.execute(alter).await;
    assert_eq!(fixture.dry_run_then_run("items").await, "1 inserted, 1 unchanged");
    let query = "SELECT id, code, round(amount * 100), ratio * 4 FROM items";
    let expected = "02|007|125|1 1|7|200000000000|4 2|-8|200|8";
    assert_eq!(fixture.destination.query_text(query).await, expected);
    let query = "SELECT day FROM items WHERE id = '02'";
    assert_eq!(fixture.destination.query_text(query).await, "2024-02-01 10:30:00");

    // No database is relied on to print a float exactly.
    let alter = "ALTER TABLE items ALTER rate TYPE text, ALTER amount TYPE text; UPDATE items SET rate = '0.50', amount = '007'";
    fixture.source.execute(alter).await;
    fixture.run_transfer("items").await.expect_failure("the field \"rate\"").expect_failure("values may change");
    assert_eq!(fixture.destination.query_text("SELECT count(rate) FROM items").await, "1");
    // Accepting that conversion must not accept the one that a wider column avoids.
    fixture.server.execute(r#"mutation { acceptSchemaChanges(code: "items") { code } }"#, json!({})).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "2 updated");
    assert_eq!(fixture.destination.query_text("SELECT amount, rate FROM items WHERE id = '2'").await, "007|0.5");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL"]
async fn created_table_is_widened_or_the_run_fails() {
    for destination in [DatabaseKind::Postgres, DatabaseKind::MySql, DatabaseKind::Sqlite] {
        assert_created_table_keeps_values(destination).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn other_tables_lookups_child_links_and_json_keep_leading_zeros_or_fail() {
    let fixture = TransferFixture::new(DatabaseKind::Postgres, DatabaseKind::Postgres).await;
    let TransferFixture { source, destination, .. } = &fixture;
    let create_owned = "CREATE TABLE owned (id int PRIMARY KEY, code int)";
    fixture.execute_on_both(create_owned).await;
    let create =
        "INSERT INTO owned VALUES (1, 7); CREATE TABLE labels (id int, label int); INSERT INTO labels VALUES (1, 7);
        CREATE TABLE labelled (id int PRIMARY KEY); INSERT INTO labelled VALUES (1);
        CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1);
        CREATE TABLE lines (id int PRIMARY KEY, order_id int); INSERT INTO lines VALUES (1, 1)";
    source.execute(create).await;
    fixture.create_copy_transfer("owned", json!({})).await;
    let lookup = json!({ "table": "labels", "keyField": "id", "resultField": "label" });
    let mappings = json!([{ "destination": "label", "source": "id", "lookup": lookup }]);
    fixture.create_copy_transfer("labelled", json!({ "fieldMappings": mappings })).await;
    let lines = build_sub_transfer("lines", "order_id", json!({}));
    fixture.create_copy_transfer("orders", json!({ "subTransfers": [lines] })).await;
    fixture.write_file("codes.jsonl", "{\"id\":1,\"code\":7}\n");
    let from_file = json!({ "source": "files", "sourceTable": "codes.jsonl", "tableLinks": [{ "destination": "id" }] });
    fixture.create_copy_transfer("codes", from_file).await;
    for code in ["owned", "labelled", "orders", "codes"] {
        fixture.run_transfer(code).await.expect_success();
    }

    let alter = "ALTER TABLE owned ALTER code TYPE text; UPDATE owned SET code = '008';
        ALTER TABLE labels ALTER label TYPE text; UPDATE labels SET label = '007';
        ALTER TABLE orders ALTER id TYPE text; ALTER TABLE lines ALTER order_id TYPE text;
        INSERT INTO orders VALUES ('02'); INSERT INTO lines VALUES (2, '02')";
    source.execute(alter).await;
    fixture.write_file("codes.jsonl", "{\"id\":1,\"code\":7}\n{\"id\":2,\"code\":\"007\"}\n");

    fixture.run_transfer("owned").await.expect_failure("values may change").expect_failure("acceptSchemaChanges");
    assert_eq!(destination.dump_table("owned").await, "1|7");
    fixture.server.execute(r#"mutation { acceptSchemaChanges(code: "owned") { code } }"#, json!({})).await;
    source.execute("ALTER TABLE owned ALTER code TYPE varchar(9)").await;
    assert_eq!(fixture.run_transfer("owned").await.expect_success(), "1 updated");

    fixture.run_transfer("orders").await.expect_failure("values may change");
    destination.execute("ALTER TABLE orders ALTER id TYPE text").await;
    for (code, query, expected) in [
        ("labelled", "SELECT label FROM labelled", "007"),
        ("orders", "SELECT order_id FROM lines", "02 1"),
        ("codes", "SELECT code FROM codes", "007 7"),
    ] {
        fixture.run_transfer(code).await.expect_success();
        assert_eq!(destination.query_text(query).await, expected);
    }
}
