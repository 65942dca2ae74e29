//! Unique values that move from one row to another.

use super::fixture::{DatabaseKind, TransferFixture, build_copy_transfer, build_parent_link, build_sub_transfer};
use super::helpers::{assert_loads, select_numbers};
use crate::support::json;

on_each_database!(
    unique_value_moves_between_rows,
    unique_values_of_every_type_swap,
    large_shift_loads,
    unique_foreign_key_swaps,
    referenced_row_is_replaced_without_losing_children,
    real_duplicate_names_its_constraint,
    failed_swap_leaves_no_placeholder,
    undeletable_row_keeps_its_value,
    unique_key_on_generated_column_swaps,
);

async fn unique_value_moves_between_rows(fixture: TransferFixture) {
    let definitions = [
        "email varchar(20) UNIQUE",
        "email varchar(20) NOT NULL UNIQUE",
        "email varchar(20) NOT NULL, UNIQUE (tenant, email), CHECK (email LIKE '%@%')",
    ];
    for (index, definition) in definitions.iter().enumerate() {
        let table = format!("users{index}");
        fixture
            .source
            .execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, tenant int, email varchar(20))"))
            .await;
        fixture
            .destination
            .execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, tenant int, {definition})"))
            .await;
        fixture.create_copy_transfer(&table, json!({ "delete": true })).await;
        for rows in [
            "(1, 0, 'a@'), (2, 0, 'b@'), (3, 0, 'c@')",
            // Values are deleted and reinserted, moved to a new row, swapped, rotated, and all at once.
            "(4, 0, 'a@'), (2, 0, 'b@'), (3, 0, 'c@')",
            "(4, 0, 'a@'), (2, 0, 'd@'), (3, 0, 'c@'), (5, 0, 'b@')",
            "(4, 0, 'c@'), (2, 0, 'd@'), (3, 0, 'a@'), (5, 0, 'b@')",
            "(4, 0, 'd@'), (2, 0, 'a@'), (3, 0, 'b@'), (5, 0, 'c@')",
            "(4, 0, 'a@'), (2, 0, 'd@'), (3, 0, 'c@'), (6, 0, 'b@')",
        ] {
            assert_loads(&fixture, &table, rows).await;
        }
    }
}

async fn unique_values_of_every_type_swap(fixture: TransferFixture) {
    let columns =
        "id int PRIMARY KEY, a smallint NOT NULL, b decimal(4,2) NOT NULL, c date NOT NULL, d char(2) NOT NULL,
        e double precision NOT NULL";
    fixture.source.execute(&format!("CREATE TABLE items ({columns})")).await;
    // The unmapped column rules out deleting a row and inserting it again.
    let keys = "note int, UNIQUE (a), UNIQUE (b), UNIQUE (c), UNIQUE (d), UNIQUE (e)";
    fixture.destination.execute(&format!("CREATE TABLE items ({columns}, {keys})")).await;
    fixture.create_copy_transfer("items", json!({})).await;
    let values = ["32767, 99.25, '2026-01-01', 'DE', 0.5", "1, 1.25, '2026-01-02', 'FR', 1.5"];
    for [first, second] in [values, [values[1], values[0]]] {
        fixture
            .source
            .execute(&format!("DELETE FROM items; INSERT INTO items VALUES (1, {first}), (2, {second})"))
            .await;
        fixture.run_transfer("items").await.expect_success();
        fixture.destination.execute("UPDATE items SET note = id WHERE note IS NULL AND d = 'DE' AND id = 1").await;
    }
    assert_eq!(
        fixture.destination.query_text("SELECT id, a, b, c, d, e FROM items").await,
        fixture.source.dump_table("items").await
    );
    assert_eq!(fixture.destination.query_text("SELECT id, note FROM items").await, "1|1 2|~");
}

async fn large_shift_loads(fixture: TransferFixture) {
    let insert_rows = format!("INSERT INTO items SELECT n, n FROM {}", select_numbers(12_000));
    fixture.source.execute(&format!("CREATE TABLE items (id int PRIMARY KEY, sort_order int); {insert_rows}")).await;
    fixture
        .destination
        .execute(&format!(
            "CREATE TABLE items (id int PRIMARY KEY, sort_order int NOT NULL UNIQUE CHECK (sort_order > 0)); {insert_rows}"
        ))
        .await;
    fixture.source.execute("UPDATE items SET sort_order = sort_order + 1; INSERT INTO items VALUES (0, 1)").await;
    fixture.create_copy_transfer("items", json!({})).await;
    assert_eq!(fixture.run_transfer("items").await.expect_success(), "1 inserted, 12000 updated");
    assert_eq!(fixture.destination.query_text("SELECT count(*) FROM items WHERE sort_order = id + 1").await, "12001");
}

/// No placeholder satisfies the foreign key.
async fn unique_foreign_key_swaps(fixture: TransferFixture) {
    fixture.source.execute("CREATE TABLE desks (id int PRIMARY KEY, person int)").await;
    let destination = "CREATE TABLE people (id int PRIMARY KEY); INSERT INTO people VALUES (1), (2), (3), (4);
        CREATE TABLE desks (id int PRIMARY KEY, person int NOT NULL, CONSTRAINT one_desk UNIQUE (person),
            FOREIGN KEY (person) REFERENCES people (id))";
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("desks", json!({})).await;
    assert_loads(&fixture, "desks", "(1, 1), (2, 2), (3, 3)").await;
    assert_loads(&fixture, "desks", "(1, 2), (2, 1), (3, 3)").await;

    let lamps = "CREATE TABLE lamps (desk int, FOREIGN KEY (desk) REFERENCES desks (id) ON DELETE CASCADE);
        INSERT INTO lamps VALUES (1), (2)";
    fixture.destination.execute(lamps).await;
    assert_loads(&fixture, "desks", "(1, 3), (2, 2), (3, 4)").await;
    fixture.source.execute("UPDATE desks SET person = 5 - person WHERE id < 3").await;
    fixture.run_transfer("desks").await.expect_failure(if fixture.destination.kind == DatabaseKind::Sqlite {
        "desks.person"
    } else {
        "one_desk"
    });
    assert_eq!(fixture.destination.dump_table("lamps").await, "1 2");
}

async fn referenced_row_is_replaced_without_losing_children(fixture: TransferFixture) {
    let source = "CREATE TABLE customers (id int PRIMARY KEY, email varchar(20)); CREATE TABLE orders (id int PRIMARY KEY, customer int);
        INSERT INTO customers VALUES (1, 'a'), (2, 'b'); INSERT INTO orders VALUES (10, 1), (11, 1), (20, 2)";
    fixture.source.execute(source).await;
    let destination = "CREATE TABLE customers (id int PRIMARY KEY, email varchar(20) NOT NULL UNIQUE);
        CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE);
        CREATE TABLE notes (head int, FOREIGN KEY (head) REFERENCES orders (id) ON DELETE CASCADE);
        CREATE TABLE aliases (email varchar(20), FOREIGN KEY (email) REFERENCES customers (email) ON UPDATE CASCADE)";
    fixture.destination.execute(destination).await;
    let orders = build_sub_transfer("orders", "customer", json!({ "delete": true }));
    fixture.create_copy_transfer("customers", json!({ "delete": true, "subTransfers": [orders] })).await;
    assert_eq!(fixture.dry_run_then_run("customers").await, "5 inserted");
    fixture.destination.execute("INSERT INTO notes VALUES (10), (20)").await;

    let replace = "UPDATE customers SET id = 3 WHERE id = 1; UPDATE orders SET customer = 3 WHERE id = 10; DELETE FROM orders WHERE id = 11";
    fixture.source.execute(replace).await;
    assert_eq!(fixture.dry_run_then_run("customers").await, "1 inserted, 1 updated, 2 unchanged, 2 deleted");
    assert_eq!(fixture.destination.dump_table("customers").await, "2|b 3|a");

    fixture.destination.execute("INSERT INTO aliases VALUES ('a')").await;
    fixture.source.execute("UPDATE customers SET email = CASE id WHEN 2 THEN 'a' ELSE 'b' END").await;
    assert_eq!(fixture.dry_run_then_run("customers").await, "2 updated, 2 unchanged");
    assert_eq!(fixture.destination.dump_table("aliases").await, "b");
    assert_eq!(fixture.destination.dump_table("orders").await, "10|3 20|2");
    assert_eq!(fixture.destination.dump_table("notes").await, "10 20");
}

async fn create_users(fixture: &TransferFixture, continue_on_error: bool) {
    fixture.source.execute("CREATE TABLE users (id int PRIMARY KEY, email varchar(20), age int)").await;
    let columns = "id int PRIMARY KEY, email varchar(20) NOT NULL, age int CHECK (age >= 0)";
    fixture.destination.execute(&format!("CREATE TABLE users ({columns}, CONSTRAINT one_email UNIQUE (email))")).await;
    fixture.create_copy_transfer("users", json!({ "delete": true, "continueOnError": continue_on_error })).await;
    assert_loads(fixture, "users", "(1, 'a', 0), (2, 'b', 0), (3, 'c', 0), (4, 'd', 0)").await;
}

async fn real_duplicate_names_its_constraint(fixture: TransferFixture) {
    create_users(&fixture, false).await;
    fixture.source.execute("UPDATE users SET email = CASE id WHEN 1 THEN 'b' WHEN 2 THEN 'a' ELSE 'd' END").await;
    let constraint = if fixture.destination.kind == DatabaseKind::Sqlite { "users.email" } else { "one_email" };
    assert_eq!(fixture.run_transfer("users").await.expect_failure(constraint).find_rejected_row(constraint)["id"], 3);
    assert_eq!(fixture.destination.query_text("SELECT id, email FROM users").await, "1|a 2|b 3|c 4|d");
}

async fn failed_swap_leaves_no_placeholder(fixture: TransferFixture) {
    create_users(&fixture, true).await;
    fixture
        .source
        .execute("DELETE FROM users; INSERT INTO users VALUES (1, 'b', 0), (2, 'a', -1), (3, 'd', 0), (4, 'c', 0)")
        .await;
    assert_eq!(fixture.run_transfer("users").await.expect_success(), "2 updated, 2 rejected");
    assert_eq!(fixture.destination.dump_table("users").await, "1|a|0 2|b|0 3|d|0 4|c|0");
}

async fn undeletable_row_keeps_its_value(fixture: TransferFixture) {
    create_users(&fixture, true).await;
    fixture.destination.execute("CREATE TABLE logins (person int, FOREIGN KEY (person) REFERENCES users (id)); INSERT INTO logins VALUES (1)").await;
    fixture.source.execute("UPDATE users SET id = id + 10 WHERE id < 3").await;
    assert_eq!(fixture.run_transfer("users").await.expect_success(), "1 inserted, 2 unchanged, 1 deleted, 2 rejected");
    assert_eq!(fixture.destination.query_text("SELECT id, email FROM users").await, "12|b 1|a 3|c 4|d");
}

async fn unique_key_on_generated_column_swaps(fixture: TransferFixture) {
    fixture
        .source
        .execute(
            "CREATE TABLE users (id int PRIMARY KEY, email varchar(20)); INSERT INTO users VALUES (1, 'a'), (2, 'b')",
        )
        .await;
    let destination = "CREATE TABLE users (id int PRIMARY KEY, email varchar(20) NOT NULL, note int,
        folded varchar(20) GENERATED ALWAYS AS (lower(email)) STORED, UNIQUE (folded))";
    fixture.destination.execute(destination).await;
    fixture.create_copy_transfer("users", json!({})).await;
    assert_eq!(fixture.dry_run_then_run("users").await, "2 inserted");
    fixture.source.execute("UPDATE users SET email = CASE id WHEN 1 THEN 'B' ELSE 'A' END").await;
    assert_eq!(fixture.dry_run_then_run("users").await, "2 updated");
    assert_eq!(fixture.destination.dump_table("users").await, "1|B|~|b 2|A|~|a");
}

async fn check_partial_and_expression_indexes(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    fixture
        .execute_on_both(
            "CREATE TABLE phones (id int PRIMARY KEY, person int NOT NULL, label text NOT NULL, is_main int NOT NULL)",
        )
        .await;
    // The trigger rules out deleting a row and inserting it again.
    let trigger = match kind {
        DatabaseKind::Postgres => {
            "BEFORE UPDATE ON phones FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
        }
        _ => "BEFORE UPDATE ON phones BEGIN SELECT 1; END",
    };
    let indexes = format!(
        "CREATE UNIQUE INDEX one_main ON phones (person) WHERE is_main = 1; CREATE UNIQUE INDEX labels ON phones (lower(label));
        CREATE TRIGGER audit {trigger}"
    );
    fixture.destination.execute(&indexes).await;
    fixture.create_copy_transfer("phones", json!({ "delete": true })).await;
    for rows in [
        "(1, 1, 'a', 0), (2, 1, 'b', 1), (3, 2, 'c', 1)",
        "(1, 1, 'a', 1), (2, 1, 'b', 0), (3, 2, 'c', 1)",
        "(1, 2, 'B', 1), (2, 1, 'A', 0), (3, 1, 'c', 1)",
        "(4, 2, 'b', 1), (2, 1, 'C', 1), (3, 1, 'a', 0)",
    ] {
        assert_loads(&fixture, "phones", rows).await;
    }
}

#[tokio::test]
async fn partial_and_expression_indexes_hold_on_sqlite() {
    check_partial_and_expression_indexes(DatabaseKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn partial_and_expression_indexes_hold_on_postgres() {
    check_partial_and_expression_indexes(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn key_changes_case_under_case_insensitive_collation_on_mariadb() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture.source.execute("CREATE TABLE tags (name text PRIMARY KEY)").await;
    fixture.destination.execute("CREATE TABLE tags (name varchar(20) COLLATE utf8mb4_general_ci PRIMARY KEY)").await;
    fixture.create_copy_transfer("tags", json!({ "delete": true })).await;
    assert_loads(&fixture, "tags", "('abc')").await;
    assert_loads(&fixture, "tags", "('ABC')").await;
}

async fn check_update_action_within_table(kind: DatabaseKind) {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, kind).await;
    for (table, action) in [("cascading", "CASCADE"), ("clearing", "SET NULL")] {
        fixture.source.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, code text, parent text)")).await;
        let parent = format!("parent text REFERENCES {table} (code) ON UPDATE {action}");
        fixture
            .destination
            .execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, code text UNIQUE, {parent})"))
            .await;
        fixture.create_copy_transfer(table, json!({})).await;
        assert_loads(&fixture, table, "(1, 'a', NULL), (2, 'b', 'a'), (3, 'c', 'b')").await;
        // Rows 2 and 3 keep their references, whose values move to other rows.
        assert_loads(&fixture, table, "(1, 'z', NULL), (2, 'b', 'a'), (3, 'c', 'b'), (4, 'a', 'z')").await;
        assert_loads(&fixture, table, "(1, 'y', NULL), (2, 'b', 'a'), (3, 'c', 'b'), (4, 'a', 'y')").await;

        fixture.source.execute(&format!("UPDATE {table} SET code = 'x' WHERE id = 2")).await;
        fixture.run_transfer(table).await.expect_failure("The ON UPDATE action of the foreign key");
        assert_eq!(fixture.destination.dump_table(table).await, "1|y|~ 2|b|a 3|c|b 4|a|y");
    }
    assert_loads(&fixture, "cascading", "(1, 'y', NULL), (2, 'a', 'a'), (3, 'c', 'b'), (4, 'b', 'y')").await;
}

#[tokio::test]
async fn update_action_within_table_changes_no_copied_reference_on_sqlite() {
    check_update_action_within_table(DatabaseKind::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn update_action_within_table_changes_no_copied_reference_on_postgres() {
    check_update_action_within_table(DatabaseKind::Postgres).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn placeholder_that_a_trigger_keeps_is_rolled_back() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Postgres).await;
    fixture.source.execute("CREATE TABLE users (id int PRIMARY KEY, email text, version int)").await;
    fixture.source.execute("INSERT INTO users VALUES (1, 'b', 6), (2, 'a', 4)").await;
    fixture.create_copy_transfer("users", json!({ "continueOnError": true })).await;
    for result in ["NULL", "OLD"] {
        let destination = format!(
            "DROP TABLE IF EXISTS users; CREATE TABLE users (id int PRIMARY KEY, email text NOT NULL UNIQUE, version int);
            INSERT INTO users VALUES (1, 'a', 5), (2, 'b', 5);
            CREATE OR REPLACE FUNCTION keep_newer() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN IF NEW.version < OLD.version THEN RETURN {result}; END IF; RETURN NEW; END $$;
            CREATE TRIGGER keep_newer BEFORE UPDATE ON users FOR EACH ROW EXECUTE FUNCTION keep_newer()"
        );
        fixture.destination.execute(&destination).await;
        assert_eq!(fixture.run_transfer("users").await.expect_success(), "2 rejected");
        assert_eq!(fixture.destination.dump_table("users").await, "1|a|5 2|b|5");
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn null_placeholder_never_reaches_hidden_table_on_mariadb() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::MySql).await;
    fixture
        .source
        .execute("CREATE TABLE desks (id int PRIMARY KEY, person int); INSERT INTO desks VALUES (1, 2), (2, 1)")
        .await;
    let user = &crate::support::servers::generate_unique_name()[..20];
    let mut destination = "CREATE TABLE people (id int PRIMARY KEY); INSERT INTO people VALUES (1), (2);
        CREATE TABLE desks (id int PRIMARY KEY, person int, CONSTRAINT one_desk UNIQUE (person),
            FOREIGN KEY (person) REFERENCES people (id));
        CREATE TABLE badges (person int, FOREIGN KEY (person) REFERENCES desks (person) ON UPDATE CASCADE);
        INSERT INTO desks VALUES (1, 1), (2, 2); INSERT INTO badges VALUES (1), (2)"
        .to_owned();
    for host in ["localhost", "127.0.0.1"] {
        let account = format!("'{user}'@'{host}'");
        destination += &format!(
            "; CREATE USER {account}; GRANT SELECT, INSERT, UPDATE, DELETE ON desks TO {account};
            GRANT CREATE TEMPORARY TABLES ON * TO {account}"
        );
    }
    fixture.destination.execute(&destination).await;
    let url = fixture.destination.url.replace("root@", &format!("{user}@"));
    fixture.server.save_data_store(json!({ "name": "destination", "url": url })).await;
    fixture.create_copy_transfer("desks", json!({})).await;
    fixture.run_transfer("desks").await.expect_failure("one_desk");
    assert_eq!(fixture.destination.dump_table("badges").await, "1 2");
}

#[tokio::test]
async fn chain_in_random_order_loads_without_placeholders() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    // Multiplying by 389 permutes the numbers below the prime 1009.
    let build_insert = |offset: u32| {
        format!("INSERT INTO desks (id, person) SELECT n * 389 % 1009, n + {offset} FROM {}", select_numbers(450))
    };
    fixture
        .source
        .execute(&format!("CREATE TABLE desks (id INTEGER PRIMARY KEY, person int); {}", build_insert(1)))
        .await;
    let destination = format!(
        "CREATE TABLE people (id int PRIMARY KEY); INSERT INTO people SELECT n FROM {};
        CREATE TABLE desks (id INTEGER PRIMARY KEY, person int NOT NULL UNIQUE REFERENCES people, unmapped int); {}",
        select_numbers(451),
        build_insert(0)
    );
    fixture.destination.execute(&destination).await;
    fixture.create_copy_transfer("desks", json!({})).await;
    assert_eq!(fixture.run_transfer("desks").await.expect_success(), "450 updated");
    assert_eq!(
        fixture.destination.query_text("SELECT id, person FROM desks").await,
        fixture.source.dump_table("desks").await
    );
}

#[tokio::test]
async fn row_is_replaced_while_children_refer_to_its_unique_value() {
    let fixture = TransferFixture::new(DatabaseKind::Sqlite, DatabaseKind::Sqlite).await;
    let tables = "CREATE TABLE parents (id int PRIMARY KEY, code text UNIQUE);
        CREATE TABLE children (id int PRIMARY KEY, code text REFERENCES parents (code) ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO parents VALUES (1, 'a'); INSERT INTO children VALUES (10, 'a')";
    fixture.execute_on_both(tables).await;
    fixture.source.execute("UPDATE parents SET id = 2").await;
    let links = build_parent_link("code", "code");
    let children =
        build_copy_transfer("children", json!({ "delete": true, "sourceLinks": links, "destinationLinks": links }));
    fixture.create_copy_transfer("parents", json!({ "delete": true, "subTransfers": [children] })).await;
    assert_eq!(fixture.run_transfer("parents").await.get_transfer_counts("parents"), "1 inserted, 1 deleted");
    assert_eq!(fixture.destination.dump_table("parents").await, "2|a");
    assert_eq!(fixture.destination.dump_table("children").await, "10|a");
}
